// Connected regions, their numbers, sizes and borders. CPU twin: cpu/regions.py.
//
// Maps and forests are (M, n_pixels), and values on pairs of neighbours (M, ndim, n_pixels). A map is one or more
// planes of `plane` pixels. A thread owns one pixel, and the grid is (pixels / 256, M) unless a kernel says otherwise.

struct Links {
    const u16* counts;
    const bool* valid;
    int required, n_pixels, plane, width;

    __device__ Links(const u16* all_counts, const bool* all_valid, int required, int n_pixels, int plane, int width,
                     int ndim)
        : counts(all_counts + (i64)blockIdx.y * ndim * n_pixels), valid(all_valid + (i64)blockIdx.y * n_pixels),
          required(required), n_pixels(n_pixels), plane(plane), width(width) {}
    __device__ bool joins(int direction, int earlier, int p) const {
        return counts[(i64)direction * n_pixels + earlier] == required && valid[p] && valid[earlier];
    }
    __device__ bool left(int p) const { return p % width && joins(0, p - 1, p); }
    __device__ bool upper(int p) const { return (p < plane ? p : p % plane) >= width && joins(1, p - width, p); }
    __device__ bool front(int p) const { return p >= plane && joins(2, p - plane, p); }
};

// Starts the forest: each pixel points to where its run along the row begins, as far as its warp can see.
extern "C" __global__ void link_rows(const u16* __restrict__ counts, const bool* __restrict__ valid,
                                     int* __restrict__ forests, int required, int n_pixels, int plane, int width,
                                     int ndim) {
    const Links links(counts, valid, required, n_pixels, plane, width, ndim);
    const int p = thread_index();
    const u32 begins = __ballot_sync(ALL_LANES, p >= n_pixels || !links.left(p)) << (31 - lane_index());
    if (p >= n_pixels) return;
    const int back = begins ? __clz(begins) : lane_index() + 1;
    forests[(i64)blockIdx.y * n_pixels + p] = !links.valid[p] ? NO_REGION : back ? p - back : -1;
}

// Halves the path on the way. Other threads may be linking: what this reads and writes is always an ancestor.
__device__ inline int find_root(volatile int* forest, int p) {
    for (int up = forest[p]; up >= 0;) {
        const int above = forest[up];
        if (above >= 0) forest[p] = above;
        p = up, up = above;
    }
    return p;
}

__device__ inline void unite(int* forest, int a, int b) {
    do a = find_root(forest, a), b = find_root(forest, b);
    while (a != b && atomicCAS(&forest[max(a, b)], -1, min(a, b)) != -1);
}

// Links along y and z, except where the pixel to the left makes the same link.
extern "C" __global__ void link_columns(const u16* __restrict__ counts, const bool* __restrict__ valid, int* forests,
                                        int required, int n_pixels, int plane, int width, int ndim) {
    const Links links(counts, valid, required, n_pixels, plane, width, ndim);
    const int p = thread_index();
    if (p >= n_pixels) return;
    int* forest = forests + (i64)blockIdx.y * n_pixels;
    if (links.upper(p) && !(links.left(p) && links.left(p - width) && links.upper(p - 1))) unite(forest, p, p - width);
    if (links.front(p) && !(links.left(p) && links.left(p - plane) && links.front(p - 1))) unite(forest, p, p - plane);
}

// The grid is 1-D, and a thread owns a pair. The forest starts as -1.
extern "C" __global__ void link_pairs(const int* __restrict__ first, const int* __restrict__ second, int* forest,
                                      int n_pairs) {
    const i64 i = thread_index();
    if (i < n_pairs) unite(forest, first[i], second[i]);
}

// Points every pixel at its root, and finds each root's first pixel. firsts starts at n_pixels.
extern "C" __global__ void flatten(int* forests, int* __restrict__ firsts, int n_pixels) {
    int* forest = forests + (i64)blockIdx.y * n_pixels;
    const int p = thread_index();
    const int parent = p < n_pixels ? forest[p] : NO_REGION;
    int root = parent == NO_REGION ? -1 : p;
    for (int up = parent; up >= 0; up = forest[up]) root = up;
    if (parent >= 0 && parent != root) forest[p] = root;
    const bool begins_run = __shfl_up_sync(ALL_LANES, root, 1) != root || lane_index() == 0;
    int* first = firsts + (i64)blockIdx.y * n_pixels + root;
    if (root >= 0 && begins_run && p < *(volatile int*)first) atomicMin(first, p);
}

// The first pixel of this thread's region, or -1.
__device__ inline int first_pixel(const int* forests, const int* firsts, int n_pixels) {
    const i64 map = (i64)blockIdx.y * n_pixels;
    const int p = thread_index(), parent = p < n_pixels ? forests[map + p] : NO_REGION;
    return parent == NO_REGION ? -1 : firsts[map + (parent < 0 ? p : parent)];
}

// Gives each first pixel its rank among those of its block, in labels, and counts them for each block.
extern "C" __global__ void rank_firsts(const int* __restrict__ forests, const int* __restrict__ firsts,
                                       int* __restrict__ ranks, int* __restrict__ block_counts, int n_pixels) {
    __shared__ int scratch[32];
    const bool is_first = first_pixel(forests, firsts, n_pixels) == thread_index();
    int total = __syncthreads_count(is_first);
    if (total) {
        const int rank = block_offset(is_first, scratch, total);
        if (is_first) ranks[(i64)blockIdx.y * n_pixels + thread_index()] = rank;
    }
    if (threadIdx.x == 0) block_counts[(i64)blockIdx.y * gridDim.x + blockIdx.x] = total;
}

