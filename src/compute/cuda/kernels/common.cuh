// What the kernels share. They include no CUDA header, so NVRTC alone builds them: run scripts/build-ptx after any
// change. Sizes and struct layouts that the launching code repeats say so there.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;

struct alignas(16) u128 {
    u64 low, high;
};

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS)

constexpr u32 THREADS = 256;
constexpr u32 WARPS = THREADS / 32;
constexpr u32 ALL_LANES = 0xffffffff;

DEVICE u32 lane() { return threadIdx.x % 32; }
DEVICE u32 warp() { return threadIdx.x / 32; }

// Consecutive items that one instruction moves, or as few as can.
template <typename T, u32 COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Chunk {
    T items[COUNT];
};

// How a kernel answers the host.
struct Report {
    u64* first_failure;  // In device memory, complemented, so that zero means none.
    u64* failed;         // In host memory, like the next.
    u64* total;

    DEVICE void fail(u64 position) const {
        atomicMax(first_failure, ~position);
        *failed = 1;
    }
};
