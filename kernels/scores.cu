// From class scores, (n_classes, n_pixels), to probabilities and labels. A thread owns a pixel.
// CPU twin: backends/cpu/scores.py.

__device__ inline int highest_class(const float* scores, int n_classes, i64 n_pixels) {
    int best = 0;
    float highest = scores[0];
    for (int k = 1; k < n_classes; ++k) {
        const float score = scores[k * n_pixels];
        if (score > highest) best = k, highest = score;
    }
    return best;
}

extern "C" __global__ void softmax(const float* __restrict__ scores, float* __restrict__ out, int n_classes,
                                   i64 n_pixels) {
    const i64 pixel = thread_index();
    if (pixel >= n_pixels) return;
    scores += pixel;
    const float highest = scores[highest_class(scores, n_classes, n_pixels) * n_pixels];
    float total = 0.0f;
    for (int k = 0; k < n_classes; ++k) total += expf(scores[k * n_pixels] - highest);
    for (int k = 0; k < n_classes; ++k) out[k * n_pixels + pixel] = expf(scores[k * n_pixels] - highest) / total;
}

extern "C" __global__ void blend(const float* __restrict__ first, const float* __restrict__ second,
                                 float first_weight, float second_weight, const float* __restrict__ chances,
                                 float certainty, float* __restrict__ scores, int n_classes, i64 n_pixels) {
    const i64 pixel = thread_index();
    if (pixel >= n_pixels) return;
    bool certain = false;
    for (int k = 0; k < n_classes; ++k) certain |= chances[k * n_pixels + pixel] > certainty;
    for (int k = 0; k < n_classes; ++k) {
        const i64 at = k * n_pixels + pixel;
        scores[at] = certain ? first[at] : (scores[at] + first[at] * first_weight) + second[at] * second_weight;
    }
}

extern "C" __global__ void best_class(const float* __restrict__ scores, const int* __restrict__ values,
                                      int* __restrict__ labels, int n_classes, i64 n_pixels) {
    const i64 pixel = thread_index();
    if (pixel < n_pixels) labels[pixel] = values[highest_class(scores + pixel, n_classes, n_pixels)];
}
