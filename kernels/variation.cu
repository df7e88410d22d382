// How much an image varies, as a whole and from pixel to pixel. CPU twin: cpu/variation.py.

// values is (M, length) and out (2, M). A block of 32 warps owns one item.
extern "C" __global__ void __launch_bounds__(1024)
mean_and_spread(const float* __restrict__ values, float* __restrict__ out, int length, float gain, double step) {
    __shared__ i64 of_warp[3][32];
    values += (i64)blockIdx.x * length;
    i64 count = 0, total = 0, squares = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < length; i += blockDim.x) {
        const float steps = rintf(values[i] * gain);
        if (!isnan(steps)) count += 1, total += (i64)steps, squares += (i64)(steps * steps);
    }
    count = warp_sum(count), total = warp_sum(total), squares = warp_sum(squares);
    const int warp = threadIdx.x >> 5, lane = lane_index();
    if (lane == 0) of_warp[0][warp] = count, of_warp[1][warp] = total, of_warp[2][warp] = squares;
    __syncthreads();
    if (warp > 0) return;
    const double n = max(warp_sum(of_warp[0][lane]), (i64)1);
    const double mean = warp_sum(of_warp[1][lane]) / n, mean_square = warp_sum(of_warp[2][lane]) / n;
    if (lane > 0) return;
    out[blockIdx.x] = mean * step;
    out[gridDim.x + blockIdx.x] = sqrt(fmax(mean_square - mean * mean, 0.0)) * step;
}

// The sum of a pixel's two steps along one axis, and its ripple.
__device__ inline float2 slope_and_ripple(float before, float centre, float after) {
    const float rise = isnan(centre - before) ? 0 : centre - before;
    const float next_rise = isnan(after - centre) ? 0 : after - centre;
    return make_float2(rise + next_rise, fmaxf(fmaxf(fminf(rise, -next_rise), fminf(-rise, next_rise)), 0.0f));
}

// planes is (B, C, n_pixels), one or more slices of height * width, and out (2, B, n_pixels).
// A thread owns one pixel; the grid is (pixels / 256, B).
extern "C" __global__ void gradient_and_ripple(const float* __restrict__ planes, float* __restrict__ out,
                                               int n_planes, int n_pixels, int height, int width) {
    const int p = thread_index(), x = p % width, y = p / width % height, slice = height * width;
    if (p >= n_pixels) return;
    const int left = x > 0 ? -1 : 0, right = x + 1 < width ? 1 : 0;
    const int above = y > 0 ? -width : 0, below = y + 1 < height ? width : 0;
    const int before = p >= slice ? -slice : 0, behind = p < n_pixels - slice ? slice : 0;
    const float* centre = planes + (i64)blockIdx.y * n_planes * n_pixels + p;
    float slopes = 0.0f * *centre, ripples = slopes;
    for (int c = 0; c < n_planes; ++c, centre += n_pixels) {
        const float2 across = slope_and_ripple(centre[left], *centre, centre[right]);
        const float2 down = slope_and_ripple(centre[above], *centre, centre[below]);
        const float weight = c ? 4 : 1;
        slopes += weight * (across.x * across.x + down.x * down.x);
        ripples += weight * (across.y * across.y + down.y * down.y);
        if (slice == n_pixels) continue;
        const float2 through = slope_and_ripple(centre[before], *centre, centre[behind]);
        slopes += weight * (through.x * through.x);
        ripples += weight * (through.y * through.y);
    }
    out += (i64)blockIdx.y * n_pixels + p;
    out[0] = 0.5f * sqrtf(slopes);
    out[(i64)gridDim.y * n_pixels] = sqrtf(ripples);
}
