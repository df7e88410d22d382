// The graph of neighbouring regions, and one round of joining them. CPU twin: cpu/adjacency.py.
//
// Features are (F, n_pixels) and sums (n_regions, F). Grids are 1-D, and a thread owns a pixel, a region or a pair.

constexpr u64 NO_JOIN = 0x7F800000ull << 32;
constexpr u32 PLANE_STRIDE = 100003;  // Rows, for the hash of a place.

// Eight well-mixed bits.
__device__ inline u32 hash(u32 a, u32 b) {
    const u32 mixed = a * 0x9E3779B1u + b * 0x85EBCA6Bu;
    return (mixed ^ mixed >> 15) * 0x2C1B3C6Du >> 24;
}

// links starts as zeros. Two pixels that choose each other write the same value.
extern "C" __global__ void survey_pixels(const i16* __restrict__ colours, const bool* __restrict__ valid,
                                         i16* __restrict__ roughness, u16* links, int n_colours, int depth, int height,
                                         int width, int face_z, int face_y, int face_x, int front, int top,
                                         int left, float gain) {
    const int n_pixels = depth * height * width, p = thread_index();
    if (p >= n_pixels) return;
    const int steps[3] = {height * width, width, 1}, lengths[3] = {depth, height, width};
    const int faces[3] = {face_z, face_y, face_x};
    // A pair is known by the sum of its pixels' rows and that of their columns.
    const u32 rows = 2 * ((p / steps[0] + front) * PLANE_STRIDE + p / width % height + top);
    const u32 columns = 2 * (p % width + left);
    float rough = 0, n_axes = 0;
    u32 best = 0xFFFFFFFFu;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const int step = steps[axis], at = p / step % lengths[axis];
        const bool has_before = at > 0 && valid[p - step], has_after = at + 1 < lengths[axis] && valid[p + step];
        if (!has_before && !has_after) continue;
        float before = 0, after = 0;
        for (int c = 0; c < n_colours; ++c) {
            const i16* own = colours + (i64)c * n_pixels + p;
            const float back = has_before ? *own - own[-step] : 0, ahead = has_after ? *own - own[step] : 0;
            before += back * back, after += ahead * ahead;
        }
        if (has_before && has_after) rough += fminf(before, after), n_axes += 1;
        const float per_face = 1.f / faces[axis];
        const u32 back = __float_as_uint((before + 1) * per_face), ahead = __float_as_uint((after + 1) * per_face);
        const u32 down = axis == 0 ? PLANE_STRIDE : axis == 1, right = axis == 2;
        if (has_before) best = min(best, (back & 0xFFFFF800u) | hash(columns - right, rows - down) << 3 | 2 * axis);
        if (has_after) best = min(best, (ahead & 0xFFFFF800u) | hash(columns + right, rows + down) << 3 | (2 * axis + 1));
    }
    roughness[p] = (i16)(gain * sqrtf(sqrtf(rough / fmaxf(n_axes, 1.f))) + 0.5f);
    if (!valid[p] || best == 0xFFFFFFFFu) return;
    const int axis = best >> 1 & 3, step = axis == 2 ? 1 : axis == 1 ? width : height * width;
    links[(i64)(2 - axis) * n_pixels + (best & 1 ? p : p - step)] = 1;
}

// An open hash table of pairs, which starts as zeros. A slot is first << 32 | second, which is never 0, and the
// length. After the slots comes the number of those in use, whose places are listed in `used`.
struct PairTable {
    u64* slots;
    u32* used;
    u64 n_slots;

    __device__ void add(int a, int b, i64 length) const {
        if (a == b || min(a, b) < 0) return;
        const u64 key = (u64)min(a, b) << 32 | max(a, b);
        u64 slot = __umul64hi(key * 0x9E3779B97F4A7C15ull, n_slots), held;
        while ((held = atomicCAS(&slots[2 * slot], 0ull, key)) != 0 && held != key)
            slot = slot + 1 < n_slots ? slot + 1 : 0;
        atomicAdd(&slots[2 * slot + 1], (u64)length);
        if (held == 0) used[atomicAdd(&slots[2 * n_slots], 1ull)] = slot;
    }
};

// sizes and sums start as zeros.
extern "C" __global__ void add_pixels(const int* __restrict__ regions, const i16* __restrict__ features, i64* sizes,
                                      i64* sums, u64* slots, u32* used, i64 n_slots, int n_features, int depth,
                                      int height, int width, int face_z, int face_y, int face_x, int front, int top,
                                      int left) {
    const int n_pixels = depth * height * width, p = thread_index();
    const int z = p / (height * width), y = p / width % height, x = p % width;
    if (p >= n_pixels || z < front || y < top || x < left || regions[p] < 0) return;
    const int region = regions[p];
    atomicAdd((u64*)&sizes[region], 1ull);
    for (int f = 0; f < n_features; ++f)
        atomicAdd((u64*)&sums[(i64)region * n_features + f], (u64)(i64)features[(i64)f * n_pixels + p]);
    const PairTable table{slots, used, (u64)n_slots};
    if (z) table.add(region, regions[p - height * width], face_z);
    if (y) table.add(region, regions[p - width], face_y);
    if (x) table.add(region, regions[p - 1], face_x);
}

