// Exact Felzenszwalb segmentation, from the graph that contraction.cu leaves. CPU twin: cpu/felzenszwalb.py; the
// rules are in primitives/felzenszwalb.py.
//
// A block owns one segmentation, and a forest in global memory: a pixel's parent, or minus the size at a root.
// It scans the sorted edges, queues those between two regions, and settles a *window* of them at a time, a thread
// for each, on a copy of their regions in shared memory. In every round an edge claims its two regions, and the
// earliest claim on a region wins. An edge that holds both sees what the serial algorithm would see, so it is
// decided exactly as there.

constexpr int SCAN_ITEMS = 3, EMPTY = -1;

// Replaces each pixel by its root and gives the sizes. All the walks advance together, so their loads overlap.
template <int N>
__device__ inline void find_roots(int* forest, int (&pixels)[N], int (&sizes)[N]) {
    int at[N], up[N];
    u32 far = 0;
#pragma unroll
    for (int j = 0; j < N; ++j) up[j] = forest[at[j] = pixels[j]];
    for (bool walking = true; walking;) {
        walking = false;
#pragma unroll
        for (int j = 0; j < N; ++j) {
            if (up[j] < 0) continue;
            far |= (at[j] != pixels[j]) << j;
            up[j] = forest[at[j] = up[j]];
            walking = true;
        }
    }
#pragma unroll
    for (int j = 0; j < N; ++j) {
        if (far >> j & 1) forest[pixels[j]] = at[j];
        pixels[j] = at[j];
        sizes[j] = -up[j];
    }
}

// The regions of one window. Thread t brings nodes 2t and 2t + 1; of the nodes for one region, one is used.
struct Window {
    int *table, *root, *up, *size;
    float* limit;
    u32* claim;

    __device__ Window(int* memory)
        : table(memory), root(table + 4 * blockDim.x), up(root + 2 * blockDim.x), size(up + 2 * blockDim.x),
          limit((float*)size + 2 * blockDim.x), claim((u32*)limit + 2 * blockDim.x) {}

    __device__ int find(int node) const {
        while (up[node] != node) node = up[node];
        return node;
    }

