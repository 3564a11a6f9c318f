// Attention for one new token. A task is one sequence, one head of keys with all of its queries, and one split of the
// keys. A block takes whole tasks, and its warps take slices of the keys in turn.
#pragma once
#include "mail.cuh"
#include "ring.cuh"

// Below any score, and finite, so that a warp or a split without keys weighs 0 and not NaN.
constexpr float NO_SCORE = -1e30f;
// Sums of weighted values are followed by their highest score and the sum of their weights.
constexpr int PEAK = HEAD_SIZE, WEIGHT = HEAD_SIZE + 1, SPLIT_PITCH = HEAD_SIZE + 2;

struct Task {
  int head_of_batch, token, head, split, first_key, end_key;
  i64 cache_offset;

  INLINE Task(const Step& step, const Layer& layer, int index) {
    head_of_batch = index / step.splits;
    split = index % step.splits;
    token = head_of_batch / KV_HEADS;
    head = head_of_batch % KV_HEADS;
    const int first = max(shared().first_keys[token], step.length + 1 - int(layer.window));
    const int tiles = divided_up(step.length - first, TILE_KEYS);
    first_key = first + split * tiles / step.splits * TILE_KEYS;
    end_key = min(step.length, first + (split + 1) * tiles / step.splits * TILE_KEYS);
    cache_offset = i64(head_of_batch) * step.capacity * KEY_PITCH;
  }

  static INLINE int count(const Step& step) { return step.batch * KV_HEADS * step.splits; }
  INLINE bool has_fresh_key(const Step& step) const { return split == step.splits - 1; }
};

INLINE void load_cache(Loader& loader, const Step& step, const Layer& layer) {
#pragma unroll 1
  for (int index = blockIdx.x; index < Task::count(step); index += BLOCKS) {
    const Task task(step, layer, index);
#pragma unroll 1
    for (int key = task.first_key; key < task.end_key; key += TILE_KEYS) {
      const int halves = min(TILE_KEYS, task.end_key - key) * KEY_PITCH;
      const i64 offset = task.cache_offset + key * KEY_PITCH;
      loader.begin(4 * halves);
      loader.copy(0, layer.keys + offset, halves);
      loader.copy(TILE_KEYS * KEY_PITCH, layer.values + offset, halves);
      loader.end();
    }
  }
}

// Norms and rotates this token's queries and key, a warp to each, and adds its key and value to the cache.
INLINE void prepare_fresh(const Step& step, const Layer& layer, const Mail& mail, const Task& task) {
  constexpr int HALF = HEAD_SIZE / 2, TURNS = divided_up(HALF, 32);
#pragma unroll 1
  for (int vector = warp(); vector < QUERIES + 2; vector += WARPS) {
    const bool is_query = vector < QUERIES, is_value = vector == QUERIES + 1;
    const int head = is_query ? task.head * QUERIES + vector : HEADS + is_value * KV_HEADS + task.head;
    const u32* from = mail.qkv[task.token] + head * HEAD_SIZE;
    const auto column_of = [](int turn, int side) { return side * HALF + min(32 * turn + lane(), HALF - 1); };
    const u16* norm = is_value ? nullptr : is_query ? layer.query_norm : layer.key_norm;
    const i64 angles = i64(shared().positions[task.token]) * HEAD_SIZE;

    float values[TURNS][2], cosines[TURNS][2], sines[TURNS][2], squares = 0;
    u16 weights[TURNS][2];
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn)
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int column = column_of(turn, side);
        cosines[turn][side] = is_value ? 1 : step.cosines[angles + column];
        sines[turn][side] = is_value ? 0 : step.sines[angles + column];
        weights[turn][side] = norm ? norm[column] : to_half(1);
      }
    until_posted([&] {
      u32 highest = 0;
#pragma unroll
      for (int i = 0; i < 2 * TURNS; ++i) {
        const u32 word = load_relaxed(from + column_of(i / 2, i % 2));
        values[i / 2][i % 2] = __uint_as_float(word);
        highest = max(highest, word);
      }
      return highest;
    });
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn)
      if (32 * turn + lane() < HALF) squares += values[turn][0] * values[turn][0] + values[turn][1] * values[turn][1];
    const float scale = norm ? rsqrtf(sum_of_lanes<32>(squares) * (1.f / HEAD_SIZE) + step.epsilon) : 1;

    u16* cached = (is_value ? layer.values : layer.keys) + task.cache_offset + step.length * KEY_PITCH;
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      if (32 * turn + lane() >= HALF) break;
      const float low = values[turn][0] * scale * to_float(weights[turn][0]);
      const float high = values[turn][1] * scale * to_float(weights[turn][1]);
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int column = side * HALF + 32 * turn + lane();
        const float own = side ? high : low, turned = side ? low : -high;
        const u16 rotated = to_half(own * cosines[turn][side] + turned * sines[turn][side]);
        shared().fresh[vector][column] = rotated;
        if (!is_query && task.has_fresh_key(step)) cached[column] = rotated;
      }
    }
  }
}

