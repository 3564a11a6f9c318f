// From a token to the next one's logits, for a whole model of the Llama family, in one launch with a block on each SM.
//
// A layer has five phases, each of which waits for what other blocks made in the one before (mail.cuh): queries, keys
// and values; attention; its output; gate and up; down. A block's loader keeps streaming weights and cached keys into
// shared memory through those waits (ring.cuh), so the memory seldom rests. Sums are in fp32 and in a fixed order, as
// is the residual.
//
// Parameters: IS_BF16 (or else fp16), LAYERS, HIDDEN, INTERMEDIATE, VOCABULARY, HEADS, KV_HEADS, HEAD_SIZE, BATCH (the
// largest), MAIL_WORDS, BLOCKS, SHARED_BYTES and STAGES_IN_FLIGHT.
#include "attention.cuh"
#include "product.cuh"

struct QueriesKeysValues : Shape<QKV_WIDTH, HIDDEN, true> {
  const Layer& layer;
  const Residual& input;
  Mail& mail;

  INLINE const Linear& linear(int group) const {
    const int column = group * GROUP_ROWS;
    return column < QUERY_WIDTH ? layer.query : column < QUERY_WIDTH + KEY_WIDTH ? layer.key : layer.value;
  }

  INLINE int row(int group) const {
    const int column = group * GROUP_ROWS;
    return column < QUERY_WIDTH ? column : (column - QUERY_WIDTH) % KEY_WIDTH;
  }

  INLINE void finish(const Sum& sum) const {
    if (sum.exists) post(&mail.qkv[sum.token][sum.group * GROUP_ROWS + sum.row_in_group], sum.value);
  }
};

// Adds to the residual, and does the part of the next norm that needs no other block's columns.
template <int INPUTS>
struct IntoResidual : Shape<HIDDEN, INPUTS, false> {
  const Linear& weights;
  const u16* next_norm;
  Residual& output;

  INLINE const Linear& linear(int) const { return weights; }
  INLINE int row(int group) const { return group * GROUP_ROWS; }

  INLINE void finish(const Sum& sum) const {
    const int own_column = (sum.group - IntoResidual::first_group()) * GROUP_ROWS + sum.row_in_group;
    const float value = sum.exists ? shared().residual[sum.token][own_column] += sum.value : 0;
    const int column = sum.group * GROUP_ROWS + sum.row_in_group;
    post_inputs_of_lanes(output.weighted, sum.token, column, value * sum.next_norm_weight, sum.exists);
    const float squares = sum_of_lanes<GROUP_ROWS>(value * value);
    if (sum.exists && sum.row_in_group == 0) post(&output.squares[sum.token][sum.group], squares);
  }
};

using AttentionOutput = IntoResidual<QUERY_WIDTH>;
using Down = IntoResidual<INTERMEDIATE>;

struct GateAndUp : Shape<INTERMEDIATE, HIDDEN, true, 2> {
  const Layer& layer;
  const Residual& input;
  Mail& mail;

  INLINE const Linear& linear(int group) const { return group % 2 ? layer.up : layer.gate; }
  INLINE int row(int group) const { return group / 2 * GROUP_ROWS; }

  INLINE void finish(const Sum& sum) const {
    const float gate = sum.value, up = __shfl_xor_sync(ALL_LANES, sum.value, GROUP_ROWS);
    const int column = row(sum.group) + sum.row_in_group;
    const float activated = __fdividef(gate, 1 + expf(-gate)) * up;
    post_inputs_of_lanes(mail.activated, sum.token, column, activated, sum.exists && sum.group % 2 == 0);
  }
};

struct Head : Shape<VOCABULARY, HIDDEN, true> {
  const Linear& weights;
  const Residual& input;
  float* logits;

  INLINE const Linear& linear(int) const { return weights; }
  INLINE int row(int group) const { return group * GROUP_ROWS; }

  INLINE void finish(const Sum& sum) const {
    if (sum.exists) logits[sum.token * VOCABULARY + row(sum.group) + sum.row_in_group] = sum.value;
  }
};

INLINE void embed(const Step& step) {
  const Layer& layer = shared().layers[0];
  const Down into_residual{{}, layer.down, layer.attention_norm, step.mail[0].before_attention};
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
      sum.next_norm_weight = __fdividef(to_float(into_residual.next_norm[column]), shared().norm_peaks[0]);
    }
    into_residual.finish(sum);
  }
}

// The loader and the consumers must go through the same products in the same order, so both are sent by this.
template <class OnProduct, class OnAttention>
INLINE void each_phase(const Step& step, OnProduct on_product, OnAttention on_attention) {
#pragma unroll 1
  for (int i = 0; i < LAYERS; ++i) {
    const Layer& layer = shared().layers[i];
    Mail& mail = step.mail[i];
    const u16* next_norm = i + 1 < LAYERS ? shared().layers[i + 1].attention_norm : step.final_norm;
    on_product(QueriesKeysValues{{}, layer, mail.before_attention, mail}, mail.before_attention.weighted, 2 * i);
    on_attention(i);
    on_product(AttentionOutput{{}, layer.output, layer.mlp_norm, mail.before_mlp}, mail.attended, 2 * i + 1);
    on_product(GateAndUp{{}, layer, mail.before_mlp, mail}, mail.before_mlp.weighted, 2 * i + 1);
    on_product(Down{{}, layer.down, next_norm, step.mail[i + 1].before_attention}, mail.activated, 2 * i + 2);
  }
  const Residual& last = step.mail[LAYERS].before_attention;
  on_product(Head{{}, step.head, last, step.logits}, last.weighted, 2 * LAYERS);
}

INLINE void load_all(const Step& step) {
  Loader loader;
  prefetch_mail(step.mail[0]);
  const auto on_attention = [&](int layer) {
    prefetch_mail(step.mail[layer + 1]);
    load_cache(loader, step, shared().layers[layer]);
  };
  each_phase(step, [&](const auto& product, const u32*, int) { load_weights(loader, product); }, on_attention);
}

INLINE void compute_all(const Step& step) {
  Consumer consumer{step};
  embed(step);
  const auto on_product = [&](const auto& product, const u32* inputs, int norm) {
    multiply(consumer, product, inputs, norm);
  };
  each_phase(step, on_product, [&](int layer) { attend(consumer, layer); });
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
    if (role > WARPS) clear_stale_mail(step, threadIdx.x - CONSUMERS - 32, THREADS - CONSUMERS - 32);
    else if (is_elected()) load_all(step);
  } else {
    raise_registers<232>();
    compute_all(step);
  }
}
