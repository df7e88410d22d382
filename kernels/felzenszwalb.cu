// Exact Felzenszwalb segmentation, from the graph that contraction.cu leaves. CPU twin: cpu/felzenszwalb.py; the
// rules are in primitives/felzenszwalb.py.
//
// A block owns one segmentation, and a forest in global memory: a pixel's parent, or minus the size at a root.
// It scans the sorted edges, queues those that may still join two regions, and settles a *window* of them at a time,
// a thread for each, on a copy of their regions in shared memory. In every round an edge claims its two regions, and
// the earliest claim on a region wins. An edge that holds a region sees it as the serial algorithm would.

constexpr int SCAN_ITEMS = 3, EMPTY = -1;
constexpr u32 ROUND = 0x10000u, FIRST_ROUND = 0xfffe0000u;

__device__ inline int edge_of(u32 tag) { return tag % ROUND; }

__device__ inline int edge_in_round(u32 tag, u32 current) {
    return tag / ROUND == current / ROUND ? edge_of(tag) : EMPTY;
}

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

// The regions and edges of one window. Thread t brings edge t and nodes 2t and 2t + 1; of the nodes for one region,
// one is used. A *tag* is an edge's number under that of the round, which counts down: stale tags lose to fresh ones.
struct Window {
    int *table, *root, *up, *size;
    float* limit;
    u32 *claim, *stop, *newest;  // Tags, by node.
    float* cost;
    int* end_sum;                // Of an edge's two nodes, so that each gives the other.
    int *leaf, *older;           // By edge. They share the table's memory.

    __device__ Window(int* memory, int n)
        : table(memory), root(table + 4 * n), up(root + 2 * n), size(up + 2 * n), limit((float*)size + 2 * n),
          claim((u32*)limit + 2 * n), stop(claim + 2 * n), newest(stop + 2 * n), cost((float*)newest + 2 * n),
          end_sum((int*)cost + n), leaf(table), older(table + n) {}

    __device__ int find(int node) const {
        while (up[node] != node) node = up[node];
        return node;
    }

