// Hopper's matrix instruction. Four warps issue it together, it reads both operands from shared memory, and it runs
// while they go on.
#pragma once
#include "hopper.cuh"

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

// Inline PTX takes no arrays, so every accumulator is spelled out. Operands 0 to 2 are the two tiles and the flag.
#define SUMS_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 16)
#define NAMES_4 "%3,%4,%5,%6"
#define NAMES_8 NAMES_4 ",%7,%8,%9,%10"
#define NAMES_16 NAMES_8 ",%11,%12,%13,%14,%15,%16,%17,%18"
#define NAMES_32 NAMES_16 ",%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34"
#define NAMES_64 NAMES_32 ",%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_96 NAMES_64 ",%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98"
#define NAMES_128 NAMES_96 ",%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130"

// d[64, N] = a[64, 32 bytes] × b[N, 32 bytes]ᵀ, added to d where `accumulate` is not 0.
#define DEFINE_WGMMA(N, NAMES, FLAGS, ...)                                                                        \
  template <int TURN_A, int TURN_B>                                                                               \
  __device__ inline void wgmma(float (&d)[N / 2], u64 a, u64 b, int accumulate) {                                 \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %2, 0; wgmma.mma_async.sync.aligned.m64n" #N WGMMA_FORM(NAMES, FLAGS) "; }" \
                 : "+l"(a), "+l"(b), "+r"(accumulate), __VA_ARGS__ : "n"(TURN_A), "n"(TURN_B));                   \
  }
DEFINE_WGMMA(8, NAMES_4, "%7, %8", SUMS_4(0))
DEFINE_WGMMA(16, NAMES_8, "%11, %12", SUMS_4(0), SUMS_4(4))
DEFINE_WGMMA(32, NAMES_16, "%19, %20", SUMS_16(0))
DEFINE_WGMMA(64, NAMES_32, "%35, %36", SUMS_32(0))
DEFINE_WGMMA(128, NAMES_64, "%67, %68", SUMS_32(0), SUMS_32(32))
DEFINE_WGMMA(192, NAMES_96, "%99, %100", SUMS_32(0), SUMS_32(32), SUMS_32(64))
DEFINE_WGMMA(256, NAMES_128, "%131, %132", SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96))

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
