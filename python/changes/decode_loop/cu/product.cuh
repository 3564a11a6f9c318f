// A few tokens times a matrix of weights. Blocks share out its rows, and a block's warps share out its columns.
//
// A product is a struct with a Shape, `linear(group)` and `row(group)`, which say where a group's weights lie, and
// `finish`, which is given each sum. It has the residual that is its `input`, or the weights of the `next_norm`.
#pragma once
#include "mail.cuh"
#include "ring.cuh"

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
  uint4 operands[SLABS][TOKENS / 8] = {};

  static INLINE bool has(int chunk, int slab) {
    return INPUTS % CHUNK == 0 || chunk * CHUNK + (slab * WARPS + warp()) * 32 < INPUTS;
  }

  static INLINE const u32* first_operand(const u32* inputs) { return inputs + (warp() * 16 * BATCH + lane() * 4); }

  INLINE void load(const u32* inputs, int batch, int chunk) {
    const u32* from = first_operand(inputs) + chunk * (CHUNK * BATCH / 2);
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab)
#pragma unroll
      for (int i = 0; i < TOKENS / 8; ++i) {
        const bool exists = i / 2 * 16 + lane() / 4 < batch && has(chunk, slab);
        if (!has(chunk, slab)) operands[slab][i] = {};
        load_four_relaxed(operands[slab][i], from + (slab * WARPS * 16 * BATCH + i * 128), exists);
      }
  }

  // Nobody posts the rows of tokens past the batch.
  INLINE u32 highest_word(int batch) const {
    u32 highest = 0;
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      u32 upper = 0, lower = 0;
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab)
#pragma unroll
        for (int i = 2 * tile; i < min(2 * tile + 2, TOKENS / 8); ++i) {
          upper = max(upper, max(operands[slab][i].x, operands[slab][i].z));
          lower = max(lower, max(operands[slab][i].y, operands[slab][i].w));
        }
      highest = max(highest, max(upper, TOKENS == 8 || 16 * tile + 8 + lane() / 4 < batch ? lower : 0));
    }
    return highest;
  }

  INLINE void load_again_if_early(const u32* inputs, int batch, int chunk) {
    if (!__any_sync(ALL_LANES, highest_word(batch) == UNWRITTEN)) return;
    until_posted([&] {
      load(inputs, batch, chunk);
      return highest_word(batch);
    });
  }

  // Returns a word that depends on all of its loads.
  INLINE u32 multiply(float (&sums)[TILES][4], const u16* stage, int chunk) const {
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
    u32 loaded = 0;
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) loaded ^= weights[slab].x;
    return loaded;
  }
};

// An RMS norm scales a whole token by one number, so that can be applied to the product's sums instead of its inputs.
// The warps take the tokens in turn.
struct NormScales {
  float squares[TOKENS / WARPS];

  // Returns the highest word.
  INLINE u32 load(const Residual& residual, int batch) {
    const u32* first = residual.squares[0] + (warp() * HIDDEN_GROUPS + 4 * lane());
    u32 highest = 0;
#pragma unroll
    for (int i = 0; i < TOKENS / WARPS; ++i) {
      squares[i] = 0;
#pragma unroll
      for (int start = 0; start < HIDDEN_GROUPS; start += 128) {
        const bool exists = i * WARPS + warp() < batch && start + 4 * lane() < HIDDEN_GROUPS;
        uint4 four = {};
        load_four_relaxed(four, first + (i * WARPS * HIDDEN_GROUPS + start), exists);
        highest = max(highest, highest_of(four));
        squares[i] += __uint_as_float(four.x) + __uint_as_float(four.y);
        squares[i] += __uint_as_float(four.z) + __uint_as_float(four.w);
      }
    }
    return highest;
  }

  INLINE void share(float epsilon, float peak) const {
#pragma unroll
    for (int i = 0; i < TOKENS / WARPS; ++i) {
      const float scale = rsqrtf(sum_of_lanes<32>(squares[i]) * (1.f / HIDDEN) + epsilon) * peak;
      if (lane() == 0) shared().norm_scales[i * WARPS + warp()] = scale;
    }
  }
};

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
    product.finish(sum);
  }
}

// `norm` counts the norm that comes before or after the product.
template <class Product>
INLINE void multiply(Consumer& consumer, const Product& product, const u32* inputs, int norm) {
  // As many chunks of the inputs are on their way as the registers hold beside the sums.
  constexpr int SPARE_REGISTERS = 128 - 4 * TILES * Product::GROUPS, CHUNK_REGISTERS = SLABS * TOKENS / 2;
  constexpr int AHEAD = lesser(lesser(Product::CHUNKS, 4), greater(1, SPARE_REGISTERS / CHUNK_REGISTERS));
  const Step& step = consumer.step;
  const int first = Product::first_group(), end = Product::end_group();
#pragma unroll 1
  for (int pass = first; pass < end; pass += Product::GROUPS) {
    // What the sums will need is asked for before the wait.
    const int groups = min(Product::GROUPS, end - pass), column = threadIdx.x % Product::COLUMNS;
    Sum sum = {0, pass + column / GROUP_ROWS, column % GROUP_ROWS};
    const int row = product.row(sum.group) + sum.row_in_group;
    sum.exists = column / GROUP_ROWS < groups && row < Product::OUTPUTS;
    const u16* biases = product.linear(sum.group).bias;
    const u16 bias = sum.exists && biases ? biases[row] : 0;
    u16 norm_weight = 0;
    if constexpr (!Product::IS_NORMED) norm_weight = sum.exists ? product.next_norm[row] : 0;

    // Asking for all inputs again and again would crowd L2, so one word for each lane is watched first.
    if (pass == first)
      until_posted([&] {
        const bool exists = lane() / 4 < step.batch && Fragments<Product::INPUTS>::has(0, 0);
        return exists ? load_relaxed(Fragments<Product::INPUTS>::first_operand(inputs)) : 0;
      });
    Fragments<Product::INPUTS> fragments[AHEAD];
    NormScales scales;
    until_posted([&] {
      u32 highest = 0;
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) fragments[i].load(inputs, step.batch, i);
      if constexpr (Product::IS_NORMED)
        if (pass == first) highest = scales.load(product.input, step.batch);
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) highest = max(highest, fragments[i].highest_word(step.batch));
      return highest;
    });

    float sums[Product::GROUPS][TILES][4] = {};
#pragma unroll 1
    for (int start = 0; start < Product::CHUNKS; start += AHEAD)
#pragma unroll
      for (int i = 0; i < AHEAD; ++i) {
        const int chunk = start + i;
        if (chunk >= Product::CHUNKS) break;
        if (start > 0 && pass == first) fragments[i].load_again_if_early(inputs, step.batch, chunk);
#pragma unroll
        for (int group = 0; group < Product::GROUPS; ++group) {
          if (group >= groups) break;
          consumer.release_stage(fragments[i].multiply(sums[group], consumer.take_stage(), chunk));
        }
        if (chunk + AHEAD < Product::CHUNKS) fragments[i].load(inputs, step.batch, chunk + AHEAD);
      }

    if (!Product::IS_NORMED) sum.next_norm_weight = __fdividef(to_float(norm_weight), shared().norm_peaks[norm]);
#pragma unroll
    for (int tile = 0; tile < TILES; ++tile) {
      sync_consumers();
      if (Product::IS_NORMED && pass == first && tile == 0) scales.share(step.epsilon, shared().norm_peaks[norm]);
      finish_tile(step, product, sums, tile, sum, to_float(bias));
    }
  }
}
