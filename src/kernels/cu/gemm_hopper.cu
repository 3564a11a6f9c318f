// C[m,n] = A[m,k] × B[n,k]ᵀ in bf16 on Hopper. Persistent and warp-specialised: one thread streams tiles
// into a ring of stages with TMA, while two warpgroups multiply 64 rows each with wgmma.
// The blocks of a cluster take neighbouring rows and share each tile of B.
//
// Parameters: TILE_N (64, 128, 192 or 256), STAGES, CLUSTER (1 or 2).
#include "hopper.cuh"

constexpr int TILE_M = 128, TILE_K = 64;
constexpr int CONSUMER_WARPS = 8;
constexpr u32 A_BYTES = TILE_M * 128, B_BYTES = TILE_N * 128, STAGE_BYTES = A_BYTES + B_BYTES;
// Each consumer warp stores its 16 rows through two buffers of 64 columns.
constexpr u32 STORE_BYTES = 16 * 128;
// Tiles are walked down bands of this many rows, so that the blocks running together share operands in L2.
constexpr int BAND_ROWS = 2048;

struct Shared {
  u32 base;
  __device__ u32 a(int stage) const { return base + stage * STAGE_BYTES; }
  __device__ u32 b(int stage) const { return a(stage) + A_BYTES; }
  __device__ u32 store(int warp, int buffer) const { return a(STAGES) + (2 * warp + buffer) * STORE_BYTES; }
  __device__ u32 full(int stage) const { return store(CONSUMER_WARPS, 0) + 8 * stage; }
  __device__ u32 empty(int stage) const { return full(STAGES + stage); }
};

// A place in the ring. It carries over from tile to tile.
struct Ring {
  int stage = 0;
  u32 parity = 0;
  __device__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

struct Tiles {
  int down, across, steps;
  __device__ int count() const { return down * across; }
  __device__ void locate(int tile, int& row, int& column) const {
    constexpr int BAND = BAND_ROWS / (TILE_M * CLUSTER);
    const int top = tile / (BAND * across) * BAND, height = min(BAND, down - top), within = tile - top * across;
    row = ((top + within % height) * CLUSTER + cluster_rank()) * TILE_M;
    column = within / height * TILE_N;
  }
};

__device__ inline void produce(Shared shared, Tiles tiles, const TensorMap& a, const TensorMap& b) {
  constexpr int B_ROWS_EACH = TILE_N / CLUSTER;
  const u32 rank = cluster_rank();
  Ring ring;
  for (int tile = blockIdx.x / CLUSTER; tile < tiles.count(); tile += gridDim.x / CLUSTER) {
    int row, column;
    tiles.locate(tile, row, column);
    for (int step = 0; step < tiles.steps; ++step, ring.advance()) {
      const u32 full = shared.full(ring.stage);
      barrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
      barrier_expect_bytes(full, STAGE_BYTES);
      tma_load<1>(shared.a(ring.stage), a, step * TILE_K, row, full);
      tma_load<CLUSTER>(shared.b(ring.stage) + rank * B_ROWS_EACH * 128, b, step * TILE_K, column + rank * B_ROWS_EACH, full);
    }
  }
  // Stay until every consumer of the cluster has signalled this block for the last time.
  for (int stage = 0; stage < STAGES; ++stage, ring.advance()) barrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
}

// Rounds a warp's 16 rows to bf16 and hands them to TMA, which clips them at the matrix's edge.
__device__ inline void store_rows(Shared shared, const float (&sums)[TILE_N / 2], const TensorMap& c, int warp, int row, int column, int& buffer) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int slab = 0; slab < TILE_N / 64; ++slab, buffer ^= 1) {
    if (lane == 0) tma_store_wait<1>();
    __syncwarp();
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const float* d = sums + 32 * slab + 8 * part;
      const u32 swizzled = (2 * part + lane / 16) ^ (lane % 8);
      store_matrices(shared.store(warp, buffer) + lane % 16 * 128 + 16 * swizzled,
                     pack_bf16(d[0], d[1]), pack_bf16(d[2], d[3]), pack_bf16(d[4], d[5]), pack_bf16(d[6], d[7]));
    }
    fence_for_tma();
    __syncwarp();
    if (lane == 0) tma_store(c, column + 64 * slab, row + 16 * warp, shared.store(warp, buffer));
  }
}

__device__ inline void consume(Shared shared, Tiles tiles, const TensorMap& c, int warp) {
  const int lane = threadIdx.x % 32;
  const auto release = [&](int stage) {
    if (lane < CLUSTER) barrier_arrive_at(shared.empty(stage), lane);
  };
  float sums[TILE_N / 2];
  Ring ring;
  int buffer = 0;
  for (int tile = blockIdx.x / CLUSTER; tile < tiles.count(); tile += gridDim.x / CLUSTER) {
    // One batch of wgmma stays in flight while the stage before it is handed back.
    int previous = 0;
    for (int step = 0; step < tiles.steps; ++step, ring.advance()) {
      barrier_wait(shared.full(ring.stage), ring.parity);
      const u64 a = tile_descriptor(shared.a(ring.stage) + warp / 4 * 64 * 128), b = tile_descriptor(shared.b(ring.stage));
      wgmma_fence();
#pragma unroll
      for (int slice = 0; slice < TILE_K / 16; ++slice) wgmma(sums, a + 2 * slice, b + 2 * slice, step > 0 || slice > 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) release(previous);
      previous = ring.stage;
    }
    int row, column;
    tiles.locate(tile, row, column);
    wgmma_wait<0>();
    pin_registers(sums);
    release(previous);
    store_rows(shared, sums, c, warp, row, column, buffer);
  }
  if (lane == 0) tma_store_wait<0>();
}

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(128 + 32 * CONSUMER_WARPS, 1)
gemm_hopper(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, const __grid_constant__ TensorMap c, int m, int n, int k) {
  extern __shared__ __align__(1024) unsigned char memory[];
  const Shared shared{u32(__cvta_generic_to_shared(memory))};
  const Tiles tiles{(m - 1) / (TILE_M * CLUSTER) + 1, (n - 1) / TILE_N + 1, (k - 1) / TILE_K + 1};
  // The shuffle tells the compiler that a warp's lanes agree, which keeps addresses in uniform registers.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      barrier_init(shared.full(stage), 1);
      barrier_init(shared.empty(stage), CONSUMER_WARPS * CLUSTER);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  cluster_sync();

  // The producer's warpgroup gives its registers to the consumers.
  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 0) produce(shared, tiles, a, b);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(shared, tiles, c, warp - 4);
  }
}
