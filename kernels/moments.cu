// Sums over each region's pixels, and the length of its outline. CPU twin: cpu/moments.py.
//
// Labels are (depth, height, width), and values (depth, height, width, n_channels) floats or doubles. A region's row is
// its label minus `first`. Spreads are (n_rows, ndim + n_channels), with the coordinates before the channels.

constexpr int SEGMENT = 32;

struct Spread {
    double low, high, origin, sum, squares;
};

__device__ inline double value_at(const void* values, bool are_doubles, i64 i) {
    return are_doubles ? static_cast<const double*>(values)[i] : static_cast<const float*>(values)[i];
}

// A thread owns a pixel. One with its own label to the left or above cannot be the first.
extern "C" __global__ void find_firsts(const int* __restrict__ labels, int* firsts, int first, int n_pixels,
                                       int width) {
    const i64 p = thread_index();
    if (p >= n_pixels || labels[p] < first) return;
    if ((p > 0 && labels[p - 1] == labels[p]) || (p >= width && labels[p - width] == labels[p])) return;
    atomicMin(&firsts[labels[p] - first], (int)p);
}

// A thread owns a row, and starts it from the region's first pixel.
extern "C" __global__ void set_origins(const int* __restrict__ firsts, const void* __restrict__ values,
                                       double* __restrict__ spreads, int n_rows, bool are_doubles, int n_channels,
                                       int ndim, int depth, int height, int width, i64 z0, i64 y0, i64 x0) {
    const i64 row = thread_index();
    if (row >= n_rows || firsts[row] == depth * height * width) return;
    const int p = firsts[row];
    Spread* spread = reinterpret_cast<Spread*>(spreads) + row * (ndim + n_channels);
    const auto begin = [&](double value) { *spread++ = Spread{value, value, value, 0, 0}; };
    if (ndim == 3) begin(z0 + p / width / height);
    begin(y0 + p / width % height);
    begin(x0 + p % width);
    for (int c = 0; c < n_channels; ++c) begin(value_at(values, are_doubles, (i64)p * n_channels + c));
}

// Doubles are ordered as their bits are: as signed integers from +0 up, and against unsigned ones from -0 down.
__device__ inline void add_to(Spread* spread, double low, double high, double sum, double squares) {
    if (low < *(volatile double*)&spread->low) {
        const i64 bits = __double_as_longlong(low);
        if (bits >= 0) atomicMin((i64*)&spread->low, bits);
        else atomicMax((u64*)&spread->low, (u64)bits);
    }
    if (high > *(volatile double*)&spread->high) {
        const i64 bits = __double_as_longlong(high);
        if (bits >= 0) atomicMax((i64*)&spread->high, bits);
        else atomicMin((u64*)&spread->high, (u64)bits);
    }
    atomicAdd(&spread->sum, sum);
    atomicAdd(&spread->squares, squares);
}

// A thread walks down SEGMENT pixels of one column, so that a warp reads rows, and adds each run at once.
extern "C" __global__ void sum_runs(const int* __restrict__ labels, const void* __restrict__ values, double* counts,
                                    double* spreads, double* products, int first, bool are_doubles, int n_channels,
                                    int ndim, int depth, int height, int width, i64 z0, i64 y0, i64 x0) {
    const int n_segments = (height + SEGMENT - 1) / SEGMENT;
    if (thread_index() >= (i64)depth * n_segments * width) return;
    const int thread = thread_index();
    const int column = thread % width;
    const int plane = thread / width / n_segments;
    const int top = thread / width % n_segments * SEGMENT;
    const int bottom = min(top + SEGMENT, height);
    const i64 head = (i64)plane * height * width + column;
    for (int start = top, stop; start < bottom; start = stop) {
        const int label = labels[head + (i64)start * width];
        for (stop = start + 1; stop < bottom && labels[head + (i64)stop * width] == label;) ++stop;
        if (label < first) continue;
        const i64 row = label - first;
        Spread* channels = reinterpret_cast<Spread*>(spreads) + row * (ndim + n_channels) + ndim;
        double* pairs = products + row * (ndim == 3 ? 3 : 1);
        const double n = stop - start, y = y0 + start, x = x0 + column;
        const double dy = y - channels[-2].origin, dx = x - channels[-1].origin;
        const double along = n * dy + n * (n - 1) / 2;
        atomicAdd(counts + row, n);
        add_to(channels - 2, y, y + n - 1, along, n * dy * (dy + n - 1) + n * (n - 1) * (2 * n - 1) / 6);
        add_to(channels - 1, x, x, n * dx, n * dx * dx);
        atomicAdd(pairs + (ndim == 3 ? 2 : 0), dx * along);
        if (ndim == 3) {
            const double z = z0 + plane, dz = z - channels[-3].origin;
            add_to(channels - 3, z, z, n * dz, n * dz * dz);
            atomicAdd(pairs, dz * along);
            atomicAdd(pairs + 1, n * dz * dx);
        }
        for (int c = 0; c < n_channels; ++c) {
            const double origin = channels[c].origin;
            double low = origin, high = origin, sum = 0, squares = 0;
            for (int line = start; line < stop; ++line) {
                const double value = value_at(values, are_doubles, (head + (i64)line * width) * n_channels + c);
                low = min(low, value);
                high = max(high, value);
                sum += value - origin;
                squares += (value - origin) * (value - origin);
            }
            add_to(channels + c, low, high, sum, squares);
        }
    }
}

// A thread owns one pixel of the inner box, which is n_columns wide. `table` is that of outline_steps().
extern "C" __global__ void sum_outlines(const int* __restrict__ labels, const i64* __restrict__ table, i64* steps,
                                        int first, int height, int width, int top, int left, int n_columns,
                                        int n_pixels) {
    if (thread_index() >= n_pixels) return;
    const int row = top + (int)thread_index() / n_columns, column = left + (int)thread_index() % n_columns;
    const int own = labels[(i64)row * width + column];
    const auto is_own = [&](int y, int x) {
        return (u32)y < (u32)height && (u32)x < (u32)width && labels[(i64)y * width + x] == own;
    };
    const auto on_outline = [&](int dy, int dx) -> int {
        const int y = row + dy, x = column + dx;
        return is_own(y, x) && !(is_own(y, x - 1) && is_own(y, x + 1) && is_own(y - 1, x) && is_own(y + 1, x));
    };
    if (own < first || !on_outline(0, 0)) return;
    const int vertical = on_outline(-1, 0) + on_outline(1, 0);
    const int horizontal = on_outline(0, -1) + on_outline(0, 1);
    const int diagonal = on_outline(-1, -1) + on_outline(-1, 1) + on_outline(1, -1) + on_outline(1, 1);
    table += 3 * (vertical + 3 * horizontal + 9 * diagonal);
    for (int direction = 0; direction < 3; ++direction)
        if (table[direction]) atomicAdd((u64*)steps + 3 * (i64)(own - first) + direction, (u64)table[direction]);
}
