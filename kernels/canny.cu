// The stages of Canny's edge detector on (B, H, W) images; a thread owns a pixel. Sums are made in double and
// rounded to the image's type after each pass, as SciPy does. The CPU twin is gpuseg/backends/cpu/canny.py.

constexpr int TILE_HEIGHT = 8;
constexpr int TILE_WIDTH = 32;

// A thread's pixel, when the grid is the 8 x 32 tiles of all images and a block has 256 threads.
struct Place {
    i64 origin, index;
    int y, x;
    bool inside;

    __device__ Place(int height, int width) {
        const u32 across = (width + TILE_WIDTH - 1) / TILE_WIDTH, down = (height + TILE_HEIGHT - 1) / TILE_HEIGHT;
        x = blockIdx.x % across * TILE_WIDTH + threadIdx.x % TILE_WIDTH;
        y = blockIdx.x / across % down * TILE_HEIGHT + threadIdx.x / TILE_WIDTH;
        origin = (i64)(blockIdx.x / across / down) * height * width;
        index = origin + (i64)y * width + x;
        inside = y < height && x < width;
    }
};

// A smoothed pixel, and the smoothed map of the pixels that have data.
template <typename T>
struct alignas(2 * sizeof(T)) Weighted {
    T value, weight;
};

// Correlates fetch(source[i]) for i from 0 to 2 * radius, outermost taps first. A negative source is `cval`.
template <typename T, typename Fetch>
__device__ inline Weighted<T> correlate(
    const int* __restrict__ source, const double* __restrict__ taps, int radius, T cval, Fetch fetch) {
    const auto at = [&](int i) { return source[i] < 0 ? Weighted<T>{cval, cval} : fetch(source[i]); };
    const Weighted<T> centre = at(radius);
    double value = centre.value * taps[0], weight = centre.weight * taps[0];
    for (int tap = radius; tap > 0; tap--) {
        const Weighted<T> before = at(radius - tap), after = at(radius + tap);
        value += ((double)before.value + after.value) * taps[tap];
        weight += ((double)before.weight + after.weight) * taps[tap];
    }
    return {(T)value, (T)weight};
}

template <typename T>
__device__ inline void smooth_y(
    const void* images, const int* rows, const double* taps, void* out, int radius, double cval, int height, int width) {
    const Place place(height, width);
    if (!place.inside) return;
    const T* column = static_cast<const T*>(images) + place.origin + place.x;
    static_cast<Weighted<T>*>(out)[place.index] = correlate(rows + place.y, taps, radius, (T)cval, [&](int y) {
        const T value = column[(i64)y * width];
        return isfinite(value) ? Weighted<T>{value, 1} : Weighted<T>{0, 0};
    });
}

template <typename T>
__device__ inline void smooth_x(
    const void* halfway, const int* columns, const double* taps, void* out, int radius, double cval, double epsilon,
    int height, int width) {
    const Place place(height, width);
    if (!place.inside) return;
    const Weighted<T>* row = static_cast<const Weighted<T>*>(halfway) + place.index - place.x;
    const Weighted<T> sum = correlate(columns + place.x, taps, radius, (T)cval, [&](int x) { return row[x]; });
    static_cast<T*>(out)[place.index] = epsilon > 0 ? sum.value / (sum.weight + (T)epsilon) : sum.value;
}

// `halfway` is (B, H, W, 2).
extern "C" __global__ void canny_smooth_y(
    const void* __restrict__ images, const int* __restrict__ rows, const double* __restrict__ taps,
    void* __restrict__ halfway, int radius, double cval, int height, int width, bool is_double) {
    if (is_double) smooth_y<double>(images, rows, taps, halfway, radius, cval, height, width);
    else smooth_y<float>(images, rows, taps, halfway, radius, cval, height, width);
}

// An epsilon of 0 asks for no division.
extern "C" __global__ void canny_smooth_x(
    const void* __restrict__ halfway, const int* __restrict__ columns, const double* __restrict__ taps,
    void* __restrict__ out, int radius, double cval, double epsilon, int height, int width, bool is_double) {
    if (is_double) smooth_x<double>(halfway, columns, taps, out, radius, cval, epsilon, height, width);
    else smooth_x<float>(halfway, columns, taps, out, radius, cval, epsilon, height, width);
}

template <typename T>
__device__ inline T sobel_sum(T before, T centre, T after) {
    return (T)(2.0 * centre + ((double)before + after));
}

// Whether `peak` is at least the value between a straight and a diagonal neighbour.
template <typename T>
__device__ inline bool is_above(T peak, T straight, T diagonal, T share) {
    return diagonal * share + straight * (1.0 - share) <= peak;
}