    // Copies an edge's regions in, and names their nodes. Every thread calls it.
    __device__ void load(int* forest, const float* limits, bool& live, int (&ends)[2], int (&sizes)[2],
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
            limit[node] = limits && live ? limits[ends[side]] : 0;
            claim[node] = stop[node] = ~0u;
            newest[node] = 0;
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

    // Whether a region refuses its first edge. Costs only rise, so it then refuses all.
    __device__ bool is_frozen(int node) const { return cost[edge_of(claim[node])] >= limit[node]; }

    // Where the first edges of regions lead from this one: to a region that shares its first edge with another,
    // or that has it refused.
    __device__ int tree_of(int node) const {
        for (;;) {
            const int next = end_sum[edge_of(claim[node])] - node;
            if (is_frozen(next) || (claim[next] == claim[node] && node < next)) return node;
            node = next;
        }
    }

    // Whether a tree that has taken all its leaves before this thread's takes that one too.
    __device__ bool takes_leaf(int tree, float scale) const {
        int total = size[tree], previous = EMPTY;
        for (int edge = edge_of(newest[tree]); edge != EMPTY; edge = older[edge])
            if (edge < (int)threadIdx.x) total += size[leaf[edge]], previous = max(previous, edge);
        return cost[threadIdx.x] < (previous == EMPTY ? limit[tree] : cost[previous] + scale / (float)total);
    }

    // Joins to a tree the leaves of its edges before `end`.
    __device__ void grow(int tree, int end, float scale) {
        int kept = tree, latest = EMPTY;
        for (int edge = edge_of(newest[tree]); edge != EMPTY; edge = older[edge])
            if (edge < end) kept = join(kept, leaf[edge]), latest = max(latest, edge);
        if (latest != EMPTY) limit[kept] = cost[latest] + scale / (float)size[kept];
    }

    // The first pass. The regions' first edges form trees, as in Boruvka's algorithm, and taken in order each adds a
    // leaf that nothing has touched. So a tree's sizes and limits follow from running sums, up to its first refusal
    // or edge to another tree, and a region that takes in many others needs one round for them all.
    __device__ void settle(bool live, int a, int b, float own_cost, float scale) {
        cost[threadIdx.x] = own_cost;
        for (u32 tag = FIRST_ROUND + threadIdx.x;; tag -= ROUND) {
            if (live) {
                a = find(a), b = find(b);
                live = a != b;
            }
            if (live) {
                atomicMin(&claim[a], tag), atomicMin(&claim[b], tag);
                end_sum[threadIdx.x] = a + b;
            }
            if (!__syncthreads_or(live)) return;

            live = live && !is_frozen(a) && !is_frozen(b);
            int tree = EMPTY;
            if (live) {
                const int tree_a = tree_of(a), tree_b = tree_of(b);
                const bool adds_a = claim[a] == tag && a != tree_a, adds_b = claim[b] == tag && b != tree_b;
                if (tree_a != tree_b) {
                    atomicMin(&stop[tree_a], tag), atomicMin(&stop[tree_b], tag);
                } else if (adds_a || adds_b) {
                    tree = tree_a;
                    leaf[threadIdx.x] = adds_a ? a : b;
                    older[threadIdx.x] = edge_in_round(atomicExch(&newest[tree], tag), tag);
                }
            }
            __syncthreads();
            if (tree != EMPTY && !takes_leaf(tree, scale)) atomicMin(&stop[tree], tag);
            __syncthreads();
            if (tree != EMPTY && newest[tree] == tag) {
                const int end = edge_in_round(stop[tree], tag);
                grow(tree, end == EMPTY ? blockDim.x : end, scale);
            }
            __syncthreads();
        }
    }

    // The second pass. A region that is large enough stays so, whatever joins it, and needs no claim.
    __device__ void absorb_small(bool live, int a, int b, int min_size) {
        for (u32 tag = FIRST_ROUND + threadIdx.x;; tag -= ROUND) {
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

    // Appends the edges, SCAN_ITEMS from each thread, between two regions whose roots and sizes `may_join`. Every
    // thread calls it.
    template <typename Test>
    __device__ void offer(int* forest, int (&pixels)[2 * SCAN_ITEMS], const float (&cost)[SCAN_ITEMS], int* scratch,
                          Test may_join) {
        int sizes[2 * SCAN_ITEMS], total;
        find_roots(forest, pixels, sizes);
        u32 live = 0;
#pragma unroll
        for (int j = 0; j < SCAN_ITEMS; ++j) {
            const int a = pixels[2 * j], b = pixels[2 * j + 1];
            live |= (u32)(a != b && may_join(a, b, sizes[2 * j], sizes[2 * j + 1])) << j;
        }
        int place = length + block_offset(__popc(live), scratch, total);
#pragma unroll
        for (int j = 0; j < SCAN_ITEMS; ++j) {
            if (!(live >> j & 1)) continue;
            const int i = slot(place++);
            ends[2 * i] = pixels[2 * j], ends[2 * i + 1] = pixels[2 * j + 1], costs[i] = cost[j];
        }
        length += total;
        __syncthreads();
    }
};

// One block for each (image, scale), of a power of two threads with 128 bytes of shared memory each. nodes, lasts and
// pairs are the graph; costs is (G, n_given) and sorted, and order gives each one's place in pairs. forests and
// limits are (G * K, n_pixels).
extern "C" __global__ void __launch_bounds__(1024, 1)
merge(const int* __restrict__ nodes, const float* __restrict__ lasts, const u64* __restrict__ pairs,
      const u32* __restrict__ costs, const u32* __restrict__ order, const float* __restrict__ scales,
      const int* __restrict__ min_sizes, int* forests, float* limits, int n_scales, int n_pixels,
      int n_given) {
    DYNAMIC_SHARED(int, memory);
    __shared__ int scratch[32];
    Window window(memory, blockDim.x);
    Queue queue(memory + 20 * blockDim.x);
    const i64 image = blockIdx.x / n_scales;
    const float scale = scales[blockIdx.x];
    const int min_size = min_sizes[blockIdx.x];
    int* forest = forests + (i64)blockIdx.x * n_pixels;
    limits += (i64)blockIdx.x * n_pixels;
    costs += image * n_given, order += image * n_given, pairs += image * n_given;
#pragma unroll 4
    for (int p = threadIdx.x; p < n_pixels; p += blockDim.x) {
        const int entry = forest[p] = nodes[image * n_pixels + p];
        if (entry < 0 && entry != NO_REGION) limits[p] = lasts[image * n_pixels + p] + scale / (float)-entry;
    }
    __syncthreads();

    for (int pass = 0; pass < (min_size > 1 ? 2 : 1); ++pass) {
        for (int next = 0; next < n_given || queue.length > 0;) {
            if (next < n_given && queue.length < (int)blockDim.x) {
                int pixels[2 * SCAN_ITEMS] = {};
                float cost[SCAN_ITEMS] = {};
#pragma unroll
                for (int j = 0; j < SCAN_ITEMS; ++j) {
                    const int i = next + SCAN_ITEMS * threadIdx.x + j;
                    if (i >= n_given || costs[i] == NO_EDGE) continue;
                    const int2 ends = ((const int2*)pairs)[order[i]];
                    pixels[2 * j] = ends.x, pixels[2 * j + 1] = ends.y;
                    cost[j] = __uint_as_float(costs[i]);
                }
                const float lowest = queue.length ? queue.costs[queue.slot(0)] : __uint_as_float(costs[next]);
                queue.offer(forest, pixels, cost, scratch, [&](int a, int b, int size_a, int size_b) {
                    return pass ? min(size_a, size_b) < min_size : fminf(limits[a], limits[b]) > lowest;
                });
                next += SCAN_ITEMS * blockDim.x;
                continue;
            }

            const int n_taken = min(queue.length, (int)blockDim.x);
            bool live = (int)threadIdx.x < n_taken;
            const int slot = queue.slot(live ? threadIdx.x : 0);
            const float cost = queue.costs[slot];
            int ends[2] = {queue.ends[2 * slot], queue.ends[2 * slot + 1]}, sizes[2], copies[2];
            queue.head = queue.slot(n_taken), queue.length -= n_taken;

            window.load(forest, pass ? nullptr : limits, live, ends, sizes, copies);
            if (pass) window.absorb_small(live, copies[0], copies[1], min_size);
            else window.settle(live, copies[0], copies[1], cost, scale);
            window.store(forest, pass ? nullptr : limits, ends, sizes);
        }
    }
}
