// Labels for each number of regions, and their agreement with the ensemble. CPU twin: cpu/cuts.py.

// A warp owns one atom and its lanes the cuts. Each warp has n_seeds entries of shared memory for the seeds that
// the atom reaches. probabilities is (n_atoms, n_seeds), groups (B, n_seeds, n_cuts) and cuts (n_cuts, n_atoms).
extern "C" __global__ void winners(const float* __restrict__ probabilities, const int* __restrict__ owners,
                                   const i16* __restrict__ groups, i16* __restrict__ cuts, int n_atoms, int n_seeds,
                                   int n_cuts, float negligible, float tie) {
    DYNAMIC_SHARED(i16, lists);
    const i64 atom = thread_index() >> 5;
    if (atom >= n_atoms) return;
    i16* reached = lists + (threadIdx.x >> 5) * n_seeds;
    const float* chances = probabilities + atom * n_seeds;
    int n_reached = 0, certain = -1;
    for (int base = 0; base < n_seeds; base += 32) {
        const float chance = base + lane_index() < n_seeds ? chances[base + lane_index()] : 0;
        const u32 counted = __ballot_sync(ALL_LANES, chance > negligible);
        const u32 majority = __ballot_sync(ALL_LANES, chance > 0.5f + tie);
        if (chance > negligible) reached[n_reached + __popc(counted & lower_lanes())] = base + lane_index();
        n_reached += __popc(counted);
        if (majority) certain = base + __ffs(majority) - 1;
    }
    __syncwarp();

    for (int k = lane_index(); k < n_cuts; k += 32) {
        const i16* group = groups + (i64)owners[atom] * n_seeds * n_cuts + k;
        int winner = group[max(certain, 0) * n_cuts];
        float best = 0;
        for (int step = 0; certain < 0 && step < 2 * n_reached; ++step) {  // The best total, then the ties.
            const int candidate = group[reached[step % n_reached] * n_cuts];
            float total = 0;
            for (int i = 0; i < n_reached; ++i) total += group[reached[i] * n_cuts] == candidate ? chances[reached[i]] : 0;
            if (total > best) best = total, winner = candidate;
            if (step >= n_reached && total >= best - tie) winner = min(winner, candidate);
        }
        cuts[(i64)k * n_atoms + atom] = winner;
    }
}

// Adds to a cell of a table, and returns the change in its n log n. In any order, those changes sum to the same.
__device__ inline i64 add_to_cell(int* cell, int change, double unit) {
    const double before = atomicAdd(cell, change), after = before + change;
    return (i64)rint(after * log(fmax(after, 1.0)) * unit) - (i64)rint(before * log(fmax(before, 1.0)) * unit);
}

// A block owns the table of one member of one image; the grid is (N, B). The tables lie at `offsets` and start at
// zero, as does changes, (B, N, n_cuts), which takes the step in the sum from one cut to the next.
extern "C" __global__ void overlap_changes(const i16* __restrict__ cuts, const int* __restrict__ sizes,
                                           const int* __restrict__ signatures, const int* __restrict__ starts,
                                           const i64* __restrict__ offsets, const i64* __restrict__ widths,
                                           int* tables, u64* changes, int n_atoms, int n_cuts, double unit) {
    const i64 pair = (i64)blockIdx.y * gridDim.x + blockIdx.x, width = widths[pair];
    const int* labels = signatures + (i64)blockIdx.x * n_atoms;
    int* table = tables + offsets[pair];
    for (int k = 0; k < n_cuts; ++k) {
        const i16* cut = cuts + (i64)k * n_atoms;
        i64 change = 0;
        for (int atom = starts[blockIdx.y] + threadIdx.x; atom < starts[blockIdx.y + 1]; atom += blockDim.x) {
            const int now = cut[atom], before = k ? cut[atom - n_atoms] : -1;
            if (now == before) continue;
            change += add_to_cell(table + now * width + labels[atom], sizes[atom], unit);
            if (k) change += add_to_cell(table + before * width + labels[atom], -sizes[atom], unit);
        }
        change = warp_sum(change);
        if (lane_index() == 0 && change) atomicAdd(&changes[pair * n_cuts + k], (u64)change);
        __syncthreads();
    }
}
