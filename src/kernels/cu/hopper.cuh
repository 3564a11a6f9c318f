// Hopper's asynchronous machinery, one PTX instruction to a function: barriers, TMA copies and wgmma.
// Shared-memory addresses are 32-bit offsets throughout.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;

struct alignas(128) TensorMap { u64 opaque[16]; };

__device__ inline u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

__device__ inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

__device__ inline void barrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

// Returns once the phase with this parity is over. On a fresh barrier, parity 1 passes at once.
__device__ inline void barrier_wait(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(barrier), "r"(parity) : "memory");
}

__device__ inline void barrier_expect_bytes(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ inline void barrier_arrive_at(u32 barrier, u32 rank) {
  asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
               ::"r"(barrier), "r"(rank) : "memory");
}

// With BLOCKS > 1 the box lands at the same offset in every block of the cluster, and signals each one's barrier.
template <int BLOCKS>
__device__ inline void tma_load(u32 to, const TensorMap& map, int column, int row, u32 barrier) {
  if constexpr (BLOCKS == 1)
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3}], [%4], %5;"
                 ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"((unsigned short)((1 << BLOCKS) - 1)) : "memory");
}

__device__ inline void tma_store(const TensorMap& map, int column, int row, u32 from) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3]; cp.async.bulk.commit_group;"
               ::"l"(&map), "r"(column), "r"(row), "r"(from) : "memory");
}

// Returns once all but the latest PENDING stores have read their source.
template <int PENDING>
__device__ inline void tma_store_wait() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }

// Makes this thread's ordinary writes to shared memory visible to TMA.
__device__ inline void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void store_matrices(u32 to, u32 first, u32 second, u32 third, u32 fourth) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(to), "r"(first), "r"(second), "r"(third), "r"(fourth) : "memory");
}

__device__ inline u32 pack_bf16(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// A tile of 128-byte rows with the 128-byte swizzle: groups of 8 rows are 1024 bytes apart.
__device__ inline u64 tile_descriptor(u32 address) {
  return u64((address & 0x3ffff) >> 4) | u64(1024 >> 4) << 32 | u64(1) << 62;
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

// Inline PTX takes no arrays, so every accumulator is spelled out. Operands 0 to 2 are the two tiles and the flag.
#define SUMS_8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define SUMS_32(i) SUMS_8(i), SUMS_8(i + 8), SUMS_8(i + 16), SUMS_8(i + 24)
#define NAMES_32 "%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34"
#define NAMES_64 NAMES_32 ",%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65,%66"
#define NAMES_96 NAMES_64 ",%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97,%98"
#define NAMES_128 NAMES_96 ",%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129,%130"

// d[64, N] = a[64, 16] × b[N, 16]ᵀ, added to d where `accumulate` is not 0. One warpgroup issues it together.
#define DEFINE_WGMMA(N, NAMES, ...)                                                                      \
  __device__ inline void wgmma(float (&d)[N / 2], u64 a, u64 b, int accumulate) {                        \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %2, 0;"                                             \
                 "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" NAMES "}, %0, %1, add, 1, 1, 0, 0; }" \
                 : "+l"(a), "+l"(b), "+r"(accumulate), __VA_ARGS__);                                     \
  }
DEFINE_WGMMA(64, NAMES_32, SUMS_32(0))
DEFINE_WGMMA(128, NAMES_64, SUMS_32(0), SUMS_32(32))
DEFINE_WGMMA(192, NAMES_96, SUMS_32(0), SUMS_32(32), SUMS_32(64))
DEFINE_WGMMA(256, NAMES_128, SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96))
