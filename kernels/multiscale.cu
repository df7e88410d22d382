// The filters of the classifier's multiscale features. CPU twin: backends/cpu/multiscale.py, bit for bit.
//
// Planes are (n, height, width) floats; a filter's several results lie `stride` floats apart. A thread owns
// an output pixel. Kernels that read its neighbours have blocks of 32 x 8 threads, and the grid's x runs over the
// blocks of a row and then over the planes.

constexpr float TINY = 1e-12f;
constexpr int MAX_RADIUS = 5;
constexpr int SMOOTH_ROWS = 16;

struct Pixel {
    int plane, y, x;
};

__device__ inline Pixel own_pixel(int width, int block_rows = 8) {
    const u32 across = (width + 31) / 32;
    return {(int)(blockIdx.x / across), (int)(blockIdx.y * block_rows + threadIdx.y),
            (int)(blockIdx.x % across * 32 + threadIdx.x)};
}

__device__ inline int clamped(int i, int n) { return min(max(i, 0), n - 1); }

__device__ inline float lerp_between(float from, float to, float fraction) { return from + fraction * (to - from); }

__device__ inline float mean_of(const float* channels, int first, int stop, i64 n_pixels) {
    float total = channels[first * n_pixels];
    for (int channel = first + 1; channel < stop; ++channel) total += channels[channel * n_pixels];
    return total * (1.0f / (stop - first));
}

extern "C" __global__ void mix(const float* __restrict__ channels, float* __restrict__ out, int n_channels,
                               int n_bands, i64 n_pixels) {
    const i64 pixel = thread_index();
    if (pixel >= n_pixels) return;
    channels += pixel, out += pixel;
    const float mean = mean_of(channels, 0, n_channels, n_pixels);
    out[0] = mean;
    if (n_channels == 3) {
        out[n_pixels] = channels[0] - channels[2 * n_pixels];
        out[2 * n_pixels] = channels[n_pixels] - mean;
        return;
    }
    for (int band = 0; band < n_bands; ++band)
        out[(1 + band) * n_pixels] =
            mean_of(channels, band * n_channels / n_bands, (band + 1) * n_channels / n_bands, n_pixels);
}

// A block filters the columns under its SMOOTH_ROWS x 32 outputs into shared memory, then those rows.
extern "C" __global__ void __launch_bounds__(256, 4)
smooth(const float* __restrict__ planes, float tap0, float tap1, float tap2, float tap3, float tap4, float tap5,
       int radius, int step, float* __restrict__ out, int height, int width) {
    __shared__ float lines[SMOOTH_ROWS][64 + 2 * MAX_RADIUS + 1];
    const float taps[] = {tap0, tap1, tap2, tap3, tap4, tap5};
    const int out_height = (height + step - 1) / step, out_width = (width + step - 1) / step;
    const Pixel at = own_pixel(out_width, SMOOTH_ROWS);
    const float* plane = planes + (i64)at.plane * height * width;
    const int first = (at.x - (int)threadIdx.x) * step - radius;
    for (int row = 0; row < SMOOTH_ROWS && at.y + row < out_height; row += 8) {
        const int y = (at.y + row) * step;
        for (int i = threadIdx.x; i <= 31 * step + 2 * radius; i += 32) {
            const float* column = plane + reflect(first + i, width);
            float sum = tap0 * column[y * width];
            if (y >= radius && y + radius < height) {
#pragma unroll
                for (int k = 1; k <= MAX_RADIUS; ++k)
                    if (k <= radius) sum += taps[k] * (column[(y - k) * width] + column[(y + k) * width]);
            } else {
#pragma unroll
                for (int k = 1; k <= MAX_RADIUS; ++k)
                    if (k <= radius)
                        sum += taps[k] * (column[reflect(y - k, height) * width] +
                                          column[reflect(y + k, height) * width]);
            }
            lines[threadIdx.y + row][i] = sum;
        }
    }
    __syncthreads();
    if (at.x >= out_width) return;
    for (int row = 0; row < SMOOTH_ROWS && at.y + row < out_height; row += 8) {
        const float* centre = &lines[threadIdx.y + row][threadIdx.x * step + radius];
        float sum = tap0 * centre[0];
#pragma unroll
        for (int k = 1; k <= MAX_RADIUS; ++k)
            if (k <= radius) sum += taps[k] * (centre[-k] + centre[k]);
        out[((i64)at.plane * out_height + at.y + row) * out_width + at.x] = sum;
    }
}

extern "C" __global__ void differences(const float* __restrict__ planes, bool as_energies, float* __restrict__ out,
                                       int height, int width, i64 stride) {
    const Pixel at = own_pixel(width);
    if (at.y >= height || at.x >= width) return;
    const i64 row = ((i64)at.plane * height + at.y) * width;
    const float* mid = planes + row;
    const float* up = at.y > 0 ? mid - width : mid;
    const float* down = at.y + 1 < height ? mid + width : mid;
    const int x = at.x, left = max(x - 1, 0), right = min(x + 1, width - 1);

    const float dx = mid[right] - mid[left], dy = down[x] - up[x];
    const float magnitude = sqrtf(dx * dx + dy * dy);
    const float xx = (mid[left] + mid[right]) - 2.0f * mid[x];
    const float yy = (up[x] + down[x]) - 2.0f * mid[x];
    const float xy = 0.25f * ((up[left] + down[right]) - (up[right] + down[left]));
    const float mean = 0.5f * (xx + yy), half = 0.5f * (xx - yy);
    const float spread = sqrtf(half * half + xy * xy);

    out += row + x;
    if (as_energies) {
        const float inverse = 1.0f / (magnitude + TINY);
        out[0] = (dx * dx - dy * dy) * inverse;
        out[stride] = 2.0f * dx * dy * inverse;
        out[2 * stride] = magnitude;
        out[3 * stride] = fmaxf(mean + spread, 0.0f);
        out[4 * stride] = fmaxf(spread - mean, 0.0f);
    } else {
        out[0] = magnitude;
        out[stride] = mean + spread;
        out[2 * stride] = mean - spread;
        out[3 * stride] = dx;
        out[4 * stride] = dy;
    }
}

