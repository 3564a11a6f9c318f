// Attention for one new token. A task is one sequence, one head of keys with all of its queries, and one split of the
// keys. A block takes whole tasks, and its warps take the tiles of keys in turn.
#pragma once
#include "pipeline.cuh"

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
INLINE void prepare_fresh(const Step& step, const Layer& layer, const Task& task) {
  constexpr int HALF = HEAD_SIZE / 2, TURNS = divided_up(HALF, 32);
#pragma unroll 1
  for (int vector = warp(); vector < QUERIES + 2; vector += WARPS) {
    const bool is_query = vector < QUERIES, is_value = vector == QUERIES + 1;
    const int head = is_query ? task.head * QUERIES + vector : HEADS + is_value * KV_HEADS + task.head;
    const float* from = step.qkv + task.token * QKV_WIDTH + head * HEAD_SIZE;
    const u16* norm = is_value ? nullptr : is_query ? layer.query_norm : layer.key_norm;
    const i64 angles = i64(shared().positions[task.token]) * HEAD_SIZE;

    float values[TURNS][2], cosines[TURNS][2], sines[TURNS][2], squares = 0;
    u16 weights[TURNS][2];
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn)
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int column = side * HALF + min(32 * turn + lane(), HALF - 1);
        values[turn][side] = from[column];
        cosines[turn][side] = is_value ? 1 : step.cosines[angles + column];
        sines[turn][side] = is_value ? 0 : step.sines[angles + column];
        weights[turn][side] = norm ? norm[column] : to_half(1);
      }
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

// One warp's softmax over the tiles that it has seen. Four lanes share a query. Scores are in powers of two.
struct RunningSoftmax {
  u32 query[HEAD_SIZE / 8];
  float sums[HEAD_SIZE / 8][4] = {}, peak = NO_SCORE, weight = 0;

  INLINE RunningSoftmax() {
    const u16* from = shared().fresh[min(lane() / 4, QUERIES - 1)] + lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < HEAD_SIZE / 8; ++i) query[i] = *reinterpret_cast<const u32*>(from + 8 * i);
  }

  // Rows past `count` may hold anything, so the last real one is read in their place, and given no weight.
  INLINE void add(const u16* keys, const u16* values, int count, float scale) {
    float scores[TILE_KEYS / 8][4] = {};
#pragma unroll
    for (int i = 0; i < HEAD_SIZE / 16; ++i)
#pragma unroll
      for (int j = 0; j < TILE_KEYS / 16; ++j) {
        const int key = min(16 * j + lane() / 16 * 8 + lane() % 8, count - 1);
        const uint4 m = load_matrices(keys + key * KEY_PITCH + 16 * i + lane() / 8 % 2 * 8);
        mma(scores[2 * j], query[2 * i], 0, query[2 * i + 1], 0, m.x, m.y);
        mma(scores[2 * j + 1], query[2 * i], 0, query[2 * i + 1], 0, m.z, m.w);
      }

    float highest = peak;
#pragma unroll
    for (int j = 0; j < TILE_KEYS / 8; ++j)
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        scores[j][i] = 8 * j + lane() % 4 * 2 + i < count ? scores[j][i] * scale : NO_SCORE;
        highest = fmaxf(highest, scores[j][i]);
      }
    highest = max_of_lanes<4>(highest);
    const float fade = exp2f(peak - highest);
    peak = highest;
    weight *= fade;
#pragma unroll
    for (int i = 0; i < HEAD_SIZE / 8; ++i) sums[i][0] *= fade, sums[i][1] *= fade;

    u32 weights[TILE_KEYS / 8];
#pragma unroll
    for (int j = 0; j < TILE_KEYS / 8; ++j) {
      const float even = exp2f(scores[j][0] - peak), odd = exp2f(scores[j][1] - peak);
      weight += even + odd;
      weights[j] = to_halves(even, odd);
    }
#pragma unroll
    for (int j = 0; j < TILE_KEYS / 16; ++j)
#pragma unroll
      for (int i = 0; i < HEAD_SIZE / 16; ++i) {
        const int key = min(16 * j + lane() % 16, count - 1);
        const uint4 m = load_matrices_transposed(values + key * KEY_PITCH + 16 * i + lane() / 16 * 8);
        mma(sums[2 * i], weights[2 * j], 0, weights[2 * j + 1], 0, m.x, m.y);
        mma(sums[2 * i + 1], weights[2 * j], 0, weights[2 * j + 1], 0, m.z, m.w);
      }
  }

  INLINE void share() const {
    const float whole_weight = sum_of_lanes<4>(weight);
    if (lane() / 4 >= QUERIES) return;
    float* to = shared().attention_sums[warp()][lane() / 4];
#pragma unroll
    for (int i = 0; i < HEAD_SIZE / 8; ++i)
      *reinterpret_cast<float2*>(to + 8 * i + lane() % 4 * 2) = {sums[i][0], sums[i][1]};
    if (lane() % 4 == 0) to[PEAK] = peak, to[WEIGHT] = whole_weight;
  }
};

