// Medians and line means for the classifier's features. CPU twin: backends/cpu/neighbourhoods.py, bit for bit.
//
// Planes are (n, height, width) floats, `count` in all, and several results lie `count` floats apart. A thread owns
// an output pixel, and reads its neighbours through the cache.

struct Neighbourhood {
    const float* plane;
    int y, x, height, width;

    __device__ Neighbourhood(const float* planes, i64 index, int height, int width) : height(height), width(width) {
        const i64 row = index / width;
        x = (int)(index - row * width);
        y = (int)(row % height);
        plane = planes + (row - y) * width;
    }

    __device__ float at(int dy, int dx) const {
        return plane[(i64)reflect(y + dy, height) * width + reflect(x + dx, width)];
    }
};

// The least and the greatest of the first four cannot be it.
__device__ inline float median(float a, float b, float c, float d, float e) {
    const float low = fmaxf(fminf(a, b), fminf(c, d));
    const float high = fminf(fmaxf(a, b), fmaxf(c, d));
    return fmaxf(fminf(low, high), fminf(fmaxf(low, high), e));
}

extern "C" __global__ void medians(const float* __restrict__ planes, int step, float* __restrict__ out, int height,
                                   int width, i64 count) {
    const i64 index = thread_index();
    if (index >= count) return;
    const Neighbourhood near(planes, index, height, width);
    float columns[5];
#pragma unroll
    for (int column = 0; column < 5; ++column) {
        const int dx = (column - 2) * step;
        columns[column] = median(near.at(-2 * step, dx), near.at(-step, dx), near.at(0, dx), near.at(step, dx),
                                 near.at(2 * step, dx));
    }
    out[index] = median(columns[0], columns[1], columns[2], columns[3], columns[4]);
}

extern "C" __global__ void lines(const float* __restrict__ planes, int radius, float* __restrict__ out, int height,
                                 int width, i64 count) {
    const i64 index = thread_index();
    if (index >= count) return;
    const Neighbourhood near(planes, index, height, width);
    float sums[8];
#pragma unroll
    for (int line = 0; line < 8; ++line) sums[line] = near.at(0, 0);
    for (int k = 1; k <= radius; ++k) {
        const int m = (5 * k + 6) / 12;
        const int dy[8] = {0, m, k, k, k, k, k, m};
        const int dx[8] = {k, k, k, m, 0, -m, -k, -k};
#pragma unroll
        for (int line = 0; line < 8; ++line) sums[line] += near.at(dy[line], dx[line]) + near.at(-dy[line], -dx[line]);
    }
    float total = 0.0f, least = sums[0], greatest = sums[0];
#pragma unroll
    for (int line = 0; line < 8; ++line) {
        total += sums[line];
        least = fminf(least, sums[line]);
        greatest = fmaxf(greatest, sums[line]);
    }
    const float scale = 1.0f / (2 * radius + 1);
    out[index] = (least - total * 0.125f) * scale;
    out[index + count] = (greatest - total * 0.125f) * scale;
    out[index + 2 * count] = least * scale;
}
