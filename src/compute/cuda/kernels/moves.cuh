// Copying a range of bytes at any address with one warp.

#include "common.cuh"

// `Move` in list.rs: two addresses of 56 bits, each under one byte of a 16-bit length.
struct alignas(16) Move {
    u64 source, target;

    DEVICE u64 from() const { return source << 8 >> 8; }
    DEVICE u64 to() const { return target << 8 >> 8; }
    DEVICE u32 len() const { return (source >> 56) | (target >> 56) << 8; }
};

// Both addresses leave the same remainder when divided by the size of `T`.
template <typename T>
DEVICE void copy_as(const u8* __restrict__ from, u8* __restrict__ to, u32 len) {
    constexpr u32 IN_FLIGHT = 8;
    const u32 head = min(len, u32(-u64(to) % sizeof(T)));
    const u32 words = (len - head) / sizeof(T);
    const u32 tail = head + words * sizeof(T);
    if (lane() < head) to[lane()] = from[lane()];
    if (tail + lane() < len) to[tail + lane()] = from[tail + lane()];
    const T* source = reinterpret_cast<const T*>(from + head);
    T* target = reinterpret_cast<T*>(to + head);
#pragma unroll 1
    for (u32 first = lane(); first < words; first += 32 * IN_FLIGHT) {
        T loaded[IN_FLIGHT] = {};
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; ++i) {
            if (first + 32 * i < words) loaded[i] = source[first + 32 * i];
        }
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; ++i) {
            if (first + 32 * i < words) target[first + 32 * i] = loaded[i];
        }
    }
}

DEVICE void copy_range(const u8* from, u8* to, u32 len) {
    const u32 apart = u64(from) ^ u64(to);
    if (apart % 16 == 0) {
        copy_as<uint4>(from, to, len);
    } else if (apart % 4 == 0) {
        copy_as<u32>(from, to, len);
    } else if (apart % 2 == 0) {
        copy_as<u16>(from, to, len);
    } else {
        copy_as<u8>(from, to, len);
    }
}
