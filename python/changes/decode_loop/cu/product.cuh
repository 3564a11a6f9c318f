// A few tokens times a matrix of weights. Blocks share out its rows, and a block's warps share out its columns.
//
// A product is a struct with a Shape, `linear(group)` and `row(group)`, which say where a group's weights lie, and
// `finish`, which is given each sum.
#pragma once
#include "pipeline.cuh"

// With two MATRICES, groups come from each in turn, and a block gets both groups of a pair.
template <int OUTPUTS_, int INPUTS_, bool IS_NORMED_, int MATRICES = 1>
struct Shape {
  static constexpr int OUTPUTS = OUTPUTS_, INPUTS = INPUTS_, CHUNKS = divided_up(INPUTS, CHUNK);
  static constexpr bool IS_NORMED = IS_NORMED_;
  static constexpr int UNITS = divided_up(OUTPUTS, GROUP_ROWS);
  static constexpr int GROUPS = lesser(divided_up(UNITS, BLOCKS) * MATRICES, PASS_GROUPS);
  // A pass's sums for one token, rounded up so that each thread finishes a single column.
  static constexpr int COLUMNS = GROUP_ROWS * (GROUPS > 4 ? 8 : GROUPS > 2 ? 4 : GROUPS);

  static INLINE int first_group() { return blockIdx.x * UNITS / BLOCKS * MATRICES; }
  static INLINE int end_group() { return (blockIdx.x + 1) * UNITS / BLOCKS * MATRICES; }
};

// One sum, as `finish` gets it. Whole warps call `finish`, so that it may shuffle; it stores only what `exists`.
struct Sum {
  int token, group, row_in_group;
  bool exists;
  float value, next_norm_weight;
};

template <class Product>
INLINE void load_weights(Loader& loader, const Product& product) {
  const int end = Product::end_group();
#pragma unroll 1
  for (int pass = Product::first_group(); pass < end; pass += Product::GROUPS)
#pragma unroll 1
    for (int column = 0; column < Product::INPUTS; column += CHUNK)
#pragma unroll 1
      for (int group = pass; group < min(pass + Product::GROUPS, end); ++group) {
        const int width = min(CHUNK, Product::INPUTS - column), row = product.row(group);
        const int rows = Product::OUTPUTS % GROUP_ROWS ? min(GROUP_ROWS, Product::OUTPUTS - row) : GROUP_ROWS;
        const u16* from = product.linear(group).weight + i64(row) * Product::INPUTS + column;
        loader.begin(2 * rows * width);
#pragma unroll
        for (int i = 0; i < GROUP_ROWS; ++i)
          if (i < rows) loader.copy(i * CHUNK_PITCH, from + i * Product::INPUTS, width);
        loader.end();
      }
}

constexpr int TILES = divided_up(TOKENS, 16), SLABS = CHUNK / (32 * WARPS);

// A warp's part of one chunk of the inputs, as slabs of 32 columns.
template <int INPUTS>
struct Fragments {
  uint4 operands[SLABS][TOKENS / 8];

  static INLINE bool has(int chunk, int slab) {
    return INPUTS % CHUNK == 0 || chunk * CHUNK + (slab * WARPS + warp()) * 32 < INPUTS;
  }

  INLINE void load(const u16* inputs, int batch, int chunk) {
    const uint4* from = reinterpret_cast<const uint4*>(inputs + (chunk * CHUNK + warp() * 32) * TOKENS) + lane();
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab)
#pragma unroll
      for (int i = 0; i < TOKENS / 8; ++i) {
        const bool exists = i / 2 * 16 + lane() / 4 < batch && has(chunk, slab);
        operands[slab][i] = exists ? from[(slab * WARPS * TOKENS / 8 + i) * 32] : uint4{};
      }
  }

  INLINE void multiply(float (&sums)[TILES][4], const u16* stage, int chunk) const {
    const uint4* from = reinterpret_cast<const uint4*>(stage + lane() / 4 * CHUNK_PITCH + warp() * 32) + lane() % 4;
    uint4 weights[SLABS];
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) weights[slab] = has(chunk, slab) ? from[slab * WARPS * 4] : uint4{};
    // With one tile, each mma would wait for the one before. Two chains of sums halve that.
    float second[4] = {};
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab)
#pragma unroll
      for (int tile = 0; tile < TILES; ++tile) {
        const uint4 a = operands[slab][2 * tile], b = operands[slab][TOKENS == 8 ? 0 : 2 * tile + 1];
        mma(sums[tile], a.x, a.y, a.z, a.w, weights[slab].x, weights[slab].y);
        mma(TILES == 1 ? second : sums[tile], b.x, b.y, b.z, b.w, weights[slab].z, weights[slab].w);
      }
#pragma unroll
    for (int i = 0; TILES == 1 && i < TILE_TOKENS / 4; ++i) sums[0][i] += second[TOKENS == 8 ? i + 2 : i];
  }
};

