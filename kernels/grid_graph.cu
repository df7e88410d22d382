// The walker's graph of a pixel grid. CPU twin: cpu/grid_graph.py.
// `nodes` is (depth, height, width); `deep`, `down` and `across` are one shorter along their own axis.
// A thread owns one pixel.

constexpr int EXCLUDED = -2147483647 - 1;

// A pixel's six edges. One that is missing, or was added to an earlier edge to the same seed, has weight 0.
struct Star {
    int columns[6];
    double weights[6];
};

__device__ inline Star star_of(const int* nodes, const double* deep, const double* down, const double* across,
                               i64 pixel, int depth, int height, int width) {
    const int line = pixel / width, x = pixel % width, y = line % height, z = line / height;
    const i64 plane = (i64)height * width, below = pixel - (i64)z * width, right = pixel - line;
    const bool inside[6] = {z > 0, y > 0, x > 0, x + 1 < width, y + 1 < height, z + 1 < depth};
    const i64 steps[6] = {-plane, -width, -1, 1, width, plane};
    const double* const along[6] = {deep, down, across, across, down, deep};
    const i64 edges[6] = {pixel - plane, below - width, right - 1, right, below, pixel};
    Star star;
#pragma unroll
    for (int side = 0; side < 6; ++side) {
        star.columns[side] = inside[side] ? nodes[pixel + steps[side]] : EXCLUDED;
        double weight = star.columns[side] == EXCLUDED ? 0.0 : along[side][edges[side]];
#pragma unroll
        for (int earlier = 0; earlier < side; ++earlier) {
            if (star.columns[earlier] == star.columns[side] && star.weights[earlier] > 0.0) {
                star.weights[earlier] += weight;
                weight = 0.0;
            }
        }
        star.weights[side] = weight;
    }
    return star;
}

// Writes the length of row i to lengths[i + 1].
extern "C" __global__ void row_lengths(const int* __restrict__ nodes, const double* __restrict__ deep,
                                       const double* __restrict__ down, const double* __restrict__ across,
                                       int* lengths, int depth, int height, int width) {
    const i64 pixel = thread_index();
    if (pixel >= (i64)depth * height * width || nodes[pixel] < 0) return;
    const Star star = star_of(nodes, deep, down, across, pixel, depth, height, width);
    int length = 0;
#pragma unroll
    for (int side = 0; side < 6; ++side) length += star.weights[side] > 0.0;
    lengths[nodes[pixel] + 1] = length;
}

extern "C" __global__ void grid_rows(const int* __restrict__ nodes, const double* __restrict__ deep,
                                     const double* __restrict__ down, const double* __restrict__ across,
                                     const int* __restrict__ indptr, int* columns, double* weights, int depth,
                                     int height, int width) {
    const i64 pixel = thread_index();
    if (pixel >= (i64)depth * height * width || nodes[pixel] < 0) return;
    const Star star = star_of(nodes, deep, down, across, pixel, depth, height, width);
    int place = indptr[nodes[pixel]];
#pragma unroll
    for (int side = 0; side < 6; ++side) {
        if (star.weights[side] > 0.0) {
            columns[place] = star.columns[side];
            weights[place++] = star.weights[side];
        }
    }
}
