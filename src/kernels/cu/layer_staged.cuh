// How gemm_layer stores a large tile: rounded to 16 bits, then through shared memory and TMA, 64 × 64 at a time.
//
// Where DEFERRED, the rounded tile waits in spare registers, and one part goes out behind each of the next tile's first
// steps. The tensor cores then wait neither for the stores nor for the activation, which sees rounded values.
// An fp32 tile has no room to wait in, and goes out at once.
#pragma once
#include "layer_ragged.cuh"

constexpr bool IS_ROUNDED = sizeof(Output) == 2;
constexpr int SLAB_PARTS = (FINE + 63) / 64;
// Without TMA, a part is four whole rows of each warp.
constexpr int PARTS = !IS_ROUNDED ? 0 : ALIGNED_OUTPUT ? OUTPUT_SLABS * SLAB_PARTS : 4;
// Each warpgroup has two buffers of its own, or, with only one tile to store, one for each part in place of the stages.
constexpr u32 BUFFERS = PERSISTENT || !IS_ROUNDED ? 2 : PARTS, PART_BYTES = 64 * 128;
constexpr u32 STAGING_BYTES = STAGED ? BUFFERS * PART_BYTES : 0;
// Unless SWAPPED, each warp has a quarter of them to itself.
constexpr u32 BUFFER_BYTES = SWAPPED ? PART_BYTES : PART_BYTES / 4;
// Registers may then not hold the whole rounded tile beside the sums, so each part goes out as soon as it is rounded.
constexpr bool IS_CRAMPED = PERSISTENT && !DEFERRED && ALIGNED_OUTPUT;

static_assert(!STAGED || (FINE >= 64 && SPLIT == 1), "TMA stores whole parts");
static_assert(!STAGED || (IS_ROUNDED && ALIGNED_OUTPUT && !GROUPED) ||
                  (PERSISTENT && !SWAPPED && !GATED && OUTPUT_SLABS == 1 && FINE % 64 == 0 && FINE <= 256),
              "only a warp with whole rows of a plain tile can store fp32, unaligned rows or groups");

struct StagedStore {
  static constexpr int BIASES = SWAPPED ? 2 * OUTPUT_SLABS : FINE / 4;
  const Product& p;
  const TensorMap& c;
  const u32 staging;  // this warpgroup's buffers
  const int warp, lane = threadIdx.x % 32;
  Tile at = {};
  int end_row = 0;
  bool waiting = false;
  int buffer = 0;
  u32 pairs[OUTPUT_SLABS][HALVES][FINE / 4];

  // Called while the last wgmma still runs, which hides the loads.
  __device__ void load_bias(float (&bias)[BIASES], Tile tile) const {
#pragma unroll
    for (int i = 0; i < BIASES; ++i)
      bias[i] = bias_at(p, tile.column + (SWAPPED ? coarse_offset(i / 2, warp) + i % 2 * 8 + lane / 4 : i / 2 * 8 + lane % 4 * 2 + i % 2));
  }

  __device__ void take(const Sums& sums, const float (&bias)[BIASES], Tile tile, int tile_end_row) {
    at = tile;
    end_row = tile_end_row;
    waiting = true;
    const auto value = [&](int slab, int half, int i) {
      return p.scale * sums.at(slab, half, i) + bias[SWAPPED ? 2 * slab + i / 2 % 2 : i / 4 * 2 + i % 2];
    };
    if constexpr (IS_ROUNDED) round_parts(value);
    else store_floats([&](int i) { return value(0, 0, i); });
  }

  template <class Value>
  __device__ void round_parts(Value value) {
#pragma unroll
    for (int part = 0; part < OUTPUT_SLABS * SLAB_PARTS; ++part) {
      const int slab = part / SLAB_PARTS, first = part % SLAB_PARTS * 16;
#pragma unroll
      for (int j = 0; j < 16 * HALVES; ++j) {
        const int half = j / 16, i = first + j % 16;
        if (i < FINE / 4) pairs[slab][half][i] = pack(value(slab, half, 2 * i), value(slab, half, 2 * i + 1));
      }
      if (IS_CRAMPED) store_part(part);
    }
    waiting = !IS_CRAMPED;
  }

