// What gemm_layer asks L2 for before its turn. That is safe while an earlier kernel still writes an operand, because
// every write goes through L2. So even weights that anything may change are on their way when the wait ends.
#pragma once
#include "layer_tile.cuh"

struct Maps { const TensorMap &a, &b, &up, &c; };

// A block that starts beside an earlier one has over a microsecond to fill. One that needs its SM to itself has almost
// none, and asking for more would only delay its own first loads.
constexpr int EARLY_WEIGHT_BYTES = RESIDENT > 1 ? 4'200'000 : 1'000'000, EARLY_STEPS_OF_A = RESIDENT > 1 ? 24 : 4;

// The clusters that run together and read the same tile of an operand take its steps in turn.
__device__ inline void prefetch_first_steps(const Walk& walk, const Maps& maps) {
  const Tile tile = walk.tile(), corner = walk.corner();
  const int first = walk.first_turn * DEPTH, steps = walk.turns * DEPTH;
  const int readers_of_b = PERSISTENT ? min(walk.down, BAND_ROWS / Walk::HEIGHT) : walk.down;
  const int readers_of_a = PERSISTENT ? max(1, quotient(gridDim.x / CLUSTER, readers_of_b)) : walk.across;
  const int early = max(1, quotient(EARLY_WEIGHT_BYTES / (HALVES * HALF_BYTES / CLUSTER_M) * readers_of_b, gridDim.x));
  int step_of_a = corner.column / Walk::WIDTH, step_of_b = corner.row / Walk::HEIGHT;
  if (PERSISTENT) step_of_a %= readers_of_a, step_of_b %= readers_of_b;

  const auto fetch_a_before = [&](int end) {
#pragma unroll 1
    for (; step_of_a < min(end, steps); step_of_a += readers_of_a)
      prefetch_tile<A_K_MAJOR, TILE_M, SharersOfA>(maps.a, tile.matrix, tile.row, first + step_of_a);
  };
  fetch_a_before(2);
#pragma unroll 1
  for (int step = step_of_b; step < min(early, steps); step += readers_of_b) {
    prefetch_tile<B_K_MAJOR, TILE_N, SharersOfB>(maps.b, tile.matrix, tile.column, first + step);
    if (GATED) prefetch_tile<B_K_MAJOR, TILE_N, SharersOfB>(maps.up, 0, tile.column, first + step);
  }
  fetch_a_before(EARLY_STEPS_OF_A);
}
