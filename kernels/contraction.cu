// The joins that Felzenszwalb's algorithm makes at every scale, and the graph that is left. CPU twin:
// cpu/felzenszwalb.py; the rules are in primitives/felzenszwalb.py.
//
// An edge that is the cheapest to leave each of its two regions meets them as the serial algorithm would, so it can
// be decided at once, wherever it lies. The regions that such joins leave in a tile are the *nodes* of a much
// smaller graph, on which felzenszwalb.cu runs each scale.
//
// costs is (G, n_directions, n_pixels) and holds the bits of each cost. forests is (G, n_pixels): a pixel's root, or
// minus the size at a root. A thread owns one pixel and the grid is (pixels / 256, G), except in `contract`.

constexpr u64 NO_KEY = ~0ull;

struct Point {
    int z, y, x;
    __device__ Point operator+(Point other) const { return {z + other.z, y + other.y, x + other.x}; }
};

// An image or a volume, or a tile of one, and the directions of its edges.
struct Grid {
    int depth, height, width, n_directions;

    __device__ int size() const { return depth * height * width; }
    __device__ int index(Point at) const { return (at.z * height + at.y) * width + at.x; }
    __device__ Point point(int pixel) const { return {pixel / width / height, pixel / width % height, pixel % width}; }
    __device__ bool holds(Point at) const { return (u32)at.z < depth && (u32)at.y < height && (u32)at.x < width; }

    // Direction d of the contract's list, and from n_directions up the reverse of each.
    __device__ Point step(int d) const {
        const int sign = d < n_directions ? 1 : -1;
        if (sign < 0) d -= n_directions;
        if (n_directions == 3 && d == 2) d = 4;  // A volume without diagonals.
        // Bit d of these says whether a direction goes down, up, right or left.
        const int down = 0b0011010001110 >> d & 1, up = 0b1100100000000 >> d & 1;
        const int right = 0b0101000100101 >> d & 1, left = 0b1010001001000 >> d & 1;
        return {sign * (d >= 4), sign * (down - up), sign * (right - left)};
    }

    // The edge from a pixel in direction d, which must exist, as a number that orders as edges are taken.
    __device__ u64 key(const u32* costs, int pixel, int d) const {
        if (d >= n_directions) pixel += index(step(d)), d -= n_directions;
        return (u64)costs[(i64)d * size() + pixel] << 32 | (u32)(pixel * n_directions + d);
    }

    __device__ i64 first_pixel() const { return (i64)blockIdx.y * size(); }
};

// images is (G, C, n_pixels).
extern "C" __global__ void edge_costs(const float* __restrict__ images, u32* __restrict__ costs, int n_channels,
                                      int depth, int height, int width, int n_directions) {
    const Grid grid{depth, height, width, n_directions};
    const int pixel = thread_index();
    if (pixel >= grid.size()) return;
    const Point at = grid.point(pixel);
    images += grid.first_pixel() * n_channels + pixel;
    costs += grid.first_pixel() * n_directions + pixel;
    for (int d = 0; d < n_directions; ++d, costs += grid.size()) {
        float square = not_a_number();
        if (grid.holds(at + grid.step(d))) {
            const int step = grid.index(grid.step(d));
            const float* centre = images;
            square = 0;
            for (int c = 0; c < n_channels; ++c, centre += grid.size()) {
                const float difference = *centre - centre[step];
                square += difference * difference;
            }
        }
        *costs = isnan(square) ? NO_EDGE : square < 1e-30f ? 0 : __float_as_uint(sqrtf(square));
    }
}

constexpr int TILE_THREADS = 512, ITEMS = 4, TILE = TILE_THREADS * ITEMS, OUTSIDE = -1;

// The regions of one tile, in shared memory.
struct Regions {
    u64 cheapest[TILE];
    int up[TILE], size[TILE];
    float last[TILE];

    __device__ int find(int node) const {
        while (up[node] != node) node = up[node];
        return node;
    }

    // Any number of threads may link at once. Links follow a scrambled order, so they form no cycle or long chain.
    __device__ void link(int a, int b) {
        while (a != b) {
            const int low = a * 0x9E3779B1u < b * 0x9E3779B1u ? a : b;
            b = a + b - low;
            a = atomicCAS(&up[low], low, b);
            if (a == low) return;
        }
    }

    __device__ bool accepts(int region, float cost, float scale) const {
        return cost < last[region] + scale / (float)size[region];
    }

    __device__ int join(int a, int b, float cost) {
        const int kept = size[a] >= size[b] ? a : b;
        size[kept] = size[a] + size[b];
        last[kept] = cost;
        return up[a + b - kept] = kept;
    }
};

// A pixel of a tile, and the cheapest of its edges that leave its region.
struct Pixel {
    int index, region, other;  // Its place in the image; the regions at both ends of that edge.
    int size;                  // Of its region, when it last offered that edge.
    u32 leaving;               // A bit for each direction whose edge may still leave the region.
    u64 key;