// Two neighbouring columns of one query's softmax, joined from parts: those of warps, or those of splits.
struct Joined {
  float2 sums = {};
  float peak = NO_SCORE, weight = 0;

  INLINE Joined(const float* parts, int pitch, int count, int column) {
#pragma unroll 1
    for (int start = 0; start < count; start += 8) {
      float2 values[8], totals[8];
      float highest = peak;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float* part = parts + (start + i) * pitch;
        values[i] = start + i < count ? *reinterpret_cast<const float2*>(part + column) : float2{};
        totals[i] = start + i < count ? *reinterpret_cast<const float2*>(part + PEAK) : float2{NO_SCORE, 0};
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) highest = fmaxf(highest, totals[i].x);
      const float fade = exp2f(peak - highest);
      sums = {sums.x * fade, sums.y * fade};
      weight *= fade;
      peak = highest;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float share = exp2f(totals[i].x - peak);
        sums = {sums.x + share * values[i].x, sums.y + share * values[i].y};
        weight += share * totals[i].y;
      }
    }
  }

  INLINE void store(u16* to) const {
    *reinterpret_cast<u32*>(to) = to_halves(__fdividef(sums.x, weight), __fdividef(sums.y, weight));
  }
};

// The split that ends last joins them all, in their own order, so that the bits do not depend on which one that is.
INLINE void finish_task(const Step& step, const Task& task) {
  constexpr int WIDTH = QUERIES * HEAD_SIZE, WARP_PITCH = sizeof(Workspace::attention_sums[0]) / sizeof(float);
  const auto attended = [&](int i) { return step.attended + input_index(task.token, task.head * WIDTH + i); };
  float* splits = step.split_sums + task.head_of_batch * step.splits * QUERIES * SPLIT_PITCH;
#pragma unroll 1
  for (int i = 2 * threadIdx.x; i < WIDTH; i += 2 * CONSUMERS) {
    const int query = i / HEAD_SIZE, column = i % HEAD_SIZE;
    const Joined joined(shared().attention_sums[0][query], WARP_PITCH, WARPS, column);
    if (step.splits == 1) {
      joined.store(attended(i));
      continue;
    }
    float* part = splits + (task.split * QUERIES + query) * SPLIT_PITCH;
    *reinterpret_cast<float2*>(part + column) = joined.sums;
    if (column == 0) part[PEAK] = joined.peak, part[WEIGHT] = joined.weight;
  }
  if (step.splits == 1) return;

  sync_consumers();
  if (threadIdx.x == 0) {
    const u32 last = step.splits - 1;
    shared().is_last_split = count_around(step.splits_done + task.head_of_batch, last) == last;
  }
  sync_consumers();
  if (!shared().is_last_split) return;
#pragma unroll 1
  for (int i = 2 * threadIdx.x; i < WIDTH; i += 2 * CONSUMERS)
    Joined(splits + i / HEAD_SIZE * SPLIT_PITCH, QUERIES * SPLIT_PITCH, step.splits, i % HEAD_SIZE).store(attended(i));
}

INLINE void attend(Consumer& consumer, const Layer& layer) {
  constexpr float LOG2_E = 1.4426950408889634f;
  const Step& step = consumer.step;
  int index = blockIdx.x;
#pragma unroll 1
  do {
    // A task's divisions take a while, so the first one's are done before the wait.
    const Task task(step, layer, min(index, Task::count(step) - 1));
    if (index == blockIdx.x) consumer.await_other_blocks();
    if (index >= Task::count(step)) return;
    prepare_fresh(step, layer, task);
    sync_consumers();

    // The fresh key is a last tile of its own.
    RunningSoftmax softmax;
    const int tiles = divided_up(task.end_key - task.first_key, TILE_KEYS);
#pragma unroll 1
    for (int tile = 0; tile < tiles + task.has_fresh_key(step); ++tile) {
      const bool is_cached = tile < tiles;
      const u16* keys = is_cached ? consumer.take_stage() : shared().fresh[QUERIES];
      const int count = is_cached ? min(TILE_KEYS, task.end_key - task.first_key - tile * TILE_KEYS) : 1;
      if (tile % WARPS == warp())
        softmax.add(keys, keys + (is_cached ? TILE_KEYS : 1) * KEY_PITCH, count, step.attention_scale * LOG2_E);
      if (is_cached) consumer.release_stage();
    }
    softmax.share();
    sync_consumers();
    finish_task(step, task);
    index += BLOCKS;
  } while (index < Task::count(step));
}
