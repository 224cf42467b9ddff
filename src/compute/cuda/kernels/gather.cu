// Gathers and strided copies. Sizes count units: the widest word that all sizes and addresses are multiples of.
//
// Work is divided by output, so long, short and empty rows balance alike and every store is coalesced.

#include "common.cuh"

constexpr u32 UNITS = 4;
constexpr u32 TILE = THREADS * UNITS;

template <typename T>
DEVICE void gather_rows(const T* __restrict__ values, u64 rows, u64 stride, u64 row_len,
                        const u64* __restrict__ indices, u64 len, T* __restrict__ out, const Report& report) {
    const u64 first = u64(blockIdx.x) * TILE, first_row = first / row_len, first_column = first % row_len;
    const u32 last = min(len - first, u64(TILE)) - 1;
    u64 index[UNITS], column[UNITS];
    u32 step[UNITS];
    // Threads past the end repeat the last unit, so that no load waits behind a branch.
#pragma unroll
    for (u32 i = 0; i < UNITS; ++i) {
        const u64 along = first_column + min(i * THREADS + threadIdx.x, last);
        step[i] = row_len >= TILE ? along >= row_len : u32(along) / u32(row_len);
        column[i] = along - step[i] * row_len;
        index[i] = indices[first_row + step[i]];
    }
    T units[UNITS] = {};
#pragma unroll
    for (u32 i = 0; i < UNITS; ++i) {
        if (index[i] < rows) units[i] = values[index[i] * stride + column[i]];
    }
#pragma unroll
    for (u32 i = 0; i < UNITS; ++i) {
        if (i * THREADS + threadIdx.x > last) break;
        out[first + i * THREADS + threadIdx.x] = units[i];
        if (index[i] >= rows && column[i] == 0) report.fail(first_row + step[i]);
    }
}

// The last span in `low..=high` that starts at or before `item`, and so, past any empty ones, holds it.
DEVICE u64 span_holding(const u64* __restrict__ offsets, u64 low, u64 high, u64 item) {
    while (low < high) {
        const u64 middle = high - (high - low) / 2;
        if (offsets[middle] <= item) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return low;
}

// As `span_holding` over all spans, with a whole warp probing 32 places at a time.
DEVICE u64 warp_span_holding(const u64* __restrict__ offsets, u64 spans, u64 item) {
    u64 low = 0;
    for (u64 left = spans; left > 1;) {
        const u64 step = (left + 31) / 32, probe = lane() * step;
        const u32 passed = __ballot_sync(ALL_LANES, probe == 0 || (probe < left && offsets[low + probe] <= item));
        const u64 skipped = (31 - __clz(passed)) * step;
        low += skipped, left = min(step, left - skipped);
    }
    return low;
}

constexpr u32 SPAN_ROUNDS = 4;

// A warp takes consecutive units, so that a lane stays within one span for as long as it can.
template <typename T>
DEVICE void gather_spans(const T* __restrict__ values, u64 items, u64 item_len, const u64* __restrict__ starts,
                         const u64* __restrict__ offsets, u64 spans, u64 len, T* __restrict__ out,
                         const Report& report) {
    __shared__ u64 bounds[2];
    const u64 first = u64(blockIdx.x) * TILE * SPAN_ROUNDS, end = min(first + TILE * SPAN_ROUNDS, len);
    if (warp() < 2) {
        const u64 span = warp_span_holding(offsets, spans, (warp() == 0 ? first : end - 1) / item_len);
        if (lane() == 0) bounds[warp()] = span;
    }
    __syncthreads();
    // The units before `span_end` come from `shift` further on in the values.
    u64 span = bounds[0], span_end = 0, shift = 0;
    u64 unit = first + warp() * 32 * UNITS * SPAN_ROUNDS + lane();
#pragma unroll 1
    for (u32 round = 0; round < SPAN_ROUNDS; ++round, unit += 32 * UNITS) {
        T units[UNITS] = {};
#pragma unroll
        for (u32 i = 0; i < UNITS; ++i) {
            const u64 own = unit + i * 32;
            if (own >= end) continue;
            if (own >= span_end) {
                span = span_holding(offsets, span, bounds[1], item_len == 1 ? own : own / item_len);
                span_end = offsets[span + 1] * item_len, shift = (starts[span] - offsets[span]) * item_len;
                if (starts[span] >= items) span_end = 0, shift = items * item_len - own;
            }
            if (own + shift < items * item_len) {
                units[i] = values[own + shift];
            } else {
                report.fail(span);
            }
        }
#pragma unroll
        for (u32 i = 0; i < UNITS; ++i) {
            if (unit + i * 32 < end) out[unit + i * 32] = units[i];
        }
    }
}

// Innermost first.
struct Axes {
    u64 count;
    struct {
        u64 len, from, to;
    } axes[9];
};

template <typename T>
DEVICE void copy_strided(const T* __restrict__ from, const Axes& layout, u64 len, T* __restrict__ to) {
    const u64 first = u64(blockIdx.x) * TILE, end = min(first + TILE, len);
#pragma unroll 1
    for (u64 unit = first + threadIdx.x; unit < end; unit += THREADS) {
        u64 rest = unit, source = 0, destination = 0;
#pragma unroll 1
        for (u32 index = 0; index < u32(layout.count); ++index) {
            const auto& axis = layout.axes[index];
            const u64 outer = index + 1 < layout.count ? rest / axis.len : 0, step = rest - outer * axis.len;
            source += step * axis.from, destination += step * axis.to, rest = outer;
        }
        to[destination] = from[source];
    }
}

#define KERNELS(WIDTH, T)                                                                                          \
    KERNEL void gather_rows_##WIDTH(const T* values, u64 rows, u64 stride, u64 row_len, const u64* indices, u64 len, \
                                    T* out, Report report) {                                                       \
        gather_rows(values, rows, stride, row_len, indices, len, out, report);                                     \
    }                                                                                                              \
    KERNEL void gather_spans_##WIDTH(const T* values, u64 items, u64 item_len, const u64* starts,                  \
                                     const u64* offsets, u64 spans, u64 len, T* out, Report report) {              \
        gather_spans(values, items, item_len, starts, offsets, spans, len, out, report);                           \
    }                                                                                                              \
    KERNEL void copy_strided_##WIDTH(const T* from, const __grid_constant__ Axes layout, u64 len, T* to) {         \
        copy_strided(from, layout, len, to);                                                                       \
    }

KERNELS(1, u8)
KERNELS(2, u16)
KERNELS(4, u32)
KERNELS(8, u64)
KERNELS(16, uint4)
