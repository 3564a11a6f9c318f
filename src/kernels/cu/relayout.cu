// Copies that give an operand the layout that a kernel needs. Each row of the result is whole 16 bytes and ends in zeros.
#include "product.cuh"

// One thread for each 16 bytes of the result. It reads aligned words and shifts them into place.
extern "C" __global__ void __launch_bounds__(256) pad_rows(const u8* from, u8* to, i64 rows, i64 row_bytes, i64 pitch) {
  const i64 offset = 16 * (i64(blockIdx.x) * 256 + threadIdx.x), row = offset / pitch, byte = offset - row * pitch;
  if (row >= rows) return;
  from += row * row_bytes + byte;
  u32 w[5] = {};
  if (byte + 20 <= row_bytes) {
    const int skip = u64(from) % 4;
#pragma unroll
    for (int i = 0; i < 5; ++i) w[i] = reinterpret_cast<const u32*>(from - skip)[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) w[i] = __funnelshift_r(w[i], w[i + 1], 8 * skip);
  } else {
#pragma unroll
    for (int i = 0; i < 16; ++i) w[i / 4] |= byte + i < row_bytes ? u32(from[i]) << i % 4 * 8 : 0;
  }
  *reinterpret_cast<uint4*>(to + offset) = {w[0], w[1], w[2], w[3]};
}

// Each [rows, columns] matrix becomes [columns, rows], 64 × 64 at a time.
extern "C" __global__ void __launch_bounds__(256) transpose(const u8* from, u8* to, i64 rows, i64 columns, i64 pitch) {
  __shared__ u32 square[64][65];
  const Tile tile = tile_at<64, 64>(blockIdx.x, rows, columns);
  const int x = threadIdx.x % 64;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int y = 4 * i + threadIdx.x / 64;
    const bool exists = tile.row + y < rows && tile.column + x < columns;
    square[y][x] = exists ? reinterpret_cast<const Input*>(from)[(tile.matrix * rows + tile.row + y) * columns + tile.column + x] : 0;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int y = 4 * i + threadIdx.x / 64;
    if (tile.column + y < columns && (tile.row + x) * i64(sizeof(Input)) < pitch)
      reinterpret_cast<Input*>(to + (tile.matrix * columns + tile.column + y) * pitch)[tile.row + x] = square[x][y];
  }
}
