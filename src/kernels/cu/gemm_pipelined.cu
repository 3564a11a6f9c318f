// cp.async copies tiles straight into a ring of stages, STAGES - 1 steps ahead of the tensor cores, which no longer wait
// for global memory. This is the kernel for every card from sm_80 on but Hopper.
//
// Parameters: STAGES, RESIDENT (blocks on an SM).
#include "warp_mma.cuh"

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns once the oldest stage in flight has arrived, for the whole block.
__device__ inline void wait_for_stage() {
  asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) gemm_pipelined(const Product p) {
  extern __shared__ __align__(128) u8 memory[];
  const u32 ring = __cvta_generic_to_shared(memory);
  const Tile tile = tile_at<TILE_M, TILE_N>(blockIdx.x, p.m, p.n);
  // A copy of 0 bytes reads nothing and writes zeros.
  const auto copy_to = [](u32 to) {
    return [to](u32 offset, const u8* from, bool exists) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to + offset), "l"(from), "r"(exists ? 16 : 0) : "memory");
    };
  };
  const auto fetch_a = [&](int stage, int depth) { for_chunks<TILE_M>(operand_a(p, tile.matrix), tile.row, depth, copy_to(ring + stage * STAGE_BYTES)); };
  const auto fetch_b = [&](int stage, int depth) { for_chunks<TILE_N>(operand_b(p, tile.matrix), tile.column, depth, copy_to(ring + stage * STAGE_BYTES + A_BYTES)); };

  for (int stage = 0; stage < STAGES - 1; ++stage) fetch_a(stage, stage * TILE_K), fetch_b(stage, stage * TILE_K), commit_copies();
  wait_for_stage();

  // Fragments are double-buffered too: those of the next slice load while this one is multiplied.
  WarpTile warp;
  WarpTile::Fragments fragments[2];
  warp.load(fragments[0], ring, 0);
  for (int depth = 0, stage = 0, vacant = STAGES - 1; depth < p.k; depth += TILE_K) {
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
      if (slice == 3) {
        wait_for_stage();
        vacant = stage, stage = stage == STAGES - 1 ? 0 : stage + 1;
      }
      warp.load(fragments[(slice + 1) % 2], ring + stage * STAGE_BYTES, (slice + 1) % 4);
      if (slice == 0) fetch_a(vacant, depth + (STAGES - 1) * TILE_K);
      if (slice == 1) fetch_b(vacant, depth + (STAGES - 1) * TILE_K), commit_copies();
      warp.multiply(fragments[slice % 2]);
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  warp.store(p, tile);
}
