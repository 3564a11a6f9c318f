// Tensor cores as every card from sm_80 on has them: a warp loads fragments with ldmatrix and multiplies 16 × 8 outputs
// at a time with mma.sync.
//
// A tile in shared memory is rows of 128 bytes. K-major, a row is one m or n; otherwise, for 16-bit types only, it is
// 64 of them at one k. Its 16-byte chunks are swizzled by the row's number, so that 8 rows never share a bank.
//
// Parameters: TILE_M, TILE_N, WARP_M, WARP_N.
#pragma once
#include "product.cuh"

constexpr int TILE_K = 128 / sizeof(Input), THREADS = 32 * (TILE_M / WARP_M) * (TILE_N / WARP_N);
constexpr u32 A_BYTES = TILE_M * 128, STAGE_BYTES = (TILE_M + TILE_N) * 128;

__device__ inline u32 swizzled(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

// Calls copy(offset in the tile, source, whether the source exists) for this thread's chunks of one tile.
template <int SIDE, bool K_MAJOR, class Copy>
__device__ inline void for_chunks(Operand<K_MAJOR> operand, int start, int first_depth, Copy copy) {
  const int row = threadIdx.x / 8, chunk = threadIdx.x % 8, along = chunk * 16 / sizeof(Input);
  const int index = start + (K_MAJOR ? row : along), depth = first_depth + (K_MAJOR ? along : row);
  const u8* const first = computed_here(operand.at(index, depth));
  const int indices_left = computed_here(operand.extent - index), depth_left = operand.k - depth;
#pragma unroll
  for (int down = 0; down < SIDE; down += THREADS / 8) {
    const int further = K_MAJOR ? down : down / 64 * 64, deeper = K_MAJOR ? 0 : down % 64;
    copy(down * 128 + swizzled(row, chunk), first + (operand.at(further, deeper) - operand.base), further < indices_left && deeper < depth_left);
  }
}

// 16 of m or n, from `index`, by the 32 bytes of k that `slice` names.
template <bool K_MAJOR>
__device__ inline void load_fragment(u32 (&r)[4], u32 tile, int index, int slice) {
  const int lane = threadIdx.x % 32;
  if constexpr (K_MAJOR)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(tile + index * 128 + swizzled(lane % 16, 2 * slice + lane / 16)) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(tile + (index / 64 * 64 + 16 * slice) * 128 + swizzled(lane / 16 * 8 + lane % 8, index % 64 / 8 + lane / 8 % 2)) : "memory");
#if INPUT == TYPE_TF32
  // The tensor core would drop the low 13 bits without rounding.
#pragma unroll
  for (int i = 0; i < 4; ++i) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r[i]) : "f"(__uint_as_float(r[i])));
#endif
}

#if INPUT == TYPE_BF16
#define MMA_SHAPE "m16n8k16.row.col.f32.bf16.bf16"
#elif INPUT == TYPE_FP16
#define MMA_SHAPE "m16n8k16.row.col.f32.f16.f16"
#elif INPUT == TYPE_TF32
#define MMA_SHAPE "m16n8k8.row.col.f32.tf32.tf32"
#else
#define MMA_SHAPE "m16n8k32.row.col.f32.e4m3.e4m3"
#endif

__device__ inline void mma(float (&d)[4], const u32 (&a)[4], u32 b_low, u32 b_high) {
  asm volatile("mma.sync.aligned." MMA_SHAPE ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
}

// One warp's part of the block's tile.
struct WarpTile {
  struct Fragments { u32 a[WARP_M / 16][4], b[WARP_N / 16][4]; };
  const int top = threadIdx.x / 32 / (TILE_N / WARP_N) * WARP_M, left = threadIdx.x / 32 % (TILE_N / WARP_N) * WARP_N;
  float sums[WARP_M / 16][WARP_N / 8][4] = {};

  __device__ void load(Fragments& into, u32 stage, int slice) const {
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i) load_fragment<A_K_MAJOR>(into.a[i], stage, top + 16 * i, slice);
#pragma unroll
    for (int j = 0; j < WARP_N / 16; ++j) load_fragment<B_K_MAJOR>(into.b[j], stage + A_BYTES, left + 16 * j, slice);
  }

  __device__ void multiply(const Fragments& f) {
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i)
#pragma unroll
      for (int j = 0; j < WARP_N / 8; ++j) mma(sums[i][j], f.a[i], f.b[j / 2][j % 2], f.b[j / 2][j % 2 + 2]);
  }

  __device__ void store(const Product& p, Tile tile) const {
#pragma unroll
    for (int i = 0; i < WARP_M / 16; ++i)
#pragma unroll
      for (int j = 0; j < WARP_N / 8; ++j) store_fragment(p, tile.matrix, tile.row + top + 16 * i, tile.column + left + 8 * j, sums[i][j]);
  }
};
