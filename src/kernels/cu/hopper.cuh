// Hopper's asynchronous machinery, one PTX instruction to a function: clusters, barriers and TMA copies.
// Shared-memory addresses are 32-bit offsets throughout.
#pragma once
#include "product.cuh"

// A tile in shared memory is rows of 128 bytes, which TMA swizzles. K-major, a row is one m or n; otherwise, for 16-bit
// types only, it is 64 of them at one k.
constexpr int TILE_K = 128 / sizeof(Input);

// How soon L2 should drop what a copy touches.
[[maybe_unused]] constexpr u64 EVICT_NORMAL = 0x1000000000000000, EVICT_FIRST = 0x12F0000000000000;

#define USES_TMA
struct alignas(128) TensorMap { u64 opaque[16]; };

// The shuffle tells the compiler that a warp's lanes agree, which keeps addresses in uniform registers.
__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// True for one lane of a whole warp. Unlike a test of the lane's number, it lets the compiler use uniform registers.
__device__ inline bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, ~0; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

// With a dependent launch a block may start while the kernel before it still runs, and must wait for that one before
// it touches global memory.
__device__ inline void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
__device__ inline void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

// Relaxed, since a release would wait for all of the thread's memory traffic. It publishes only the barriers.
__device__ inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The same place in the shared memory of another block of the cluster.
__device__ inline u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

__device__ inline void barrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

__device__ inline void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Returns once the phase with this parity is over. On a fresh barrier, parity 1 passes at once.
__device__ inline void barrier_wait(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }"
               ::"r"(barrier), "r"(parity) : "memory");
}

__device__ inline void barrier_expect_bytes(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ inline void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// A place in a ring of stages. Its parity flips with each lap.
struct Ring {
  int stage = 0;
  u32 parity = 0;
  __device__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

__device__ inline void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

__device__ inline u32 rank_in_cluster() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// The blocks of a cluster that share an operand: BLOCKS of them, whose ranks are GAP apart.
template <int COUNT, int GAP = 1>
struct Sharers {
  static constexpr int BLOCKS = COUNT;
  __device__ static int place() { return blockIdx.x / GAP % BLOCKS; }
  __device__ static u16 mask() { return ((1 << BLOCKS * GAP) - 1) / ((1 << GAP) - 1) << (rank_in_cluster() - place() * GAP); }
};

// The box lands at the same offset in every block that shares it, and signals each one's barrier.
template <class Among>
__device__ inline void tma_load(u32 to, const TensorMap& map, int column, int row, int matrix, u32 barrier, u64 policy) {
  if constexpr (Among::BLOCKS == 1)
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;"
                 ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(matrix), "r"(barrier), "l"(policy) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;"
                 ::"r"(to), "l"(&map), "r"(column), "r"(row), "r"(matrix), "r"(barrier), "h"(Among::mask()), "l"(policy) : "memory");
}

// Calls visit(offset in the tile, column, row) for the boxes of one step's tile of an operand, SIDE of m or n from
// `start`. Each of the blocks that share the tile takes a part.
template <bool K_MAJOR, int SIDE, class Among, class Visit>
__device__ inline void for_boxes(int start, int step, Visit visit) {
  const int first_row = Among::place() * ((K_MAJOR ? SIDE : TILE_K) / Among::BLOCKS);
  if constexpr (K_MAJOR) {
    // A box has at most 256 rows.
    constexpr int ROWS = SIDE / Among::BLOCKS, BOX_ROWS = ROWS > 256 ? ROWS / 2 : ROWS;
#pragma unroll
    for (int row = 0; row < ROWS; row += BOX_ROWS) visit((first_row + row) * 128, step * TILE_K, start + first_row + row);
  } else {
#pragma unroll
    for (int index = 0; index < SIDE; index += 64) visit((index + first_row) * 128, start + index, step * TILE_K + first_row);
  }
}

template <bool K_MAJOR, int SIDE, class Among = Sharers<1>>
__device__ inline void load_tile(u32 to, const TensorMap& map, int matrix, int start, int step, u32 barrier, u64 policy = EVICT_NORMAL) {
  for_boxes<K_MAJOR, SIDE, Among>(start, step, [&](u32 offset, int column, int row) { tma_load<Among>(to + offset, map, column, row, matrix, barrier, policy); });
}

// Into L2 only. That is safe while an earlier kernel still writes the tile, because every write goes through L2.
template <bool K_MAJOR, int SIDE, class Among>
__device__ inline void prefetch_tile(const TensorMap& map, int matrix, int start, int step) {
  for_boxes<K_MAJOR, SIDE, Among>(start, step, [&](u32, int column, int row) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(column), "r"(row), "r"(matrix));
  });
}

// Four 8 × 8 matrices of 16-bit values, two to a lane. Each lane gives the address of one of their rows.
template <bool TRANSPOSED = false>
__device__ inline void store_matrices(u32 to, u32 first, u32 second, u32 third, u32 fourth) {
  if constexpr (TRANSPOSED)
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(first), "r"(second), "r"(third), "r"(fourth) : "memory");
  else
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(first), "r"(second), "r"(third), "r"(fourth) : "memory");
}

__device__ inline void tma_store(const TensorMap& map, int column, int row, int matrix, u32 from) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4]; cp.async.bulk.commit_group;"
               ::"l"(&map), "r"(column), "r"(row), "r"(matrix), "r"(from) : "memory");
}

// Returns once all but the latest PENDING stores have read their source.
template <int PENDING>
__device__ inline void tma_store_wait() { asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory"); }

// Makes this thread's ordinary writes to shared memory visible to TMA.
__device__ inline void fence_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