extern "C" __global__ void coherence(const float* __restrict__ means, float least, float* __restrict__ out,
                                     i64 n_pixels) {
    const i64 pixel = thread_index();
    if (pixel >= n_pixels) return;
    const float a = means[pixel], b = means[n_pixels + pixel];
    out[pixel] = sqrtf(a * a + b * b) / (means[2 * n_pixels + pixel] + least);
}

extern "C" __global__ void extremes(const float* __restrict__ planes, int radius, float* __restrict__ out,
                                    int height, int width, i64 stride) {
    const Pixel at = own_pixel(width);
    if (at.y >= height || at.x >= width) return;
    const i64 base = (i64)at.plane * height * width;
    const float* plane = planes + base;
    const float centre = plane[at.y * width + at.x];
    float low = centre, high = centre;
    for (int y = max(at.y - radius, 0); y <= min(at.y + radius, height - 1); ++y) {
        for (int k = -radius; k <= radius; ++k) {
            const float value = plane[y * width + clamped(at.x + k, width)];
            low = fminf(low, value);
            high = fmaxf(high, value);
        }
    }
    out += base + at.y * width + at.x;
    out[0] = low - centre;
    out[stride] = high - centre;
}

// The offset is split on its own, so that rounding does not depend on where the pixel lies.
__device__ inline float sample(const float* plane, int height, int width, Pixel at, float dy, float dx) {
    const float whole_y = floorf(dy), whole_x = floorf(dx);
    const int y = at.y + (int)whole_y, x = at.x + (int)whole_x;
    const float* upper = plane + clamped(y, height) * width;
    const float* lower = plane + clamped(y + 1, height) * width;
    const int x0 = clamped(x, width), x1 = clamped(x + 1, width);
    return lerp_between(lerp_between(upper[x0], upper[x1], dx - whole_x),
                        lerp_between(lower[x0], lower[x1], dx - whole_x), dy - whole_y);
}

extern "C" __global__ void probe(const float* __restrict__ planes, const float* __restrict__ doubled, float distance,
                                 float* __restrict__ out, int height, int width, i64 stride) {
    const Pixel at = own_pixel(width);
    if (at.y >= height || at.x >= width) return;
    const float* plane = planes + (i64)at.plane * height * width;
    const i64 index = ((i64)at.plane * height + at.y) * width + at.x;
    const float a = doubled[index], b = doubled[stride + index], centre = planes[index];
    const float cosine = a / (sqrtf(a * a + b * b) + TINY);
    const float dx = distance * sqrtf(fabsf(0.5f + 0.5f * cosine));
    const float dy = (b < 0.0f ? -distance : distance) * sqrtf(fabsf(0.5f - 0.5f * cosine));
    const float ahead = sample(plane, height, width, at, dy, dx), behind = sample(plane, height, width, at, -dy, -dx);
    const float along = sample(plane, height, width, at, dx, -dy) + sample(plane, height, width, at, -dx, dy);
    out[index] = fminf(ahead, behind) - centre;
    out[stride + index] = fmaxf(ahead, behind) - centre;
    out[2 * stride + index] = 0.5f * along - centre;
}

// A row of expand's table: planes of shape (n_planes, n_images, height, width), and where they go.
struct Layer {
    const float* planes;
    i64 n_planes, n_images, height, width, level, first_image, top, left, first_out;
};

__device__ inline void expand_pixel(const float* __restrict__ planes, const Layer& layer, Pixel at,
                                    float* __restrict__ out, i64 out_stride) {
    const int n_planes = layer.n_planes, height = layer.height, width = layer.width, level = layer.level;
    const int size = 1 << level, y = layer.top + at.y, x = layer.left + at.x;
    const int row = y >> level, column = x >> level;
    const i64 stride = layer.n_images * height * width;
    planes += ((layer.first_image + at.plane) * height + row) * width + column;
    if (level == 0) {
        for (int p = 0; p < n_planes; ++p) out[p * out_stride] = planes[p * stride];
        return;
    }
    const int right = column + 1 < width ? 1 : 0, below = row + 1 < height ? width : 0;
    const float across = (float)(x & (size - 1)) / size, downward = (float)(y & (size - 1)) / size;
    for (int p = 0; p < n_planes; ++p) {
        const float* knot = planes + p * stride;
        out[p * out_stride] = lerp_between(lerp_between(knot[0], knot[right], across),
                                           lerp_between(knot[below], knot[below + right], across), downward);
    }
}

// out is (all planes, n_images, height, width). The grid's z runs over the layers, and a thread owns one pixel
// of every plane of its layer.
extern "C" __global__ void expand(const i64* __restrict__ table, float* __restrict__ out, int n_images, int height,
                                  int width) {
    const Pixel at = own_pixel(width);
    if (at.y >= height || at.x >= width) return;
    const Layer layer = reinterpret_cast<const Layer*>(table)[blockIdx.z];
    const i64 stride = (i64)n_images * height * width;
    out += layer.first_out * stride + ((i64)at.plane * height + at.y) * width + at.x;
    expand_pixel(layer.planes, layer, at, out, stride);
}
