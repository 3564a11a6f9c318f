// A product with few rows, as in decoding, is the streaming of its weights, B. Three things keep that stream full:
// - The operands are swapped. B takes wgmma's 64 fixed rows, and the tokens take the side that can be as small as 8.
// - The blocks of a cluster split k, and add their sums through each other's shared memory, in a fixed order.
// - A block starts while the kernel before it still runs. Where B is constant, it fills its stages with B meanwhile.
//
// Parameters: TILE_M (8 to 128 tokens), TILE_N (64 or 128), STAGES, DEPTH (steps in a stage), SPLIT (1 to 8), CONSTANT_B.
#include "wgmma.cuh"

constexpr u32 B_BYTES = TILE_N * 128, STEP_BYTES = (TILE_M + TILE_N) * 128;
// A fragment is a warp's sums for 16 columns of 8 tokens. The blocks of a cluster own the tile's fragments in turn.
constexpr int SLABS = TILE_N / 64, FRAGMENTS = TILE_N / 16 * (TILE_M / 8), OWNED = (FRAGMENTS - 1) / SPLIT + 1;

struct Shared {
  u8 stages[STAGES][DEPTH][STEP_BYTES];
  u64 full[STAGES], empty[STAGES], summed;
  float4 partial[SPLIT > 1 ? SPLIT * OWNED * 32 : 1];  // by source block, then fragment, then lane
};

__device__ inline u32 address_of(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__device__ inline void store_swapped(const Product& p, Tile tile, int fragment, float4 sums) {
  const int lane = threadIdx.x % 32;
  const int row = tile.row + fragment / (TILE_N / 16) * 8 + lane % 4 * 2, column = tile.column + fragment % (TILE_N / 16) * 16 + lane / 4;
  store_one(p, 0, row, column, sums.x), store_one(p, 0, row, column + 8, sums.z);
  store_one(p, 0, row + 1, column, sums.y), store_one(p, 0, row + 1, column + 8, sums.w);
}

// The loops stay rolled: in a kernel this short, fetching its own instructions is a large part of the time.
__device__ inline void produce(Shared& shared, const TensorMap& a, const TensorMap& b, Tile tile, int first, int count) {
  const auto load_b = [&](int stage, int turn) {
    barrier_expect_bytes(address_of(&shared.full[stage]), DEPTH * STEP_BYTES);
    for (int i = 0; i < DEPTH; ++i)
      load_tile<B_K_MAJOR, TILE_N>(address_of(shared.stages[stage][i]), b, 0, tile.column, (first + turn) * DEPTH + i, address_of(&shared.full[stage]), EVICT_FIRST);
  };
  prefetch_map(a), prefetch_map(b);
  const int early = CONSTANT_B ? min(STAGES, count) : 0;
#pragma unroll 1
  for (int turn = 0; turn < early; ++turn) load_b(turn, turn);
  let_next_kernel_start();
  wait_for_previous_kernel();

  Ring ring;
#pragma unroll 1
  for (int turn = 0; turn < count; ++turn, ring.advance()) {
    if (turn >= early) barrier_wait(address_of(&shared.empty[ring.stage]), ring.parity ^ 1), load_b(ring.stage, turn);
    for (int i = 0; i < DEPTH; ++i)
      load_tile<true, TILE_M>(address_of(shared.stages[ring.stage][i]) + B_BYTES, a, 0, tile.row, (first + turn) * DEPTH + i, address_of(&shared.full[ring.stage]));
  }
}

__device__ inline void consume(const Product& p, Shared& shared, Tile tile, int count, int warp) {
  const int lane = threadIdx.x % 32, rank = blockIdx.x % SPLIT;
  float sums[SLABS][TILE_M / 2];
  Ring ring;
#pragma unroll 1
  for (int turn = 0; turn < count; ++turn, ring.advance()) {
    barrier_wait(address_of(&shared.full[ring.stage]), ring.parity);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < DEPTH * SLABS; ++i) {
      const u32 step = address_of(shared.stages[ring.stage][i / SLABS]);
      multiply_tiles<B_K_MAJOR, true>(sums[i % SLABS], step + i % SLABS * 64 * 128, step + B_BYTES, turn > 0 || i >= SLABS);
    }
    wgmma_commit();
    // Handing the stage back at once matters more than keeping the tensor cores busy.
    wgmma_wait<0>();
    if (lane == 0) barrier_arrive(in_block(address_of(&shared.empty[ring.stage]), rank));
  }

  // Every block of the cluster has started, so its shared memory can be written.
  if (SPLIT > 1) cluster_wait();
#pragma unroll
  for (int slab = 0; slab < SLABS; ++slab) {
    pin_registers(sums[slab]);
#pragma unroll
    for (int i = 0; i < TILE_M / 8; ++i) {
      const float* d = sums[slab] + 4 * i;
      const u32 fragment = (i * SLABS + slab) * 4 + warp;
      if constexpr (SPLIT == 1) store_swapped(p, tile, fragment, {d[0], d[1], d[2], d[3]});
      else
        asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
                     ::"r"(in_block(address_of(&shared.partial[(rank * OWNED + fragment / SPLIT) * 32 + lane]), fragment % SPLIT)),
                     "f"(d[0]), "f"(d[1]), "f"(d[2]), "f"(d[3]), "r"(in_block(address_of(&shared.summed), fragment % SPLIT)) : "memory");
    }
  }
}

__device__ inline void add_partial_sums(const Product& p, Shared& shared, Tile tile, int warp) {
  const int lane = threadIdx.x % 32, rank = blockIdx.x % SPLIT;
  barrier_wait(address_of(&shared.summed), 0);
#pragma unroll 1
  for (int owned = warp; owned * SPLIT + rank < FRAGMENTS; owned += 4) {
    float4 total = {};
#pragma unroll
    for (int source = 0; source < SPLIT; ++source) {
      const float4 part = shared.partial[(source * OWNED + owned) * 32 + lane];
      total.x += part.x, total.y += part.y, total.z += part.z, total.w += part.w;
    }
    store_swapped(p, tile, owned * SPLIT + rank, total);
  }
}

// k must fill at least SPLIT stages.
extern "C" __global__ void __cluster_dims__(SPLIT, 1, 1) __launch_bounds__(160)
gemm_skinny(const __grid_constant__ Product p, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b) {
  require_wgmma();
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Tile tile = tile_at<TILE_M, TILE_N>(blockIdx.x / SPLIT, p.m, p.n);
  const int warp = warp_index(), rank = blockIdx.x % SPLIT, turns = ceil_div(p.k, DEPTH * TILE_K);
  const int first = turns * rank / SPLIT, count = turns * (rank + 1) / SPLIT - first;

  if (threadIdx.x < STAGES) {
    barrier_init(address_of(&shared.full[threadIdx.x]), 1);
    barrier_init(address_of(&shared.empty[threadIdx.x]), 4);
    if (SPLIT > 1 && threadIdx.x == 0) {
      barrier_init(address_of(&shared.summed), 1);
      barrier_expect_bytes(address_of(&shared.summed), (FRAGMENTS + SPLIT - 1 - rank) / SPLIT * SPLIT * 32 * sizeof(float4));
    }
    publish_barriers();
  }
  __syncthreads();
  if (SPLIT > 1) cluster_arrive();

  if (warp == 4) {
    if (threadIdx.x % 32 == 0) produce(shared, a, b, tile, first, count);
    __syncwarp();
    if (SPLIT > 1) cluster_wait();
  } else {
    wait_for_previous_kernel();
    consume(p, shared, tile, count, warp);
    if (SPLIT > 1) add_partial_sums(p, shared, tile, warp);
  }
}
