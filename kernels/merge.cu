// Greedy merging of each member's regions by their appearance. CPU twin: cpu/merge.py.
//
// Maps are (B * M, n_pixels), with regions numbered through the batch. counts is (n_regions, 256), and moments is
// (n_regions, 3): area, lightness and squared lightness. The cost is stated in primitives/merge.py.

constexpr int N_BINS = 256;
constexpr int N_WARPS = N_BINS / 32;
constexpr int PIXELS_PER_THREAD = 8;
constexpr u64 GONE = ~0ull;

// A thread owns eight pixels in a row of one map, and adds to the moments once for each run.
extern "C" __global__ void describe(const int* __restrict__ regions, const u8* __restrict__ bins,
                                    const u8* __restrict__ lightness, int* __restrict__ counts,
                                    u64* __restrict__ moments, int n_pixels, int n_members) {
    const i64 image = (i64)(blockIdx.y / n_members) * n_pixels;
    regions += (i64)blockIdx.y * n_pixels;
    const int start = thread_index() * PIXELS_PER_THREAD, stop = min(start + PIXELS_PER_THREAD, n_pixels);
    u32 area = 0, sum = 0, squares = 0;
    for (int p = start; p < stop; ++p) {
        const i64 region = regions[p];
        if (region < 0) continue;
        const u32 value = lightness[image + p];
        atomicAdd(&counts[region * N_BINS + bins[image + p]], 1);
        area += 1, sum += value, squares += value * value;
        if (p + 1 < stop && regions[p + 1] == region) continue;
        atomicAdd(&moments[3 * region], (u64)area);
        atomicAdd(&moments[3 * region + 1], (u64)sum);
        atomicAdd(&moments[3 * region + 2], (u64)squares);
        area = sum = squares = 0;
    }
}

// The square root of a bin's share, in whole 4096ths, so that products sum exactly in any order.
__device__ inline u16 root_of_share(int count, u64 area) {
    return (u16)(sqrtf((float)count * (1.0f / (float)area)) * 4096.0f + 0.5f);
}

__device__ inline u32 products(u32 a, u32 b) { return (a & 0xffff) * (b & 0xffff) + (a >> 16) * (b >> 16); }

// One member's graph. An edge's ends are in order, and are -1 once it is gone.
struct RegionGraph {
    u64* moments;
    u16* roots;
    int2* ends;
    i64* sums;
    int* lengths;
    u64* keys;
    int n_regions;

    // Sets an edge's key: the bits of its cost, then its ends. A whole warp calls it.
    __device__ void price(int e) const {
        const int a = ends[e].x, b = ends[e].y;
        const uint4 p = reinterpret_cast<const uint4*>(roots + (i64)a * N_BINS)[lane_index()];
        const uint4 q = reinterpret_cast<const uint4*>(roots + (i64)b * N_BINS)[lane_index()];
        const float area_a = moments[3 * a], area_b = moments[3 * b], length = lengths[e];
        const float mean_a = (float)moments[3 * a + 1] / area_a, mean_b = (float)moments[3 * b + 1] / area_b;
        const float variance = ((float)moments[3 * a + 2] / area_a - mean_a * mean_a) +
                               ((float)moments[3 * b + 2] / area_b - mean_b * mean_b);
        const float step = (mean_a - mean_b) * (mean_a - mean_b) + 160.0f;
        const float size = area_a * area_b / (area_a + area_b), contrast = (float)sums[e] / length;
        const u32 overlap = warp_sum(products(p.x, q.x) + products(p.y, q.y) + products(p.z, q.z) + products(p.w, q.w));
        const float unlike = fmaxf(1.0f - (float)overlap * 0x1p-24f, 0.0f) + 0.03f;
        const float inner = size * (variance + 64.0f) * (unlike * unlike * unlike) / sqrtf(step * length / sqrtf(size));
        const float cost = contrast * contrast * contrast * sqrtf(inner);
        if (lane_index() == 0) keys[e] = (u64)__float_as_uint(cost) << 32 | ((u32)a * (u32)n_regions + (u32)b);
    }

    __device__ void remove(int e) const { keys[e] = GONE, ends[e] = make_int2(-1, -1); }
};

struct Choice {
    u64 key;
    int edge;
};

// The edge with the lowest key. Every thread calls it and gets it; `best` is in use until the next barrier.
__device__ inline Choice cheapest(const u64* keys, int n_edges, Choice* best) {
    Choice own = {GONE, 0};
    for (int e = threadIdx.x; e < n_edges; e += N_BINS)
        if (keys[e] < own.key) own = {keys[e], e};
    u64 lowest = own.key;
    for (int step = 16; step > 0; step >>= 1) lowest = min(lowest, __shfl_xor_sync(ALL_LANES, lowest, step));
    if (lane_index() == __ffs(__ballot_sync(ALL_LANES, own.key == lowest)) - 1) best[threadIdx.x >> 5] = own;
    __syncthreads();
    own = best[0];
    for (int warp = 1; warp < N_WARPS; ++warp)
        if (best[warp].key < own.key) own = best[warp];
    return own;
}

