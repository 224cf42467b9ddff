// Decoupled look-back (Merrill and Garland): how a block learns the sum over all earlier blocks within one kernel.
// Like CUB, it relies on blocks starting in the order of their numbers.

// A block's state is zero, then its own sum, then the sum through it. Flag and sum share a word, so no fence is needed.
constexpr u64 OWN_SUM = 1ull << 62, RUNNING_SUM = 1ull << 63, LARGEST_SUM = OWN_SUM - 1;

// States that share a cache sector slow each other's polling.
struct alignas(32) State {
    u64 word;

    DEVICE void publish(u64 value) {
        asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(&word), "l"(value) : "memory");
    }

    DEVICE u64 observe() const {
        u64 value;
        asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(&word) : "memory");
        return value;
    }
};

// Looking at once would mostly find the nearest blocks unfinished, and get in their way.
constexpr u32 FIRST_PAUSE_NS = 500;
constexpr u32 PAUSE_NS = 100;

// One warp calls this. A grid of one block touches no state. The last block reports the total.
template <typename Add>
DEVICE u64 sum_before_block(State* states, u64 own, const Report& report, Add add) {
    u64 sum = 0;
    if (blockIdx.x > 0) {
        if (lane() == 0) states[blockIdx.x].publish(OWN_SUM | own);
        __nanosleep(FIRST_PAUSE_NS);
        u32 running = 0;
        for (i32 earlier = blockIdx.x - 1 - lane(); running == 0; earlier -= 32) {
            u64 seen;
            while (true) {
                seen = earlier >= 0 ? states[earlier].observe() : RUNNING_SUM;
                if (__all_sync(ALL_LANES, seen != 0)) break;
                __nanosleep(PAUSE_NS);
            }
            running = __ballot_sync(ALL_LANES, seen >= RUNNING_SUM);
            const bool is_covered = running & ((1u << lane()) - 1);
            if (!is_covered) sum = add(sum, seen & LARGEST_SUM);
        }
#pragma unroll
        for (u32 step = 16; step > 0; step /= 2) sum = add(sum, __shfl_xor_sync(ALL_LANES, sum, step));
    }
    if (lane() == 0) {
        if (blockIdx.x + 1 < gridDim.x) {
            states[blockIdx.x].publish(RUNNING_SUM | add(sum, own));
        } else {
            *report.total = add(sum, own);
        }
    }
    return sum;
}
