// Gabor filtering by separable terms. The CPU twin is gpuseg/backends/cpu/gabor.py.
//
// A block of 128 threads owns a tile of 8 x 128 pixels. For each term, a thread first filters a column of 8
// pixels with the even and the odd y taps, into shared memory. Then a lane filters 4 neighbouring pixels in
// each of two rows with the x taps. Both passes slide a window of registers, four taps at a time.
//
// taps is (n_terms, 2, 2, n_taps), as in gpuseg/backends/primitives/gabor.py. `table` holds (y radius,
// x radius, plane, mirror plane) for each term, then the source row of each y and the source column of each x,
// from -radius on, each list followed by SPARE entries.

constexpr int TILE_HEIGHT = 8;
constexpr int TILE_WIDTH = 128;
constexpr int THREADS = 128;
constexpr int SPARE = TILE_WIDTH + 4;  // Tiles overhang the image, and taps come in fours.

template <typename T>
struct alignas(16) Four {
    T at[4];
};

// The four real filters of a term, named by their y and x taps, at four neighbouring pixels.
template <typename T>
struct Products {
    T even_even[4], even_odd[4], odd_even[4], odd_odd[4];
};

// Pixels are stored as S, and summed as T.
template <typename S, typename T>
struct Tile {
    const S* image;
    const int *rows, *columns;
    T* planes;
    int height, width, radius, top, left, n_taps, stride;
    T cval;

    __device__ Tile(const S* image, const int* maps, T* planes, int height, int width, int radius, int top,
                    int left, int n_taps, T cval)
        : image(image), rows(maps + radius), columns(maps + height + 3 * radius + SPARE), planes(planes), height(height),
          width(width), radius(radius), top(top), left(left), n_taps(n_taps), stride(TILE_WIDTH + n_taps),
          cval(cval) {}

    // Filters the column whose values next() gives in turn, into the planes. Returns whether all were finite.
    template <int UNROLL, typename Next>
    __device__ bool filter_column(const T* __restrict__ taps, int count, int x, Next next) const {
        T window[TILE_HEIGHT + 3], even[TILE_HEIGHT] = {}, odd[TILE_HEIGHT] = {};
#pragma unroll
        for (int i = 0; i < TILE_HEIGHT - 1; i++) window[i + 4] = next();
#pragma unroll UNROLL
        for (int tap = 0; tap < count; tap += 4) {
#pragma unroll
            for (int i = 0; i < TILE_HEIGHT + 3; i++) window[i] = i < TILE_HEIGHT - 1 ? window[i + 4] : next();
            const Four<T> e = *reinterpret_cast<const Four<T>*>(taps + tap);
            const Four<T> o = *reinterpret_cast<const Four<T>*>(taps + n_taps + tap);
#pragma unroll
            for (int k = 0; k < 4; k++) {
#pragma unroll
                for (int y = 0; y < TILE_HEIGHT; y++) {
                    even[y] = fma(window[y + k], e.at[k], even[y]);
                    odd[y] = fma(window[y + k], o.at[k], odd[y]);
                }
            }
        }
#pragma unroll
        for (int y = 0; y < TILE_HEIGHT; y++) {
            planes[2 * y * stride + x] = even[y];
            planes[(2 * y + 1) * stride + x] = odd[y];
        }
        return isfinite(even[0] + even[4] + even[7]);
    }

    // The y pass over the image with its holes as zeros, or over the map of those holes. Every thread must call
    // it. Returns whether the tile has a hole in reach.
    __device__ bool filter_columns(const T* __restrict__ taps, int radius_y, int radius_x, bool of_holes) const {
        const int count = (2 * radius_y + 4) & ~3, first = top - radius_y;
        const bool plain = !of_holes && first >= 0 && first + count + TILE_HEIGHT - 1 <= height;
        bool holes = false;
        __syncthreads();
#pragma unroll 1
        for (int x = threadIdx.x; x < TILE_WIDTH + ((2 * radius_x + 4) & ~3); x += THREADS) {
            const int column = columns[left - radius_x + x];
            if (plain && column >= 0) {
                const S* pixel = image + (i64)(first - 1) * width + column;
                if (filter_column<3>(taps, count, x, [&] { return (T) * (pixel += width); })) continue;
            }
            const int* source = rows + first;
            filter_column<1>(taps, count, x, [&] {
                const int row = *source++;
                const T value = (row | column) < 0 ? cval : (T)image[(i64)row * width + column];
                const bool hole = !isfinite(value);
                holes |= hole;
                return of_holes ? (T)hole : hole ? (T)0 : value;
            });
        }
        return __syncthreads_or(holes);
    }

