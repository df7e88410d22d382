// One 8-bit pass of a stable radix sort, over many lists of the same length. CPU twin: cpu/sort.py.
//
// keys and values are (n_lists, length). A block of 256 threads owns one tile of one list, and the grid is
// (n_tiles, n_lists). counts is (n_lists, 256, n_tiles), so its running sum is where each tile's digits end.

constexpr int DIGITS = 256, ITEMS = 12, WARPS = DIGITS / 32, TILE = DIGITS * ITEMS;

__device__ inline i64 count_index() { return ((i64)blockIdx.y * DIGITS + threadIdx.x) * gridDim.x + blockIdx.x; }

extern "C" __global__ void __launch_bounds__(DIGITS)
count_digits(const u32* __restrict__ keys, int* __restrict__ counts, int length, int shift) {
    __shared__ int histogram[DIGITS];
    histogram[threadIdx.x] = 0;
    __syncthreads();
    const int start = blockIdx.x * TILE + threadIdx.x;
    keys += (i64)blockIdx.y * length;
    u32 key[ITEMS];
#pragma unroll
    for (int j = 0; j < ITEMS; ++j) key[j] = start + j * DIGITS < length ? keys[start + j * DIGITS] : 0;
#pragma unroll
    for (int j = 0; j < ITEMS; ++j)
        if (start + j * DIGITS < length) atomicAdd(&histogram[key[j] >> shift & 255], 1);
    __syncthreads();
    counts[count_index()] = histogram[threadIdx.x];
}

// Without `values`, each key's value is its position. The tile is sorted in shared memory first, so that each
// digit's items go out side by side.
extern "C" __global__ void __launch_bounds__(DIGITS, 3)
scatter_digits(const u32* __restrict__ keys, const u32* __restrict__ values, const int* __restrict__ ends,
               u32* __restrict__ keys_out, u32* __restrict__ values_out, int length, int shift) {
    __shared__ int places[WARPS][DIGITS], to_output[DIGITS], scratch[32];
    __shared__ u32 tile_keys[TILE], tile_values[TILE];
    const int warp = threadIdx.x >> 5, start = blockIdx.x * TILE + warp * 32 * ITEMS + lane_index();
    const i64 list = (i64)blockIdx.y * length;
    for (int w = 0; w < WARPS; ++w) places[w][threadIdx.x] = 0;
    u32 key[ITEMS];
#pragma unroll
    for (int j = 0; j < ITEMS; ++j) key[j] = start + 32 * j < length ? keys[list + start + 32 * j] : ~0u;
    __syncthreads();

    int rank[ITEMS];
#pragma unroll
    for (int j = 0; j < ITEMS; ++j) {
        const int digit = key[j] >> shift & 255;
        u32 alike = ALL_LANES;
#pragma unroll
        for (int bit = 1; bit < DIGITS; bit <<= 1) {
            const u32 set = __ballot_sync(ALL_LANES, digit & bit);
            alike &= digit & bit ? set : ~set;
        }
        rank[j] = places[warp][digit] + __popc(alike & lower_lanes());
        __syncwarp();
        if (alike >> lane_index() == 1) places[warp][digit] = rank[j] + 1;
        __syncwarp();
    }
    __syncthreads();

    int n_alike = 0, total;
    for (int w = 0; w < WARPS; ++w) n_alike += places[w][threadIdx.x];
    int place = block_offset(n_alike, scratch, total);
    to_output[threadIdx.x] = (count_index() ? ends[count_index() - 1] : 0) - place;
    for (int w = 0; w < WARPS; ++w) {
        const int in_warp = places[w][threadIdx.x];
        places[w][threadIdx.x] = place;
        place += in_warp;
    }
    __syncthreads();

#pragma unroll
    for (int j = 0; j < ITEMS; ++j) {
        const int i = start + 32 * j, slot = places[warp][key[j] >> shift & 255] + rank[j];
        tile_keys[slot] = key[j];
        tile_values[slot] = values && i < length ? values[list + i] : i;
    }
    __syncthreads();
    for (int slot = threadIdx.x; slot < min(TILE, length - (int)blockIdx.x * TILE); slot += DIGITS) {
        const int i = to_output[tile_keys[slot] >> shift & 255] + slot;
        keys_out[i] = tile_keys[slot];
        values_out[i] = tile_values[slot];
    }
}
