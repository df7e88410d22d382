// Images down to a working resolution, and labels back up. CPU twin: cpu/resample.py.

// How much of a source pixel lies in a target pixel, on a line of n_sources * n_targets units.
__device__ inline double overlap(i64 source, i64 target, int n_sources, int n_targets) {
    return min((source + 1) * n_targets, (target + 1) * n_sources) - max(source * n_targets, target * n_sources);
}

// images is (B, H, W, C), of uint8, uint16 or float32 by item_size; out is (B, C, height, width). A thread owns one
// channel of one output pixel, and the grid is (height * width * C / 256, B).
extern "C" __global__ void shrink(const void* __restrict__ images, float* __restrict__ out, int item_size,
                                  int full_height, int full_width, int n_channels, int height, int width) {
    const i64 pixel = thread_index() / n_channels;
    if (pixel >= (i64)height * width) return;
    const int c = thread_index() - pixel * n_channels, y = (int)pixel / width, x = (int)pixel - y * width;
    auto value_at = [&](i64 row, int column) -> float {
        const i64 i = (((i64)blockIdx.y * full_height + row) * full_width + column) * n_channels + c;
        return item_size == 1 ? ((const u8*)images)[i] : item_size == 2 ? ((const u16*)images)[i] : ((const float*)images)[i];
    };
    out += ((i64)blockIdx.y * n_channels + c) * height * width + pixel;
    if (height == full_height && width == full_width) {
        *out = value_at(y, x);
        return;
    }
    const int top = (i64)y * full_height / height, left = (i64)x * full_width / width;
    double total = 0, area = 0;
    for (int column = left; (i64)column * width < (i64)(x + 1) * full_width; ++column) {
        double column_total = 0, column_area = 0;
        for (int row = top; (i64)row * height < (i64)(y + 1) * full_height; ++row) {
            const double value = value_at(row, column), weight = overlap(row, y, full_height, height);
            if (value == value) column_total += weight * value, column_area += weight;
        }
        const double weight = overlap(column, x, full_width, width);
        total += weight * column_total, area += weight * column_area;
    }
    *out = total / area;
}

// The first of the four coarse pixels around a fine one, and the fine one's distance from it.
__device__ inline int locate(i64 index, i64 n_fine, int n_coarse, float& distance) {
    const i64 twice = (2 * index + 1) * n_coarse + n_fine, whole = twice / (2 * n_fine);
    distance = 1.0f + (float)(twice - whole * 2 * n_fine) / (float)(2 * n_fine);
    return whole - 2;
}

// labels is (B, h, w), coarse (B, C, h, w), fine (B, C, H, W) and out (B, H, W). A thread owns one fine pixel, and the
// grid is (H * W / 256, B).
extern "C" __global__ void refine(const int* __restrict__ labels, const float* __restrict__ coarse,
                                  const float* __restrict__ fine, int* __restrict__ out, int n_channels, int height,
                                  int width, int fine_height, int fine_width, float colour_floor) {
    const i64 n_fine = (i64)fine_height * fine_width, n_coarse = (i64)height * width;
    const int pixel = thread_index();
    if (pixel >= n_fine) return;
    float from_top, from_left;
    const int top = locate(pixel / fine_width, fine_height, height, from_top);
    const int left = locate(pixel % fine_width, fine_width, width, from_left);
    labels += blockIdx.y * n_coarse + top * width + left;
    coarse += blockIdx.y * n_channels * n_coarse + top * width + left;
    fine += blockIdx.y * n_channels * n_fine + pixel;
    out += blockIdx.y * n_fine + pixel;

    int voters[16], n = 0, winner = -1;
    bool agreed = true;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const bool inside = (u32)(top + i / 4) < (u32)height && (u32)(left + i % 4) < (u32)width;
        voters[i] = inside ? labels[i / 4 * width + i % 4] : -1;
        if (voters[i] < 0) continue;
        agreed &= n++ == 0 || voters[i] == winner;
        winner = voters[i];
    }
    if (isnan(*fine) || agreed) {
        *out = isnan(*fine) ? -1 : winner;
        return;
    }

    float weights[16] = {}, total = 1e-30f, best = -1;
    for (int c = 0; c < n_channels; ++c, coarse += n_coarse, fine += n_fine) {
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            const float step = voters[i] < 0 ? 0 : coarse[i / 4 * width + i % 4] - *fine;
            weights[i] += step * step;
        }
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) total += weights[i];
    const float mean = total / (float)n;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const float tent = (2.5f - fabsf(i / 4 - from_top)) * (2.5f - fabsf(i % 4 - from_left));
        const float root = tent / (weights[i] / mean + colour_floor);
        weights[i] = root * root;
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        float votes = 0;
#pragma unroll
        for (int j = i; j < 16; ++j) votes += voters[j] == voters[i] ? weights[j] : 0;
        if (voters[i] >= 0 && votes > best) winner = voters[i], best = votes;
    }
    *out = winner;
}
