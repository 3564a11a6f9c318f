// Hopper's matrix instruction. Four warps issue it together, it reads both operands from shared memory, and it runs
// while they go on.
//
// Parameters: WGMMA_N, the instruction's width, a multiple of 8 up to 256. Its height is always 64. A wider tile takes a
// second instruction, of WGMMA_REST_N.
#pragma once
#include "hopper.cuh"

#ifndef WGMMA_REST_N
#define WGMMA_REST_N 0
#endif
constexpr int SUM_COLUMNS = WGMMA_N + WGMMA_REST_N;

// `-arch=sm_90a` also makes a pass for plain sm_90, which has no wgmma. This empties the kernel in that pass.
__device__ inline void require_wgmma() {
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
  __trap();
  __builtin_unreachable();
#endif
}

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
__device__ inline void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// Keeps the compiler from moving reads of the sums above the wait for them.
template <int COUNT>
__device__ inline void pin_registers(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// Only 16-bit types take the two flags that transpose an operand.
#if INPUT == TYPE_BF16
#define WGMMA_FORM(SUMS, FLAGS) "k16.f32.bf16.bf16 {" SUMS "}, %0, %1, add, 1, 1, " FLAGS
#elif INPUT == TYPE_FP16
#define WGMMA_FORM(SUMS, FLAGS) "k16.f32.f16.f16 {" SUMS "}, %0, %1, add, 1, 1, " FLAGS
#elif INPUT == TYPE_TF32
#define WGMMA_FORM(SUMS, FLAGS) "k8.f32.tf32.tf32 {" SUMS "}, %0, %1, add, 1, 1"
#else
#define WGMMA_FORM(SUMS, FLAGS) "k32.f32.e4m3.e4m3 {" SUMS "}, %0, %1, add, 1, 1"
#endif

// Inline PTX takes no arrays, so every accumulator is spelled out, four for each 8 columns. Operands 0 to 2 are the two
// tiles and the flag.
#define SUMS_8(F, AND) F(3, 4, 5, 6)
#define SUMS_16(F, AND) SUMS_8(F, AND) AND F(7, 8, 9, 10)
#define SUMS_24(F, AND) SUMS_16(F, AND) AND F(11, 12, 13, 14)
#define SUMS_32(F, AND) SUMS_24(F, AND) AND F(15, 16, 17, 18)
#define SUMS_40(F, AND) SUMS_32(F, AND) AND F(19, 20, 21, 22)
#define SUMS_48(F, AND) SUMS_40(F, AND) AND F(23, 24, 25, 26)
#define SUMS_56(F, AND) SUMS_48(F, AND) AND F(27, 28, 29, 30)
#define SUMS_64(F, AND) SUMS_56(F, AND) AND F(31, 32, 33, 34)
#define SUMS_72(F, AND) SUMS_64(F, AND) AND F(35, 36, 37, 38)
#define SUMS_80(F, AND) SUMS_72(F, AND) AND F(39, 40, 41, 42)
#define SUMS_88(F, AND) SUMS_80(F, AND) AND F(43, 44, 45, 46)
#define SUMS_96(F, AND) SUMS_88(F, AND) AND F(47, 48, 49, 50)
#define SUMS_104(F, AND) SUMS_96(F, AND) AND F(51, 52, 53, 54)
#define SUMS_112(F, AND) SUMS_104(F, AND) AND F(55, 56, 57, 58)
#define SUMS_120(F, AND) SUMS_112(F, AND) AND F(59, 60, 61, 62)
#define SUMS_128(F, AND) SUMS_120(F, AND) AND F(63, 64, 65, 66)
#define SUMS_136(F, AND) SUMS_128(F, AND) AND F(67, 68, 69, 70)
#define SUMS_144(F, AND) SUMS_136(F, AND) AND F(71, 72, 73, 74)
#define SUMS_152(F, AND) SUMS_144(F, AND) AND F(75, 76, 77, 78)
#define SUMS_160(F, AND) SUMS_152(F, AND) AND F(79, 80, 81, 82)
#define SUMS_168(F, AND) SUMS_160(F, AND) AND F(83, 84, 85, 86)
#define SUMS_176(F, AND) SUMS_168(F, AND) AND F(87, 88, 89, 90)
#define SUMS_184(F, AND) SUMS_176(F, AND) AND F(91, 92, 93, 94)
#define SUMS_192(F, AND) SUMS_184(F, AND) AND F(95, 96, 97, 98)
#define SUMS_200(F, AND) SUMS_192(F, AND) AND F(99, 100, 101, 102)
#define SUMS_208(F, AND) SUMS_200(F, AND) AND F(103, 104, 105, 106)
#define SUMS_216(F, AND) SUMS_208(F, AND) AND F(107, 108, 109, 110)
#define SUMS_224(F, AND) SUMS_216(F, AND) AND F(111, 112, 113, 114)
#define SUMS_232(F, AND) SUMS_224(F, AND) AND F(115, 116, 117, 118)
#define SUMS_240(F, AND) SUMS_232(F, AND) AND F(119, 120, 121, 122)
#define SUMS_248(F, AND) SUMS_240(F, AND) AND F(123, 124, 125, 126)
#define SUMS_256(F, AND) SUMS_248(F, AND) AND F(127, 128, 129, 130)
#define SUM_NAMES(i, j, k, l) "%" #i ",%" #j ",%" #k ",%" #l
#define SUM_OPERANDS(i, j, k, l) , "+f"(d[i - 3]), "+f"(d[j - 3]), "+f"(d[k - 3]), "+f"(d[l - 3])
#define WGMMA_OF_WIDTH(N, FLAGS)                                                                                  \
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %2, 0; wgmma.mma_async.sync.aligned.m64n" #N                   \
               WGMMA_FORM(SUMS_##N(SUM_NAMES, ","), FLAGS) "; }"                                                  \
               : "+l"(a), "+l"(b), "+r"(accumulate) SUMS_##N(SUM_OPERANDS, ))