// Replaces each entry of the forest by its region's number. block_starts is the running sum of block_counts from 0.
extern "C" __global__ void number(int* forests, const int* __restrict__ firsts, const int* __restrict__ ranks,
                                  const int* __restrict__ block_starts, int n_pixels, bool through_batch) {
    if (thread_index() >= n_pixels) return;
    const i64 map = (i64)blockIdx.y * n_pixels;
    const int first = first_pixel(forests, firsts, n_pixels);
    block_starts += (i64)blockIdx.y * gridDim.x;
    forests[map + thread_index()] =
        first < 0 ? -1 : block_starts[first / blockDim.x] + ranks[map + first] - (through_batch ? 0 : block_starts[0]);
}

// The grid is 1-D over the whole batch. One thread acts for each run within a warp.
extern "C" __global__ void measure(const int* __restrict__ regions, int* __restrict__ sizes, int* __restrict__ firsts,
                                   int n_pixels) {
    const i64 p = thread_index();
    const int region = p < n_pixels ? regions[p] : -1;
    const bool begins = __shfl_up_sync(ALL_LANES, region, 1) != region || lane_index() == 0;
    const u32 later = __ballot_sync(ALL_LANES, begins) >> lane_index() >> 1;
    if (!begins || region < 0) return;
    atomicAdd(&sizes[region], later ? __ffs(later) : 32 - lane_index());
    if (p < *(volatile int*)&firsts[region]) atomicMin(&firsts[region], (int)p);
}

// An open hash table of borders, which starts as zeros. A slot is the key, the length and the sum of the values.
// The key is row << 32 | column, which is never 0, since no region borders on itself.
struct BorderTable {
    u64* slots;
    u64 n_slots;

    __device__ u64* home(u64 key) const { return slots + 3 * __umul64hi(key * 0x9E3779B97F4A7C15ull, n_slots); }
    __device__ u64* after(u64* slot) const { return slot + 3 < slots + 3 * n_slots ? slot + 3 : slots; }
};

// Adds each side of each border pair to the table, and lists new keys in any order.
extern "C" __global__ void count_borders(const int* __restrict__ regions, const u16* __restrict__ values,
                                         const int* __restrict__ columns, u64* slots, u64* __restrict__ keys,
                                         u64* n_keys, i64 n_slots, int maps_per_image, int n_pixels, int plane,
                                         int width, int ndim) {
    const BorderTable table{slots, (u64)n_slots};
    values += (i64)(blockIdx.y / maps_per_image) * ndim * n_pixels;
    regions += (i64)blockIdx.y * n_pixels;
    const int p = thread_index(), own = p < n_pixels ? regions[p] : -1;
    const int others[3] = {own >= 0 && (p + 1) % width ? regions[p + 1] : -1,
                           own >= 0 && p % plane < plane - width ? regions[p + width] : -1,
                           own >= 0 && p < n_pixels - plane ? regions[p + plane] : -1};
    u64 new_keys[6] = {};
    int n_new = 0, total;
#pragma unroll
    for (int j = 0; j < 6; ++j) {
        const int other = others[j / 2];
        if (other < 0 || other == own) continue;
        const int row = columns[j % 2 ? other : own];
        if (row < 0) continue;
        const u64 key = (u64)row << 32 | (u32)columns[j % 2 ? own : other];
        u64 *slot = table.home(key), held;
        while ((held = atomicCAS(slot, 0ull, key)) != 0 && held != key) slot = table.after(slot);
        if (held == 0) new_keys[j] = key, ++n_new;
        atomicAdd(slot + 1, 1ull);
        atomicAdd(slot + 2, (u64)values[(i64)(j / 2) * n_pixels + p]);
    }
    __shared__ int scratch[32];
    __shared__ u64 block_start;
    const int offset = block_offset(n_new, scratch, total);
    if (threadIdx.x == 0) block_start = total ? atomicAdd(n_keys, (u64)total) : 0;
    __syncthreads();
    keys += block_start + offset;
#pragma unroll
    for (int j = 0; j < 6; ++j)
        if (new_keys[j]) *keys++ = new_keys[j];
}

// Turns the sorted keys into compressed rows. The grid is 1-D; thread i owns key i, and the start of row i.
extern "C" __global__ void read_borders(const u64* __restrict__ keys, u64* slots, int* __restrict__ indptr,
                                        int* __restrict__ columns, int* __restrict__ lengths, i64* __restrict__ sums,
                                        i64 n_slots, int n_keys, int n_regions) {
    const i64 i = thread_index();
    if (i <= n_regions) {
        int low = 0, high = n_keys;
        while (low < high) {
            const int middle = low + (high - low) / 2;
            if (keys[middle] < (u64)i << 32) low = middle + 1;
            else high = middle;
        }
        indptr[i] = low;
    }
    if (i >= n_keys) return;
    const BorderTable table{slots, (u64)n_slots};
    u64* slot = table.home(keys[i]);
    while (*slot != keys[i]) slot = table.after(slot);
    columns[i] = (int)keys[i], lengths[i] = slot[1], sums[i] = slot[2];
}
