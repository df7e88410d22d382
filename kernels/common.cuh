// Types and helpers that the loader puts in front of every kernel file.

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

constexpr u32 ALL_LANES = 0xffffffffu;

// In a forest of pixels an entry is the parent, a negative number at a root, or this where there is no data.
constexpr int NO_REGION = -0x7fffffff;

// In place of the bits of an edge's cost, where there is no edge. It sorts last.
constexpr u32 NO_EDGE = ~0u;

// Declares `name` as the block's dynamic shared memory. The tests' host runner has its own definition.
#ifndef DYNAMIC_SHARED
#define DYNAMIC_SHARED(type, name)                      \
    extern __shared__ __align__(16) u8 dynamic_bytes[]; \
    type* const name = reinterpret_cast<type*>(dynamic_bytes)
#endif

__device__ inline i64 thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline int lane_index() { return threadIdx.x & 31; }

// The bits of a warp vote that belong to lower lanes.
__device__ inline u32 lower_lanes() { return (1u << lane_index()) - 1u; }

__device__ inline float not_a_number() { return __int_as_float(0x7fc00000); }

// Mirrors an index into 0..n-1 with the edge pixel repeated, as SciPy's mode "reflect" does.
__device__ inline int reflect(int i, int n) {
    if ((u32)i < (u32)n) return i;
    i %= 2 * n;
    if (i < 0) i += 2 * n;
    return i < n ? i : 2 * n - 1 - i;
}

// The sum over a whole warp, in a fixed order; every lane gets it.
template <typename T>
__device__ inline T warp_sum(T value) {
    for (int step = 16; step > 0; step >>= 1) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// The sum over this lane and all lower ones.
__device__ inline int warp_running_sum(int value) {
    for (int step = 1; step < 32; step <<= 1) {
        const int below = __shfl_up_sync(ALL_LANES, value, step);
        if (lane_index() >= step) value += below;
    }
    return value;
}

// The sum of `value` over the lower threads of a 1-D block of whole warps, and in `total` over all of them.
// Every thread must call it. `scratch` is 32 shared ints, free again on return.
__device__ inline int block_offset(int value, int* scratch, int& total) {
    const int warp = threadIdx.x >> 5;
    const int running = warp_running_sum(value);
    if (lane_index() == 31) scratch[warp] = running;
    __syncthreads();
    const int of_warp = lane_index() < (int)(blockDim.x >> 5) ? scratch[lane_index()] : 0;
    const int warps_running = warp_running_sum(of_warp);
    total = __shfl_sync(ALL_LANES, warps_running, 31);
    const int before = __shfl_sync(ALL_LANES, warps_running - of_warp, warp);
    __syncthreads();
    return before + running - value;
}
