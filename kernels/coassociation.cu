// The votes of an ensemble for joining each pixel to its neighbours. CPU twin: cpu/coassociation.py.
//
// maps is (B, N, n_pixels) and counts (B, n_axes, n_pixels), where a plane has `area` pixels. A thread owns one
// pixel; the grid is (pixels / 256, B).

extern "C" __global__ void count_votes(const int* __restrict__ maps, const u16* __restrict__ votes,
                                       u16* __restrict__ counts, int n_members, int n_axes, int n_pixels, int area,
                                       int width) {
    const int pixel = thread_index();
    if (pixel >= n_pixels) return;
    const int to_right = (pixel + 1) % width ? 1 : 0;
    const int to_lower = pixel % area + width < area ? width : 0;
    const int to_deeper = pixel + area < n_pixels ? area : 0;
    const int* label = maps + (i64)blockIdx.y * n_members * n_pixels + pixel;
    int right = 0, lower = 0, deeper = 0;
#pragma unroll 4
    for (int member = 0; member < n_members; ++member, label += n_pixels) {
        right += *label == label[to_right] ? votes[member] : 0;
        lower += *label == label[to_lower] ? votes[member] : 0;
        if (to_deeper) deeper += *label == label[to_deeper] ? votes[member] : 0;
    }
    counts += (i64)blockIdx.y * n_axes * n_pixels + pixel;
    counts[0] = to_right ? right : 0;
    counts[n_pixels] = to_lower ? lower : 0;
    if (n_axes == 3) counts[2 * n_pixels] = deeper;
}