  // Registers cannot be indexed at run time, so each part has its own code.
  __device__ void store_part(int wanted) {
    if (wanted >= PARTS || !waiting) return;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      if (part != wanted) continue;
      // A last part that would be narrow overlaps the one before it instead, and writes some values again.
      if constexpr (ALIGNED_OUTPUT) store_square(part / SLAB_PARTS, min(part % SLAB_PARTS * 64, FINE - 64));
      else store_four_rows(4 * part);
    }
  }

  __device__ void store_all() {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) store_part(part);
    waiting = false;
  }

  __device__ void finish() const {
    if (is_leader()) tma_store_wait<0>();
  }

  // A warp has whole rows of a part, and stores them alone. Swapped, it has 16 columns, so the warpgroup stores together.
  __device__ bool is_leader() const { return lane == 0 && (!SWAPPED || warp % 4 == 0); }
  __device__ void meet() const {
    if (SWAPPED) asm volatile("bar.sync %0, 128;" ::"r"(1 + warp / 4) : "memory");
    else __syncwarp();
  }

  __device__ u32 finished_pair(int slab, int i) const {
    if (ACTIVATION == ACTIVATION_NONE && !GATED) return pairs[slab][0][i];
    const u32 bits = computed_here(pairs[slab][0][i]), up = GATED ? computed_here(pairs[slab][HALVES - 1][i]) : 0;
    const auto value = [&](u32 own, u32 factor) { return activate(to_float<OUTPUT>(own)) * (GATED ? to_float<OUTPUT>(factor) : 1); };
    return pack(value(bits & 0xffff, up & 0xffff), value(bits >> 16, up >> 16));
  }

  __device__ u32 buffers() const { return staging + (SWAPPED ? 0 : warp % 4 * BUFFERS * BUFFER_BYTES); }
  __device__ Rows own_rows() const { return {{at.matrix, at.row + 16 * warp, at.column}, end_row - at.row - 16 * warp}; }

  // Returns once TMA has read what the buffer held.
  __device__ u32 free_buffer() const {
    if constexpr (PERSISTENT) {
      if (is_leader()) tma_store_wait<1>();
      meet();
    }
    return buffers() + buffer * BUFFER_BYTES;
  }

  __device__ void send(u32 from, int slab, int fine) {
    fence_for_tma();
    meet();
    if (!ALIGNED_OUTPUT || (GROUPED && own_rows().count < 16)) return copy_rows(p, own_rows(), at.column + fine, from);
    const int coarse = coarse_offset(slab, warp);
    const int row = at.row + (SWAPPED ? fine : coarse), column = at.column + (SWAPPED ? coarse : fine);
    if (is_leader()) tma_store(c, column, row, at.matrix, from);
    buffer = (buffer + 1) % BUFFERS;
  }

  __device__ void store_square(int slab, int fine) {
    const u32 from = free_buffer();
#pragma unroll
    for (int sixteen = 0; sixteen < 4; ++sixteen) {
      const int i = fine / 4 + 4 * sixteen;
      const int row = SWAPPED ? 16 * sixteen + lane / 16 * 8 + lane % 8 : lane % 16;
      const int chunk = SWAPPED ? warp % 4 * 2 + lane / 8 % 2 : 2 * sixteen + lane / 16;
      store_matrices<SWAPPED>(from + row * 128 + (chunk ^ lane % 8) * 16, finished_pair(slab, i), finished_pair(slab, i + 1),
                              finished_pair(slab, i + 2), finished_pair(slab, i + 3));
    }
    send(from, slab, fine);
  }

  // 32 columns at a time.
  template <class Value>
  __device__ void store_floats(Value value) {
#pragma unroll
    for (int fine = 0; fine < FINE; fine += 32) {
      const u32 from = free_buffer();
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int row = i % 2 * 8 + lane / 4, chunk = i / 2 * 2 + lane % 4 / 2, first = fine / 2 + 2 * i;
        const u32 to = from + row * 128 + (chunk ^ lane / 4) * 16 + lane % 2 * 8;
        in_shared<float2>(to) = {activate(value(first)), activate(value(first + 1))};
      }
      send(from, 0, fine);
    }
  }

  // Eight rows are staged at once, and serve two parts.
  __device__ void store_four_rows(int first) const {
    if (first % 8 == 0) {
      const int own_lane = computed_here(lane);
#pragma unroll
      for (int i = first / 8; i < FINE / 4; i += 8)
        store_matrices(in_whole_rows(buffers(), own_lane, (i / 2 + own_lane / 8) * 16), finished_pair(0, i),
                       finished_pair(0, i + 2), finished_pair(0, i + 4), finished_pair(0, i + 6));
      __syncwarp();
    }
    copy_shifted_rows(p, own_rows(), first, buffers());
  }
};