constexpr int SLICE_KEYS = 16;

// One warp's softmax over the slices that it has seen. Keys are an mma's rows, and queries its columns: lane l holds
// queries 2 × (l % 4) and the next. Scores are in powers of two.
struct RunningSoftmax {
  u32 query[HEAD_SIZE / 8];
  float sums[HEAD_SIZE / 16][4] = {}, peaks[2] = {NO_SCORE, NO_SCORE}, weights[2] = {};

  INLINE RunningSoftmax() {
    const u16* from = shared().fresh[min(lane() / 4, QUERIES - 1)] + lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < HEAD_SIZE / 8; ++i) query[i] = *reinterpret_cast<const u32*>(from + 8 * i);
  }

  // Rows past `count` may hold anything, so the last real one is read in their place, and given no weight.
  // Returns a word that depends on all of its loads.
  INLINE u32 add(const u16* keys, const u16* values, int count, float scale) {
    keys += min(lane() % 16, count - 1) * KEY_PITCH + lane() / 16 * 8;
    values += min(lane() / 16 * 8 + lane() % 8, count - 1) * KEY_PITCH + lane() / 8 % 2 * 8;
    float chains[2][4] = {}, scores[4];
#pragma unroll
    for (int i = 0; i < HEAD_SIZE / 16; ++i) {
      const uint4 m = load_matrices(keys + 16 * i);
      mma(chains[i % 2], m.x, m.y, m.z, m.w, query[2 * i], query[2 * i + 1]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      scores[i] = i / 2 * 8 + lane() / 4 < count ? (chains[0][i] + chains[1][i]) * scale : NO_SCORE;

    float fades[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float highest = fmaxf(peaks[i], fmaxf(scores[i], scores[i + 2]));
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2)
        highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, distance));
      fades[i] = two_to_the(peaks[i] - highest);
      peaks[i] = highest;
      scores[i] = two_to_the(scores[i] - highest);
      scores[i + 2] = two_to_the(scores[i + 2] - highest);
      weights[i] = weights[i] * fades[i] + scores[i] + scores[i + 2];
    }
    const u32 first = transposed(to_halves(scores[0], scores[1])), second = transposed(to_halves(scores[2], scores[3]));
    u32 loaded = first;
#pragma unroll
    for (int i = 0; i < HEAD_SIZE / 16; ++i) {
      const uint4 m = load_matrices_transposed(values + 16 * i);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i][j] *= fades[j % 2];
      mma(sums[i], m.x, m.y, m.z, m.w, first, second);
      loaded ^= m.x;
    }
    return loaded;
  }

  INLINE void share() const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float weight = weights[i];
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2) weight += __shfl_xor_sync(ALL_LANES, weight, distance);
      if (lane() % 4 * 2 + i >= QUERIES) continue;
      float* to = shared().attention_sums[warp()][lane() % 4 * 2 + i];
#pragma unroll
      for (int j = 0; j < HEAD_SIZE / 8; ++j) to[8 * j + lane() / 4] = sums[j / 2][j % 2 * 2 + i];
      if (lane() < 4) to[PEAK] = peaks[i], to[WEIGHT] = weight;
    }
  }
};

// Two neighbouring columns of one query's softmax, joined from parts: those of warps, or those of splits.
struct Joined {
  static constexpr int AT_ONCE = 8;
  float even = 0, odd = 0, peak = NO_SCORE, weight = 0;

