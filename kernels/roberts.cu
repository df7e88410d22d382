// Roberts' cross on (B, H, W) images. A thread owns a column of ROWS pixels, and carries the lower pair of one
// 2x2 block on as the upper pair of the next. The CPU twin is gpuseg/backends/cpu/roberts.py.

constexpr int ROWS = 4;

template <typename T>
__device__ inline T finite_or_zero(T value) { return isfinite(value) ? value : T(0); }

template <typename T>
__device__ inline void cross(const T* __restrict__ images, T* __restrict__ out, i64 n_images, int height, int width) {
    const int bands = (height + ROWS - 1) / ROWS;
    const i64 band = thread_index() / width;
    if (band >= n_images * bands) return;
    const int x = (int)(thread_index() - band * width), top = (int)(band % bands) * ROWS, step = x + 1 < width;
    const i64 origin = band / bands * height * width + x;
    T left[ROWS + 1], right[ROWS + 1];
#pragma unroll
    for (int i = 0; i <= ROWS; i++) {
        const T* pixel = images + origin + (i64)min(top + i, height - 1) * width;
        left[i] = pixel[0], right[i] = pixel[step];
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const T falling = finite_or_zero(left[i] - right[i + 1]), rising = finite_or_zero(right[i] - left[i + 1]);
        const T magnitude = sqrt((falling * falling + rising * rising) * T(0.5));
        if (top + i < height) out[origin + (i64)(top + i) * width] = isfinite(left[i]) ? magnitude : not_a_number();
    }
}

extern "C" __global__ void roberts_float32(
    const float* __restrict__ images, float* __restrict__ out, i64 n_images, int height, int width) {
    cross(images, out, n_images, height, width);
}

extern "C" __global__ void roberts_float64(
    const double* __restrict__ images, double* __restrict__ out, i64 n_images, int height, int width) {
    cross(images, out, n_images, height, width);
}