    // The x pass, at this lane's pixels of row y.
    __device__ Products<T> filter_row(const T* __restrict__ taps, int radius_x, int y) const {
        const Four<T>* evens = reinterpret_cast<const Four<T>*>(planes + 2 * y * stride) + lane_index();
        const Four<T>* odds = evens + stride / 4;
        Products<T> sums = {};
        Four<T> even = evens[0], odd = odds[0];
#pragma unroll 2
        for (int step = 0; step < (radius_x + 2) / 2; step++) {
            const Four<T> next_even = evens[step + 1], next_odd = odds[step + 1];
            const Four<T> e = reinterpret_cast<const Four<T>*>(taps + 2 * n_taps)[step];
            const Four<T> o = reinterpret_cast<const Four<T>*>(taps + 3 * n_taps)[step];
#pragma unroll
            for (int k = 0; k < 4; k++) {
#pragma unroll
                for (int x = 0; x < 4; x++) {
                    const T a = (x + k < 4 ? even : next_even).at[(x + k) % 4];
                    const T b = (x + k < 4 ? odd : next_odd).at[(x + k) % 4];
                    sums.even_even[x] = fma(a, e.at[k], sums.even_even[x]);
                    sums.even_odd[x] = fma(a, o.at[k], sums.even_odd[x]);
                    sums.odd_even[x] = fma(b, e.at[k], sums.odd_even[x]);
                    sums.odd_odd[x] = fma(b, o.at[k], sums.odd_odd[x]);
                }
            }
            even = next_even, odd = next_odd;
        }
        return sums;
    }

    __device__ int row_of(int i) const { return 2 * (threadIdx.x >> 5) + i; }

    // One term at this thread's two rows. Every thread must call it.
    __device__ void filter(const T* __restrict__ taps, int radius_y, int radius_x, Products<T> (&sums)[2]) const {
        const bool holes = filter_columns(taps, radius_y, radius_x, false);
#pragma unroll
        for (int i = 0; i < 2; i++) sums[i] = filter_row(taps, radius_x, row_of(i));
        if (!holes) return;
        filter_columns(taps, radius_y, radius_x, true);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const Products<T> missing = filter_row(taps, radius_x, row_of(i));
            const S* row = image + (i64)min(top + row_of(i), height - 1) * width;
#pragma unroll
            for (int x = 0; x < 4; x++) {
                T centre = row[min(left + 4 * lane_index() + x, width - 1)];
                if (!isfinite(centre)) centre = not_a_number();
                sums[i].even_even[x] += centre * missing.even_even[x];
                sums[i].even_odd[x] += centre * missing.even_odd[x];
                sums[i].odd_even[x] += centre * missing.odd_even[x];
                sums[i].odd_odd[x] += centre * missing.odd_odd[x];
            }
        }
    }
};

// Writes the first `count` of four values.
template <typename S>
__device__ inline void store_four(S* out, const Four<S>& values, int count) {
    if (count >= 4 && reinterpret_cast<u64>(out) % 16 == 0) {
        *reinterpret_cast<Four<S>*>(out) = values;
        return;
    }
#pragma unroll
    for (int x = 0; x < 4; x++)
        if (x < count) out[x] = values.at[x];
}