// An RMS norm scales a whole token by one number, so that can be applied to the product's sums instead of its inputs.
INLINE void find_norm_scales(const Step& step, int norm) {
  float sums[TOKENS / WARPS] = {};
#pragma unroll
  for (int i = 0; i < TOKENS / WARPS; ++i)
#pragma unroll
    for (int start = 0; start < HIDDEN_GROUPS; start += 128) {
      const int token = i * WARPS + warp(), group = start + 4 * lane();
      const float4* from = reinterpret_cast<const float4*>(step.squares + token * HIDDEN_GROUPS + group);
      const float4 four = token < step.batch && group < HIDDEN_GROUPS ? *from : float4{};
      sums[i] += (four.x + four.y) + (four.z + four.w);
    }
#pragma unroll
  for (int i = 0; i < TOKENS / WARPS; ++i) {
    const float scale = rsqrtf(sum_of_lanes<32>(sums[i]) * (1.f / HIDDEN) + step.epsilon) * shared().norm_peaks[norm];
    if (lane() == 0) shared().norm_scales[i * WARPS + warp()] = scale;
  }
}

// Adds up the warps' sums for one tile of tokens, always in the same order.
template <class Product>
INLINE void finish_tile(const Step& step, const Product& product, const float (&sums)[Product::GROUPS][TILES][4],
                        int tile, Sum sum, float bias) {
  auto& all = shared().product_sums;
#pragma unroll
  for (int group = 0; group < Product::GROUPS; ++group)
#pragma unroll
    for (int half = 0; half < TILE_TOKENS / 8; ++half) {
      float* to = &all[warp()][8 * half + lane() / 4][group * GROUP_ROWS + lane() % 4 * 2];
      *reinterpret_cast<float2*>(to) = {sums[group][tile][2 * half], sums[group][tile][2 * half + 1]};
    }
  sync_consumers();
  const int tokens = min(TILE_TOKENS, step.batch - 16 * tile), column = threadIdx.x % Product::COLUMNS;
  const bool has_column = sum.exists;
#pragma unroll 1
  for (int start = 0; start + 32 * warp() / Product::COLUMNS < tokens; start += CONSUMERS / Product::COLUMNS) {
    const int token = start + threadIdx.x / Product::COLUMNS;
    float total = 0;
#pragma unroll
    for (int from = 0; from < WARPS; ++from) total += all[from][token][column];
    sum.token = 16 * tile + token;
    sum.exists = has_column && token < tokens;
    sum.value = (Product::IS_NORMED ? total * shared().norm_scales[sum.token] : total) + bias;
    product.finish(step, sum);
  }
}

// Waits for the phase before, which makes the inputs. `norm` counts the norm that comes before or after the product.
template <class Product>
INLINE void multiply(Consumer& consumer, const Product& product, const u16* inputs, int norm) {
  // As many chunks of the inputs are on their way as the registers hold beside the sums.
  constexpr int SPARE_REGISTERS = 136 - 4 * TILES * Product::GROUPS, CHUNK_REGISTERS = SLABS * TOKENS / 2;
  constexpr int AHEAD = lesser(lesser(Product::CHUNKS, 4), greater(1, SPARE_REGISTERS / CHUNK_REGISTERS));
  const Step& step = consumer.step;
  const int first = Product::first_group(), end = Product::end_group();
  int pass = first;
#pragma unroll 1
  do {
    // What the sums will need is asked for before the wait.
    const int groups = min(Product::GROUPS, end - pass), column = threadIdx.x % Product::COLUMNS;
    Sum sum = {0, pass + column / GROUP_ROWS, column % GROUP_ROWS};
    const int row = product.row(sum.group) + sum.row_in_group;
    sum.exists = column / GROUP_ROWS < groups && row < Product::OUTPUTS;
    const u16* biases = product.linear(sum.group).bias;
    const u16 bias = sum.exists && biases ? biases[row] : 0;
    u16 norm_weight = 0;
    if constexpr (!Product::IS_NORMED) norm_weight = sum.exists ? product.next_norm[row] : 0;
    if (pass == first) consumer.await_other_blocks();
    if (groups == 0) return;

    Fragments<Product::INPUTS> fragments[AHEAD];
#pragma unroll
    for (int i = 0; i < AHEAD; ++i) fragments[i].load(inputs, step.batch, i);
    if (Product::IS_NORMED && pass == first) find_norm_scales(step, norm);

    float sums[Product::GROUPS][TILES][4] = {};
#pragma unroll 1
    for (int start = 0; start < Product::CHUNKS; start += AHEAD)
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) {
        const int chunk = start + i;
        if (chunk >= Product::CHUNKS) break;
#pragma unroll
        for (int group = 0; group < Product::GROUPS; ++group) {
          if (group >= groups) break;
          fragments[i].multiply(sums[group], consumer.take_stage(), chunk);
          consumer.release_stage();
        }
        if (chunk + AHEAD < Product::CHUNKS) fragments[i].load(inputs, step.batch, chunk + AHEAD);
      }

    if (!Product::IS_NORMED) sum.next_norm_weight = __fdividef(to_float(norm_weight), shared().norm_peaks[norm]);
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      if (tile > 0 || pass > first) sync_consumers();
      finish_tile(step, product, sums, tile, sum, to_float(bias));
    }
    pass += Product::GROUPS;
  } while (pass < end);
}
