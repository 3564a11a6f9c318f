// A block copies 32 × 32 tiles of A and B into shared memory, so that each value from global memory is used 32 times.
// Each multiply still takes two operands from shared memory, whose bandwidth now sets the pace.
#include "product.cuh"

extern "C" __global__ void __launch_bounds__(1024) gemm_shared(const Product p) {
  // The 33rd column spreads a column of B's tile over all the banks.
  __shared__ float tile_a[32][32], tile_b[32][33];
  const Tile tile = tile_at<32, 32>(blockIdx.x, p.m, p.n);
  const int x = threadIdx.x % 32, y = threadIdx.x / 32;
  const auto a = operand_a(p, tile.matrix);
  const auto b = operand_b(p, tile.matrix);

  float sum = 0;
  for (int depth = 0; depth < p.k; depth += 32) {
    tile_a[y][x] = a.holds(tile.row + y, depth + x) ? a.value(tile.row + y, depth + x) : 0;
    tile_b[y][x] = b.holds(tile.column + y, depth + x) ? b.value(tile.column + y, depth + x) : 0;
    __syncthreads();
    for (int i = 0; i < 32; ++i) sum += tile_a[y][i] * tile_b[x][i];
    __syncthreads();
  }
  store_one(p, tile.matrix, tile.row + y, tile.column + x, sum);
}
