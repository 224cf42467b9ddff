// Stable selection, and the prefix sum behind it.
//
// A warp works on rows of 128 consecutive items, 4 to a lane, and a lane keeps one flag bit for each of its items.
// `copy_if` selects values by a test of themselves in one pass. Everything else takes three kernels: `mark`, `scan`
// and `compact`, which between them also read each input once.

#include "common.cuh"
#include "look_back.cuh"

constexpr u32 ROW = 128;
constexpr u32 MARKED_ROWS = 8;  // The rows whose flags fill one word in each lane.

struct Term {
    u64 mask, low, span, factor;
    u8 rotate, invert, half, merges;
    u32 merge_is_or;
};

struct Program {
    u64 len;
    Term terms[32];
};

template <typename T> DEVICE T word_of(T item, const Term&) { return item; }
DEVICE u64 word_of(u128 item, const Term& term) { return term.half ? item.high : item.low; }

template <typename T, u32 COUNT>
DEVICE u32 test(const Term& term, const T (&items)[COUNT]) {
    using Word = decltype(word_of(items[0], term));
    constexpr u32 BITS = sizeof(Word) * 8;
    const Word mask = term.mask, low = term.low, span = term.span, factor = term.factor;
    u32 flags = 0;
    if (factor == 1 && term.rotate == 0) {
#pragma unroll
        for (u32 i = 0; i < COUNT; ++i) {
            if (Word((word_of(items[i], term) & mask) - low) <= span) flags |= 1u << i;
        }
    } else {
        const u32 right = term.rotate, left = (BITS - right) % BITS;
#pragma unroll
        for (u32 i = 0; i < COUNT; ++i) {
            const Word product = 1u * Word(word_of(items[i], term) - low) * factor;
            if (Word(product >> right | 1u * product << left) <= span) flags |= 1u << i;
        }
    }
    return term.invert ? ~flags : flags;
}

// The stack shifts, since indexing it would move it out of registers.
template <typename T, u32 COUNT>
DEVICE u32 evaluate(const Program& program, const T (&items)[COUNT]) {
    u32 top = 0, s1 = 0, s2 = 0, s3 = 0, s4 = 0, s5 = 0;
#pragma unroll 1
    for (u32 index = 0; index < u32(program.len); ++index) {
        const Term& term = program.terms[index];
        s5 = s4, s4 = s3, s3 = s2, s2 = s1, s1 = top;
        top = test(term, items);
#pragma unroll 1
        for (u32 merge = 0; merge < term.merges; ++merge) {
            top = term.merge_is_or >> merge & 1 ? top | s1 : top & s1;
            s1 = s2, s2 = s3, s3 = s4, s4 = s5;
        }
    }
    return top;
}

// Loads this lane's `wanted` items of the rows from item `first` on, and returns flags for those that exist.
template <typename T, u32 COUNT>
DEVICE u32 load(const T* __restrict__ values, u64 first, u64 len, u32 wanted, T (&items)[COUNT]) {
    using Four = Chunk<T, 4>;
    const T* own = values + first + lane() * 4;
    if (first + COUNT * 32 <= len && u64(values) % alignof(Four) == 0) {
#pragma unroll
        for (u32 row = 0; row < COUNT / 4; ++row) {
            Four four = {};
            if (wanted >> row * 4 & 15) four = *reinterpret_cast<const Four*>(own + row * ROW);
#pragma unroll
            for (u32 i = 0; i < 4; ++i) items[row * 4 + i] = four.items[i];
        }
        return ~0u >> (32 - COUNT);
    }
    const i32 left = i32(first < len ? min(len - first, u64(COUNT * 32)) : 0) - i32(lane() * 4);
    u32 present = 0;
#pragma unroll
    for (u32 i = 0; i < COUNT; ++i) {
        const i32 offset = i / 4 * ROW + i % 4;
        items[i] = {};
        if (offset < left) items[i] = own[offset], present |= 1u << i;
    }
    return present;
}

// Packs the warp's flagged items, in order, at `staged`, and returns their number.
template <typename T, u32 COUNT>
DEVICE u32 stage(const T (&items)[COUNT], u32 flags, T* staged) {
    u32 total = 0;
#pragma unroll
    for (u32 group = 0; group < COUNT; group += 16) {
        // A row's count fits a byte, so one scan serves four rows.
        constexpr u32 ROWS = COUNT < 16 ? COUNT / 4 : 4;
        u32 own = 0;
#pragma unroll
        for (u32 row = 0; row < ROWS; ++row) own |= __popc(flags & 15u << (group + row * 4)) << row * 8;
        u32 through = own;
#pragma unroll
        for (u32 step = 1; step < 32; step *= 2) {
            const u32 earlier = __shfl_up_sync(ALL_LANES, through, step);
            if (lane() >= step) through += earlier;
        }
        const u32 before = through - own, row_totals = __shfl_sync(ALL_LANES, through, 31);
#pragma unroll
        for (u32 row = 0; row < ROWS; ++row) {
            T* next = staged + total + (before >> row * 8 & 255);
#pragma unroll
            for (u32 i = group + row * 4; i < group + row * 4 + 4; ++i) {
                if (flags >> i & 1) *next++ = items[i];
            }
            total += row_totals >> row * 8 & 255;
        }
    }
    return total;
}

