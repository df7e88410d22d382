// The steps of conjugate gradients and of their multilevel cycle. CPU twin: cpu/conjugate_gradient.py.
// Operators are CSR matrices, and blocks of vectors are (n, width) with a width of 2, 4 or 8.
// A thread owns a node's whole row of a block, so that the matrix is read once for all the vectors.

constexpr int BLOCK = 256;

template <typename T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Row {
    T lanes[N];
    __device__ T& operator[](int lane) { return lanes[lane]; }
    __device__ T operator[](int lane) const { return lanes[lane]; }
};

template <int N, typename T>
__device__ inline Row<T, N> load(const T* block, int node) {
    return reinterpret_cast<const Row<T, N>*>(block)[node];
}

template <int N, typename T>
__device__ inline void store(T* block, int node, const Row<T, N>& row) {
    reinterpret_cast<Row<T, N>*>(block)[node] = row;
}

#define EACH_LANE _Pragma("unroll") for (int k = 0; k < N; ++k)

// Runs its statements with the width as the constant N, so that rows stay in registers.
#define WITH_WIDTH(width, ...)                               \
    if (width == 2) { constexpr int N = 2; __VA_ARGS__ }      \
    else if (width == 4) { constexpr int N = 4; __VA_ARGS__ } \
    else { constexpr int N = 8; __VA_ARGS__ }

// Calls `visit(column, weight)` for each edge of a row. Edges come four at a time, so that their loads overlap;
// the last four are padded with edges of weight 0 to the node itself.
template <typename T, typename Visit>
__device__ inline void each_edge(const int* indptr, const int* columns, const T* weights, int node, Visit visit) {
    const int end = indptr[node + 1];
    for (int first = indptr[node]; first < end; first += 4) {
#pragma unroll
        for (int edge = first; edge < first + 4; ++edge)
            visit(edge < end ? columns[edge] : node, edge < end ? weights[edge] : T(0));
    }
}

// TEAM threads share an aggregate's members.
constexpr int TEAM = 4;

extern "C" __global__ void __launch_bounds__(BLOCK)
restrict_residual(const int* __restrict__ indptr, const int* __restrict__ columns,
                  const float* __restrict__ chances, const int* __restrict__ starts,
                  const int* __restrict__ members, const float* __restrict__ shares,
                  const float* __restrict__ residual, float* __restrict__ out, float damping, int n_parents,
                  int width) {
    const int parent = thread_index() / TEAM, part = threadIdx.x % TEAM;
    const int start = parent < n_parents ? starts[parent] : 0, end = parent < n_parents ? starts[parent + 1] : 0;
    WITH_WIDTH(width, {
        Row<float, N> total = {};
        for (int member = start + part; member < end; member += TEAM) {
            const int node = members[member];
            Row<float, N> left = load<N>(residual, node);
            EACH_LANE left[k] *= 1.0f / damping - 1.0f;
            each_edge(indptr, columns, chances, node, [&](int other, float chance) {
                const Row<float, N> theirs = load<N>(residual, other);
                EACH_LANE left[k] = fmaf(theirs[k], chance, left[k]);
            });
            EACH_LANE total[k] = fmaf(left[k], shares[node] * damping, total[k]);
        }
        for (int step = 1; step < TEAM; step <<= 1) {
            EACH_LANE total[k] += __shfl_xor_sync(ALL_LANES, total[k], step);
        }
        if (part == 0 && parent < n_parents) store(out, parent, total);
    })
}

