// How a warp of gemm_hopper stores its 16 rows of a tile.
//
// 16-bit outputs are rounded into spare registers at once, which frees the accumulators for the next tile. They then
// go out in PARTS parts, one behind each of that tile's first steps, so that the tensor cores wait neither for the
// stores nor for the activation. Like a separate activation kernel, it sees rounded values.
//
// Parameters: TILE_N, GROUPED, ALIGNED_OUTPUT (whether rows of C are whole 16 bytes, as TMA needs).
#pragma once
#include "hopper.cuh"

constexpr u32 SLAB_BYTES = 16 * 128, STAGING_BYTES = 2 * SLAB_BYTES;
constexpr int SLAB_COLUMNS = 128 / sizeof(Output), SLABS = TILE_N / SLAB_COLUMNS;
constexpr int PARTS = sizeof(Output) == 4 ? 0 : ALIGNED_OUTPUT ? SLABS : 4;

template <bool FIRST, class A, class B> struct Select { using Type = A; };
template <class A, class B> struct Select<false, A, B> { using Type = B; };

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

struct Strip {
  const Product& p;
  const TensorMap& c;
  u8* const staging;
  const int lane = threadIdx.x % 32;
  Tile at = {};
  int rows = 0, buffer = 0;  // no rows: nothing is waiting to go out
  u32 pairs[TILE_N / 4];     // in the accumulators' order: 8 columns at a time, the upper 8 rows first

  // Called while the last wgmma still runs, which hides the loads.
  __device__ void load_bias(float (&bias)[TILE_N / 4], int column) const {
#pragma unroll
    for (int i = 0; i < TILE_N / 4; ++i) bias[i] = bias_at(p, column + i / 2 * 8 + lane % 4 * 2 + i % 2);
  }

  __device__ void take(const float (&sums)[TILE_N / 2], const float (&bias)[TILE_N / 4], Tile place, int end_row) {
    at = place, rows = end_row - place.row;
    const auto value = [&](int i) { return p.scale * sums[i] + bias[i / 4 * 2 + i % 2]; };
    if constexpr (PARTS > 0) {
#pragma unroll
      for (int i = 0; i < TILE_N / 4; ++i) pairs[i] = pack(value(2 * i), value(2 * i + 1));
    } else if (rows > 0) {
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab)
        store_slab(slab, [&](u8* to) {
#pragma unroll
          for (int i = 0; i < 8; ++i)
            *reinterpret_cast<float2*>(to + (i % 2 * 8 + lane / 4) * 128 + ((i / 2 * 2 + lane % 4 / 2) ^ lane / 4) * 16 + lane % 2 * 8) =
                {activate(value(16 * slab + 2 * i)), activate(value(16 * slab + 2 * i + 1))};
        });
    }
  }

  // Registers cannot be indexed at run time, so each part has its own code.
  __device__ void store_part(int wanted) {
    if (wanted >= PARTS || rows <= 0) return;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      if (part != wanted) continue;
      if constexpr (ALIGNED_OUTPUT)
        store_slab(part, [&](u8* to) {
#pragma unroll
          for (int i = 16 * part; i < 16 * part + 16; i += 4)
            store_matrices(__cvta_generic_to_shared(to) + lane % 16 * 128 + ((i % 16 / 2 + lane / 16) ^ lane % 8) * 16, pair(i), pair(i + 1), pair(i + 2), pair(i + 3));
        });
      else store_unaligned(part);
    }
  }

  __device__ u32 pair(int i) const {
    if (ACTIVATION == ACTIVATION_NONE) return pairs[i];
    const u32 bits = computed_here(pairs[i]);
    return pack(activate(to_float<OUTPUT>(bits & 0xffff)), activate(to_float<OUTPUT>(bits >> 16)));
  }

  // 128 bytes of each row. TMA clips them at the matrix's edge, but does not know where a group ends.
  template <class Fill>
  __device__ void store_slab(int slab, Fill fill) {
    u8* const from = staging + buffer * SLAB_BYTES;
    const int column = at.column + slab * SLAB_COLUMNS;
    if (lane == 0) tma_store_wait<1>();
    __syncwarp();
    fill(from);
    fence_for_tma();
    __syncwarp();
    if (ALIGNED_OUTPUT && (!GROUPED || rows >= 16)) {
      if (lane == 0) tma_store(c, column, at.row, at.matrix, __cvta_generic_to_shared(from));
      buffer ^= 1;
    } else {
      copy_slab(from, column);
    }
  }

  __device__ void copy_slab(const u8* from, int column) const {
    using Piece = Select<ALIGNED_OUTPUT, uint4, u32>::Type;
#pragma unroll 1
    for (int byte = computed_here(lane) * sizeof(Piece); byte < min(rows, 16) * 128; byte += 32 * sizeof(Piece)) {
      const int row = byte / 128, offset = byte % 128 / sizeof(Output);
      if (column + offset < p.n)
        *reinterpret_cast<Piece*>(output_at(p, at.matrix, at.row + row, column + offset)) = *reinterpret_cast<const Piece*>(from + (byte ^ row % 8 * 16));
    }
    __syncwarp();
  }

  // Four whole rows. Each is shifted to the 16-byte grid of global memory, since sectors written in part are slow.
  __device__ void store_unaligned(int part) {
    const int lane = computed_here(this->lane);
    if (part % 2 == 0) {
      __syncwarp();
#pragma unroll
      for (int i = part / 2; i < TILE_N / 4; i += 8)
        store_matrices(__cvta_generic_to_shared(staging) + lane % 8 * 512 + ((i / 2 + lane / 8) ^ lane % 8) * 16, pair(i), pair(i + 2), pair(i + 4), pair(i + 6));
      __syncwarp();
    }
    const int row_bytes = 2 * min(TILE_N, p.n - at.column);
    u8* to = reinterpret_cast<u8*>(output_at(p, at.matrix, computed_here(at.row) + 4 * part, at.column));
#pragma unroll 2
    for (int row = 4 * part; row < 4 * part + 4; ++row, to += 2 * i64(p.n)) {
      const auto staged = [&](int byte) { return staging + row % 8 * 512 + (byte % 512 ^ row % 8 * 16); };
      const int head = -u32(u64(to)) % 16, body = head + 16 * lane;
      const uint4 chunk = shifted(*reinterpret_cast<uint4*>(staged(16 * lane)), *reinterpret_cast<uint4*>(staged(16 * lane + 16)), head);
      if (row < rows && body + 16 <= row_bytes) *reinterpret_cast<uint4*>(to + body) = chunk;
      // Eight lanes take what is left before the first whole chunk, and the others what is after the last.
      const int edge = lane < 8 ? 2 * lane : head + max(0, row_bytes - head) / 16 * 16 + 2 * (lane - 8);
      if (row < rows && edge < row_bytes && (lane >= 8 || edge < head)) *reinterpret_cast<u16*>(to + edge) = *reinterpret_cast<u16*>(staged(edge));
    }
    __syncwarp();
  }
};
