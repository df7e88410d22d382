// The filters that look across the planes of a volume. CPU twin: backends/cpu/voxels.py, bit for bit.
//
// Volumes are (depth, height, width) floats; a filter's several results lie `n_voxels` floats apart. A thread owns
// an output voxel, and a warp reads neighbouring columns of each plane.

// volumes is (n, depth, area), and out is (n, n_planes, area) for the planes from `first` on. Neighbouring blocks
// work on the same columns of neighbouring planes, so that each plane comes from memory once and then from L2.
extern "C" __global__ void smooth_across(const float* __restrict__ volumes, const float* __restrict__ taps, int radius,
                                         float* __restrict__ out, int depth, int area, int first, int n_planes) {
    const u32 n_strips = (area + blockDim.x - 1) / blockDim.x;
    const u32 strip = blockIdx.x / n_planes;
    const int plane = blockIdx.x % n_planes;
    const i64 volume = strip / n_strips;
    const int pixel = strip % n_strips * blockDim.x + threadIdx.x;
    if (pixel >= area) return;
    const float* column = volumes + volume * depth * area + pixel;
    const int z = first + plane;
    float sum = taps[0] * column[(i64)z * area];
    for (int k = 1; k <= radius; ++k)
        sum += taps[k] * (column[(i64)reflect(z - k, depth) * area] + column[(i64)reflect(z + k, depth) * area]);
    out[(volume * n_planes + plane) * area + pixel] = sum;
}

__device__ inline float slope(float before, float after, float factor) { return (after - before) * (0.5f * factor); }

__device__ inline float bend(float before, float centre, float after, float factor) {
    return ((before + after) - 2.0f * centre) * (factor * factor);
}

// Serves gradient_products too. The output has fewer than 2^32 voxels.
extern "C" __global__ void derivatives(const float* __restrict__ volume, int stride, float along_z, float along_y,
                                       float along_x, bool as_products, float* __restrict__ out, int depth, int height,
                                       int width, int first, i64 n_voxels) {
    if (thread_index() >= n_voxels) return;
    const u32 voxel = thread_index();
    const int x = voxel % width;
    const int y = voxel / width % height;
    const int z = first + voxel / width / height;
    const i64 area = (i64)height * width;
    const float* here = volume + z * area + y * width + x;
    const float* front = here - min(stride, z) * area;
    const float* back = here + min(stride, depth - 1 - z) * area;
    const int up = y > 0 ? -width : 0, down = y + 1 < height ? width : 0;
    const int left = x > 0 ? -1 : 0, right = x + 1 < width ? 1 : 0;

    const auto slope_z = [=](int offset) { return slope(front[offset], back[offset], along_z); };
    const auto slope_y = [=](int offset) { return slope(here[up + offset], here[down + offset], along_y); };
    const float dz = slope_z(0), dy = slope_y(0), dx = slope(here[left], here[right], along_x);
    out += voxel;
    if (as_products) {
        const float products[] = {dz * dz, dy * dy, dx * dx, dz * dy, dz * dx, dy * dx};
#pragma unroll
        for (int entry = 0; entry < 6; ++entry) out[entry * n_voxels] = products[entry];
        return;
    }
    out[0] = sqrtf(dz * dz + dy * dy + dx * dx);
    out[n_voxels] = dz;
    out[2 * n_voxels] = dy;
    out[3 * n_voxels] = dx;
    out[4 * n_voxels] = bend(*front, *here, *back, along_z);
    out[5 * n_voxels] = bend(here[up], *here, here[down], along_y);
    out[6 * n_voxels] = bend(here[left], *here, here[right], along_x);
    out[7 * n_voxels] = slope(slope_z(up), slope_z(down), along_y);
    out[8 * n_voxels] = slope(slope_z(left), slope_z(right), along_x);
    out[9 * n_voxels] = slope(slope_y(left), slope_y(right), along_x);
}

// c0 to c6 are the polynomial that gives 2 cos(a / 3) from cos(a / 2).
extern "C" __global__ void eigenvalues(const float* __restrict__ tensors, float c0, float c1, float c2, float c3,
                                       float c4, float c5, float c6, float* __restrict__ out, i64 n_voxels) {
    const i64 voxel = thread_index();
    if (voxel >= n_voxels) return;
    tensors += voxel;
    out += voxel;
    const float mean = (tensors[0] + tensors[n_voxels] + tensors[2 * n_voxels]) * (1.0f / 3);
    float a = tensors[0] - mean, b = tensors[n_voxels] - mean, c = tensors[2 * n_voxels] - mean;
    float d = tensors[3 * n_voxels], e = tensors[4 * n_voxels], f = tensors[5 * n_voxels];
    const float spread = sqrtf(((a * a + b * b + c * c) + 2.0f * (d * d + e * e + f * f)) * (1.0f / 6));
    const float inverse = 1.0f / (spread + 1e-18f);
    a *= inverse, b *= inverse, c *= inverse;
    d *= inverse, e *= inverse, f *= inverse;
    const float cosine = 0.5f * (a * (b * c - f * f) - d * (d * c - f * e) + e * (d * f - b * e));

    const auto trisect = [=](float whole) {
        const float t = sqrtf(fmaxf(0.5f + 0.5f * whole, 0.0f));
        return c0 + t * (c1 + t * (c2 + t * (c3 + t * (c4 + t * (c5 + t * c6)))));
    };
    const float above = spread * trisect(cosine), below = spread * trisect(-cosine);
    out[0] = mean + above;
    out[n_voxels] = mean + (below - above);
    out[2 * n_voxels] = mean - below;
}
