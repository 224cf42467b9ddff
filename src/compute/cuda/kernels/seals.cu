// Sealing verified bytes, and pulling ranges of them from pinned host memory. seals.rs explains both.

#include "moves.cuh"

// What a warp loads with one instruction. `SECTOR_BYTES` in seals.rs.
constexpr u32 SECTOR = 32 * sizeof(uint4);

// The lane's part of a sector of `len` bytes, with zeros past their end.
DEVICE uint4 part_of(const u8* bytes, u32 len, u32 sector) {
    const u32 start = sector * SECTOR + lane() * sizeof(uint4);
    if (start + sizeof(uint4) <= len) return *reinterpret_cast<const uint4*>(bytes + start);
    u64 low = 0;
    u64 high = 0;
#pragma unroll 1
    for (u32 index = 0; start + index < len; ++index) {
        const u64 byte = u64(bytes[start + index]) << 8 * (index % 8);
        low |= index < 8 ? byte : 0;
        high |= index < 8 ? 0 : byte;
    }
    return {u32(low), u32(low >> 32), u32(high), u32(high >> 32)};
}

// One to one for each position, so a change within one word always changes the seal.
DEVICE u32 scramble(u32 word, u32 position) {
    word ^= (position + 1) * 0x9e3779b9;
    word = (word ^ word >> 16) * 0x85ebca6b;
    word = (word ^ word >> 13) * 0xc2b2ae35;
    return word ^ word >> 16;
}

DEVICE u32 seal_of(uint4 part) {
    const u32 first = 4 * lane();
    u32 sum = scramble(part.x, first) + scramble(part.y, first + 1);
    sum += scramble(part.z, first + 2) + scramble(part.w, first + 3);
    for (u32 distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    return sum;
}

// A warp takes a move, from bytes that start a sector to where their seals go.
KERNEL void seal_ranges(const Move* moves, u64 count) {
    const u64 index = u64(blockIdx.x) * WARPS + warp();
    if (index >= count) return;
    const Move move = moves[index];
    for (u32 sector = 0; sector * SECTOR < move.len(); ++sector) {
        const u32 seal = seal_of(part_of(reinterpret_cast<const u8*>(move.from()), move.len(), sector));
        if (lane() == 0) reinterpret_cast<u32*>(move.to())[sector] = seal;
    }
}

// `Run` in seals.rs.
struct alignas(16) Run {
    u64 start;
    const u8* bytes;
    const u32* seals;
    u32 skipped, len;
};

// The last run that starts at or before `position`. Each lane tries one candidate at a time.
DEVICE const Run* run_at(const Run* runs, u32 count, u64 position) {
    while (count > 1) {
        const u32 step = (count + 31) / 32;
        const bool is_before = lane() * step < count && runs[lane() * step].start <= position;
        const u32 passed = (__popc(__ballot_sync(ALL_LANES, is_before)) - 1) * step;
        runs += passed;
        count = min(step, count - passed);
    }
    return runs;
}

// The sectors that a warp has on the bus at once.
constexpr u32 IN_FLIGHT = 8;

// Copies the start of a range of a run through `held`, so that the bytes that are checked are those that are copied.
// Returns how many those were.
DEVICE u32 pull_some(const Run& run, u32 start, u32 len, u8* to, uint4 (*held)[32], u32* failed) {
    const u32 first = start / SECTOR;
    len = min(len, IN_FLIGHT * SECTOR - start % SECTOR);
    const u32 sectors = (start + len - 1) / SECTOR + 1 - first;
    const u32 expected = lane() < sectors ? run.seals[first + lane()] : 0;
    uint4 loaded[IN_FLIGHT] = {};
    const u32 own_start = first * SECTOR + lane() * sizeof(uint4);
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; ++i) {
        const u32 at = own_start + i * SECTOR;
        if (i < sectors && at + sizeof(uint4) <= run.len) loaded[i] = *reinterpret_cast<const uint4*>(run.bytes + at);
    }
#pragma unroll
    for (u32 i = 0; i < IN_FLIGHT; ++i) held[i][lane()] = loaded[i];
    // Only the run's last sector can end within a lane's part.
    const u32 last_end = own_start + (sectors - 1) * SECTOR + sizeof(uint4);
    if (last_end > run.len) held[sectors - 1][lane()] = part_of(run.bytes, run.len, first + sectors - 1);
    __syncwarp();
    for (u32 i = 0; i < sectors; ++i) {
        if (seal_of(held[i][lane()]) != expected && lane() == i) *failed = 1;
    }
    copy_range(reinterpret_cast<const u8*>(held) + start % SECTOR, to, len);
    __syncwarp();
    return len;
}

// Sources are positions among the runs, which end with one that only marks the end. A block takes `per_block` moves.
KERNEL void pull_ranges(const Move* moves, u64 count, u32 per_block, const Run* runs, u32 run_count, u32* failed) {
    __shared__ Move own[THREADS];
    __shared__ uint4 held[WARPS][IN_FLIGHT][32];
    const u64 end = min(count, u64(blockIdx.x + 1) * per_block);
    for (u64 first = u64(blockIdx.x) * per_block; first < end; first += THREADS) {
        const u32 own_count = min(end - first, u64(THREADS));
        __syncthreads();
        if (threadIdx.x < own_count) own[threadIdx.x] = moves[first + threadIdx.x];
        __syncthreads();
        for (u32 index = warp(); index < own_count; index += WARPS) {
            const Move move = own[index];
            const Run* run = run_at(runs, run_count, move.from());
            for (u32 done = 0; done < move.len();) {
                const u64 position = move.from() + done;
                if (position == run[1].start) ++run;
                const u32 len = min(u64(move.len() - done), run[1].start - position);
                u8* to = reinterpret_cast<u8*>(move.to()) + done;
                done += pull_some(*run, run->skipped + (position - run->start), len, to, held[warp()], failed);
            }
        }
    }
}