// The step between also lets N become its number before it is pasted.
#define WGMMA(N)                                             \
  if constexpr (TURN_A && TURN_B) WGMMA_OF_WIDTH(N, "1, 1"); \
  else if constexpr (TURN_A) WGMMA_OF_WIDTH(N, "1, 0");      \
  else if constexpr (TURN_B) WGMMA_OF_WIDTH(N, "0, 1");      \
  else WGMMA_OF_WIDTH(N, "0, 0")

// d[64, SUM_COLUMNS] = a[64, 32 bytes] × b[SUM_COLUMNS, 32 bytes]ᵀ, added to d where `accumulate` is not 0.
template <bool TURN_A, bool TURN_B>
__device__ inline void wgmma(float (&sums)[SUM_COLUMNS / 2], u64 a, u64 b, int accumulate) {
  float* d = sums;
  WGMMA(WGMMA_N);
#if WGMMA_REST_N
  static_assert(!TURN_B || WGMMA_N % 64 == 0, "an operand that is not K-major lies in runs of 64");
  d += WGMMA_N / 2;
  b += WGMMA_N * 128 >> 4;
  WGMMA(WGMMA_REST_N);
#endif
}

// In units of 16 bytes: where the slice starts, the gap to the next 64 of m or n if it is not K-major, and the gap to
// the next 8 rows. The top bits select the 128-byte swizzle.
template <bool K_MAJOR>
__device__ inline u64 slice_descriptor(u32 tile, int slice) {
  const u64 whole = u64((tile & 0x3ffff) >> 4) | u64(K_MAJOR ? 0 : 8192 >> 4) << 16 | u64(1024 >> 4) << 32 | u64(1) << 62;
  return whole + slice * ((K_MAJOR ? 32 : 16 * 128) >> 4);
}

// Issues one step: 64 rows of the first tile by all of the second.
template <bool FIRST_K_MAJOR, bool SECOND_K_MAJOR, int COUNT>
__device__ inline void multiply_tiles(float (&sums)[COUNT], u32 first, u32 second, bool accumulate) {
#pragma unroll
  for (int slice = 0; slice < 4; ++slice)
    wgmma<!FIRST_K_MAJOR, !SECOND_K_MAJOR>(sums, slice_descriptor<FIRST_K_MAJOR>(first, slice),
                                           slice_descriptor<SECOND_K_MAJOR>(second, slice), accumulate || slice > 0);
}
