// Conversion between element types: widen to the route's type, adjust and check, then narrow.
//
// The types are run-time values. Every thread takes the same branches, once for all its items, so three kernels serve
// all pairs. The arithmetic is that of cpu/convert.rs, rounding for rounding.

#include "common.cuh"

constexpr u32 ITEMS = 16;
constexpr u32 TILE = THREADS * ITEMS;

// The tags of DType.
enum Type : u32 { U8 = 1, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, BOOL = 17 };

struct Conversion {
    Type from, to;
    u32 from_width, to_width;
    double scale, bias;
    i64 low, high;               // What fits on the i64 route.
    double real_low, real_end;   // What fits an integer on the f64 route.
    float overflow_threshold;
    u32 is_scaled;
    const u8* present;           // Null, or one flag for each `run` values.
    u64 run;
};

// A thread's COUNT items: chunks of CHUNK from item `first` on, interleaved with those of the other threads.
template <u32 COUNT, u32 CHUNK>
struct Share {
    u64 first;

    template <typename T, typename Wide, typename Widen>
    DEVICE void read(const void* values, Wide (&work)[COUNT], Widen widen) const {
        const auto* chunks = reinterpret_cast<const Chunk<T, CHUNK>*>(static_cast<const T*>(values) + first);
        Chunk<T, CHUNK> loaded[COUNT / CHUNK];
#pragma unroll
        for (u32 i = 0; i < COUNT / CHUNK; ++i) loaded[i] = chunks[i * THREADS];
#pragma unroll
        for (u32 i = 0; i < COUNT; ++i) work[i] = widen(loaded[i / CHUNK].items[i % CHUNK]);
    }

    template <typename T, typename Wide>
    DEVICE void read(const void* values, Wide (&work)[COUNT]) const {
        read<T>(values, work, [](T value) { return Wide(value); });
    }

    template <typename T, typename Wide, typename Narrow>
    DEVICE void write(const Wide (&work)[COUNT], void* out, Narrow narrow) const {
        auto* chunks = reinterpret_cast<Chunk<T, CHUNK>*>(static_cast<T*>(out) + first);
#pragma unroll
        for (u32 i = 0; i < COUNT / CHUNK; ++i) {
            Chunk<T, CHUNK> chunk;
#pragma unroll
            for (u32 j = 0; j < CHUNK; ++j) chunk.items[j] = narrow(work[i * CHUNK + j]);
            chunks[i * THREADS] = chunk;
        }
    }
};

DEVICE float from_f16(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE u16 to_f16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return value == value ? bits : 0x7e00;
}

DEVICE u32 to_f32(float value) { return value == value ? __float_as_uint(value) : 0x7fc00000; }

