// Each thread keeps THREAD_M × 8 outputs in registers, so that a value from shared memory is used 8 times or more and
// the fp32 pipe sets the pace. The next tiles are fetched while these are multiplied. This is the kernel for fp32,
// and for every type on a card without the tensor-core instructions.
//
// Parameters: TILE_M, TILE_N, TILE_K (8 or 16), THREAD_M (4, 8 or 16), RESIDENT (blocks on an SM).
#include "product.cuh"

constexpr int THREAD_N = 8, WARP_M = 4 * THREAD_M, WARP_N = 8 * THREAD_N;
constexpr int THREADS = TILE_M * TILE_N / (THREAD_M * THREAD_N);

struct alignas(4 * sizeof(Input)) Quad { Input values[4]; };

// Moves an operand's tile from global memory, through registers, into shared memory with k outermost.
template <bool K_MAJOR, int SIDE>
struct Mover {
  static constexpr int QUADS = SIDE * TILE_K / 4 / THREADS;
  // The padding lets the two halves of a warp transpose into different banks.
  using Shared = float[TILE_K][SIDE + 4];
  const u8* from[QUADS];
  Quad quads[QUADS];
  i64 stride;

  __device__ static int index(int quad) { const int i = quad * THREADS + threadIdx.x; return K_MAJOR ? i / 2 % SIDE : i * 4 % SIDE; }
  __device__ static int depth(int quad) { const int i = quad * THREADS + threadIdx.x; return K_MAJOR ? i % 2 * 4 + i / (2 * SIDE) * 8 : i * 4 / SIDE; }

  // Beyond the edge in m or n any value will do, since those outputs are dropped.
  __device__ Mover(Operand<K_MAJOR> operand, int start) : stride(operand.at(0, TILE_K) - operand.at(0, 0)) {
#pragma unroll
    for (int quad = 0; quad < QUADS; ++quad) from[quad] = operand.at(start + index(quad) < operand.extent ? start + index(quad) : 0, depth(quad));
  }

  __device__ void fetch(int depth_left) {
#pragma unroll
    for (int quad = 0; quad < QUADS; ++quad) {
      quads[quad] = depth(quad) < depth_left ? *reinterpret_cast<const Quad*>(from[quad]) : Quad{};
      from[quad] += stride;
    }
  }

  __device__ void put(Shared& to) const {
#pragma unroll
    for (int quad = 0; quad < QUADS; ++quad) {
      float v[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) v[i] = to_float<INPUT>(quads[quad].values[i]);
      if constexpr (K_MAJOR) {
#pragma unroll
        for (int i = 0; i < 4; ++i) to[depth(quad) + i][index(quad)] = v[i];
      } else {
        *reinterpret_cast<float4*>(&to[depth(quad)][index(quad)]) = {v[0], v[1], v[2], v[3]};
      }
    }
  }
};

// A thread's values come in fours, GAP apart, so that a warp's 16-byte loads are contiguous.
template <int GAP, int COUNT>
__device__ inline void load_values(float (&values)[COUNT], const float* from) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 4) {
    const float4 four = *reinterpret_cast<const float4*>(from + i / 4 * GAP);
    values[i] = four.x, values[i + 1] = four.y, values[i + 2] = four.z, values[i + 3] = four.w;
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) gemm_registers(const Product p) {
  using MoverA = Mover<A_K_MAJOR, TILE_M>;
  using MoverB = Mover<B_K_MAJOR, TILE_N>;
  struct Stage { MoverA::Shared a; MoverB::Shared b; };
  extern __shared__ __align__(16) u8 memory[];
  Stage* stages = reinterpret_cast<Stage*>(memory);

  const Tile tile = tile_at<TILE_M, TILE_N>(blockIdx.x, p.m, p.n);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  // Each pair of lanes shares its columns, which halves the passes that a 16-byte load takes.
  const int top = warp / (TILE_N / WARP_N) * WARP_M + (lane / 16 * 2 + lane % 2) * 4;
  const int left = warp % (TILE_N / WARP_N) * WARP_N + lane / 2 % 8 * 4;
  MoverA mover_a(operand_a(p, tile.matrix), tile.row);
  MoverB mover_b(operand_b(p, tile.matrix), tile.column);

  float sums[THREAD_M][THREAD_N] = {}, a[2][THREAD_M], b[2][THREAD_N];
  mover_a.fetch(p.k), mover_b.fetch(p.k);
  mover_a.put(stages[0].a), mover_b.put(stages[0].b);
  __syncthreads();
  load_values<16>(a[0], &stages[0].a[0][top]), load_values<32>(b[0], &stages[0].b[0][left]);

  for (int depth_left = p.k, stage = 0; depth_left > 0; depth_left -= TILE_K) {
    mover_a.fetch(depth_left - TILE_K), mover_b.fetch(depth_left - TILE_K);
#pragma unroll
    for (int depth = 0; depth < TILE_K; ++depth) {
      // The values for the next depth are loaded before this one's arithmetic, across the change of stage too.
      const int next = (depth + 1) % TILE_K;
      if (next == 0) {
        stage ^= 1;
        mover_a.put(stages[stage].a), mover_b.put(stages[stage].b);
        __syncthreads();
      }
      load_values<16>(a[next % 2], &stages[stage].a[next][top]), load_values<32>(b[next % 2], &stages[stage].b[next][left]);
#pragma unroll
      for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
        for (int turn = 0; turn < THREAD_N; ++turn) {
          // Back and forth, so that every multiply reuses an operand of the one before it.
          const int j = i % 2 ? THREAD_N - 1 - turn : turn;
          sums[i][j] += a[depth % 2][i] * b[depth % 2][j];
        }
    }
  }

#pragma unroll
  for (int i = 0; i < THREAD_M; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_N; j += 2)
      store_pair(p, tile.matrix, tile.row + top + i / 4 * 16 + i % 4, tile.column + left + j / 4 * 32 + j % 4, sums[i][j], sums[i][j + 1]);
}