// Thread i owns region i and pair i. sizes and sums start as zeros.
extern "C" __global__ void add_groups(const i64* __restrict__ old_sizes, const i64* __restrict__ old_sums,
                                      const int* __restrict__ first, const int* __restrict__ second,
                                      const i64* __restrict__ lengths, const int* __restrict__ groups, i64* sizes,
                                      i64* sums, u64* slots, u32* used, i64 n_slots, int n_features, int n_regions,
                                      int n_pairs) {
    const i64 i = thread_index();
    if (i < n_regions) {
        atomicAdd((u64*)&sizes[groups[i]], (u64)old_sizes[i]);
        for (int f = 0; f < n_features; ++f)
            atomicAdd((u64*)&sums[(i64)groups[i] * n_features + f], (u64)old_sums[i * n_features + f]);
    }
    if (i < n_pairs) PairTable{slots, used, (u64)n_slots}.add(groups[first[i]], groups[second[i]], lengths[i]);
}

extern "C" __global__ void read_pairs(const u64* __restrict__ slots, const u32* __restrict__ used,
                                      int* __restrict__ first, int* __restrict__ second, i64* __restrict__ lengths,
                                      int n_pairs) {
    const i64 i = thread_index();
    if (i >= n_pairs) return;
    const u64* slot = slots + 2 * (u64)used[i];
    first[i] = slot[0] >> 32, second[i] = (int)slot[0], lengths[i] = slot[1];
}

// Also starts each region's best offer as none.
extern "C" __global__ void average(const i64* __restrict__ sizes, const i64* __restrict__ sums,
                                   float* __restrict__ means, u64* __restrict__ best, int n_features, int n_regions) {
    const i64 region = thread_index();
    if (region >= n_regions) return;
    const float share = 1.f / (float)sizes[region];
    for (i64 i = region * n_features; i < (region + 1) * n_features; ++i) means[i] = (float)sums[i] * share;
    best[region] = NO_JOIN | 0xFFFFFFFFu;
}

// Leaves in best the bits of each region's least cost, and then that neighbour.
extern "C" __global__ void offer(const i64* __restrict__ sizes, const float* __restrict__ means,
                                 const int* __restrict__ first, const int* __restrict__ second,
                                 const i64* __restrict__ lengths, u64* best, int n_features, int n_pairs,
                                 float heavy, float softening, float evenness, float fading, bool is_volume, i64 below,
                                 i64 largest, float noise, float floor) {
    const i64 i = thread_index();
    if (i >= n_pairs) return;
    const int a = first[i], b = second[i], last = n_features - 1;
    const float *of_a = means + (i64)a * n_features, *of_b = means + (i64)b * n_features;
    float colour = 0;
    for (int f = 0; f < last; ++f) colour += (of_a[f] - of_b[f]) * (of_a[f] - of_b[f]);
    const float rough = 0.5f * (of_a[last] + of_b[last]), reach = floor + noise * (rough * rough);
    if (colour > reach * reach || sizes[a] + sizes[b] > largest) return;
    const float rougher = of_a[last] - of_b[last], m = sizes[a], n = sizes[b], weight = m * n / (m + n);
    const float extent = is_volume ? sqrtf((float)lengths[i]) : (float)lengths[i];
    const float squared = colour + rougher * rougher, unlike = squared / sqrtf(1.f + squared * softening);
    const float boost = sqrtf(sqrtf(fminf(weight, heavy)));
    const float cost = weight * boost * (unlike + evenness / (1.f + weight * fading)) / sqrtf(extent);
    const u64 key = (u64)((__float_as_uint(cost) & 0xFFFFFF00u) | hash(a, b)) << 32;
    if (sizes[a] < below) atomicMin(&best[a], key | b);
    if (sizes[b] < below) atomicMin(&best[b], key | a);
}

extern "C" __global__ void settle(const u64* __restrict__ best, int* __restrict__ partners, u64* __restrict__ keys,
                                  int n_regions, float patience) {
    const i64 region = thread_index();
    if (region >= n_regions) return;
    const int partner = (int)best[region], answer = (int)best[max(partner, 0)];
    const float cost = __uint_as_float(best[region] >> 32) * (answer != region && answer >= 0 ? patience : 1.f);
    const bool is_idle = partner < 0 || (answer == region && partner < region);
    partners[region] = partner;
    keys[region] = is_idle ? NO_JOIN : (u64)__float_as_uint(cost) << 32 | region;
}
