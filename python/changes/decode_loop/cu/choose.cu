// Chooses each sequence's next token, a block to each: the best one, or a draw after temperature, top-k and top-p.
//
// A draw is the token whose probability over its noise is highest. That is how torch.multinomial draws, so with
// PyTorch's noise the same seed gives the same token. Nothing is sorted: the few tokens that can pass the cuts are
// gathered and compared with each other. Probabilities are summed as integers, so that their order does not matter.
#include "common.cuh"

constexpr int THREADS = 1024;
// Without a top-k, top-p first looks among at least this many of the best tokens.
constexpr int LIKELY_NUCLEUS = 384;
constexpr u32 KEY_OF_MINUS_INFINITY = 0x007fffff, KEY_OF_INFINITY = 0xff800000;
enum Status { FINISHED, UNFINISHED, NO_DISTRIBUTION };

struct Choice {
  const float* scores;  // [batch, words]
  const float* noise;   // [batch, words], exponential; or null, to take the best token.
  const i64* stop_tokens;
  i64* tokens;
  i64* statuses;
  i64* report;  // [2, batch] in the host's memory: the tokens and the statuses again.
  i64 pad_token;
  int words, stop_count, top_k;  // A top_k of `words` and a top_p of 1 cut nothing.
  float temperature, top_p;
};

// Keys are ordered as their numbers are, with NaN highest as in torch.argmax.
INLINE u32 key_of(float value) {
  const u32 bits = __float_as_uint(value + 0.f);
  return value != value ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
}

INLINE float value_of(u32 key) { return __uint_as_float(key >> 31 ? key ^ 1u << 31 : ~key); }

// Among equal scores, argmax takes the first token, and top-p keeps the last.
INLINE u64 bid_of(float value, u32 word) { return u64(key_of(value)) << 32 | ~word; }
INLINE u64 rank_of(float value, u32 word) { return u64(key_of(value)) << 32 | word; }

template <bool IS_MAX>
INLINE u64 over_block(u64 value) {
  __shared__ u64 of_warps[THREADS / 32];
  value = IS_MAX ? max_of_lanes<32>(value) : sum_of_lanes<32>(value);
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warps[threadIdx.x % 32];
  return IS_MAX ? max_of_lanes<32>(value) : sum_of_lanes<32>(value);
}

INLINE u64 block_max(u64 value) { return over_block<true>(value); }
INLINE u64 block_sum(u64 value) { return over_block<false>(value); }

// The highest number of `bits` bits that passes a test which all lower ones pass too.
template <class Test>
INLINE u64 highest_passing(int bits, Test passes) {
  u64 found = 0;
#pragma unroll 1
  for (u64 bit = 1ull << (bits - 1); bit; bit /= 2)
    if (passes(found | bit)) found |= bit;
  return found;
}

struct Row {
  const Choice& choice;
  const float* scores;
  float highest;

  // This thread's share of the tokens. Many loads go out together, since one block must fetch the whole row.
  template <class Visit>
  INLINE void each(Visit visit) const {
    constexpr int TOGETHER = 16;
    int start = threadIdx.x;
#pragma unroll 1
    for (; start + (TOGETHER - 1) * THREADS < choice.words; start += TOGETHER * THREADS) {
      float values[TOGETHER];
#pragma unroll
      for (int i = 0; i < TOGETHER; ++i) values[i] = scores[start + i * THREADS];
#pragma unroll
      for (int i = 0; i < TOGETHER; ++i) visit(values[i], start + i * THREADS);
    }
    float values[TOGETHER];
#pragma unroll
    for (int i = 0; i < TOGETHER - 1; ++i)
      values[i] = start + i * THREADS < choice.words ? scores[start + i * THREADS] : 0;
#pragma unroll
    for (int i = 0; i < TOGETHER - 1; ++i)
      if (start + i * THREADS < choice.words) visit(values[i], start + i * THREADS);
  }

  template <class Measure>
  INLINE u64 sum(Measure measure) const {
    u64 total = 0;
    each([&](float value, int word) { total += measure(value, word); });
    return block_sum(total);
  }

  INLINE float odds(float value) const { return expf((value - highest) * (1 / choice.temperature)); }
  INLINE u64 mass(float value) const { return odds(value) * 0x1p40f; }
  INLINE bool has_top_k() const { return choice.top_k < choice.words; }

  // A token is in the nucleus if less than this lies above it. So the best one always is.
  INLINE u64 nucleus_mass(u64 total) const {
    const u64 wanted = total * double(choice.top_p);
    return choice.top_p >= 1 ? ~0ull : wanted ? wanted : 1;
  }

  INLINE u64 bid(float value, int word) const {
    return bid_of(odds(value) / choice.noise[i64(blockIdx.x) * choice.words + word], word);
  }
};