extern "C" __global__ void __launch_bounds__(BLOCK)
prolong(const int* __restrict__ indptr, const int* __restrict__ columns, const float* __restrict__ chances,
        const float* __restrict__ leak, const int* __restrict__ parents, const float* __restrict__ residual,
        const float* __restrict__ coarse, float* __restrict__ out, float damping, float gain, bool add,
        int n_nodes, int width) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    WITH_WIDTH(width, {
        const auto corrected = [&](int at) {
            const Row<float, N> swept = load<N>(residual, at);
            Row<float, N> value = load<N>(coarse, parents[at]);
            EACH_LANE value[k] = fmaf(swept[k], damping, value[k]);
            return value;
        };
        const Row<float, N> own = corrected(node);
        Row<float, N> left = load<N>(residual, node), result = {};
        if (add) result = load<N>(out, node);
        EACH_LANE left[k] = fmaf(-own[k], leak[node], left[k]);
        each_edge(indptr, columns, chances, node, [&](int other, float chance) {
            const Row<float, N> theirs = corrected(other);
            EACH_LANE left[k] = fmaf(theirs[k] - own[k], chance, left[k]);
        });
        EACH_LANE result[k] = fmaf(fmaf(left[k], damping, own[k]), gain, result[k]);
        store(out, node, result);
    })
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4)
deduct(const int* __restrict__ indptr, const int* __restrict__ columns, const float* __restrict__ chances,
       const float* __restrict__ leak, const float* __restrict__ correction, float* __restrict__ residual,
       int n_nodes, int width) {
    const int node = thread_index();
    if (node >= n_nodes) return;
    WITH_WIDTH(width, {
        const Row<float, N> own = load<N>(correction, node);
        Row<float, N> left = load<N>(residual, node);
        EACH_LANE left[k] = fmaf(-own[k], leak[node], left[k]);
        each_edge(indptr, columns, chances, node, [&](int other, float chance) {
            const Row<float, N> theirs = load<N>(correction, other);
            EACH_LANE left[k] = fmaf(theirs[k] - own[k], chance, left[k]);
        });
        store(residual, node, left);
    })
}

// Here a thread owns two vectors of a node: 16 bytes of the float64 solution.
extern "C" __global__ void __launch_bounds__(BLOCK)
true_residual(const int* __restrict__ indptr, const int* __restrict__ columns, const double* __restrict__ weights,
              const double* __restrict__ diagonal, const int* __restrict__ first_seed,
              const double* __restrict__ solution, float* __restrict__ out, int n_nodes, int width) {
    constexpr int N = 2;
    const int n_parts = width / N, place = thread_index(), node = place / n_parts, part = place % n_parts;
    if (node >= n_nodes) return;
    const int seed = *first_seed + N * part;
    const Row<double, N> own = load<N>(solution, place);
    Row<double, N> flux = {};
    each_edge(indptr, columns, weights, node, [&](int other, double weight) {
        const Row<double, N> theirs = load<N>(solution, max(other, 0) * n_parts + part);
        EACH_LANE flux[k] = fma((other < 0 ? double(~other == seed + k) : theirs[k]) - own[k], weight, flux[k]);
    });
    const double scale = diagonal[node] > 0.0 ? 1.0 / diagonal[node] : 0.0;
    Row<float, N> result;
    EACH_LANE result[k] = flux[k] * scale;
    store(out, place, result);
}

// Joins `value` over the block's threads that are `stride` apart, in a fixed order. The result is in the first
// `stride` threads.
__device__ inline double over_block(double value, int stride, bool highest) {
    __shared__ double scratch[BLOCK];
    const auto join = [=](double one, double other) { return highest ? fmax(one, other) : one + other; };
    for (int step = 16; step >= stride; step >>= 1) value = join(value, __shfl_xor_sync(ALL_LANES, value, step));
    __syncthreads();
    scratch[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < 32) {
        for (int other = threadIdx.x + 32; other < BLOCK; other += 32) value = join(value, scratch[other]);
    }
    return value;
}

// The next two write (gridDim.x, width) partial results for `finish`. A thread owns two vectors of some nodes.
extern "C" __global__ void __launch_bounds__(BLOCK)
inner(const double* __restrict__ diagonal, const float* __restrict__ residual,
      const float* __restrict__ correction, double* sums, double* peaks, int n_nodes, int width) {
    constexpr int N = 2;
    const int n_parts = width / N;
    Row<double, N> total = {}, highest = {};
#pragma unroll 4
    for (int place = thread_index(); place < n_nodes * n_parts; place += gridDim.x * BLOCK) {
        const Row<float, N> left = load<N>(residual, place), value = load<N>(correction, place);
        EACH_LANE total[k] = fma((double)left[k] * value[k], diagonal[place / n_parts], total[k]);
        EACH_LANE highest[k] = fmaxf(highest[k], fabsf(value[k]));
    }
    EACH_LANE total[k] = over_block(total[k], n_parts, false);
    EACH_LANE highest[k] = over_block(highest[k], n_parts, true);
    if (threadIdx.x >= n_parts) return;
    store(sums, blockIdx.x * n_parts + threadIdx.x, total);
    store(peaks, blockIdx.x * n_parts + threadIdx.x, highest);
}

