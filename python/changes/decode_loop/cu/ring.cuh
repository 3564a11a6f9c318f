// The ring of stages through which a block's weights and cached keys stream.
#pragma once
#include "layout.cuh"

static_assert(STAGES_IN_FLIGHT < STAGES, "the loader watches a stage land before it fills that stage again");

struct Ring {
  int stage = 0;
  u32 parity = 0;

  INLINE void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

// One thread, which fills the stages in the order of their use. Nothing that it loads depends on this token, so it
// runs on into later phases while the rest of the block waits. It asks for only a few stages at a time, because a long
// queue at the memory would delay the small loads that everything waits for.
struct Loader {
  Ring next, landing;
  int in_flight = 0;

  INLINE void begin(u32 bytes) {
    barrier_wait(&shared().empty[next.stage], next.parity ^ 1);
    if (in_flight == STAGES_IN_FLIGHT) {
      barrier_wait(&shared().full[landing.stage], landing.parity);
      landing.advance();
    } else {
      ++in_flight;
    }
    barrier_expect_bytes(&shared().full[next.stage], bytes);
  }

  INLINE void copy(int offset, const u16* from, int halves) {
    copy_to_shared(shared().stages[next.stage] + offset, from, 2 * halves, &shared().full[next.stage]);
  }

  INLINE void end() { next.advance(); }
};

// Each of the warps that compute. All of them take and release every stage.
struct Consumer {
  const Step& step;
  Ring ring = {};

  INLINE const u16* take_stage() {
    barrier_wait(&shared().full[ring.stage], ring.parity);
    return shared().stages[ring.stage];
  }

  // An arrival can overtake the warp's loads from shared memory while those queue behind other warps' global loads,
  // and the next copy then overwrites what they were to read. So its address is made to depend on `loaded`, a value
  // that needs all of them, by way of a zero that the compiler cannot see.
  INLINE void release_stage(u32 loaded) {
    const u32 zero = step.batch >> 31;
    __syncwarp();
    if (lane() == 0) barrier_arrive(&shared().empty[ring.stage + (loaded & zero)]);
    ring.advance();
  }
};
