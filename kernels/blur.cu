// One direction of a separable blur that mirrors at borders and at NaN. CPU twin: cpu/blur.py.
//
// planes is (B, C, H, W) going down the columns and (B, n_kernels, C, H, W) along the rows; out is always the
// latter. weights is (n_kernels, n_taps), the centre and one side. A thread owns one output pixel.

// The sum over positions first..last of a line, mirrored at both ends.
__device__ float mirrored_sum(const float* line, int centre, int stride, int first, int last, const float* kernel,
                              int radius) {
    float sum = kernel[0] * line[centre * stride];
    if (centre - radius >= first && centre + radius <= last) {
        for (int t = 1; t <= radius; ++t)
            sum += kernel[t] * (line[(centre - t) * stride] + line[(centre + t) * stride]);
        return sum;
    }
    for (int t = 1; t <= radius; ++t) {
        const int before = first + reflect(centre - t - first, last - first + 1);
        const int after = first + reflect(centre + t - first, last - first + 1);
        sum += kernel[t] * (line[before * stride] + line[after * stride]);
    }
    return sum;
}

// Each plane of out takes ceil(pixels / 256) blocks.
extern "C" __global__ void blur(const float* __restrict__ planes, const float* __restrict__ weights,
                                const int* __restrict__ radii, float* __restrict__ out, int n_kernels, int n_taps,
                                int n_channels, int height, int width, bool along_rows) {
    const int n_pixels = height * width, blocks_per_plane = (n_pixels + blockDim.x - 1) / blockDim.x;
    const i64 plane = blockIdx.x / blocks_per_plane;
    const int pixel = blockIdx.x % blocks_per_plane * blockDim.x + threadIdx.x;
    if (pixel >= n_pixels) return;
    const int y = pixel / width, x = pixel - y * width;
    const int channel = (int)plane % n_channels, k = (int)plane / n_channels % n_kernels;
    const i64 source = along_rows ? plane : (int)plane / (n_channels * n_kernels) * n_channels + channel;
    const float* line = planes + source * n_pixels + (along_rows ? y * width : x);
    const int centre = along_rows ? x : y, stride = along_rows ? 1 : width, end = (along_rows ? width : height) - 1;
    const int radius = radii[k];

    float sum = mirrored_sum(line, centre, stride, 0, end, weights + k * n_taps, radius);
    if (isnan(sum) && !isnan(line[centre * stride])) {
        int first = centre, last = centre;
        while (first > max(0, centre - radius) && !isnan(line[(first - 1) * stride])) --first;
        while (last < min(end, centre + radius) && !isnan(line[(last + 1) * stride])) ++last;
        sum = mirrored_sum(line, centre, stride, first, last, weights + k * n_taps, radius);
    }
    out[plane * n_pixels + pixel] = sum;
}