  // A part's total is its peak and its weight.
  INLINE void add(const float2 (&sums)[AT_ONCE], const float2 (&totals)[AT_ONCE]) {
    float highest = peak;
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) highest = fmaxf(highest, totals[i].x);
    const float fade = two_to_the(peak - highest);
    even *= fade, odd *= fade, weight *= fade, peak = highest;
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const float share = two_to_the(totals[i].x - peak);
      even += share * sums[i].x, odd += share * sums[i].y, weight += share * totals[i].y;
    }
  }

  static INLINE Joined of_warps(int query, int column) {
    static_assert(WARPS == AT_ONCE);
    float2 sums[WARPS], totals[WARPS];
#pragma unroll
    for (int i = 0; i < WARPS; ++i) {
      sums[i] = *reinterpret_cast<const float2*>(&shared().attention_sums[i][query][column]);
      totals[i] = *reinterpret_cast<const float2*>(&shared().attention_sums[i][query][PEAK]);
    }
    Joined joined;
    joined.add(sums, totals);
    return joined;
  }

  INLINE void add_splits(const u32* parts, int count, int column) {
#pragma unroll 1
    for (int start = 0; start < count; start += AT_ONCE) {
      float2 sums[AT_ONCE], totals[AT_ONCE];
      until_posted([&] {
        u32 highest = 0;
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) {
          const u32* part = parts + min(start + i, count - 1) * QUERIES * SPLIT_PITCH;
          const uint2 sum = load_two_relaxed(part + column), total = load_two_relaxed(part + PEAK);
          sums[i] = {__uint_as_float(sum.x), __uint_as_float(sum.y)};
          totals[i] = {start + i < count ? __uint_as_float(total.x) : NO_SCORE, __uint_as_float(total.y)};
          highest = max(highest, max(highest_of(sum), highest_of(total)));
        }
        return highest;
      });
      add(sums, totals);
    }
  }
};

// The last split joins the others. Their tasks come before its own, so it never waits for one that waits for it.
INLINE void finish_task(const Step& step, int layer, const Task& task) {
  constexpr int WIDTH = QUERIES * HEAD_SIZE;
  const int first_task = layer * Task::count(step) + task.head_of_batch * step.splits;
#pragma unroll 1
  for (int start = 64 * warp(); start < WIDTH; start += 2 * CONSUMERS) {
    // Lanes past the end repeat the last columns.
    const int i = min(start + 2 * lane(), WIDTH - 2), query = i / HEAD_SIZE, column = i % HEAD_SIZE;
    u32* parts = step.split_sums + (first_task * QUERIES + query) * SPLIT_PITCH;
    Joined joined = Joined::of_warps(query, column);
    if (task.has_fresh_key(step)) {
      joined.add_splits(parts, step.splits - 1, column);
      const float even = __fdividef(joined.even, joined.weight), odd = __fdividef(joined.odd, joined.weight);
      post_inputs(step.mail[layer].attended, task.token, task.head * WIDTH + i, even, odd);
    } else {
      u32* part = parts + task.split * QUERIES * SPLIT_PITCH;
      post(part + column, joined.even), post(part + column + 1, joined.odd);
      if (column == 0) post(part + PEAK, joined.peak), post(part + WEIGHT, joined.weight);
    }
  }
}

INLINE void attend(Consumer& consumer, int layer) {
  constexpr float LOG2_E = 1.4426950408889634f;
  constexpr int SLICES = TILE_KEYS / SLICE_KEYS;
  const Step& step = consumer.step;
#pragma unroll 1
  for (int index = blockIdx.x; index < Task::count(step); index += BLOCKS) {
    const Task task(step, shared().layers[layer], index);
    prepare_fresh(step, shared().layers[layer], step.mail[layer], task);
    sync_consumers();

    // The fresh key is a last tile of its own.
    RunningSoftmax softmax;
    const u32 tiles = divided_up(task.end_key - task.first_key, TILE_KEYS), offset = warp() % SLICES * SLICE_KEYS;
#pragma unroll 1
    for (u32 tile = 0; tile < tiles + task.has_fresh_key(step); ++tile) {
      const bool is_cached = tile < tiles;
      const u16* keys = (is_cached ? consumer.take_stage() : shared().fresh[QUERIES]) + offset * KEY_PITCH;
      const int count = (is_cached ? task.end_key - task.first_key - tile * TILE_KEYS : 1) - offset;
      const u16* values = keys + (is_cached ? TILE_KEYS : 1) * KEY_PITCH;
      const bool is_own = tile % (WARPS / SLICES) == warp() / SLICES && count > 0;
      const u32 loaded = is_own ? softmax.add(keys, values, count, step.attention_scale * LOG2_E) : 0;
      if (is_cached) consumer.release_stage(loaded);
    }
    softmax.share();
    sync_consumers();
    finish_task(step, layer, task);
  }
}