// A block owns one member: a thread for each bin when two regions join, and a warp for each edge to price again.
// roots is like counts; region_work is (3, n_all_regions) and edge_work (4, n_all_edges). All three are scratch.
extern "C" __global__ void __launch_bounds__(N_BINS)
    agglomerate(const int* __restrict__ starts, const int* __restrict__ indptr, const int* __restrict__ columns,
                const int* __restrict__ lengths, const i64* __restrict__ sums, const float* __restrict__ limits,
                const int* __restrict__ floors, int* counts, u64* moments, u16* roots, int* region_work, i64* edge_work,
                int* __restrict__ tables, int n_stages, int n_all_regions, int n_all_edges) {
    __shared__ Choice best[N_WARPS];
    __shared__ int n_listed;
    const int first = starts[blockIdx.x], n_regions = starts[blockIdx.x + 1] - first;
    const int first_edge = indptr[first] / 2, n_edges = indptr[first + n_regions] / 2 - first_edge;
    const int thread = threadIdx.x, warp = thread >> 5;
    const auto edge_row = [&](int row) { return edge_work + (i64)row * n_all_edges + first_edge; };
    const RegionGraph graph = {moments + 3 * (i64)first, roots + (i64)first * N_BINS, (int2*)edge_row(0), edge_row(1),
                               (int*)edge_row(2),        (u64*)edge_row(3),           n_regions};
    int* const listed = graph.lengths + n_edges;
    int* const parents = region_work + first;
    // While b joins a: the edge from a to each region, which is current if its stamp is b.
    int* const edge_to = parents + n_all_regions;
    int* const stamps = edge_to + n_all_regions;
    counts += (i64)first * N_BINS;
    limits += blockIdx.x * n_stages, floors += blockIdx.x * n_stages;

    if (thread == 0) n_listed = 0;
    __syncthreads();
    for (int r = thread; r < n_regions; r += N_BINS) {
        parents[r] = r, stamps[r] = -1;
        for (int j = indptr[first + r]; j < indptr[first + r + 1]; ++j) {
            if (columns[j] < first + r) continue;
            const int e = atomicAdd(&n_listed, 1);
            graph.ends[e] = make_int2(r, columns[j] - first), graph.lengths[e] = lengths[j], graph.sums[e] = sums[j];
        }
    }
    for (i64 r = 0; r < n_regions; ++r)
        graph.roots[r * N_BINS + thread] = root_of_share(counts[r * N_BINS + thread], graph.moments[3 * r]);
    __syncthreads();
    for (int e = warp; e < n_edges; e += N_WARPS) graph.price(e);

    for (int stage = 0, n_left = n_regions; stage < n_stages;) {
        __syncthreads();
        if (thread == 0) n_listed = 0;
        const Choice join = cheapest(graph.keys, n_edges, best);
        if (n_left <= floors[stage] || join.key >> 32 > __float_as_uint(limits[stage])) {
            for (int r = thread; r < n_regions; r += N_BINS) {
                int root = r;
                while (parents[root] != root) root = parents[root];
                tables[(i64)stage * n_all_regions + first + r] = root;
            }
            ++stage;
            continue;
        }
        --n_left;
        const int a = graph.ends[join.edge].x, b = graph.ends[join.edge].y;
        const int count = counts[(i64)a * N_BINS + thread] += counts[(i64)b * N_BINS + thread];
        graph.roots[(i64)a * N_BINS + thread] = root_of_share(count, graph.moments[3 * a] + graph.moments[3 * b]);
        for (int e = thread; e < n_edges; e += N_BINS) {
            const int2 ends = graph.ends[e];
            const bool at_a = ends.x == a || ends.y == a, at_b = ends.x == b || ends.y == b;
            if (at_a == at_b) continue;
            listed[atomicAdd(&n_listed, 1)] = e;
            if (at_a) edge_to[ends.x + ends.y - a] = e, stamps[ends.x + ends.y - a] = b;
        }
        __syncthreads();

        const int n_changed = n_listed;
        if (thread < 3) graph.moments[3 * a + thread] += graph.moments[3 * b + thread];
        if (thread == 0) parents[b] = a, graph.remove(join.edge);
        for (int i = thread; i < n_changed; i += N_BINS) {
            const int e = listed[i];
            const int2 ends = graph.ends[e];
            if (ends.x != b && ends.y != b) continue;
            const int other = ends.x + ends.y - b;
            if (stamps[other] == b) {
                graph.lengths[edge_to[other]] += graph.lengths[e], graph.sums[edge_to[other]] += graph.sums[e];
                graph.remove(e);
            } else {
                graph.ends[e] = make_int2(min(a, other), max(a, other));
            }
        }
        __syncthreads();
        for (int i = warp; i < n_changed; i += N_WARPS)
            if (graph.ends[listed[i]].x >= 0) graph.price(listed[i]);
    }
}

// A thread owns one pixel of one member, in every stage.
extern "C" __global__ void paint(const int* __restrict__ regions, const int* __restrict__ tables,
                                 int* __restrict__ stages, int n_pixels, int n_stages, int n_regions) {
    const int p = thread_index();
    if (p >= n_pixels) return;
    const int region = regions[(i64)blockIdx.y * n_pixels + p];
    for (i64 stage = 0; stage < n_stages; ++stage)
        stages[(blockIdx.y * (i64)n_stages + stage) * n_pixels + p] = region < 0 ? -1 : tables[stage * n_regions + region];
}
