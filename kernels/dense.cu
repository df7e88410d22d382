// The coarsest level of the walker's preconditioner. CPU twin: cpu/dense.py.
// `factor` is (n, n) with n <= MAX_NODES, and blocks of vectors are (n, width).

constexpr int MAX_NODES = 256;

// One block; a warp owns a row. `factor` starts as zeros, takes the weights, and is eliminated in place.
extern "C" __global__ void __launch_bounds__(1024)
factorise(const int* __restrict__ indptr, const int* __restrict__ columns, const double* __restrict__ weights,
          const double* __restrict__ first_ground, double* factor, double* resistances, int n_nodes) {
    __shared__ double ground[MAX_NODES], own[MAX_NODES];
    const int thread = threadIdx.x, lane = lane_index(), warp = thread >> 5, n_warps = blockDim.x >> 5;
    if (thread < n_nodes) {
        ground[thread] = first_ground[thread];
        for (int edge = indptr[thread]; edge < indptr[thread + 1]; ++edge)
            factor[thread * n_nodes + columns[edge]] = weights[edge];
    }
    for (int node = 0; node < n_nodes; ++node) {
        __syncthreads();
        if (thread < n_nodes) {
            own[thread] = thread == node ? 1.0 : factor[node * n_nodes + thread];
            if (thread >= node) factor[node * n_nodes + thread] = thread == node;
        }
        __syncthreads();
        double pivot = 0.0;
        for (int later = node + 1 + lane; later < n_nodes; later += 32) pivot += own[later];
        pivot = warp_sum(pivot) + ground[node];
        const double resistance = pivot > 0.0 ? 1.0 / pivot : 0.0;
        if (thread == 0) resistances[node] = resistance;
        for (int later = node + 1 + warp; later < n_nodes; later += n_warps) {
            const double share = own[later] * resistance;  // The remaining weights are symmetric.
            if (share == 0.0) continue;
            double* const row = factor + later * n_nodes;
            if (lane == 0) ground[later] += share * ground[node];
            for (int column = lane; column < n_nodes; column += 32)
                row[column] = column == node ? share : fma(share, own[column], row[column]);
        }
    }
}

// A block owns one vector, and has PARTS threads for each node.
constexpr int PARTS = 4;

extern "C" __global__ void __launch_bounds__(1024)
solve_dense(const double* __restrict__ factor, const double* __restrict__ resistances,
            const double* __restrict__ diagonal, const float* __restrict__ residual, float* out, int n_nodes,
            int width) {
    __shared__ double loads[MAX_NODES], drops[MAX_NODES];
    const int node = threadIdx.x / PARTS, part = threadIdx.x % PARTS, place = node * width + blockIdx.x;
    const bool leads = part == 0 && node < n_nodes;
    const auto over_parts = [](double total) {
        for (int step = 1; step < PARTS; step <<= 1) total += __shfl_xor_sync(ALL_LANES, total, step);
        return total;
    };
    if (leads) loads[node] = diagonal[node] * residual[place];
    __syncthreads();
    double total = 0.0;
    const int n_earlier = node < n_nodes ? node + 1 : 0;
#pragma unroll 8
    for (int earlier = part; earlier < n_earlier; earlier += PARTS)
        total = fma(factor[node * n_nodes + earlier], loads[earlier], total);
    total = over_parts(total);
    if (leads) drops[node] = total * resistances[node];
    __syncthreads();
    total = 0.0;
#pragma unroll 8
    for (int later = node + part; later < n_nodes; later += PARTS)
        total = fma(factor[later * n_nodes + node], drops[later], total);
    total = over_parts(total);
    if (leads) out[place] = total;
}
