// One thread asks TMA for whole tiles, and wgmma reads them where they land, so no thread computes an address or holds
// an operand. The block still meets at every step to free a stage, and stores its tile with the tensor cores idle.
//
// Parameters: TILE_N, STAGES, RESIDENT (blocks on an SM).
#include "wgmma.cuh"

constexpr int TILE_M = 128;
constexpr u32 A_BYTES = TILE_M * 128, STAGE_BYTES = (TILE_M + TILE_N) * 128;

extern "C" __global__ void __launch_bounds__(256, RESIDENT)
gemm_wgmma(const Product p, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b) {
  require_wgmma();
  extern __shared__ __align__(1024) u8 memory[];
  const u32 stages = __cvta_generic_to_shared(memory), barriers = stages + STAGES * STAGE_BYTES;
  const Tile tile = tile_at<TILE_M, TILE_N>(blockIdx.x, p.m, p.n);
  const int steps = ceil_div(p.k, TILE_K), warp = warp_index();

  const auto fetch = [&](int step) {
    if (threadIdx.x > 0 || step >= steps) return;
    const u32 stage = stages + step % STAGES * STAGE_BYTES, full = barriers + step % STAGES * 8;
    barrier_expect_bytes(full, STAGE_BYTES);
    load_tile<A_K_MAJOR, TILE_M>(stage, a, tile.matrix, tile.row, step, full);
    load_tile<B_K_MAJOR, TILE_N>(stage + A_BYTES, b, tile.matrix, tile.column, step, full);
  };

  if (threadIdx.x < STAGES) barrier_init(barriers + threadIdx.x * 8, 1), publish_barriers();
  __syncthreads();
  for (int step = 0; step < STAGES; ++step) fetch(step);

  float sums[TILE_N / 2];
  Ring ring;
  for (int step = 0; step < steps; ++step, ring.advance()) {
    const u32 stage = stages + ring.stage * STAGE_BYTES;
    barrier_wait(barriers + ring.stage * 8, ring.parity);
    wgmma_fence();
    multiply_tiles<A_K_MAJOR, B_K_MAJOR>(sums, stage + warp / 4 * 64 * 128, stage + A_BYTES, step > 0);
    wgmma_commit();
    wgmma_wait<0>();
    __syncthreads();
    fetch(step + STAGES);
  }
  pin_registers(sums);
#pragma unroll
  for (int j = 0; j < TILE_N / 8; ++j) store_fragment(p, tile.matrix, tile.row + 16 * warp, tile.column + 8 * j, sums + 4 * j);
}