    // Copies an edge's regions in, and names their nodes. Every thread calls it.
    __device__ void load(int* forest, const float* limits, float scale, bool& live, int (&ends)[2], int (&sizes)[2],
                         int (&nodes)[2]) {
        find_roots(forest, ends, sizes);
        live = live && ends[0] != ends[1];
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const int node = 2 * threadIdx.x + side;
            table[2 * node] = table[2 * node + 1] = EMPTY;
            root[node] = ends[side];
            up[node] = node;
            size[node] = sizes[side];
            limit[node] = limits && live && sizes[side] > 1 ? limits[ends[side]] : scale;
            claim[node] = ~0u;
        }
        __syncthreads();
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            nodes[side] = 2 * threadIdx.x + side;
            for (u32 slot = ends[side] * 0x9E3779B1u >> 16; live; ++slot) {
                const int holder = atomicCAS(&table[slot & (4 * blockDim.x - 1)], EMPTY, nodes[side]);
                if (holder == EMPTY) break;
                if (root[holder] != ends[side]) continue;
                nodes[side] = holder;
                break;
            }
        }
    }

    // Writes what changed back to the forest.
    __device__ void store(int* forest, float* limits, const int (&ends)[2], const int (&sizes)[2]) const {
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const int node = 2 * threadIdx.x + side;
            if (up[node] != node) {
                forest[ends[side]] = root[find(node)];
            } else if (size[node] != sizes[side]) {
                forest[ends[side]] = -size[node];
                if (limits) limits[ends[side]] = limit[node];
            }
        }
        __syncthreads();
    }

    __device__ int join(int a, int b) {
        const int kept = size[a] >= size[b] ? a : b;
        size[kept] = size[a] + size[b];
        return up[a + b - kept] = kept;
    }

    // The first pass; true if this edge is refused. Costs only rise, so a region whose limit is not above the
    // window's lowest cost is frozen for good, and its edges need not wait for their turn.
    __device__ bool settle(bool live, int a, int b, float cost, float lowest, float scale) {
        bool refused = false;
        for (u32 tag = 0xffff0000u + threadIdx.x;; tag -= 0x10000u) {
            if (live) {
                a = find(a), b = find(b);
                refused = a != b && fminf(limit[a], limit[b]) <= lowest;
                live = a != b && !refused;
            }
            if (live) atomicMin(&claim[a], tag), atomicMin(&claim[b], tag);
            if (!__syncthreads_or(live)) return refused;
            if (live) {
                const bool holds_a = claim[a] == tag, holds_b = claim[b] == tag;
                if (holds_a && cost >= limit[a]) limit[a] = 0, refused = true;
                if (holds_b && cost >= limit[b]) limit[b] = 0, refused = true;
                live = !refused && !(holds_a && holds_b);
                if (!refused && !live) {
                    const int kept = join(a, b);
                    limit[kept] = cost + scale / (float)size[kept];
                }
            }
            __syncthreads();
        }
    }

    // The first pass where all costs are equal, as in flat areas, whose rounds would settle one edge each. A join
    // leaves the limit above that cost, so order does not matter: all regions that are not frozen join.
    __device__ bool settle_ties(bool live, int a, int b, float cost, float scale, const int (&sizes)[2]) {
        const bool refused = live && fminf(limit[a], limit[b]) <= cost;
        while (live && !refused && a != b) {
            // Links lead to larger regions, then in a scrambled order, so they form no cycle and no long chain.
            const bool a_above = size[a] != size[b] ? size[a] > size[b] : a * 0x9E3779B1u > b * 0x9E3779B1u;
            const int low = a_above ? b : a;
            b = a + b - low;
            a = atomicCAS(&up[low], low, b);
            if (a == low) break;
        }
        __syncthreads();
        for (int side = 0; side < 2; ++side) {
            const int node = 2 * threadIdx.x + side;
            if (up[node] != node) atomicAdd(&size[find(node)], sizes[side]);
        }
        __syncthreads();
        for (int node = 2 * threadIdx.x; node < 2 * threadIdx.x + 2; ++node)
            limit[node] = cost + scale / (float)size[node];
        return refused;
    }

    // The second pass. A region that is large enough stays so, whatever joins it, and needs no claim.
    __device__ void absorb_small(bool live, int a, int b, int min_size) {
        for (u32 tag = 0xffff0000u + threadIdx.x;; tag -= 0x10000u) {
            bool small_a = false, small_b = false;
            if (live) {
                a = find(a), b = find(b);
                small_a = size[a] < min_size, small_b = size[b] < min_size;
                live = a != b && (small_a || small_b);
            }
            if (live && small_a) atomicMin(&claim[a], tag);
            if (live && small_b) atomicMin(&claim[b], tag);
            if (!__syncthreads_or(live)) return;
            if (live && (!small_a || claim[a] == tag) && (!small_b || claim[b] == tag)) {
                if (small_a && small_b) join(a, b);
                else up[small_a ? a : b] = small_a ? b : a;
                live = false;
            }
            __syncthreads();
        }
    }
};

// Edges between regions that wait for a window, in order.
struct Queue {
    int* ends;
    float* costs;
    int head = 0, length = 0;

    __device__ Queue(int* memory) : ends(memory), costs((float*)memory + 8 * blockDim.x) {}

    __device__ int slot(int i) const { return (head + i) & (4 * blockDim.x - 1); }

    // Appends the edges, SCAN_ITEMS from each thread, whose ends lie in two regions. Every thread calls it.
    __device__ void offer(int* forest, int (&pixels)[2 * SCAN_ITEMS], const float (&cost)[SCAN_ITEMS], int* scratch) {
        int sizes[2 * SCAN_ITEMS], n_live = 0, total;
        find_roots(forest, pixels, sizes);
#pragma unroll
        for (int j = 0; j < SCAN_ITEMS; ++j) n_live += pixels[2 * j] != pixels[2 * j + 1];
        int place = length + block_offset(n_live, scratch, total);
#pragma unroll
        for (int j = 0; j < SCAN_ITEMS; ++j) {
            if (pixels[2 * j] == pixels[2 * j + 1]) continue;
            const int i = slot(place++);
            ends[2 * i] = pixels[2 * j], ends[2 * i + 1] = pixels[2 * j + 1], costs[i] = cost[j];
        }
        length += total;
        __syncthreads();
    }
};

