// Tensor cores do the arithmetic, 2,048 multiplies to an instruction. Loading and multiplying take turns, so they wait
// for global memory at every step, unless another block on the SM has work for them.
#include "warp_mma.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) gemm_mma(const Product p) {
  extern __shared__ __align__(128) u8 memory[];
  const Tile tile = tile_at<TILE_M, TILE_N>(blockIdx.x, p.m, p.n);
  const auto copy_to = [](u8* to) {
    return [to](u32 offset, const u8* from, bool exists) {
      *reinterpret_cast<uint4*>(to + offset) = exists ? __ldg(reinterpret_cast<const uint4*>(from)) : uint4{};
    };
  };

  WarpTile warp;
  WarpTile::Fragments fragments;
  for (int depth = 0; depth < p.k; depth += TILE_K) {
    for_chunks<TILE_M>(operand_a(p, tile.matrix), tile.row, depth, copy_to(memory));
    for_chunks<TILE_N>(operand_b(p, tile.matrix), tile.column, depth, copy_to(memory + A_BYTES));
    __syncthreads();
#pragma unroll
    for (int slice = 0; slice < 4; ++slice) {
      warp.load(fragments, __cvta_generic_to_shared(memory), slice);
      warp.multiply(fragments);
    }
    __syncthreads();
  }
  warp.store(p, tile);
}
