// Types and warp-wide sums for all of these kernels. NVRTC comes without CUDA's headers, so none is included.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define INLINE __device__ __forceinline__

constexpr u32 ALL_LANES = ~0u;

INLINE constexpr int divided_up(int amount, int by) { return (amount + by - 1) / by; }
INLINE constexpr int lesser(int a, int b) { return a < b ? a : b; }
INLINE constexpr int greater(int a, int b) { return a > b ? a : b; }

// Over each run of LANES neighbouring lanes. The whole warp must call it.
template <int LANES, class Number>
INLINE Number sum_of_lanes(Number value) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

template <int LANES, class Number>
INLINE Number max_of_lanes(Number value) {
#pragma unroll
  for (int distance = 1; distance < LANES; distance *= 2) {
    const Number other = __shfl_xor_sync(ALL_LANES, value, distance);
    value = other > value ? other : value;
  }
  return value;
}
