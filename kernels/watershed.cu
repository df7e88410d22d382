// The watershed by steepest ascent. CPU twin: cpu/watershed.py.
//
// Heights are (depth, height, width), and a thread owns one pixel. A pointer is the index of the pixel that it moves
// to, or one of the values below.

constexpr int NOTHING = -1;
constexpr int PEAK = -2;
constexpr int FIRST_BASIN = -3;  // Once numbered, the peak of basin i holds FIRST_BASIN - i.

// A row of `moves` is the offset, those of two pixels of which one must have a height, and the factor of the slope.
extern "C" __global__ void point_uphill(const u16* __restrict__ heights, const int* __restrict__ moves,
                                        int* __restrict__ pointers, int n_moves, int ndim, int depth, int height,
                                        int width) {
    if (thread_index() >= (i64)depth * height * width) return;
    const int p = thread_index(), own = heights[p];
    const auto is_inner = [](int at, int length) { return 0 < at && at < length - 1; };
    const bool climbs = own && is_inner(p % width, width) && is_inner(p / width % height, height) &&
                        (ndim == 2 || is_inner(p / width / height, depth));
    int pointer = own ? PEAK : NOTHING, steepest = -1;
    for (const int* move = moves; climbs && move < moves + 4 * n_moves; move += 4) {
        const int slope = (heights[p + move[0]] - own) * move[3];
        if (slope > steepest && (slope > 0 || move[0] < 0) && (heights[p + move[1]] | heights[p + move[2]])) {
            steepest = slope;
            pointer = p + move[0];
        }
    }
    pointers[p] = pointer;
}

// Each thread shortens its own pointer as it goes. Whatever another reads there lies further along the same path.
extern "C" __global__ void follow(int* pointers, int* __restrict__ basins, int n_pixels) {
    const i64 p = thread_index();
    if (p >= n_pixels) return;
    volatile int* shared = pointers;
    int end = shared[p];
    while (end >= 0) shared[p] = end = shared[end];
    basins[p] = max(FIRST_BASIN - end, NOTHING);
}
