// The PTX that the token kernel needs, one instruction to a function.
#pragma once
#include "common.cuh"

#if IS_BF16
#define HALF_TYPE "bf16"
#else
#define HALF_TYPE "f16"
#endif

INLINE u8* shared_memory() {
  extern __shared__ __align__(128) u8 memory[];
  return memory;
}

INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

INLINE float to_float(u16 half) {
  float value;
  asm("cvt.f32." HALF_TYPE " %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

INLINE u32 to_halves(float low, float high) {
  u32 pair;
  asm("cvt.rn." HALF_TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// sums [16, 8] += a [16, 16] × b [8, 16]ᵀ. Lane l holds row l / 4 in a0, a2, b and the first two sums,
// and row l / 4 + 8 in the rest.
INLINE void mma(float (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF_TYPE "." HALF_TYPE ".f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

// Four 8 × 8 matrices from shared memory. Each lane names one row.
INLINE uint4 load_matrices(const u16* row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(shared_address(row)) : "memory");
  return m;
}

INLINE uint4 load_matrices_transposed(const u16* row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(shared_address(row)) : "memory");
  return m;
}

INLINE u32 transposed(u32 matrix) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
  return matrix;
}

INLINE float two_to_the(float power) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}

INLINE void barrier_init(u64* barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

INLINE void barrier_arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

INLINE void barrier_expect_bytes(u64* barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
}

INLINE void barrier_wait(u64* barrier, u32 parity) {
  asm volatile("{ .reg .pred done;\n"
               "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
               "@!done bra again; }" ::"r"(shared_address(barrier)), "r"(parity) : "memory");
}

// What is copied is read once a token, so L2 should drop it before anything else.
INLINE void copy_to_shared(void* to, const void* from, u32 bytes, u64* barrier) {
  constexpr u64 EVICT_FIRST = 0x12F0000000000000;
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
               "[%0], [%1], %2, [%3], %4;"
               ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(barrier)), "l"(EVICT_FIRST)
               : "memory");
}

// True for one lane of a whole warp. Unlike a test of the lane's number, it lets the compiler use uniform registers.
INLINE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, ~0; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

template <int THREADS>
INLINE void sync_first_threads() { asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory"); }

template <int REGISTERS>
INLINE void lower_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS)); }

template <int REGISTERS>
INLINE void raise_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS)); }

// These go to L2, where every block sees them, and each word of them is whole. They order nothing.
INLINE void store_relaxed(u32* to, u32 word) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(word));
}

INLINE u32 load_relaxed(const u32* from) {
  u32 word;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(from));
  return word;
}

INLINE uint2 load_two_relaxed(const u32* from) {
  uint2 words;
  asm volatile("ld.relaxed.gpu.global.v2.u32 {%0, %1}, [%2];" : "=r"(words.x), "=r"(words.y) : "l"(from));
  return words;
}

// Leaves `words` as they are unless they are wanted.
INLINE void load_four_relaxed(uint4& words, const u32* from, bool is_wanted) {
  asm volatile("{ .reg .pred wanted; setp.ne.u32 wanted, %5, 0;\n"
               "@wanted ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4]; }"
               : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w) : "l"(from), "r"(u32(is_wanted)));
}

INLINE void prefetch_to_l2(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

// Ends the launch with an error. A trap would too, but ptxas then leaves the registers that setmaxnreg adds unused.
INLINE void fail() { asm volatile("st.global.u32 [%0], 0;" ::"l"(0ull)); }
