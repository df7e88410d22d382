// Boosted trees. The CPU twin is gpuseg/backends/cpu/trees.py.
//
// bin_features turns (n_features, n_pixels) floats into (n_blocks, n_columns, BLOCK) bytes. Pixel p of a block
// stands at byte 4 * (p % 64) + p / 64, so the lanes of a warp keep to their own banks whichever columns they
// read. In sum_trees a thread owns a pixel and walks a group of four trees at once, to hide the latency of
// shared memory. The nodes pass through shared memory a chunk at a time.
//
// A node is (left child << 23 | 255 - last bin that goes left << 15 | column). Adding (bin << 15) carries into
// the child just when the pixel goes right. A leaf is its own left child, and never carries.

constexpr int BLOCK = 256;
constexpr int CHUNK = 2048;
constexpr int BLOCKS_PER_SEARCH = 16;

// Grid: (pixel blocks / BLOCKS_PER_SEARCH, columns).
extern "C" __global__ void __launch_bounds__(256) bin_features(
    const float* __restrict__ features, const int* __restrict__ feature_of, const float* __restrict__ edges,
    const int* __restrict__ steps_of, u8* __restrict__ bins, i64 n_pixels) {
    __shared__ float tree[256];
    const int column = blockIdx.y, steps = steps_of[column], word = threadIdx.x % 64;
    tree[threadIdx.x] = edges[column * 256 + threadIdx.x];
    const float* values = features + feature_of[column] * n_pixels;
    const i64 first_block = (i64)blockIdx.x * BLOCKS_PER_SEARCH + threadIdx.x / 64 * 4;
    float value[16];
    int slot[16];
#pragma unroll
    for (int i = 0; i < 16; i++) {
        const i64 pixel = first_block * BLOCK + word + 64 * i;
        value[i] = pixel < n_pixels ? values[pixel] : 0.f;
        slot[i] = 1;
    }
    __syncthreads();
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int i = 0; i < 16; i++) slot[i] = 2 * slot[i] + (value[i] > tree[slot[i]]);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        u32 packed = 0;
#pragma unroll
        for (int byte = 0; byte < 4; byte++) packed += (u32)(slot[4 * i + byte] - (1 << steps)) << 8 * byte;
        if ((first_block + i) * BLOCK < n_pixels)
            reinterpret_cast<u32*>(bins)[((first_block + i) * gridDim.y + column) * 64 + word] = packed;
    }
}

// `groups` holds, for each group, where its four trees start in their chunk, its depth, and the class that it
// completes or -1, padded to eight. `chunk_ends` is one past the last group of each chunk.
template <bool WIDE>
__device__ inline void walk_forest(
    const u8* bins, const u32* __restrict__ all_nodes, const int* __restrict__ groups,
    const int* __restrict__ chunk_ends, const double* __restrict__ bias, float* __restrict__ out, u32* chunk,
    int n_chunks, i64 n_pixels) {
    const u32 place = 4 * (threadIdx.x % 64) + threadIdx.x / 64;
    const i64 pixel = thread_index();
    double total = bias[0];
    int group = 0;
    for (int index = 0; index < n_chunks; index++) {
        // A chunk is CHUNK nodes followed by their float values.
        const uint4* source = reinterpret_cast<const uint4*>(all_nodes) + (i64)index * (CHUNK / 2);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < CHUNK / 2; i += BLOCK)
            reinterpret_cast<uint4*>(chunk)[i + threadIdx.x] = source[i + threadIdx.x];
        __syncthreads();
        for (const int end = chunk_ends[index]; group < end; group++) {
            const int4 starts = reinterpret_cast<const int4*>(groups)[2 * group];
            const int depth = groups[8 * group + 4], completed = groups[8 * group + 5];
            const u32* tree[4] = {chunk + starts.x, chunk + starts.y, chunk + starts.z, chunk + starts.w};
            const u32* at[4] = {tree[0], tree[1], tree[2], tree[3]};
#pragma unroll 1
            for (int level = 0; level < depth; level++) {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const u32 node = *at[i];
                    const u32 bin = bins[WIDE ? (node & 0x7fff) * BLOCK + place : __byte_perm(node, place, 0x5504)];
                    at[i] = tree[i] + ((node + (bin << 15)) >> 23);
                }
            }
            float sum = __uint_as_float(at[0][CHUNK]);
#pragma unroll
            for (int i = 1; i < 4; i++) sum += __uint_as_float(at[i][CHUNK]);
            total += sum;
            if (completed >= 0) {
                if (pixel < n_pixels) out[completed * n_pixels + pixel] = (float)total;
                total = bias[completed + 1];
            }
        }
    }
}

// For up to 256 columns. Shared memory: a chunk, then the block's bins. `bias` has one spare entry.
extern "C" __global__ void __launch_bounds__(256) sum_trees(
    const u8* __restrict__ bins, const u32* __restrict__ nodes, const int* __restrict__ groups,
    const int* __restrict__ chunk_ends, const double* __restrict__ bias, float* __restrict__ out, int n_chunks,
    int n_columns, i64 n_pixels) {
    DYNAMIC_SHARED(u32, chunk);
    uint4* copy = reinterpret_cast<uint4*>(chunk + 2 * CHUNK);
    const uint4* source = reinterpret_cast<const uint4*>(bins + (i64)blockIdx.x * n_columns * BLOCK);
    for (int i = threadIdx.x; i < n_columns * (BLOCK / 16); i += BLOCK) copy[i] = source[i];
    walk_forest<false>(reinterpret_cast<u8*>(copy), nodes, groups, chunk_ends, bias, out, chunk, n_chunks, n_pixels);
}

// The same for any number of columns: the bins stay where they are.
extern "C" __global__ void __launch_bounds__(256) sum_wide_trees(
    const u8* __restrict__ bins, const u32* __restrict__ nodes, const int* __restrict__ groups,
    const int* __restrict__ chunk_ends, const double* __restrict__ bias, float* __restrict__ out, int n_chunks,
    int n_columns, i64 n_pixels) {
    DYNAMIC_SHARED(u32, chunk);
    const u8* block_bins = bins + (i64)blockIdx.x * n_columns * BLOCK;
    walk_forest<true>(block_bins, nodes, groups, chunk_ends, bias, out, chunk, n_chunks, n_pixels);
}