// Grid: (tiles of all images, shares of the terms). Each term's response to the level follows the taps.
extern "C" __global__ void __launch_bounds__(128, 4) gabor_magnitudes(
    const float* __restrict__ images, const float* __restrict__ taps, const int* __restrict__ table,
    float* __restrict__ out, int n_terms, int n_taps, int radius, float cval, int n_images, int height, int width,
    int margin) {
    DYNAMIC_SHARED(float, planes);
    const int out_height = height - 2 * margin, out_width = width - 2 * margin;
    const int across = (out_width + TILE_WIDTH - 1) / TILE_WIDTH, down = (out_height + TILE_HEIGHT - 1) / TILE_HEIGHT;
    const int left = blockIdx.x % across * TILE_WIDTH, top = blockIdx.x / across % down * TILE_HEIGHT;
    const i64 image = blockIdx.x / across / down;
    const Tile<float, float> tile(images + image * height * width, table + 4 * n_terms, planes, height, width, radius,
                                  top + margin, left + margin, n_taps, cval);
    const int first_x = left + 4 * lane_index();
    for (int term = blockIdx.y; term < n_terms; term += gridDim.y) {
        const int4 entry = reinterpret_cast<const int4*>(table)[term];
        const float level = taps[4 * n_terms * n_taps + term];
        Products<float> sums[2];
        tile.filter(taps + 4 * term * n_taps, entry.x, entry.y, sums);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int y = top + tile.row_of(i / 2), plane = i % 2 ? entry.w : entry.z;
            if (plane < 0 || y >= out_height) continue;
            const float sign = i % 2 ? -1.f : 1.f;
            const Products<float>& sum = sums[i / 2];
            Four<float> magnitudes;
#pragma unroll
            for (int x = 0; x < 4; x++) {
                const float real = sum.even_even[x] + level - sign * sum.odd_odd[x];
                const float imaginary = sum.even_odd[x] + sign * sum.odd_even[x];
                magnitudes.at[x] = sqrtf(fmaf(real, real, imaginary * imaginary));
            }
            const i64 row = ((i64)plane * n_images + image) * out_height + y;
            store_four(out + row * out_width + first_x, magnitudes, out_width - first_x);
        }
    }
}

template <typename S>
__device__ inline void respond(
    const S* __restrict__ image, const double* __restrict__ taps, const int* __restrict__ table, S* __restrict__ out,
    int n_terms, int n_taps, int radius, double cval, int height, int width, double cosine, double sine) {
    DYNAMIC_SHARED(double, planes);
    const int across = (width + TILE_WIDTH - 1) / TILE_WIDTH;
    const Tile<S, double> tile(image, table + 4 * n_terms, planes, height, width, radius,
                               blockIdx.x / across * TILE_HEIGHT, blockIdx.x % across * TILE_WIDTH, n_taps, cval);
    double real[8] = {}, imaginary[8] = {};
    for (int term = 0; term < n_terms; term++) {
        Products<double> sums[2];
        tile.filter(taps + 4 * term * n_taps, table[4 * term], table[4 * term + 1], sums);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            // The passes correlate, and a convolution flips the odd taps.
            real[i] += sums[i / 4].even_even[i % 4] - sums[i / 4].odd_odd[i % 4];
            imaginary[i] -= sums[i / 4].even_odd[i % 4] + sums[i / 4].odd_even[i % 4];
        }
    }
    const int first_x = tile.left + 4 * lane_index();
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const i64 y = tile.top + tile.row_of(i);
        if (y >= height) continue;
        Four<S> turned_real, turned_imaginary;
#pragma unroll
        for (int x = 0; x < 4; x++) {
            turned_real.at[x] = (S)(cosine * real[4 * i + x] - sine * imaginary[4 * i + x]);
            turned_imaginary.at[x] = (S)(sine * real[4 * i + x] + cosine * imaginary[4 * i + x]);
        }
        store_four(out + y * width + first_x, turned_real, width - first_x);
        store_four(out + (height + y) * width + first_x, turned_imaginary, width - first_x);
    }
}

extern "C" __global__ void __launch_bounds__(128) gabor_response_float32(
    const float* __restrict__ image, const double* __restrict__ taps, const int* __restrict__ table,
    float* __restrict__ out, int n_terms, int n_taps, int radius, double cval, int height, int width, double cosine,
    double sine) {
    respond(image, taps, table, out, n_terms, n_taps, radius, cval, height, width, cosine, sine);
}

extern "C" __global__ void __launch_bounds__(128) gabor_response_float64(
    const double* __restrict__ image, const double* __restrict__ taps, const int* __restrict__ table,
    double* __restrict__ out, int n_terms, int n_taps, int radius, double cval, int height, int width, double cosine,
    double sine) {
    respond(image, taps, table, out, n_terms, n_taps, radius, cval, height, width, cosine, sine);
}