DEVICE u16 to_bf16(float value) {
    const u32 bits = to_f32(value);
    return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <typename Wide> constexpr bool IS_FLOAT = Wide(0.5) != 0;

template <typename Wide, u32 COUNT, u32 CHUNK>
DEVICE void widen(Share<COUNT, CHUNK> share, Type from, const void* values, Wide (&work)[COUNT]) {
    if constexpr (IS_FLOAT<Wide>) {
        if (from == F16) return share.template read<u16>(values, work, [](u16 bits) { return from_f16(bits); });
        if (from == BF16) {
            return share.template read<u16>(values, work, [](u16 bits) { return __uint_as_float(u32(bits) << 16); });
        }
        if (from == F32) return share.template read<float>(values, work);
    }
    if constexpr (sizeof(Wide) == 8) {
        if (IS_FLOAT<Wide> && from == F64) return share.template read<double>(values, work);
        if (from == U32) return share.template read<u32>(values, work);
        if (from == I32) return share.template read<i32>(values, work);
        if (from == U64) return share.template read<u64>(values, work);
        if (from == I64) return share.template read<i64>(values, work);
    }
    if (from == U8) return share.template read<u8>(values, work);
    if (from == I8) return share.template read<i8>(values, work);
    if (from == U16) return share.template read<u16>(values, work);
    if (from == I16) return share.template read<i16>(values, work);
    share.template read<u8>(values, work, [](u8 byte) { return Wide(byte != 0); });
}

template <u32 COUNT, u32 CHUNK>
DEVICE void write_integers(Share<COUNT, CHUNK> share, u32 width, const i64 (&work)[COUNT], void* out) {
    const auto same = [](i64 value) { return value; };
    if (width == 1) return share.template write<u8>(work, out, same);
    if (width == 2) return share.template write<u16>(work, out, same);
    if (width == 4) return share.template write<u32>(work, out, same);
    share.template write<u64>(work, out, same);
}

template <u32 COUNT, u32 CHUNK>
DEVICE void write_floats(Share<COUNT, CHUNK> share, Type to, const float (&work)[COUNT], void* out) {
    if (to == F16) return share.template write<u16>(work, out, [](float value) { return to_f16(value); });
    if (to == BF16) return share.template write<u16>(work, out, [](float value) { return to_bf16(value); });
    share.template write<u32>(work, out, [](float value) { return to_f32(value); });
}

DEVICE float scaled(float value, const Conversion& c) { return __fadd_rn(__fmul_rn(value, c.scale), c.bias); }
DEVICE double scaled(double value, const Conversion& c) { return __dadd_rn(__dmul_rn(value, c.scale), c.bias); }

// Converts a thread's items, and says whether all fit.
template <typename Wide, u32 COUNT, u32 CHUNK>
DEVICE bool convert(Share<COUNT, CHUNK> share, const Conversion& c, const void* values, bool is_missing, void* out) {
    Wide work[COUNT];
    widen(share, c.from, values, work);
    bool fits = true;
    if constexpr (!IS_FLOAT<Wide>) {
#pragma unroll
        for (Wide& value : work) {
            if (is_missing) value = 0;
            fits &= u64(value) - u64(c.low) <= u64(c.high) - u64(c.low);
        }
        write_integers(share, c.to_width, work, out);
    } else if (sizeof(Wide) == 4 || c.to == F16 || c.to == BF16 || c.to == F32) {
        float narrow[COUNT];
#pragma unroll
        for (u32 i = 0; i < COUNT; ++i) {
            narrow[i] = is_missing ? __uint_as_float(0x7fc00000) : float(scaled(work[i], c));
            fits &= !(isfinite(work[i]) & (fabsf(narrow[i]) >= c.overflow_threshold));
        }
        write_floats(share, c.to, narrow, out);
    } else if constexpr (sizeof(Wide) == 8) {
        i64 bits[COUNT];
        if (c.to == F64) {
#pragma unroll
            for (u32 i = 0; i < COUNT; ++i) {
                const double value = scaled(work[i], c);
                fits &= is_missing | !(isfinite(work[i]) & isinf(value));
                bits[i] = is_missing || value != value ? 0x7ff8ll << 48 : __double_as_longlong(value);
            }
        } else {
#pragma unroll
            for (u32 i = 0; i < COUNT; ++i) {
                const double value = is_missing ? 0 : scaled(work[i], c), rounded = rint(value);
                fits &= (c.real_low <= rounded) & (rounded < c.real_end) & (bool(c.is_scaled) | (rounded == value));
                bits[i] = c.to == U64 ? i64(u64(rounded)) : i64(rounded);
            }
        }
        write_integers(share, c.to_width, bits, out);
    }
    return fits;
}

template <typename Wide>
DEVICE void convert_tile(const Conversion& c, const void* values, u64 len, void* out, const Report& report) {
    // The widest store of a chunk is 16 bytes, so that a warp's stores leave no gaps.
    constexpr u32 CHUNK = 16 / sizeof(Wide);
    const u64 first = u64(blockIdx.x) * TILE, end = min(first + TILE, len);
    const bool is_aligned = ((u64(values) & (c.from_width * CHUNK - 1)) | (u64(out) & (c.to_width * CHUNK - 1))) == 0;
    if (is_aligned && end - first == TILE && !c.present) {
        if (convert<Wide>(Share<ITEMS, CHUNK>{first + threadIdx.x * CHUNK}, c, values, false, out)) return;
        // Some value does not fit. The loop below finds which, among this thread's own.
    }
#pragma unroll 1
    for (u32 i = 0; i < ITEMS; ++i) {
        const u64 item = first + (i / CHUNK * THREADS + threadIdx.x) * CHUNK + i % CHUNK;
        if (item >= end) return;
        const bool is_missing = c.present && !c.present[item / c.run];
        if (!convert<Wide>(Share<1, 1>{item}, c, values, is_missing, out)) return report.fail(item);
    }
}

#define CONVERT(NAME, Wide)                                                                                  \
    KERNEL void NAME(const Conversion conversion, const void* values, u64 len, void* out, Report report) {   \
        convert_tile<Wide>(conversion, values, len, out, report);                                            \
    }

CONVERT(through_i64, i64)
CONVERT(through_f32, float)
CONVERT(through_f64, double)