// Copies a warp's staged items out, with every store but the first starting on a cache line.
template <typename T>
DEVICE void flush(const T* staged, u32 count, T* __restrict__ out) {
    i32 index = i32(lane()) - i32(u64(out) / sizeof(T) % 32);
    if (index >= 0 && index < i32(count)) out[index] = staged[index];
#pragma unroll 4
    for (index += 32; index < i32(count); index += 32) out[index] = staged[index];
}

DEVICE u32 warp_sum(u32 value) {
#pragma unroll
    for (u32 step = 16; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

constexpr u32 PASSES = 3;
constexpr u32 RESIDENT_BLOCKS = 6;

// Fetching much further ahead than this overflows the cache.
constexpr u32 PREFETCH_BLOCKS = 128;

// Has a warp ask for `COUNT` items from `first` on to be brought into the L2 cache.
template <u32 COUNT, typename T>
DEVICE void prefetch(const T* values, u64 first, u64 len) {
    constexpr u32 LINE = 128 / sizeof(T);
    static_assert(COUNT <= 32 * LINE);
    const u32 own = lane() * LINE;
    if (own < COUNT && first + own < len) asm volatile("prefetch.global.L2 [%0];" ::"l"(values + first + own));
}

// While a block learns where its items go, it holds those of its last pass in registers and the rest in shared memory.
// The more items wait on the chip, the busier the memory stays.
template <typename T>
DEVICE void copy_if(const T* values, u64 len, const Program& program, T* out, State* states, const Report& report) {
    constexpr u32 PASS = (sizeof(T) <= 4 ? 4 : 2) * ROW, SHARE = PASSES * PASS;
    __shared__ T staged[WARPS][SHARE - PASS];
    __shared__ u32 counts[WARPS];
    __shared__ u64 block_start;

    const u64 first = (u64(blockIdx.x) * WARPS + warp()) * SHARE;
    prefetch<PASS>(values, first + PREFETCH_BLOCKS * WARPS * SHARE, len);
    T items[PASS / 32];
    u32 count = 0, flags;
#pragma unroll 1
    for (u32 offset = 0;; offset += PASS) {
        const u32 present = load(values, first + offset, len, ~0u, items);
        const bool is_last = offset + PASS == SHARE;
        if (!is_last) prefetch<PASS>(values, first + offset + PASS, len);
        flags = evaluate(program, items) & present;
        if (is_last) break;
        count += stage(items, flags, staged[warp()] + count);
    }
    const u32 held = warp_sum(__popc(flags));
    if (lane() == 0) counts[warp()] = count + held;
    __syncthreads();

    u32 before = 0, block_count = 0;
#pragma unroll
    for (u32 other = 0; other < WARPS; ++other) {
        if (other == warp()) before = block_count;
        block_count += counts[other];
    }
    if (warp() == 0) {
        const auto add = [](u64 left, u64 right) { return left + right; };
        const u64 start = sum_before_block(states, block_count, report, add);
        if (lane() == 0) block_start = start;
    }
    const bool has_room = count + held <= SHARE - PASS;
    if (has_room) count += stage(items, flags, staged[warp()] + count);
    __syncthreads();
    out += block_start + before;
    flush(staged[warp()], count, out);
    if (has_room) return;
    __syncwarp();
    stage(items, flags, staged[warp()]);
    __syncwarp();
    flush(staged[warp()], held, out + count);
}

// Writes a word of flags for each lane, and a count for each warp.
template <typename T>
DEVICE void mark(const T* stencil, u64 len, const Program& program, u32* marks, u64* counts) {
    constexpr u32 ROWS = sizeof(T) <= 4 ? 4 : 2;
    const u64 tile = u64(blockIdx.x) * WARPS + warp(), first = tile * MARKED_ROWS * ROW;
    if (first >= len) return;
    u32 flags = 0;
#pragma unroll 1
    for (u32 row = 0; row < MARKED_ROWS; row += ROWS) {
        T items[ROWS * 4];
        const u32 present = load(stencil, first + row * ROW, len, ~0u, items);
        flags |= (evaluate(program, items) & present) << row * 4;
    }
    marks[tile * 32 + lane()] = flags;
    const u32 count = warp_sum(__popc(flags));
    if (lane() == 0) counts[tile] = count;
}

// Writes the marked values, or with POSITIONS their positions. It reads no chunk that has no mark.
template <typename T, bool POSITIONS>
DEVICE void compact(const T* values, u64 len, const u32* marks, const u64* starts, T* out) {
    constexpr u32 ROWS = sizeof(T) <= 4 ? 4 : 2;
    __shared__ T staged[WARPS][ROWS * ROW];
    const u64 tile = u64(blockIdx.x) * WARPS + warp(), first = tile * MARKED_ROWS * ROW;
    if (first >= len) return;
    const u32 flags = marks[tile * 32 + lane()];
    out += starts[tile];
#pragma unroll 1
    for (u32 row = 0; row < MARKED_ROWS; row += ROWS) {
        T items[ROWS * 4];
        if constexpr (POSITIONS) {
#pragma unroll
            for (u32 i = 0; i < ROWS * 4; ++i) items[i] = first + (row + i / 4) * ROW + lane() * 4 + i % 4;
        } else {
            load(values, first + row * ROW, len, flags >> row * 4, items);
        }
        const u32 count = stage(items, flags >> row * 4, staged[warp()]);
        __syncwarp();
        flush(staged[warp()], count, out);
        __syncwarp();
        out += count;
    }
}

constexpr u32 SCAN_ITEMS = 8;

DEVICE u64 saturating_add(u64 left, u64 right) { return min(left + right, LARGEST_SUM); }

// Writes the `len + 1` running sums, from zero, of `ends[i] - starts[i]`. Null `starts` count as zeros.
KERNEL void scan(const u64* starts, const u64* ends, u64 len, u64* sums, State* states, Report report) {
    __shared__ u64 warp_sums[WARPS];
    __shared__ u64 block_start;
    const u64 first = (u64(blockIdx.x) * THREADS + threadIdx.x) * SCAN_ITEMS;
    u64 through[SCAN_ITEMS], own = 0;
#pragma unroll
    for (u32 i = 0; i < SCAN_ITEMS; ++i) {
        const u64 item = first + i < len ? ends[first + i] - (starts ? starts[first + i] : 0) : 0;
        through[i] = own = saturating_add(own, min(item, LARGEST_SUM));
    }
#pragma unroll
    for (u32 step = 1; step < 32; step *= 2) {
        const u64 earlier = __shfl_up_sync(ALL_LANES, own, step);
        if (lane() >= step) own = saturating_add(own, earlier);
    }
    if (lane() == 31) warp_sums[warp()] = own;
    u64 before = __shfl_up_sync(ALL_LANES, own, 1), block_sum = 0;
    if (lane() == 0) before = 0;
    __syncthreads();
#pragma unroll
    for (u32 other = 0; other < WARPS; ++other) {
        if (other == warp()) before = saturating_add(before, block_sum);
        block_sum = saturating_add(block_sum, warp_sums[other]);
    }
    if (warp() == 0) {
        const u64 start = sum_before_block(states, block_sum, report, saturating_add);
        if (lane() == 0) block_start = start;
    }
    __syncthreads();
    before = saturating_add(before, block_start);
    if (first == 0) sums[0] = 0;
#pragma unroll
    for (u32 i = 0; i < SCAN_ITEMS; ++i) {
        if (first + i < len) sums[first + i + 1] = saturating_add(before, through[i]);
    }
}

#define COPY_IF(WIDTH, T)                                                                                   \
    extern "C" __global__ __launch_bounds__(THREADS, RESIDENT_BLOCKS) void copy_if_##WIDTH(                 \
        const T* values, u64 len, const __grid_constant__ Program program, T* out, State* states, Report report) { \
        copy_if(values, len, program, out, states, report);                                                 \
    }

#define MARK_AND_COMPACT(WIDTH, T)                                                                          \
    KERNEL void mark_##WIDTH(const T* stencil, u64 len, const __grid_constant__ Program program, u32* marks, \
                             u64* counts) {                                                                 \
        mark(stencil, len, program, marks, counts);                                                         \
    }                                                                                                       \
    KERNEL void compact_##WIDTH(const T* values, u64 len, const u32* marks, const u64* starts, T* out) {    \
        compact<T, false>(values, len, marks, starts, out);                                                 \
    }

COPY_IF(1, u8)
COPY_IF(2, u16)
COPY_IF(4, u32)
COPY_IF(8, u64)

MARK_AND_COMPACT(1, u8)
MARK_AND_COMPACT(2, u16)
MARK_AND_COMPACT(4, u32)
MARK_AND_COMPACT(8, u64)
MARK_AND_COMPACT(16, u128)

KERNEL void positions(const u64*, u64 len, const u32* marks, const u64* starts, u64* out) {
    compact<u64, true>(nullptr, len, marks, starts, out);
}