// The block first finds the gradients of its tile and of one pixel around it.
template <typename T>
__device__ inline void find_ridges(const void* images, const void* smoothed, void* out, int height, int width) {
    constexpr int STRIDE = TILE_WIDTH + 2, AREA = (TILE_HEIGHT + 2) * STRIDE;
    DYNAMIC_SHARED(T, magnitudes);
    T *const slopes_y = magnitudes + AREA, *const slopes_x = slopes_y + AREA;
    bool* const has_data = reinterpret_cast<bool*>(slopes_x + AREA);
    const Place place(height, width);
    const int tile_y = threadIdx.x / TILE_WIDTH + 1, tile_x = threadIdx.x % TILE_WIDTH + 1;
    for (int i = threadIdx.x; i < AREA; i += TILE_HEIGHT * TILE_WIDTH) {
        const int y = place.y - tile_y + i / STRIDE, x = place.x - tile_x + i % STRIDE;
        has_data[i] = false;
        if (y < 0 || y >= height || x < 0 || x >= width) continue;
        const i64 index = place.origin + (i64)y * width + x;
        const T* at = static_cast<const T*>(smoothed) + index;
        const T *above = y > 0 ? at - width : at, *below = y + 1 < height ? at + width : at;
        const int left = -(x > 0), right = x + 1 < width;
        const T dy = sobel_sum(below[left] - above[left], *below - *above, below[right] - above[right]);
        const T dx = sobel_sum(above[right] - above[left], at[right] - at[left], below[right] - below[left]);
        slopes_y[i] = dy, slopes_x[i] = dx, magnitudes[i] = sqrt(dy * dy + dx * dx);
        has_data[i] = isfinite(static_cast<const T*>(images)[index]);
    }
    __syncthreads();
    if (!place.inside) return;
    const int i = tile_y * STRIDE + tile_x;
    bool ridge = true;
#pragma unroll
    for (int k = 0; k < 9; k++) ridge &= has_data[i + (k / 3 - 1) * STRIDE + k % 3 - 1];
    const T peak = magnitudes[i];
    if (ridge) {
        const T dy = fabs(slopes_y[i]), dx = fabs(slopes_x[i]), share = dy > dx ? dx / dy : dy / dx;
        const int down = (slopes_y[i] > 0) == (slopes_x[i] > 0) ? STRIDE : -STRIDE;
        const int straight = dy > dx ? down : 1, diagonal = down + 1;
        ridge = is_above(peak, magnitudes[i + straight], magnitudes[i + diagonal], share) &&
                is_above(peak, magnitudes[i - straight], magnitudes[i - diagonal], share);
    }
    static_cast<T*>(out)[place.index] = ridge ? peak : -peak;
}

extern "C" __global__ void canny_ridges(
    const void* __restrict__ images, const void* __restrict__ smoothed, void* __restrict__ out, int height, int width,
    bool is_double) {
    if (is_double) find_ridges<double>(images, smoothed, out, height, width);
    else find_ridges<float>(images, smoothed, out, height, width);
}

// Hysteresis keeps a link for each pixel: NOTHING, a negative number for an edge, or for an undecided pixel the
// index within its image of one that it is joined to, at first itself.
constexpr int NOTHING = 0x7fffffff;
constexpr int STRONG = -1;

extern "C" __global__ void start_links(
    const void* __restrict__ strengths, int* __restrict__ links, double low, double high, int height, int width,
    bool is_double) {
    const Place place(height, width);
    if (!place.inside) return;
    const double strength = is_double ? static_cast<const double*>(strengths)[place.index]
                                      : static_cast<const float*>(strengths)[place.index];
    const bool counts = strength >= low && place.y > 0 && place.y < height - 1 && place.x > 0 && place.x < width - 1;
    links[place.index] = !counts ? NOTHING : strength >= high ? STRONG : (int)(place.index - place.origin);
}

// An edge found in step n gets the link STRONG - n, so that this step's finds do not count as older ones.
extern "C" __global__ void extend_edges(int* links, int step, int height, int width) {
    const Place place(height, width);
    if (!place.inside) return;
    volatile int* const link = links + place.index;
    if (*link < 0 || *link == NOTHING) return;
    bool touches = false;
#pragma unroll
    for (int k = 0; k < 9; k++) touches |= link[(k / 3 - 1) * width + k % 3 - 1] == STRONG - (step - 1);
    if (touches) *link = STRONG - step;
}

// The end of a pixel's links: STRONG or the first pixel of its set. Links only ever lead to smaller numbers
// of the same set, so shortening them needs no lock.
__device__ inline int find_root(volatile int* links, int pixel) {
    while (pixel != STRONG) {
        const int next = links[pixel];
        if (next == pixel || next == STRONG) return next;
        const int beyond = links[next];
        if (beyond != next) links[pixel] = beyond;
        pixel = beyond;
    }
    return STRONG;
}

// Joins each pixel that counts to those of its neighbours that come before it.
extern "C" __global__ void join_links(int* all_links, int height, int width) {
    const Place place(height, width);
    if (!place.inside || all_links[place.index] == NOTHING) return;
    int* const links = all_links + place.origin;
    const int pixel = (int)(place.index - place.origin);
    for (int k = 0; k < 4; k++) {
        int a = pixel, b = pixel + (k / 3 - 1) * width + k % 3 - 1;
        if (links[b] == NOTHING) continue;
        while ((a = find_root(links, a)) != (b = find_root(links, b))) {
            const int larger = max(a, b);
            if (atomicCAS(links + larger, larger, min(a, b)) == larger) break;
        }
    }
}

extern "C" __global__ void mark_edges(int* links, bool* __restrict__ edges, bool joined, int height, int width) {
    const Place place(height, width);
    if (!place.inside) return;
    int link = links[place.index];
    if (joined && link != NOTHING) link = find_root(links + place.origin, link);
    edges[place.index] = link < 0;
}
