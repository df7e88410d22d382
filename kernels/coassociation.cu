// The votes of an ensemble for joining each pixel to its neighbours. CPU twin: cpu/coassociation.py.
//
// maps is (B, N, H, W) and counts (B, 2, H, W). A thread owns one pixel; the grid is (pixels / 256, B).

extern "C" __global__ void count_votes(const int* __restrict__ maps, const u16* __restrict__ votes,
                                       u16* __restrict__ counts, int n_members, int n_pixels, int width) {
    const int pixel = thread_index();
    if (pixel >= n_pixels) return;
    const int to_right = (pixel + 1) % width ? 1 : 0, to_lower = pixel + width < n_pixels ? width : 0;
    const int* label = maps + (i64)blockIdx.y * n_members * n_pixels + pixel;
    int right = 0, lower = 0;
#pragma unroll 4
    for (int member = 0; member < n_members; ++member, label += n_pixels) {
        right += *label == label[to_right] ? votes[member] : 0;
        lower += *label == label[to_lower] ? votes[member] : 0;
    }
    counts += (i64)blockIdx.y * 2 * n_pixels + pixel;
    counts[0] = to_right ? right : 0;
    counts[n_pixels] = to_lower ? lower : 0;
}
