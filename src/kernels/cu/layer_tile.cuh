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
static_assert(SUM_COLUMNS == FINE * (SWAPPED ? 1 : HALVES), "the instructions cover the fine side");
static_assert(PERSISTENT || !(BATCHED || GROUPED), "only a block that walks over tiles finds its way through matrices");
static_assert(!GATED || !SWAPPED || OUTPUT_SLABS == 1, "a warpgroup takes one slab of the gate and one of up");
static_assert(!GATED || (B_K_MAJOR && !HAS_BIAS), "gated weights are rows of k, with no bias");

// An operand that is not K-major is loaded 64 of m or n at a time.
constexpr u32 A_BYTES = (A_K_MAJOR ? TILE_M : (TILE_M + 63) / 64 * 64) * 128;
constexpr u32 HALF_BYTES = (B_K_MAJOR ? TILE_N : (TILE_N + 63) / 64 * 64) * 128;
constexpr u32 STEP_BYTES = A_BYTES + HALVES * HALF_BYTES, STAGE_BYTES = DEPTH * STEP_BYTES;

// One thread's accumulators. Four in a row belong to 8 places of the fine side: two neighbours in row lane / 4 of the
// warp's 16 on the coarse side, then two more 8 rows on.
struct Sums {
  float values[SLABS][SUM_COLUMNS / 2];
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

// TMA is slow to fill a box with zeros, and a block at the matrix's edge would hold up the whole launch. So a tile that
// would cross the edge is moved back, to a multiple of UNIT, and writes some of its neighbour's values again.
template <int SIDE, int UNIT>
__device__ inline int within_edge(int start, int extent) {
  return min(start, (max(extent - SIDE, 0) + UNIT - 1) & -UNIT);
}

// This block's tiles, and its part of k in turns of DEPTH steps. Groups are runs of rows in A and C, each with a B of
// its own, and only the device knows their sizes.
struct Walk {
  static constexpr int HEIGHT = TILE_M * CLUSTER_M, WIDTH = TILE_N * CLUSTER_N;
  const Product& p;
  int group = -1, first_row = 0, end_row = GROUPED ? 0 : p.m;
  int down = GROUPED ? 0 : ceil_div(p.m, HEIGHT);
  const int across = ceil_div(p.n, WIDTH);
  // A block with nothing left of k takes a turn beyond its end, where TMA reads zeros.
  const int all_turns = max(SPLIT, ceil_div(p.k, DEPTH * TILE_K));
  const int first_turn = all_turns * split_rank() / SPLIT, turns = all_turns * (split_rank() + 1) / SPLIT - first_turn;
  int index = blockIdx.x / CLUSTER;

  __device__ int tiles() const { return down * across * (BATCHED ? p.matrices : 1); }

  // With groups, that is known only once `advance` has looked.
  __device__ bool is_last() const { return !PERSISTENT || (!GROUPED && index + int(gridDim.x / CLUSTER) >= tiles()); }

  // Moves on to the group that holds the tile, and returns whether there is one. This reads global memory.
  __device__ bool find_group() {
    while (GROUPED && index >= tiles()) {
      if (++group == p.matrices) return false;
      index -= tiles();
      first_row = end_row;
      end_row = min(max(p.group_ends[group], end_row), p.m);
      down = (end_row - first_row + HEIGHT - 1) / HEIGHT;
    }
    return true;
  }

  __device__ bool advance() {
    if (is_last()) return false;
    index += gridDim.x / CLUSTER;
    return find_group();
  }

  // Where the cluster's tiles start.
  __device__ Tile corner() const {
    if (PERSISTENT) return tile_at<HEIGHT, WIDTH>(index, end_row - first_row, p.n);
    const int column = quotient(index, down);
    return {0, (index - column * down) * HEIGHT, column * WIDTH};
  }

  // Its matrix is that of A and C.
  __device__ Tile tile() const {
    const Tile first = corner();
    const int row = first_row + first.row + SharersOfB::place() * TILE_M;
    const int column = first.column + SharersOfA::place() * TILE_N;
    return {BATCHED ? first.matrix : 0, GROUPED ? row : within_edge<TILE_M, A_K_MAJOR ? 1 : 64>(row, p.m),
            within_edge<TILE_N, B_K_MAJOR ? 16 : 64>(column, p.n)};
  }

  __device__ int matrix_of_b(Tile tile) const { return GROUPED ? group : tile.matrix; }
};
