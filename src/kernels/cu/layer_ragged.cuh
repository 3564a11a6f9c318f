// How a warp of gemm_layer moves staged rows to C where TMA cannot: at the end of a group, which TMA does not know of,
// and where the rows of C are not whole 16 bytes.
#pragma once
#include "layer_tile.cuh"

// A warp's 16 rows of a tile, of which `count` exist.
struct Rows {
  Tile at;
  int count;
};

template <bool FIRST, class A, class B> struct Select { using Type = A; };
template <class A, class B> struct Select<false, A, B> { using Type = B; };

template <class Value>
__device__ inline Value& in_shared(u32 address) { return *static_cast<Value*>(__cvta_shared_to_generic(address)); }

// From a buffer that is laid out for TMA: 128 swizzled bytes of each row.
__device__ inline void copy_rows(const Product& p, Rows rows, int column, u32 from) {
  using Piece = Select<ALIGNED_OUTPUT, uint4, u32>::Type;
  const int lane = computed_here(threadIdx.x % 32);
#pragma unroll 1
  for (int byte = lane * sizeof(Piece); byte < min(rows.count, 16) * 128; byte += 32 * sizeof(Piece)) {
    const int row = byte / 128, own_column = column + byte % 128 / sizeof(Output);
    Output* const to = output_at(p, rows.at.matrix, rows.at.row + row, own_column);
    if (own_column < p.n) *reinterpret_cast<Piece*>(to) = in_shared<Piece>(from + (byte ^ row % 8 * 16));
  }
  __syncwarp();
}

// The 16 bytes that start `skip` bytes into these 32.
__device__ inline uint4 shifted(uint4 low, uint4 high, int skip) {
  u32 w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) w[i] = skip & 8 ? w[i + 2] : w[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) w[i] = skip & 4 ? w[i + 1] : w[i];
#pragma unroll
  for (int i = 0; i < 4; ++i) w[i] = __funnelshift_r(w[i], w[i + 1], 8 * skip);
  return {w[0], w[1], w[2], w[3]};
}

// Eight whole rows of 16-bit values lie in a warp's buffers, 512 swizzled bytes to each.
__device__ inline u32 in_whole_rows(u32 buffers, int row, int byte) {
  return buffers + row % 8 * 512 + (byte % 512 ^ row % 8 * 16);
}

// Four of those, from `first`. Each is shifted to the 16-byte grid of memory, since sectors written in part are slow.
__device__ inline void copy_shifted_rows(const Product& p, Rows rows, int first, u32 from) {
  const int lane = computed_here(threadIdx.x % 32), row_bytes = 2 * min(TILE_N, p.n - rows.at.column);
  u8* to = reinterpret_cast<u8*>(output_at(p, rows.at.matrix, computed_here(rows.at.row) + first, rows.at.column));
#pragma unroll 2
  for (int row = first; row < first + 4; ++row, to += 2 * i64(p.n)) {
    const auto sixteen = [&](int byte) { return in_shared<uint4>(in_whole_rows(from, row, byte)); };
    const int head = -u32(u64(to)) % 16, body = head + 16 * lane;
    const uint4 chunk = shifted(sixteen(16 * lane), sixteen(16 * lane + 16), head);
    if (row < rows.count && body + 16 <= row_bytes) *reinterpret_cast<uint4*>(to + body) = chunk;
    // Eight lanes take what is left before the first whole chunk, and the others what is after the last.
    const int edge = lane < 8 ? 2 * lane : head + max(0, row_bytes - head) / 16 * 16 + 2 * (lane - 8);
    if (row < rows.count && edge < row_bytes && (lane >= 8 || edge < head))
      *reinterpret_cast<u16*>(to + edge) = in_shared<u16>(in_whole_rows(from, row, edge));
  }
  __syncwarp();
}