    __device__ void choose_edge(const Grid& grid, const Grid& tile, Point at, const u32* costs,
                                const Regions& regions) {
        key = NO_KEY;
        other = OUTSIDE;
        for (u32 rest = leaving; rest; rest &= rest - 1) {
            const int d = __ffs(rest) - 1;
            const Point end = at + grid.step(d);
            const int reached = tile.holds(end) ? regions.find(tile.index(end)) : OUTSIDE;
            if (reached == region) {
                leaving ^= 1u << d;
            } else if (const u64 candidate = grid.key(costs, index, d); candidate < key) {
                key = candidate;
                other = reached;
            }
        }
    }
};

// A block owns one tile of at most TILE pixels, and the grid is (n_tiles, G). least_scales is (G,), and lasts,
// (G, n_pixels), takes the cost of the latest join at each root. Any n_rounds from 1 up is exact.
extern "C" __global__ void __launch_bounds__(TILE_THREADS)
contract(const float* __restrict__ images, const u32* __restrict__ costs, const float* __restrict__ least_scales,
         int* __restrict__ forests, float* __restrict__ lasts, int n_channels, int depth, int height, int width,
         int n_directions, int tile_depth, int tile_height, int tile_width, int n_rounds) {
    __shared__ Regions regions;
    const Grid grid{depth, height, width, n_directions}, tile{tile_depth, tile_height, tile_width, n_directions};
    const Grid tiles{0, (height - 1) / tile_height + 1, (width - 1) / tile_width + 1, 0};
    const Point place = tiles.point(blockIdx.x);
    const Point corner{place.z * tile_depth, place.y * tile_height, place.x * tile_width};
    const float scale = least_scales[blockIdx.y];
    costs += grid.first_pixel() * n_directions;
    for (int node = threadIdx.x; node < TILE; node += TILE_THREADS) {
        regions.cheapest[node] = NO_KEY;
        regions.up[node] = node;
        regions.size[node] = 0;
        regions.last[node] = 0;
    }
    __syncthreads();

    // Edges without cost join in any order while every limit is positive. In rounds, a flat area would crawl.
    const bool ties_join = scale / (float)grid.size() > 0;
    Pixel pixels[ITEMS];
#pragma unroll
    for (int j = 0; j < ITEMS; ++j) {
        Pixel& pixel = pixels[j];
        pixel.region = threadIdx.x + j * TILE_THREADS;
        pixel.leaving = pixel.size = 0;
        const Point at = tile.point(pixel.region);
        pixel.index = tile.holds(at) && grid.holds(corner + at) ? grid.index(corner + at) : OUTSIDE;
        for (int d = 0; d < 2 * n_directions && pixel.index != OUTSIDE; ++d) {
            const Point end = at + grid.step(d);
            const u32 cost = grid.holds(corner + end) ? grid.key(costs, pixel.index, d) >> 32 : NO_EDGE;
            if (cost != 0 || !ties_join || !tile.holds(end)) pixel.leaving |= (u32)(cost != NO_EDGE) << d;
            else if (d < n_directions) regions.link(pixel.region, tile.index(end));
        }
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < ITEMS; ++j) {
        pixels[j].other = pixels[j].region = regions.find(pixels[j].region);
        atomicAdd(&regions.size[pixels[j].region], 1);
    }
    __syncthreads();

    for (int round = 0; round < n_rounds; ++round) {
#pragma unroll
        for (int j = 0; j < ITEMS; ++j) {
            Pixel& pixel = pixels[j];
            pixel.region = regions.find(pixel.region);
            if (pixel.other != OUTSIDE) pixel.other = regions.find(pixel.other);
            if (regions.size[pixel.region] == pixel.size) continue;  // Its region keeps its cheapest edge.
            pixel.size = regions.size[pixel.region];
            if (pixel.other == pixel.region)
                pixel.choose_edge(grid, tile, tile.point(threadIdx.x + j * TILE_THREADS), costs, regions);
            if (pixel.key != NO_KEY) atomicMin(&regions.cheapest[pixel.region], pixel.key);
        }
        __syncthreads();
        u32 joined = 0;
#pragma unroll
        for (int j = 0; j < ITEMS; ++j) {
            Pixel& pixel = pixels[j];
            const int a = pixel.region, b = pixel.other;
            // Both ends of such an edge have chosen it. The one in the later region acts.
            if (b == OUTSIDE || b > a || regions.cheapest[a] != pixel.key || regions.cheapest[b] != pixel.key) continue;
            const float cost = __uint_as_float(pixel.key >> 32);
            if (!regions.accepts(a, cost, scale) || !regions.accepts(b, cost, scale)) continue;
            pixel.region = regions.join(a, b, cost);
            joined |= 1u << j;
        }
        if (!__syncthreads_or(joined)) break;
#pragma unroll
        for (int j = 0; j < ITEMS; ++j)
            if (joined >> j & 1) regions.cheapest[pixels[j].region] = NO_KEY;
        __syncthreads();
    }

#pragma unroll
    for (int j = 0; j < ITEMS; ++j) {
        if (pixels[j].index == OUTSIDE) continue;
        const int root = regions.find(pixels[j].region);
        const bool is_root = root == (int)threadIdx.x + j * TILE_THREADS;
        const bool has_data = !isnan(images[grid.first_pixel() * n_channels + pixels[j].index]);
        const i64 i = grid.first_pixel() + pixels[j].index;
        forests[i] = !has_data ? NO_REGION : is_root ? -regions.size[root] : grid.index(corner + tile.point(root));
        if (is_root) lasts[i] = regions.last[root];
    }
}

