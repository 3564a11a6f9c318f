// The replay that stands for a step timed without the profiler.
import type { Replay } from './replay.ts';

export interface Unprofiled {
  readonly hostScale: number;
  /** The replay's step at that scale. */
  readonly stepUs: number;
  /** Under 1 where no host is fast enough for the given time: savings shrink by it, or they would not fit the step. */
  readonly savingScale: number;
}

/** Kernel times repeat to about this. */
const FITTING_SHARE = 0.98;

export function fitUnprofiled(replay: Replay, givenUs: number): Unprofiled {
  const hostScale = replay.hostScaleFor(givenUs);
  const { stepUs } = replay.run(undefined, { hostScale });
  return { hostScale, stepUs, savingScale: givenUs < FITTING_SHARE * stepUs ? givenUs / stepUs : 1 };
}
