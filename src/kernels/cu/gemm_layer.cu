// Hopper's products, with a tile cut to fit each. One thread streams operands into a ring of stages with TMA, and one to
// three warpgroups multiply them with wgmma. Only barriers in shared memory join them. What fills the card on any shape:
// - Tiles come in steps of 8 on one side, which may be either (layer_tile.cuh).
// - The blocks of a cluster share an operand, or split k and add their sums in a fixed order (layer_fragments.cuh).
// - A block starts while the kernel before it still runs, and fetches its first weights into L2 (layer_prefetch.cuh).
//
// Parameters: TILE_M, TILE_N, SWAPPED, WARPGROUPS, STAGES, DEPTH (steps in a stage), SPLIT, CLUSTER_M, CLUSTER_N,
// PERSISTENT (a block may take several tiles), RESIDENT (blocks that fit an SM), STAGED and DEFERRED (layer_staged.cuh),
// GATED (C is activation(A × B) times A × up), BATCHED, GROUPED and ALIGNED_OUTPUT (rows of C are whole 16 bytes).
#include "layer_fragments.cuh"
#include "layer_prefetch.cuh"
#include "layer_staged.cuh"

// Beside the consumers, one warp loads and one prefetches. A large block has a whole warpgroup for that, which can
// then give its registers to the consumers.
constexpr bool MOVES_REGISTERS = RESIDENT == 1 && WARPGROUPS > 1;
constexpr int THREADS = 128 * WARPGROUPS + (MOVES_REGISTERS ? 128 : 64);
// Large partial sums take the place of the stages, once every block of the cluster has finished with those.
constexpr bool REUSES_STAGES = PARTIAL_BYTES > 17 * 1024;

constexpr u32 OUTPUT_BYTES = PERSISTENT ? WARPGROUPS * STAGING_BYTES : REUSES_STAGES ? 0 : PARTIAL_BYTES;

static_assert(SPLIT == 1 || !PERSISTENT, "a block that splits k takes one tile");
static_assert(PARTIAL_BYTES + WARPGROUPS * STAGING_BYTES <= STAGES * STAGE_BYTES + OUTPUT_BYTES, "the output must fit");

struct Shared {
  u8* memory;
  __device__ u32 base() const { return __cvta_generic_to_shared(memory); }
  __device__ u32 a(int stage, int step) const { return base() + stage * STAGE_BYTES + step * STEP_BYTES; }
  __device__ u32 b(int stage, int step) const { return a(stage, step) + A_BYTES; }
  __device__ u32 staging(int warpgroup) const { return a(PERSISTENT ? STAGES : 0, 0) + warpgroup * STAGING_BYTES; }
  __device__ u8* partial() const { return memory + (REUSES_STAGES ? 0 : STAGES * STAGE_BYTES); }
  __device__ u32 full(int stage) const { return a(STAGES, 0) + OUTPUT_BYTES + 8 * stage; }
  __device__ u32 empty(int stage) const { return full(STAGES + stage); }
  __device__ u32 drained() const { return empty(STAGES); }
  __device__ u32 arrived(int warp) const { return empty(STAGES + 1 + warp); }
};

