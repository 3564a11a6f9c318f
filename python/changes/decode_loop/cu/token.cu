// From a token to the next one's logits, for a whole model of the Llama family, in one launch with a block on each SM.
//
// A layer has five phases, and the blocks wait for each other between them: queries, keys and values; attention; its
// output; gate and up; down. Each block's loader keeps streaming weights and cached keys into shared memory through
// those waits (pipeline.cuh), so the memory seldom rests. Sums are in fp32 and in a fixed order, as is the residual.
//
// Parameters: IS_BF16 (or else fp16), LAYERS, HIDDEN, INTERMEDIATE, VOCABULARY, HEADS, KV_HEADS, HEAD_SIZE, TOKENS (the
// largest batch), BLOCKS, SHARED_BYTES and STAGES_IN_FLIGHT.
#include "attention.cuh"
#include "product.cuh"

struct QueriesKeysValues : Shape<QKV_WIDTH, HIDDEN, true> {
  const Layer& layer;

  INLINE const Linear& linear(int group) const {
    const int column = group * GROUP_ROWS;
    return column < QUERY_WIDTH ? layer.query : column < QUERY_WIDTH + KEY_WIDTH ? layer.key : layer.value;
  }

  INLINE int row(int group) const {
    const int column = group * GROUP_ROWS;
    return column < QUERY_WIDTH ? column : (column - QUERY_WIDTH) % KEY_WIDTH;
  }

  INLINE void finish(const Step& step, const Sum& sum) const {
    if (sum.exists) step.qkv[sum.token * QKV_WIDTH + sum.group * GROUP_ROWS + sum.row_in_group] = sum.value;
  }
};

// Adds to the residual, and does the part of the next norm that needs no other block's columns.
template <int INPUTS>
struct IntoResidual : Shape<HIDDEN, INPUTS, false> {
  const Linear& weights;
  const u16* next_norm;

  INLINE const Linear& linear(int) const { return weights; }
  INLINE int row(int group) const { return group * GROUP_ROWS; }

  static INLINE void finish(const Step& step, const Sum& sum) {
    const int own_column = (sum.group - IntoResidual::first_group()) * GROUP_ROWS + sum.row_in_group;
    const float value = sum.exists ? shared().residual[sum.token][own_column] += sum.value : 0;
    const float squares = sum_of_lanes<GROUP_ROWS>(value * value);
    if (!sum.exists) return;
    const int column = sum.group * GROUP_ROWS + sum.row_in_group;
    step.weighted[input_index(sum.token, column)] = to_half(value * sum.next_norm_weight);
    if (sum.row_in_group == 0) step.squares[sum.token * HIDDEN_GROUPS + sum.group] = squares;
  }
};

using AttentionOutput = IntoResidual<QUERY_WIDTH>;
using Down = IntoResidual<INTERMEDIATE>;

struct GateAndUp : Shape<INTERMEDIATE, HIDDEN, true, 2> {
  const Layer& layer;

  INLINE const Linear& linear(int group) const { return group % 2 ? layer.up : layer.gate; }
  INLINE int row(int group) const { return group / 2 * GROUP_ROWS; }

  INLINE void finish(const Step& step, const Sum& sum) const {
    const float gate = sum.value, up = __shfl_xor_sync(ALL_LANES, sum.value, GROUP_ROWS);
    const int column = row(sum.group) + sum.row_in_group;
    if (sum.exists && sum.group % 2 == 0)
      step.activated[input_index(sum.token, column)] = to_half(__fdividef(gate, 1 + expf(-gate)) * up);
  }
};

struct Head : Shape<VOCABULARY, HIDDEN, true> {
  const Linear& weights;

  INLINE const Linear& linear(int) const { return weights; }
  INLINE int row(int group) const { return group * GROUP_ROWS; }

  INLINE void finish(const Step& step, const Sum& sum) const {
    if (sum.exists) step.logits[sum.token * VOCABULARY + row(sum.group) + sum.row_in_group] = sum.value;
  }
};

