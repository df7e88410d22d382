// The part of CUDA C++ that the kernels use, for a host compiler. fibers.h supplies the threads.
#pragma once
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <type_traits>

#include "fibers.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ static
#define DYNAMIC_SHARED(type, name) type* const name = reinterpret_cast<type*>(host::state->dynamic_shared)
#define threadIdx (host::state->current->index)
#define blockIdx (host::state->block_index)
#define blockDim (host::state->block_size)
#define gridDim (host::state->grid_size)
constexpr int warpSize = 32;

#define VECTORS(name, T)                                                            \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                              \
    struct alignas(sizeof(T) < 8 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };   \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                      \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(double, double)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(short, short)
VECTORS(ushort, unsigned short)
VECTORS(uchar, unsigned char)

template <typename To, typename From>
inline To reinterpret_bits(From from) {
    To to{};
    memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

// Barriers
inline void __syncthreads() { host::barrier(false); }
inline int __syncthreads_count(int vote) { return host::barrier(vote); }
inline int __syncthreads_or(int vote) { return host::barrier(vote) > 0; }
inline int __syncthreads_and(int vote) { return host::barrier(!vote) == 0; }
inline void __syncwarp(unsigned mask = ~0u) { host::exchange(mask, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}

// Warp shuffles and votes
template <typename T>
inline T from_lane(unsigned mask, T value, int lane) {
    return reinterpret_bits<T>(host::exchange(mask, reinterpret_bits<unsigned long long>(value))[lane]);
}
template <typename T>
inline T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
    return from_lane(mask, value, (host::lane() & -width) + (lane & (width - 1)));
}
template <typename T>
inline T __shfl_up_sync(unsigned mask, T value, int by, int width = 32) {
    return from_lane(mask, value, host::lane() - (host::lane() % width >= by ? by : 0));
}
template <typename T>
inline T __shfl_down_sync(unsigned mask, T value, int by, int width = 32) {
    return from_lane(mask, value, host::lane() + (host::lane() % width + by < width ? by : 0));
}
template <typename T>
inline T __shfl_xor_sync(unsigned mask, T value, int bits, int = 32) {
    return from_lane(mask, value, host::lane() ^ bits);
}
template <typename T>
inline unsigned lanes_holding(unsigned mask, T offered, T wanted) {
    const auto* values = host::exchange(mask, reinterpret_bits<unsigned long long>(offered));
    unsigned lanes = 0;
    for (int i = 0; i < 32; ++i) lanes |= unsigned(values[i] == reinterpret_bits<unsigned long long>(wanted)) << i;
    return lanes & host::state->current->partners;
}
inline unsigned __ballot_sync(unsigned mask, int vote) { return lanes_holding(mask, vote != 0, true); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
template <typename T>
inline unsigned __match_any_sync(unsigned mask, T value) { return lanes_holding(mask, value, value); }

// Atomics: one fiber runs at a time, so plain updates do.
#define ATOMIC(name, updated)                                \
    template <typename T>                                    \
    inline T name(T* place, std::common_type_t<T> value) {   \
        const T old = *place;                                \
        *place = updated;                                    \
        return old;                                          \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicExch, value)
template <typename T>
inline T atomicCAS(T* place, std::common_type_t<T> expected, std::common_type_t<T> value) {
    const T old = *place;
    if (old == expected) *place = value;
    return old;
}

// Arithmetic
template <typename A, typename B>
inline std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <typename A, typename B>
inline std::common_type_t<A, B> max(A a, B b) { return b > a ? b : a; }
template <typename T>
inline T __ldg(const T* place) { return *place; }
template <typename T>
inline T __ldcg(const T* place) { return *place; }
template <typename T>
inline T __ldcs(const T* place) { return *place; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline float __int_as_float(int bits) { return reinterpret_bits<float>(bits); }
inline float __uint_as_float(unsigned bits) { return reinterpret_bits<float>(bits); }
inline int __float_as_int(float value) { return reinterpret_bits<int>(value); }
inline unsigned __float_as_uint(float value) { return reinterpret_bits<unsigned>(value); }
inline double __longlong_as_double(long long bits) { return reinterpret_bits<double>(bits); }
inline long long __double_as_longlong(double value) { return reinterpret_bits<long long>(value); }
inline int __float2int_rn(float value) { return (int)rintf(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float value) { return 1.0f / sqrtf(value); }
#define __expf expf
#define __logf logf
inline float __saturatef(float x) { return x > 1.f ? 1.f : x > 0.f ? x : 0.f; }
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (((unsigned long long)y << 32 | x) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
    return result;
}
