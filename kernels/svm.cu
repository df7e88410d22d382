// The RBF sum, fused: no kernel value leaves the registers. The CPU twin is gpuseg/backends/cpu/svm.py.
//
// A block owns 128 pixels, whose scaled features it keeps in shared memory; a lane owns pixels lane + 32 * i.
// The warps take turns over panels of 16 vectors, so a thread holds 4 x 16 dot products. Each warp adds its
// weighted kernels into sums of its own, which are added in warp order at the end.
//
// slopes is (n_panels, n_read, 16), intercepts (n_panels, 16) and weights (n_panels, n_outputs, 16).

constexpr int WARPS = 4;
constexpr int PIXELS = 128;
constexpr int PANEL = 16;

__device__ inline void load_panel(const float* __restrict__ source, float (&panel)[PANEL]) {
#pragma unroll
    for (int i = 0; i < PANEL; i += 4) {
        const float4 four = *reinterpret_cast<const float4*>(source + i);
        panel[i] = four.x, panel[i + 1] = four.y, panel[i + 2] = four.z, panel[i + 3] = four.w;
    }
}

__device__ inline void add_products(float4 x, const float* __restrict__ slopes, float4 (&dots)[PANEL]) {
    float slope[PANEL];
    load_panel(slopes, slope);
#pragma unroll
    for (int v = 0; v < PANEL; v++) {
        dots[v].x = fmaf(x.x, slope[v], dots[v].x);
        dots[v].y = fmaf(x.y, slope[v], dots[v].y);
        dots[v].z = fmaf(x.z, slope[v], dots[v].z);
        dots[v].w = fmaf(x.w, slope[v], dots[v].w);
    }
}

// The exponent is at most 0 but for rounding; NaN, from an overflow, counts as very negative.
__device__ inline float gaussian(float exponent) { return __saturatef(exp2f(exponent)); }

// Grid: (pixels / 128, outputs / output_step). Shared memory: n_staged + WARPS * output_step rows of 128 floats.
// Features past n_staged are fetched again for each panel.
extern "C" __global__ void __launch_bounds__(128, 3) rbf_scores(
    const float* __restrict__ features, const int* __restrict__ read, const float* __restrict__ center,
    const float* __restrict__ scale, const float* __restrict__ slopes, const float* __restrict__ intercepts,
    const float* __restrict__ weights, const float* __restrict__ bias, float* __restrict__ out, int n_read,
    int n_staged, int n_panels, int n_outputs, int output_step, i64 n_pixels) {
    DYNAMIC_SHARED(float4, shared);
    const int lane = lane_index(), warp = threadIdx.x >> 5;
    const int first_output = blockIdx.y * output_step, count = min(output_step, n_outputs - first_output);
    const i64 first = (i64)blockIdx.x * PIXELS;
    const int last = (int)min((i64)PIXELS, n_pixels - first) - 1;
    float4* const staged = shared + lane;
    float4* const sums = staged + (n_staged + warp * output_step) * 32;

    const auto fetch = [&](int row) {
        const float* values = features + read[row] * n_pixels + first;
        const auto scaled = [&](int pixel) { return (values[min(pixel, last)] - center[row]) * scale[row]; };
        return make_float4(scaled(lane), scaled(lane + 32), scaled(lane + 64), scaled(lane + 96));
    };
#pragma unroll 4
    for (int row = warp; row < n_staged; row += WARPS) staged[row * 32] = fetch(row);
    for (int output = 0; output < count; output++) sums[output * 32] = make_float4(0.f, 0.f, 0.f, 0.f);
    __syncthreads();

    float4 norm = make_float4(0.f, 0.f, 0.f, 0.f);
    for (int row = 0; row < n_read; row++) {
        const float4 x = row < n_staged ? staged[row * 32] : fetch(row);
        norm = make_float4(
            fmaf(x.x, x.x, norm.x), fmaf(x.y, x.y, norm.y), fmaf(x.z, x.z, norm.z), fmaf(x.w, x.w, norm.w));
    }

    for (int panel = warp; panel < n_panels; panel += WARPS) {
        float4 dots[PANEL];
        float factor[PANEL];
        load_panel(intercepts + panel * PANEL, factor);
#pragma unroll
        for (int v = 0; v < PANEL; v++)
            dots[v] = make_float4(factor[v] - norm.x, factor[v] - norm.y, factor[v] - norm.z, factor[v] - norm.w);
        const float* panel_slopes = slopes + (i64)panel * n_read * PANEL;
#pragma unroll 4
        for (int row = 0; row < n_staged; row++) add_products(staged[row * 32], panel_slopes + row * PANEL, dots);
#pragma unroll 1
        for (int row = n_staged; row < n_read; row++) add_products(fetch(row), panel_slopes + row * PANEL, dots);
#pragma unroll
        for (int v = 0; v < PANEL; v++)
            dots[v] = make_float4(gaussian(dots[v].x), gaussian(dots[v].y), gaussian(dots[v].z), gaussian(dots[v].w));
#pragma unroll 1
        for (int output = 0; output < count; output++) {
            load_panel(weights + ((i64)panel * n_outputs + first_output + output) * PANEL, factor);
            float4 sum = sums[output * 32];
#pragma unroll
            for (int v = 0; v < PANEL; v++) {
                sum.x = fmaf(dots[v].x, factor[v], sum.x);
                sum.y = fmaf(dots[v].y, factor[v], sum.y);
                sum.z = fmaf(dots[v].z, factor[v], sum.z);
                sum.w = fmaf(dots[v].w, factor[v], sum.w);
            }
            sums[output * 32] = sum;
        }
    }
    __syncthreads();

    const float* parts = reinterpret_cast<const float*>(staged + n_staged * 32) + warp;
    for (int output = 0; output < count; output++) {
        float sum = bias[first_output + output];
#pragma unroll
        for (int part = 0; part < WARPS; part++) sum += parts[(part * output_step + output) * PIXELS];
        if ((int)threadIdx.x <= last) out[(first_output + output) * n_pixels + first + threadIdx.x] = sum;
    }
}