// The loops stay rolled: in a short kernel, fetching its own instructions is a large part of the time.
__device__ inline void produce(Walk walk, Shared shared, const Maps& maps) {
  // What needs no global memory is done before the wait.
  Tile tile = GROUPED ? Tile{} : walk.tile();
  // Weights that only this cluster reads should not push anything else out of L2.
  const u64 policy = !BATCHED && !GROUPED && walk.down == 1 ? EVICT_FIRST : EVICT_NORMAL;
  const auto load_weights = [&](int stage, int turn) {
    barrier_expect_bytes(shared.full(stage), STAGE_BYTES);
#pragma unroll
    for (int i = 0; i < DEPTH * HALVES; ++i)
      load_tile<B_K_MAJOR, TILE_N, SharersOfB>(shared.b(stage, i / HALVES) + i % HALVES * HALF_BYTES, i % HALVES ? maps.up : maps.b,
                                               walk.matrix_of_b(tile), tile.column, (walk.first_turn + turn) * DEPTH + i / HALVES, shared.full(stage), policy);
  };
  wait_for_previous_kernel();
  if constexpr (GROUPED) {
    let_next_kernel_start();
    if (!walk.find_group()) return;
    tile = walk.tile();
  }

  Ring ring;
  while (true) {
    // Any earlier, and the next kernel's blocks would crowd onto the few free SMs, and fetch too soon.
    const int trigger_turn = walk.is_last() ? max(0, walk.turns - 1 - 2 / DEPTH) : -1;
#pragma unroll 1
    for (int turn = 0; turn < walk.turns; ++turn, ring.advance()) {
      if (turn == trigger_turn) let_next_kernel_start();
      barrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
      load_weights(ring.stage, turn);
#pragma unroll
      for (int i = 0; i < DEPTH; ++i)
        load_tile<A_K_MAJOR, TILE_M, SharersOfA>(shared.a(ring.stage, i), maps.a, tile.matrix, tile.row,
                                                 (walk.first_turn + turn) * DEPTH + i, shared.full(ring.stage));
    }
    if (!walk.advance()) break;
    tile = walk.tile();
  }
  // Stay until every consumer that shares an operand has signalled this block for the last time.
#pragma unroll 1
  for (int stage = 0; SHARERS > 1 && stage < STAGES; ++stage, ring.advance()) barrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
}

__device__ inline void multiply_stage(Sums& sums, Shared shared, int stage, int warpgroup, bool accumulate) {
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < DEPTH * SLABS; ++i) {
    const int step = i / SLABS, slab = i % SLABS;
    const u32 a = shared.a(stage, step), b = shared.b(stage, step), offset = (slab * WARPGROUPS + warpgroup) * 64 * 128;
    if constexpr (SWAPPED) multiply_tiles<B_K_MAJOR, A_K_MAJOR>(sums.values[slab], b + offset, a, accumulate || step > 0);
    else multiply_tiles<A_K_MAJOR, B_K_MAJOR>(sums.values[slab], a + offset, b, accumulate || step > 0);
  }
  wgmma_commit();
}

