// The geometry of gemm_layer: how a tile lies in shared memory and in registers, and which tiles a block takes.
//
// wgmma multiplies 64 rows of its first operand, a slab, by any multiple of 8 rows of its second. So a tile has a coarse
// side and a fine one. A is the first operand, unless SWAPPED: then the fine side follows the number of tokens.
#pragma once
#include "wgmma.cuh"

// A gated tile holds its rows of the gate's weights, then the same rows of the up projection's.
constexpr int HALVES = GATED ? 2 : 1;
constexpr int COARSE = SWAPPED ? TILE_N : TILE_M, FINE = SWAPPED ? TILE_M : TILE_N;
// Each warpgroup's slabs of the output, and those that it multiplies.
constexpr int OUTPUT_SLABS = COARSE / 64 / WARPGROUPS, SLABS = OUTPUT_SLABS * (SWAPPED ? HALVES : 1);
constexpr int CONSUMER_WARPS = 4 * WARPGROUPS, SHARERS = CLUSTER_M * CLUSTER_N, CLUSTER = SHARERS * SPLIT;

static_assert(COARSE % (64 * WARPGROUPS) == 0, "warpgroups take whole slabs");
static_assert(WGMMA_N == FINE * (SWAPPED ? 1 : HALVES), "one instruction covers the fine side");
static_assert(!GATED || !SWAPPED || OUTPUT_SLABS == 1, "a warpgroup takes one slab of the gate and one of up");
static_assert(!GATED || (B_K_MAJOR && !HAS_BIAS), "gated weights are rows of k, with no bias");

// An operand that is not K-major is loaded 64 of m or n at a time.
constexpr u32 A_BYTES = (A_K_MAJOR ? TILE_M : (TILE_M + 63) / 64 * 64) * 128;
constexpr u32 HALF_BYTES = (B_K_MAJOR ? TILE_N : (TILE_N + 63) / 64 * 64) * 128;
constexpr u32 STEP_BYTES = A_BYTES + HALVES * HALF_BYTES, STAGE_BYTES = DEPTH * STEP_BYTES;

// One thread's accumulators. Four in a row belong to 8 places of the fine side: two neighbours in row lane / 4 of the
// warp's 16 on the coarse side, then two more 8 rows on.
struct Sums {
  float values[SLABS][WGMMA_N / 2];
  __device__ float at(int slab, int half, int i) const { return SWAPPED ? values[slab + half][i] : values[slab][half * FINE / 2 + i]; }
};

// Where a warp's 16 rows of a slab start on the coarse side.
__device__ inline int coarse_offset(int slab, int warp) { return 64 * WARPGROUPS * slab + 16 * warp; }

// A cluster's blocks are SPLIT runs of SHARERS. The blocks of a run take neighbouring tiles over the same part of k.
using SharersOfA = Sharers<CLUSTER_N, CLUSTER_M>;
using SharersOfB = Sharers<CLUSTER_M>;
__device__ inline int split_rank() { return blockIdx.x % CLUSTER / SHARERS; }
__device__ inline int sharer_rank() { return blockIdx.x % SHARERS; }

// Exact for a below 2^20, in a few instructions where a division takes dozens.
__device__ inline int quotient(int a, int b) { return __fdividef(a + 0.5f, b); }

// This block's tiles, and its part of k in turns of DEPTH steps.
struct Walk {
  static constexpr int HEIGHT = TILE_M * CLUSTER_M, WIDTH = TILE_N * CLUSTER_N;
  const Product& p;
  const int down = ceil_div(p.m, HEIGHT), across = ceil_div(p.n, WIDTH);
  // A block with nothing left of k takes a turn beyond its end, where TMA reads zeros.
  const int all_turns = max(SPLIT, ceil_div(p.k, DEPTH * TILE_K));
  const int first_turn = all_turns * split_rank() / SPLIT, turns = all_turns * (split_rank() + 1) / SPLIT - first_turn;
  int index = blockIdx.x / CLUSTER;

  __device__ bool is_last() const { return !PERSISTENT || index + int(gridDim.x / CLUSTER) >= down * across; }

  __device__ bool advance() {
    if (is_last()) return false;
    index += gridDim.x / CLUSTER;
    return true;
  }

  __device__ Tile tile() const {
    const int column = quotient(index, down);
    const Tile first = PERSISTENT ? tile_at<HEIGHT, WIDTH>(index, p.m, p.n) : Tile{0, (index - column * down) * HEIGHT, column * WIDTH};
    return {0, first.row + SharersOfB::place() * TILE_M, first.column + SharersOfA::place() * TILE_N};
  }
};