INLINE void embed(const Step& step) {
  const int first = Down::first_group(), columns = (Down::end_group() - first) * GROUP_ROWS;
  for (int start = 32 * warp(); start < step.batch * columns; start += CONSUMERS) {
    const int i = start + lane();
    Sum sum = {i / columns, first + i % columns / GROUP_ROWS, i % GROUP_ROWS, i < step.batch * columns};
    if (sum.exists) {
      const u64 word = step.tokens[sum.token];
      const int column = sum.group * GROUP_ROWS + sum.row_in_group;
      if (word >= VOCABULARY) fail();
      shared().residual[sum.token][i % columns] = 0;
      sum.value = to_float(step.embedding[word * HIDDEN + column]);
      sum.next_norm_weight = __fdividef(to_float(shared().layers[0].attention_norm[column]), shared().norm_peaks[0]);
    }
    Down::finish(step, sum);
  }
}

INLINE void load_all(const Step& step) {
  Loader loader;
#pragma unroll 1
  for (const Layer& layer : shared().layers) {
    load_weights(loader, QueriesKeysValues{{}, layer});
    load_cache(loader, step, layer);
    load_weights(loader, AttentionOutput{{}, layer.output});
    load_weights(loader, GateAndUp{{}, layer});
    load_weights(loader, Down{{}, layer.down});
  }
  load_weights(loader, Head{{}, step.head});
}

INLINE void compute_all(const Step& step) {
  Consumer consumer{step};
  embed(step);
  consumer.end_phase();
#pragma unroll 1
  for (int i = 0; i < LAYERS; ++i) {
    const Layer& layer = shared().layers[i];
    const u16* next_norm = i + 1 < LAYERS ? shared().layers[i + 1].attention_norm : step.final_norm;
    multiply(consumer, QueriesKeysValues{{}, layer}, step.weighted, 2 * i);
    consumer.end_phase();
    attend(consumer, layer);
    consumer.end_phase();
    multiply(consumer, AttentionOutput{{}, layer.output, layer.mlp_norm}, step.attended, 2 * i + 1);
    consumer.end_phase();
    multiply(consumer, GateAndUp{{}, layer}, step.weighted, 2 * i + 1);
    consumer.end_phase();
    multiply(consumer, Down{{}, layer.down, next_norm}, step.activated, 2 * i + 2);
    consumer.end_phase();
  }
  multiply(consumer, Head{{}, step.head}, step.weighted, 2 * LAYERS);
  consumer.end_last_phase();
}

// The loader has a warpgroup to itself, which can then give its registers to the consumers.
constexpr int THREADS = CONSUMERS + 128;

extern "C" __global__ void __launch_bounds__(THREADS, 1) next_logits(const __grid_constant__ Step step) {
  for (int i = threadIdx.x; i < LAYERS * sizeof(Layer) / sizeof(u64); i += THREADS)
    reinterpret_cast<u64*>(shared().layers)[i] = reinterpret_cast<const u64*>(step.layers)[i];
  for (int i = threadIdx.x; i <= 2 * LAYERS; i += THREADS) shared().norm_peaks[i] = step.norm_peaks[i];
  if (threadIdx.x < step.batch) {
    shared().first_keys[threadIdx.x] = step.first_keys[threadIdx.x];
    shared().positions[threadIdx.x] = step.length + step.position_shifts[threadIdx.x];
  }
  if (threadIdx.x < STAGES) {
    barrier_init(&shared().full[threadIdx.x], 1);
    barrier_init(&shared().empty[threadIdx.x], WARPS);
    publish_barriers();
  }
  __syncthreads();

  const int role = __shfl_sync(ALL_LANES, warp(), 0);
  if (role >= WARPS) {
    lower_registers<40>();
    if (role == WARPS && is_elected()) load_all(step);
  } else {
    raise_registers<232>();
    compute_all(step);
  }
}
