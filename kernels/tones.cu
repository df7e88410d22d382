// Bands of any range, mixed into a few planes of small integers. CPU twin: cpu/tones.py.
//
// pixels is (n_pixels, n_bands), weights (n_colours, n_bands) and colours (n_colours, plane). A thread owns a pixel.

constexpr int MOST_COLOURS = 16;

extern "C" __global__ void mix_tones(const double* __restrict__ pixels, const double* __restrict__ ranges,
                                     const float* __restrict__ weights, i16* __restrict__ colours,
                                     bool* __restrict__ valid, int n_pixels, int n_colours, int n_bands, i64 plane,
                                     i64 start, float knee, float middle, float limit) {
    const i64 p = thread_index();
    if (p >= n_pixels) return;
    float sums[MOST_COLOURS] = {};
    bool finite = true;
    for (int band = 0; band < n_bands; ++band) {
        const double value = pixels[p * n_bands + band];
        finite &= value - value == 0;
        const float x = fminf(fmaxf((float)((value - ranges[band]) * ranges[n_bands + band]), -1e4f), 1e8f);
        const float tone = sqrtf(fmaxf(x, 0.f) + knee) + fminf(x, 0.f) - middle;
#pragma unroll
        for (int colour = 0; colour < MOST_COLOURS; ++colour)
            if (colour < n_colours) sums[colour] += weights[colour * n_bands + band] * tone;
    }
    valid[start + p] = finite;
#pragma unroll
    for (int colour = 0; colour < MOST_COLOURS; ++colour)
        if (colour < n_colours)
            colours[colour * plane + start + p] = (i16)rintf(fminf(fmaxf(sums[colour], -limit), limit));
}
