// What the token kernel is given, and how it lays out a block's shared memory. fused.py mirrors Layer and Step.
#pragma once
#include "instructions.cuh"

constexpr int WARPS = 8, CONSUMERS = 32 * WARPS;
// An mma takes at least this many.
constexpr int TOKENS = greater(BATCH, 8);

// A stage of weights is one group of rows, by a chunk of columns. The padding puts neighbouring rows in other banks.
constexpr int GROUP_ROWS = 8, CHUNK = 1024, CHUNK_PITCH = CHUNK + 32;
// A block sums this many groups at once, in registers, for tiles of tokens.
constexpr int PASS_GROUPS = TOKENS > 32 ? 4 : 8, TILE_TOKENS = lesser(TOKENS, 16);

// A stage of the cache is a tile of keys, then their values. The cache's own rows are padded, for the same reason.
constexpr int TILE_KEYS = HEAD_SIZE <= 64 ? 64 : 32, KEY_PITCH = HEAD_SIZE + 8;
constexpr int QUERIES = HEADS / KV_HEADS, QUERY_WIDTH = HEADS * HEAD_SIZE, KEY_WIDTH = KV_HEADS * HEAD_SIZE;
constexpr int QKV_WIDTH = QUERY_WIDTH + 2 * KEY_WIDTH;

constexpr int STAGE_HALVES = greater(GROUP_ROWS * CHUNK_PITCH, 2 * TILE_KEYS * KEY_PITCH);
constexpr int HIDDEN_GROUPS = HIDDEN / GROUP_ROWS;

static_assert(TOKENS == 8 || TOKENS % 16 == 0, "tokens come in whole tiles");
static_assert(HIDDEN % 32 == 0 && INTERMEDIATE % 32 == 0 && QUERY_WIDTH % 32 == 0, "a warp takes 32 columns at once");
static_assert(HEAD_SIZE % 16 == 0 && HEAD_SIZE <= 128 && QUERIES <= 8, "a key's queries are the columns of one mma");

struct Linear {
  const u16* weight;
  const u16* bias;  // Or null.
};

struct Layer {
  Linear query, key, value, output, gate, up, down;
  const u16 *attention_norm, *mlp_norm;
  const u16 *query_norm, *key_norm;  // Or null.
  u16 *keys, *values;                // [batch, KV_HEADS, capacity, KEY_PITCH]
  i64 window;                        // How many keys a query sees, its own included.
};

// A residual on its way into a norm.
struct Residual {
  u32 weighted[BATCH * HIDDEN / 2];   // Times the norm's weights over their peak.
  u32 squares[BATCH][HIDDEN_GROUPS];  // Sums of its own squares.
};

// What a layer's phases leave for each other (mail.cuh): floats, and pairs of halves for products.
struct Mail {
  Residual before_attention, before_mlp;
  u32 qkv[BATCH][QKV_WIDTH], attended[BATCH * QUERY_WIDTH / 2], activated[BATCH * INTERMEDIATE / 2];
};

static_assert(sizeof(Mail) == 4 * MAIL_WORDS, "fused.py allocates the mail");

struct Step {
  const Layer* layers;
  const u16 *embedding, *final_norm;
  Linear head;
  const float* norm_peaks;       // For each norm in turn, a power of two that none of its weights exceeds.
  const float *cosines, *sines;  // [positions, HEAD_SIZE]
  const int* first_keys;         // For each sequence, where its padding ends.
  const int* position_shifts;    // For each sequence, its token's position less `length`.
  const i64* tokens;
  float* logits;                 // [batch, VOCABULARY]

  Mail* mail;        // One for each layer, and one for the head.
  u32* split_sums;   // Mail too: [LAYERS, batch, KV_HEADS, splits, QUERIES, SPLIT_PITCH]
  uint4* stale_mail;

  int stale_words, batch, length, capacity, splits;  // `length` keys are in the cache already.
  float epsilon, attention_scale;
};

struct Workspace {
  union {
    float product_sums[WARPS][TILE_TOKENS][PASS_GROUPS * GROUP_ROWS + 8];
    float attention_sums[WARPS][QUERIES][HEAD_SIZE + 4];
  };
  alignas(16) u16 fresh[QUERIES + 2][KEY_PITCH];  // This token's queries, key and value.
  // A block makes the same columns of the residual in every layer, so they never leave it.
  float residual[TOKENS][divided_up(HIDDEN_GROUPS, BLOCKS) * GROUP_ROWS];
  float norm_scales[TOKENS], norm_peaks[2 * LAYERS + 1];
  int first_keys[TOKENS], positions[TOKENS];
  Layer layers[LAYERS];
};

constexpr int STAGES = (SHARED_BYTES - sizeof(Workspace) - 128) / (2 * STAGE_HALVES + 16);

struct Shared : Workspace {
  u64 full[STAGES], empty[STAGES];
  alignas(128) u16 stages[STAGES][STAGE_HALVES];
};

static_assert(sizeof(Shared) <= SHARED_BYTES, "the stages must fit");

INLINE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
INLINE int lane() { return threadIdx.x % 32; }
INLINE int warp() { return threadIdx.x / 32; }
INLINE void sync_consumers() { sync_first_threads<CONSUMERS>(); }
INLINE u16 to_half(float value) { return to_halves(value, 0); }
