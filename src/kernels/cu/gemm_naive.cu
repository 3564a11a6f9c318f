// One thread for each output, which reads its row and its column from global memory: two loads for each multiply.
// With a K-major B, the 16 columns of a warp lie in 16 cache lines, so L1 sets the pace.
#include "product.cuh"

extern "C" __global__ void __launch_bounds__(256) gemm_naive(const Product p) {
  const Tile tile = tile_at<16, 16>(blockIdx.x, p.m, p.n);
  const int row = tile.row + threadIdx.x / 16, column = tile.column + threadIdx.x % 16;
  if (row >= p.m || column >= p.n) return;

  const auto a = operand_a(p, tile.matrix);
  const auto b = operand_b(p, tile.matrix);
  float sum = 0;
  for (int depth = 0; depth < p.k; ++depth) sum += a.value(row, depth) * b.value(column, depth);
  store_one(p, tile.matrix, row, column, sum);
}