// The edges between nodes. A region that refuses an edge refuses all later ones, so only the first between two nodes
// can matter. A table keeps the first edge of the pairs of nodes that fall in each slot.
struct NodeEdges {
    Grid grid;
    const u32* costs;
    const int* forest;

    __device__ NodeEdges(const u32* all_costs, const int* forests, Grid grid)
        : grid(grid), costs(all_costs + grid.first_pixel() * grid.n_directions), forest(forests + grid.first_pixel()) {}

    __device__ int node(int pixel) const { return forest[pixel] < 0 ? pixel : forest[pixel]; }

    // The nodes at the ends of an edge, the lower in the high half, or NO_KEY if it does not lie between two.
    __device__ u64 pair(int pixel, int d) const {
        if (pixel >= grid.size() || costs[(i64)d * grid.size() + pixel] == NO_EDGE) return NO_KEY;
        const int a = node(pixel), b = node(pixel + grid.index(grid.step(d)));
        return a == b ? NO_KEY : (u64)min(a, b) << 32 | (u32)max(a, b);
    }

    // Slots lie near their pixels, so that a block's slots share the cache.
    __device__ i64 slot(u64 pair, int n_slots) const {
        const u64 near = (pair >> 32) * (n_slots / grid.size()) + (pair * 0x9E3779B97F4A7C15ull >> 54);
        return (i64)blockIdx.y * n_slots + (u32)near % (u32)n_slots;
    }
};

// table is (G, n_slots), and starts with every bit set.
extern "C" __global__ void claim_pairs(const u32* __restrict__ costs, const int* __restrict__ forests, u64* table,
                                       int n_slots, int depth, int height, int width, int n_directions) {
    const NodeEdges edges(costs, forests, {depth, height, width, n_directions});
    const int pixel = thread_index();
    for (int d = 0; d < n_directions; ++d) {
        const u64 pair = edges.pair(pixel, d);
        if (pair != NO_KEY) atomicMin(&table[edges.slot(pair, n_slots)], edges.grid.key(edges.costs, pixel, d));
    }
}

// chosen, (G, n_pixels), takes a bit for each edge that is kept, and block_counts their number in each block.
extern "C" __global__ void choose_edges(const u32* __restrict__ costs, const int* __restrict__ forests,
                                        const u64* __restrict__ table, u16* __restrict__ chosen,
                                        int* __restrict__ block_counts, int n_slots, int depth, int height, int width,
                                        int n_directions) {
    __shared__ int scratch[32];
    const NodeEdges edges(costs, forests, {depth, height, width, n_directions});
    const int pixel = thread_index();
    u32 bits = 0;
    for (int d = 0; d < n_directions; ++d) {
        const u64 pair = edges.pair(pixel, d);
        if (pair == NO_KEY) continue;
        const int first = (u32)table[edges.slot(pair, n_slots)];
        const bool is_repeat =
            first != pixel * n_directions + d && edges.pair(first / n_directions, first % n_directions) == pair;
        bits |= (u32)!is_repeat << d;
    }
    if (pixel < edges.grid.size()) chosen[edges.grid.first_pixel() + pixel] = bits;
    int total;
    block_offset(__popc(bits), scratch, total);
    if (threadIdx.x == 0) block_counts[(i64)blockIdx.y * gridDim.x + blockIdx.x] = total;
}

// Lists each image's chosen edges by number, in listed_costs, (G, length), and pairs, the same with two ints for each.
// block_starts is the running sum of the counts, from 0.
extern "C" __global__ void list_edges(const u32* __restrict__ costs, const int* __restrict__ forests,
                                      const u16* __restrict__ chosen, const i64* __restrict__ block_starts,
                                      u32* __restrict__ listed_costs, u64* __restrict__ pairs, int length, int depth,
                                      int height, int width, int n_directions) {
    __shared__ int scratch[32];
    const NodeEdges edges(costs, forests, {depth, height, width, n_directions});
    const int pixel = thread_index();
    u32 bits = pixel < edges.grid.size() ? chosen[edges.grid.first_pixel() + pixel] : 0;
    block_starts += (i64)blockIdx.y * gridDim.x;
    int total;
    i64 place = (i64)blockIdx.y * length + block_starts[blockIdx.x] - block_starts[0];
    for (place += block_offset(__popc(bits), scratch, total); bits; bits &= bits - 1, ++place) {
        const int d = __ffs(bits) - 1;
        listed_costs[place] = edges.grid.key(edges.costs, pixel, d) >> 32;
        pairs[place] = edges.pair(pixel, d);
    }
}
