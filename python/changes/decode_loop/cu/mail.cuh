// How one phase hands its results to the next, across blocks.
//
// A barrier over the grid needs a fence, and a fence waits for the block's streaming loads: about 2.5 us each time. So
// every word announces itself instead. Each result has a place of its own, which holds UNWRITTEN until it is posted,
// and a reader loads until none of its words is that. Launches use two sets of places in turn, and clear each other's.
#pragma once
#include "layout.cuh"

// A NaN, both as a float and as two halves.
constexpr u32 UNWRITTEN = ~0u;

INLINE void post(u32* to, u32 word) { store_relaxed(to, min(word, UNWRITTEN - 1)); }
INLINE void post(u32* to, float value) { post(to, __float_as_uint(value)); }

INLINE u32 highest_of(uint2 words) { return max(words.x, words.y); }
INLINE u32 highest_of(uint4 words) { return max(max(words.x, words.y), max(words.z, words.w)); }

// `read` loads, and returns its highest word. The launch is cooperative, so every writer runs. Should one never come,
// an error is better than a card that hangs.
template <class Read>
INLINE void until_posted(Read read) {
  constexpr u32 MOST_POLLS = 1 << 25;
#pragma unroll 1
  for (u32 polls = 0; __any_sync(ALL_LANES, read() == UNWRITTEN); ++polls)
    if (polls == MOST_POLLS) fail();
}

// A product's inputs are stored as its warps will hold them, so that 16 bytes of a lane are one operand of an mma.
// Of a slab of 32 columns, a lane has 8 neighbours, like its weights. That is not mma's own order of columns, but a sum
// does not depend on their order. An operand's upper and lower rows are tokens 8 apart. With up to 8 tokens they are
// the first and the last 4 of the lane's columns.
INLINE void post_inputs(u32* inputs, u32 token, u32 even_column, float even, float odd) {
  const u32 slab = even_column / 32, holder = token % 8 * 4 + even_column / 8 % 4, four = even_column / 4 % 2;
  const u32 operand = TOKENS == 8 ? 0 : token / 16 * 2 + four, is_lower = TOKENS == 8 ? four : token / 8 % 2;
  const u32 word = even_column / 2 % 2 * 2 + is_lower;
  post(inputs + (slab * BATCH * 4 + operand * 32 + holder) * 4 + word, to_halves(even, odd));
}

// The same for a whole warp, in which neighbouring lanes hold neighbouring columns.
INLINE void post_inputs_of_lanes(u32* inputs, u32 token, u32 column, float value, bool exists) {
  const float neighbour = __shfl_xor_sync(ALL_LANES, value, 1);
  if (exists && column % 2 == 0) post_inputs(inputs, token, column, value, neighbour);
}

INLINE void clear_stale_mail(const Step& step, int thread, int threads) {
  for (int i = blockIdx.x * threads + thread; i < step.stale_words / 4; i += BLOCKS * threads)
    step.stale_mail[i] = {UNWRITTEN, UNWRITTEN, UNWRITTEN, UNWRITTEN};
}

// What was cleared a token ago may have left L2, and the first reader would then wait for the memory.
INLINE void prefetch_mail(const Mail& mail) {
  constexpr int SHARE_BYTES = divided_up(sizeof(Mail), 128 * BLOCKS) * 128;
  const int start = blockIdx.x * SHARE_BYTES, bytes = min(SHARE_BYTES, int(sizeof(Mail)) - start);
  if (bytes > 0) prefetch_to_l2(reinterpret_cast<const u8*>(&mail) + start, bytes);
}
