// How gemm_layer stores a large tile: rounded to 16 bits, then through shared memory and TMA, 64 × 64 at a time.
//
// Where DEFERRED, the rounded tile waits in spare registers, and one part goes out behind each of the next tile's first
// steps. The tensor cores then wait neither for the stores nor for the activation, which sees rounded values.
#pragma once
#include "layer_tile.cuh"

constexpr int SLAB_PARTS = (FINE + 63) / 64, PARTS = OUTPUT_SLABS * SLAB_PARTS;
// Each warpgroup has two buffers of its own, or, with only one tile to store, one for each part in place of the stages.
constexpr u32 BUFFERS = PERSISTENT ? 2 : PARTS, PART_BYTES = 64 * 128, STAGING_BYTES = STAGED ? BUFFERS * PART_BYTES : 0;

static_assert(!STAGED || (FINE >= 64 && SPLIT == 1 && ALIGNED_OUTPUT && sizeof(Output) == 2), "TMA stores whole parts");

struct StagedStore {
  static constexpr int BIASES = SWAPPED ? 2 * OUTPUT_SLABS : FINE / 4;
  const Product& p;
  const TensorMap& c;
  const u32 staging;  // this warpgroup's buffers
  const int warp, lane = threadIdx.x % 32;
  Tile at = {};
  bool waiting = false;
  int buffer = 0;
  u32 pairs[OUTPUT_SLABS][HALVES][FINE / 4];

  // Called while the last wgmma still runs, which hides the loads.
  __device__ void load_bias(float (&bias)[BIASES], Tile tile) const {
#pragma unroll
    for (int i = 0; i < BIASES; ++i)
      bias[i] = bias_at(p, tile.column + (SWAPPED ? coarse_offset(i / 2, warp) + i % 2 * 8 + lane / 4 : i / 2 * 8 + lane % 4 * 2 + i % 2));
  }

  __device__ void take(const Sums& sums, const float (&bias)[BIASES], Tile tile) {
    at = tile;
    waiting = true;
#pragma unroll
    for (int run = 0; run < OUTPUT_SLABS * HALVES; ++run) {
      const int slab = run / HALVES, half = run % HALVES;
      const auto value = [&](int i) { return p.scale * sums.at(slab, half, i) + bias[SWAPPED ? 2 * slab + i / 2 % 2 : i / 4 * 2 + i % 2]; };
#pragma unroll
      for (int i = 0; i < FINE / 4; ++i) pairs[slab][half][i] = pack(value(2 * i), value(2 * i + 1));
    }
  }

  // Registers cannot be indexed at run time, so each part has its own code.
  __device__ void store_part(int wanted) {
    if (wanted >= PARTS || !waiting) return;
#pragma unroll
    for (int part = 0; part < PARTS; ++part)
      // A last part that would be narrow overlaps the one before it instead, and writes some values again.
      if (part == wanted) store_square(part / SLAB_PARTS, min(part % SLAB_PARTS * 64, FINE - 64));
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

  __device__ void store_square(int slab, int fine) {
    const u32 from = staging + buffer * PART_BYTES + (SWAPPED ? 0 : warp % 4 * 16 * 128);
    buffer = (buffer + 1) % BUFFERS;
    if constexpr (PERSISTENT) {
      if (is_leader()) tma_store_wait<1>();
      meet();
    }
#pragma unroll
    for (int sixteen = 0; sixteen < 4; ++sixteen) {
      const int i = fine / 4 + 4 * sixteen;
      const int row = SWAPPED ? 16 * sixteen + lane / 16 * 8 + lane % 8 : lane % 16;
      const int chunk = SWAPPED ? warp % 4 * 2 + lane / 8 % 2 : 2 * sixteen + lane / 16;
      store_matrices<SWAPPED>(from + row * 128 + (chunk ^ lane % 8) * 16, finished_pair(slab, i), finished_pair(slab, i + 1),
                              finished_pair(slab, i + 2), finished_pair(slab, i + 3));
    }
    fence_for_tma();
    meet();
    const int coarse = coarse_offset(slab, warp);
    if (is_leader()) tma_store(c, at.column + (SWAPPED ? coarse : fine), at.row + (SWAPPED ? fine : coarse), 0, from);
  }
};