__device__ inline void consume(Walk walk, Shared shared, const Maps& maps, int warp) {
  // With few tokens, handing a stage back at once matters more than keeping the tensor cores busy.
  constexpr int IN_FLIGHT = WGMMA_N <= 32 ? 0 : 1;
  const Product& p = walk.p;
  const int lane = threadIdx.x % 32;
  const auto release = [&](int stage) {
    if (lane < SHARERS) barrier_arrive(in_block(shared.empty(stage), split_rank() * SHARERS + lane));
  };
  const SplitSum split{shared.partial(), shared.arrived(warp), warp};
  if (SPLIT > 1 && lane == 0) split.expect();
  StagedStore staged{p, maps.c, shared.staging(warp / 4), warp};
  Sums sums;
  Ring ring;
  wait_for_previous_kernel();
  if (!walk.find_group()) return;

  do {
    const Tile tile = walk.tile();
    // A warpgroup whose rows are all beyond a short matrix or group only hands the stages back.
    if ((BATCHED || GROUPED) && !SWAPPED && tile.row + warp / 4 * 64 >= walk.end_row) {
      for (int turn = 0; turn < walk.turns; ++turn, ring.advance()) {
        barrier_wait(shared.full(ring.stage), ring.parity);
        __syncwarp();
        release(ring.stage);
      }
      continue;
    }

    int previous = 0;
#pragma unroll 1
    for (int turn = 0; turn < walk.turns; ++turn, ring.advance()) {
      barrier_wait(shared.full(ring.stage), ring.parity);
      multiply_stage(sums, shared, ring.stage, warp / 4, turn > 0);
      wgmma_wait<IN_FLIGHT>();
      if (turn >= IN_FLIGHT) release(IN_FLIGHT ? previous : ring.stage);
      previous = ring.stage;
      if constexpr (DEFERRED) staged.store_part(turn);
    }
    if constexpr (DEFERRED)
      for (int part = walk.turns; part < PARTS; ++part) staged.store_part(part);
    float bias[StagedStore::BIASES];
    if constexpr (STAGED) staged.load_bias(bias, tile);
    wgmma_wait<0>();
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) pin_registers(sums.values[slab]);
    if (IN_FLIGHT) release(previous);

    if constexpr (STAGED) {
      staged.take(sums, bias, tile, walk.end_row);
      // A block with one tile stages it where the operands were, once every warpgroup has finished with those.
      if (!PERSISTENT) asm volatile("bar.sync 4, %0;" ::"n"(32 * CONSUMER_WARPS) : "memory");
      if (!DEFERRED) staged.store_all();
    } else if constexpr (SPLIT > 1) {
      if (REUSES_STAGES) {
        if (lane < SPLIT) barrier_arrive(in_block(shared.drained(), lane * SHARERS + sharer_rank()));
        barrier_wait(shared.drained(), 0);
      }
      split.send(sums);
      split.add_and_store(p, tile);
    } else {
#pragma unroll
      for (int index = 0; index < WARP_FRAGMENTS; ++index) finish_fragment(p, tile, warp, index, fragment_of(sums, index));
    }
  } while (walk.advance());

  if constexpr (DEFERRED) staged.store_all();
  if constexpr (STAGED) staged.finish();
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(THREADS, RESIDENT)
gemm_layer(const __grid_constant__ Product p, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
           const __grid_constant__ TensorMap up, const __grid_constant__ TensorMap c) {
  require_wgmma();
  extern __shared__ __align__(1024) u8 memory[];
  const Shared shared{memory};
  const Maps maps{a, b, up, c};
  const int warp = warp_index();

  const Walk walk{p};

  // One thread with straight code is quickest: the instruction takes one address for a whole warp.
  if (warp == CONSUMER_WARPS && is_elected()) {
    prefetch_map(b);
    prefetch_map(a);
    if (GATED) prefetch_map(up);
#pragma unroll
    for (int stage = 0; stage < STAGES; ++stage) {
      barrier_init(shared.full(stage), 1);
      barrier_init(shared.empty(stage), CONSUMER_WARPS * SHARERS);
    }
    publish_barriers();
  }
  if (SPLIT > 1 && warp < CONSUMER_WARPS && is_elected()) {
    barrier_init(shared.arrived(warp), 1);
    if (REUSES_STAGES && warp == 0) barrier_init(shared.drained(), CONSUMER_WARPS * SPLIT);
    publish_barriers();
  }
  __syncwarp();
  cluster_arrive();

  if (warp >= CONSUMER_WARPS) {
    if constexpr (MOVES_REGISTERS) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(WARPGROUPS == 2 ? 40 : 56));
    if (warp == CONSUMER_WARPS) {
      // Only a multicast touches another block, so without one the loads need not wait for the cluster.
      if (SHARERS > 1) cluster_wait();
      if (is_elected()) produce(walk, shared, maps);
      __syncwarp();
      if (SHARERS == 1) cluster_wait();
    } else {
      if (!GROUPED && warp == CONSUMER_WARPS + 1 && is_elected()) prefetch_first_steps(walk, maps);
      __syncwarp();
      cluster_wait();
    }
  } else {
    if (STAGED && ALIGNED_OUTPUT && threadIdx.x == 0) prefetch_map(c);
    if constexpr (MOVES_REGISTERS) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(WARPGROUPS == 2 ? 232 : 152));
    cluster_wait();
    consume(walk, shared, maps, warp);
  }
}