extern "C" __global__ void __launch_bounds__(BLOCK)
energy(const int* __restrict__ indptr, const int* __restrict__ columns, const float* __restrict__ chances,
       const float* __restrict__ leak, const double* __restrict__ diagonal, const float* __restrict__ direction,
       double* sums, int n_nodes, int width) {
    constexpr int N = 2;
    const int n_parts = width / N, part = threadIdx.x % n_parts;
    Row<double, N> total = {};
    for (int node = thread_index() / n_parts; node < n_nodes; node += gridDim.x * BLOCK / n_parts) {
        const Row<float, N> own = load<N>(direction, node * n_parts + part);
        Row<double, N> twice;  // In float32, the squares of a vector that has converged would be flushed to zero.
        EACH_LANE twice[k] = 2.0 * leak[node] * own[k] * own[k];
        each_edge(indptr, columns, chances, node, [&](int other, float chance) {
            const Row<float, N> theirs = load<N>(direction, other * n_parts + part);
            EACH_LANE {
                const double step = theirs[k] - own[k];
                twice[k] = fma(step * step, (double)chance, twice[k]);
            }
        });
        EACH_LANE total[k] = fma(twice[k], diagonal[node], total[k]);
    }
    EACH_LANE total[k] = 0.5 * over_block(total[k], n_parts, false);
    if (threadIdx.x < n_parts) store(sums, blockIdx.x * n_parts + threadIdx.x, total);
}

// One block. Adds the partial results up, or takes the `highest`.
extern "C" __global__ void __launch_bounds__(BLOCK)
finish(const double* __restrict__ partials, double* out, bool highest, int n_partials, int width) {
    double value = 0.0;
#pragma unroll 8
    for (int place = threadIdx.x; place < n_partials * width; place += BLOCK)
        value = highest ? fmax(value, partials[place]) : value + partials[place];
    value = over_block(value, width, highest);
    if (threadIdx.x < width) out[threadIdx.x] = value;
}

// target = (keep_target ? target : other) + above / below * (keep_target ? other : target), two values a thread.
template <typename T>
__device__ inline void combine(const float* other, const double* above, const double* below, T* target,
                               bool keep_target, int n_nodes, int width) {
    constexpr int N = 2;
    __shared__ T ratios[8];
    if (threadIdx.x < width)
        ratios[threadIdx.x] = below[threadIdx.x] != 0.0 ? above[threadIdx.x] / below[threadIdx.x] : 0.0;
    __syncthreads();
    const T* const ratio = ratios + threadIdx.x * N % width;
#pragma unroll 4
    for (int place = thread_index(); place < n_nodes * (width / N); place += gridDim.x * BLOCK) {
        const Row<float, N> theirs = load<N>(other, place);
        Row<T, N> own = load<N>(target, place);
        EACH_LANE own[k] = keep_target ? own[k] + ratio[k] * theirs[k] : theirs[k] + ratio[k] * own[k];
        store(target, place, own);
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK)
redirect(const float* __restrict__ correction, const double* __restrict__ above,
         const double* __restrict__ below, float* __restrict__ direction, int n_nodes, int width) {
    combine(correction, above, below, direction, false, n_nodes, width);
}

extern "C" __global__ void __launch_bounds__(BLOCK)
advance(const float* __restrict__ direction, const double* __restrict__ above, const double* __restrict__ below,
        double* __restrict__ solution, int n_nodes, int width) {
    combine(direction, above, below, solution, true, n_nodes, width);
}
