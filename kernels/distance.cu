// One axis of the squared Euclidean distance transform. CPU twin: cpu/distance.py.
//
// A thread owns a pixel, and looks both ways along the axis until no nearer pixel can follow. Neighbouring threads
// read neighbouring pixels, whichever the axis is.

extern "C" __global__ void along_axis(const int* __restrict__ before, int* __restrict__ after, int weight, int length,
                                      int stride, int n_pixels) {
    const i64 p = thread_index();
    if (p >= n_pixels) return;
    const int at = (int)p / stride % length;
    const int farthest = max(at, length - 1 - at);
    int best = before[p];
    for (int step = 1; step <= farthest && weight * step * step < best; ++step) {
        const int one = before[p - min(step, at) * stride];
        const int other = before[p + min(step, length - 1 - at) * stride];
        best = min(best, min(one, other) + weight * step * step);
    }
    after[p] = best;
}