// One block for each (image, scale), of a power of two threads with 104 bytes of shared memory each. nodes, lasts and
// pairs are the graph; costs is (G, n_given) and sorted, and order gives each one's place in pairs. forests and
// limits are (G * K, n_pixels), and set_aside, which takes the refused edges, is (G * K, n_given).
extern "C" __global__ void __launch_bounds__(1024)
merge(const int* __restrict__ nodes, const float* __restrict__ lasts, const u64* __restrict__ pairs,
      const u32* __restrict__ costs, const u32* __restrict__ order, const float* __restrict__ scales,
      const int* __restrict__ min_sizes, int* forests, float* limits, i64* set_aside, int n_scales, int n_pixels,
      int n_given) {
    DYNAMIC_SHARED(int, memory);
    __shared__ int scratch[32];
    Window window(memory);
    Queue queue(memory + 14 * blockDim.x);
    const i64 image = blockIdx.x / n_scales;
    const float scale = scales[blockIdx.x];
    const int min_size = min_sizes[blockIdx.x];
    int* forest = forests + (i64)blockIdx.x * n_pixels;
    int2* refusals = (int2*)set_aside + (i64)blockIdx.x * n_given;
    limits += (i64)blockIdx.x * n_pixels;
    costs += image * n_given, order += image * n_given, pairs += image * n_given;
#pragma unroll 4
    for (int p = threadIdx.x; p < n_pixels; p += blockDim.x) {
        const int entry = forest[p] = nodes[image * n_pixels + p];
        if (entry < -1 && entry != NO_REGION) limits[p] = lasts[image * n_pixels + p] + scale / (float)-entry;
    }
    __syncthreads();

    int n_refused = 0;
    for (int pass = 0; pass < 2; ++pass) {
        const int n_edges = pass ? n_refused : n_given;
        for (int next = 0; next < n_edges || queue.length > 0;) {
            if (next < n_edges && queue.length < (int)blockDim.x) {
                int pixels[2 * SCAN_ITEMS] = {};
                float cost[SCAN_ITEMS] = {};
#pragma unroll
                for (int j = 0; j < SCAN_ITEMS; ++j) {
                    const int i = next + SCAN_ITEMS * threadIdx.x + j;
                    if (i >= n_edges || (!pass && costs[i] == NO_EDGE)) continue;
                    const int2 ends = pass ? refusals[i] : ((const int2*)pairs)[order[i]];
                    pixels[2 * j] = ends.x, pixels[2 * j + 1] = ends.y;
                    if (!pass) cost[j] = __uint_as_float(costs[i]);
                }
                queue.offer(forest, pixels, cost, scratch);
                next += SCAN_ITEMS * blockDim.x;
                continue;
            }

            const int n_taken = min(queue.length, (int)blockDim.x);
            bool live = (int)threadIdx.x < n_taken;
            const int slot = queue.slot(live ? threadIdx.x : 0);
            const float cost = queue.costs[slot], lowest = queue.costs[queue.slot(0)];
            const bool tied = lowest == queue.costs[queue.slot(n_taken - 1)] && lowest + scale / n_pixels > lowest;
            int ends[2] = {queue.ends[2 * slot], queue.ends[2 * slot + 1]}, sizes[2], copies[2];
            queue.head = queue.slot(n_taken), queue.length -= n_taken;

            window.load(forest, pass ? nullptr : limits, scale, live, ends, sizes, copies);
            if (pass) {
                window.absorb_small(live, copies[0], copies[1], min_size);
            } else {
                bool refused = tied ? window.settle_ties(live, copies[0], copies[1], cost, scale, sizes)
                                    : window.settle(live, copies[0], copies[1], cost, lowest, scale);
                refused = refused && min(sizes[0], sizes[1]) < min_size;
                int total;
                const int place = n_refused + block_offset(refused, scratch, total);
                if (refused) refusals[place] = make_int2(ends[0], ends[1]);
                n_refused += total;
            }
            window.store(forest, pass ? nullptr : limits, ends, sizes);
        }
    }
}
