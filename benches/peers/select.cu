// CUB's and Thrust's selection, which the `gpu_compute` benchmark builds and loads.
//
// Each function returns once its count is on the host, as resview's do. CUB's scratch memory is allocated beforehand,
// and it writes the count straight to mapped host memory, which is its fastest way.

#include <cstdint>
#include <cstdlib>

#include <cub/device/device_select.cuh>
#include <thrust/copy.h>
#include <thrust/execution_policy.h>

namespace {

struct Below {
    uint32_t limit;
    __device__ bool operator()(uint32_t value) const { return value < limit; }
};

struct BelowAndAnyBits {
    uint32_t limit, bits;
    __device__ bool operator()(uint32_t value) const { return value < limit && (value & bits) != 0; }
};

void check(cudaError_t status) {
    if (status != cudaSuccess) std::abort();
}

struct Workspace {
    void* scratch;
    size_t bytes = 64 << 20;
    int* count;

    Workspace() {
        check(cudaMalloc(&scratch, bytes));
        check(cudaHostAlloc(&count, sizeof(int), cudaHostAllocMapped));
    }
};

template <typename Select>
int run(cudaStream_t stream, Select select) {
    static Workspace workspace;
    check(select(workspace));
    check(cudaStreamSynchronize(stream));
    return *workspace.count;
}

}  // namespace

// One signature for all: each ignores the arguments that it has no use for.
#define PEER(NAME)                                                                                                  \
    extern "C" int NAME(const uint32_t* values, const uint32_t* stencil, uint32_t* out, int len, uint32_t limit,    \
                        uint32_t bits, cudaStream_t stream)

PEER(cub_if) {
    return run(stream, [&](Workspace w) {
        return cub::DeviceSelect::If(w.scratch, w.bytes, values, out, w.count, len, Below{limit}, stream);
    });
}

PEER(cub_two_terms) {
    return run(stream, [&](Workspace w) {
        const BelowAndAnyBits both{limit, bits};
        return cub::DeviceSelect::If(w.scratch, w.bytes, values, out, w.count, len, both, stream);
    });
}

PEER(cub_stencil) {
    return run(stream, [&](Workspace w) {
        const Below below{limit};
        return cub::DeviceSelect::FlaggedIf(w.scratch, w.bytes, values, stencil, out, w.count, len, below, stream);
    });
}

PEER(thrust_if) { return thrust::copy_if(thrust::cuda::par.on(stream), values, values + len, out, Below{limit}) - out; }
