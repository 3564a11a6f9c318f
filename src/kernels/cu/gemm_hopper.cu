// Persistent and warp-specialised: each block walks over many tiles. One thread streams them into a ring of stages with
// TMA, while two warpgroups multiply 64 rows each with wgmma, and only barriers in shared memory join them.
// The two blocks of a cluster take neighbouring tiles, and each fetches half of the operand that they share.
//
// Parameters: TILE_N (64, 128, 192 or 256), STAGES, and CLUSTER_M and CLUSTER_N, of which one may be 2.
#include "wgmma.cuh"
#include "hopper_store.cuh"

constexpr int TILE_M = 128, CLUSTER = CLUSTER_M * CLUSTER_N, CONSUMER_WARPS = 8;
constexpr u32 A_BYTES = TILE_M * 128, STAGE_BYTES = (TILE_M + TILE_N) * 128;

struct Shared {
  u32 base;
  __device__ u32 a(int stage) const { return base + stage * STAGE_BYTES; }
  __device__ u32 b(int stage) const { return a(stage) + A_BYTES; }
  __device__ u32 full(int stage) const { return a(STAGES) + CONSUMER_WARPS * STAGING_BYTES + 8 * stage; }
  __device__ u32 empty(int stage) const { return full(STAGES + stage); }
};

// This block's tiles. Groups are runs of rows in A and C, each with a B of its own, and only the device knows their sizes.
struct Walk {
  static constexpr int HEIGHT = TILE_M * CLUSTER_M, WIDTH = TILE_N * CLUSTER_N;
  const Product& p;
  int index = int(blockIdx.x / CLUSTER) - int(gridDim.x / CLUSTER);
  int b_matrix = -1, first_row = 0, end_row = GROUPED ? 0 : p.m;
  Tile tile = {};

  __device__ int tiles() const { return (end_row - first_row + HEIGHT - 1) / HEIGHT * ceil_div(p.n, WIDTH); }

  __device__ bool next() {
    index += gridDim.x / CLUSTER;
    while (GROUPED && index >= tiles()) {
      if (++b_matrix == p.matrices) return false;
      index -= tiles();
      first_row = end_row, end_row = min(max(p.group_ends[b_matrix], end_row), p.m);
    }
    tile = tile_at<HEIGHT, WIDTH>(index, end_row - first_row, p.n);
    tile.row += first_row + blockIdx.x % CLUSTER_M * TILE_M, tile.column += blockIdx.x % CLUSTER_N * TILE_N;
    if (!GROUPED) b_matrix = tile.matrix;
    return b_matrix < p.matrices;
  }

  // What needs no global memory is done before the wait.
  __device__ bool begin() {
    const bool any = !GROUPED && next();
    wait_for_previous_kernel();
    return GROUPED ? next() : any;
  }
};

__device__ inline void prefetch_first_steps(const Product& p, const TensorMap& a, const TensorMap& b) {
  Walk walk{p};
  walk.next();
  for (int step = 0; step < 2; ++step) {
    prefetch_tile<A_K_MAJOR, TILE_M, Sharers<CLUSTER_N>>(a, walk.tile.matrix, walk.tile.row, step);
    prefetch_tile<B_K_MAJOR, TILE_N, Sharers<CLUSTER_M>>(b, walk.b_matrix, walk.tile.column, step);
  }
}

__device__ inline void produce(const Product& p, Shared shared, const TensorMap& a, const TensorMap& b) {
  Ring ring;
  Walk walk{p};
  for (bool more = walk.begin(); more; more = walk.next())
#pragma unroll 1
    for (int step = 0; step < ceil_div(p.k, TILE_K); ++step, ring.advance()) {
      const u32 full = shared.full(ring.stage);
      barrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
      barrier_expect_bytes(full, STAGE_BYTES);
      load_tile<A_K_MAJOR, TILE_M, Sharers<CLUSTER_N>>(shared.a(ring.stage), a, walk.tile.matrix, walk.tile.row, step, full);
      load_tile<B_K_MAJOR, TILE_N, Sharers<CLUSTER_M>>(shared.b(ring.stage), b, walk.b_matrix, walk.tile.column, step, full);
    }
  // Stay until every consumer of the cluster has signalled this block for the last time.
  for (int stage = 0; CLUSTER > 1 && stage < STAGES; ++stage, ring.advance()) barrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
}

__device__ inline void consume(const Product& p, Shared shared, Strip strip, int warp) {
  const int steps = ceil_div(p.k, TILE_K);
  const auto release = [&](int stage) {
    if (strip.lane < CLUSTER) barrier_arrive(in_block(shared.empty(stage), strip.lane));
  };
  float sums[TILE_N / 2], bias[TILE_N / 4];
  Ring ring;
  Walk walk{p};
  for (bool more = walk.begin(); more; more = walk.next()) {
    const Tile tile = walk.tile;
    // A warpgroup whose rows are all beyond the end only hands the stages back.
    if (tile.row + warp / 4 * 64 >= walk.end_row) {
      for (int step = 0; step < steps; ++step, ring.advance()) barrier_wait(shared.full(ring.stage), ring.parity), __syncwarp(), release(ring.stage);
      continue;
    }

    // One batch of wgmma stays in flight while the stage before it is handed back, and the last tile goes out.
    int previous = 0;
    for (int step = 0; step < steps; ++step, ring.advance()) {
      barrier_wait(shared.full(ring.stage), ring.parity);
      wgmma_fence();
      multiply_tiles<A_K_MAJOR, B_K_MAJOR>(sums, shared.a(ring.stage) + warp / 4 * 64 * 128, shared.b(ring.stage), step > 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) release(previous);
      previous = ring.stage;
      strip.store_part(step);
    }
    for (int part = steps; part < PARTS; ++part) strip.store_part(part);
    strip.load_bias(bias, tile.column);
    wgmma_wait<0>();
    pin_registers(sums);
    release(previous);
    strip.take(sums, bias, {tile.matrix, tile.row + 16 * warp, tile.column}, walk.end_row);
  }
#pragma unroll
  for (int part = 0; part < PARTS; ++part) strip.store_part(part);
  if (strip.lane == 0) tma_store_wait<0>();
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(128 + 32 * CONSUMER_WARPS, 1)
gemm_hopper(const __grid_constant__ Product p, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const __grid_constant__ TensorMap c) {
  require_wgmma();
  extern __shared__ __align__(1024) u8 memory[];
  const Shared shared{u32(__cvta_generic_to_shared(memory))};
  const int warp = warp_index();

  if (threadIdx.x < STAGES) {
    barrier_init(shared.full(threadIdx.x), 1);
    barrier_init(shared.empty(threadIdx.x), CONSUMER_WARPS * CLUSTER);
    publish_barriers();
  }
  if (threadIdx.x == 32) {
    prefetch_map(a), prefetch_map(b);
    if (ALIGNED_OUTPUT) prefetch_map(c);
  }
  if (!GROUPED && threadIdx.x == 64) prefetch_first_steps(p, a, b);
  cluster_arrive(), cluster_wait();
  let_next_kernel_start();

  // The producer's warpgroup gives its registers to the consumers.
  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 0) produce(p, shared, a, b);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(p, shared, {p, c, memory + STAGES * STAGE_BYTES + (warp - 4) * STAGING_BYTES}, warp - 4);
  }
}