// Returns the winning bid, or 0 if more tokens may pass the cuts than there are threads.
INLINE u64 draw_among_few(const Row& row, u32 own_best_key) {
  __shared__ u64 ranks[THREADS], masses[THREADS];
  __shared__ u32 gathered;
  const int wanted = row.has_top_k() ? row.choice.top_k : LIKELY_NUCLEUS;
  if (threadIdx.x == 0) gathered = 0;
  // If `wanted` threads each hold a token that reaches a bound, then so do the best `wanted` tokens.
  const u32 bound = highest_passing(32, [&](u32 key) { return __syncthreads_count(own_best_key >= key) >= wanted; });
  const float least = value_of(bound > KEY_OF_MINUS_INFINITY ? bound : KEY_OF_MINUS_INFINITY + 1);
  row.each([&](float value, int word) {
    if (value < least) return;
    const u32 slot = atomicAdd(&gathered, 1u);
    if (slot < THREADS) ranks[slot] = rank_of(value, word), masses[slot] = row.mass(value);
  });
  __syncthreads();
  if (gathered > THREADS) return 0;

  const bool has_token = threadIdx.x < gathered;
  const u64 rank = has_token ? ranks[threadIdx.x] : 0;
  int better_tokens = 0;
  u64 mass_above = 0;
  for (int other = 0; has_token && other < gathered; ++other) {
    better_tokens += ranks[other] >> 32 > rank >> 32;
    mass_above += ranks[other] > rank ? masses[other] : 0;
  }
  const bool is_in_top_k = has_token && better_tokens < row.choice.top_k;
  const u64 gathered_mass = block_sum(is_in_top_k ? masses[threadIdx.x] : 0);
  const u64 total = row.has_top_k() ? gathered_mass : row.sum([&](float value, int) { return row.mass(value); });
  if (!row.has_top_k() && gathered_mass < row.nucleus_mass(total)) return 0;
  const bool is_kept = is_in_top_k && mass_above < row.nucleus_mass(total);
  return block_max(is_kept ? row.bid(value_of(rank >> 32), u32(rank)) : 0);
}

// Finds each cut a bit at a time, with a pass over the row for each bit.
INLINE u64 draw_among_all(const Row& row) {
  u64 cut = 0;
  if (row.has_top_k()) {
    const auto has_enough = [&](u32 key) {
      return row.sum([&](float value, int) { return key_of(value) >= key; }) >= row.choice.top_k;
    };
    cut = highest_passing(32, has_enough) << 32;
  }
  if (row.choice.top_p < 1) {
    const auto mass_from = [&](u64 rank) {
      return row.sum([&](float value, int word) { return rank_of(value, word) >= rank ? row.mass(value) : 0; });
    };
    const u64 wanted = row.nucleus_mass(mass_from(cut));
    cut = highest_passing(32, [&](u64 key) { return mass_from(key << 32) >= wanted; }) << 32;
    if (row.sum([&](float value, int) { return key_of(value) == cut >> 32; }) > 1)
      cut |= highest_passing(32 - __clz(row.choice.words), [&](u64 word) { return mass_from(cut | word) >= wanted; });
  }
  u64 best = 0;
  row.each([&](float value, int word) {
    const u64 bid = row.bid(value, word);
    if (rank_of(value, word) >= cut && bid > best) best = bid;
  });
  return block_max(best);
}

extern "C" __global__ void __launch_bounds__(THREADS) choose(const Choice choice) {
  Row row{choice, choice.scores + i64(blockIdx.x) * choice.words};
  float best_value = value_of(KEY_OF_MINUS_INFINITY);
  int best_word = threadIdx.x;
  row.each([&](float value, int word) {
    if (!(value <= best_value) && best_value == best_value) best_value = value, best_word = word;
  });
  const u64 own_best = bid_of(best_value, best_word);
  u64 winner = block_max(own_best);
  const u32 best_key = winner >> 32;
  const bool has_distribution = KEY_OF_MINUS_INFINITY < best_key && best_key < KEY_OF_INFINITY;
  if (choice.noise && has_distribution) {
    row.highest = value_of(best_key);
    const bool may_be_few = row.has_top_k() ? choice.top_k <= THREADS : choice.top_p < 1;
    winner = may_be_few ? draw_among_few(row, own_best >> 32) : 0;
    if (winner == 0) winner = draw_among_all(row);
  }
  if (threadIdx.x > 0) return;

  i64 status = choice.statuses[blockIdx.x];
  const i64 token = status == FINISHED && choice.stop_count > 0 ? choice.pad_token : ~u32(winner);
  for (int i = 0; i < choice.stop_count; ++i)
    if (token == choice.stop_tokens[i]) status = FINISHED;
  if (choice.noise && !has_distribution) status = NO_DISTRIBUTION;
  choice.tokens[blockIdx.x] = choice.report[blockIdx.x] = token;
  choice.statuses[blockIdx.x] = choice.report[gridDim.x + blockIdx.x] = status;
}
