// How fast the host is without the profiler.
//
// A step that the GPU limits does not show this: any host that keeps up gives the same step. But the host surfaces once
// a change makes the GPU faster, so savings depend on it. The profiler slows the host by a steady factor, which gives
// the estimate, and a step that was timed without the profiler narrows it to the speeds that fit that time.

import { clamp } from '../../core/numbers.ts';
import { CALIBRATION } from '../../model/calibration.ts';
import type { Range } from '../../result/report.ts';
import { rangeOf } from '../../result/savings.ts';
import type { Trace } from '../steps/trace.ts';
import type { Replay } from './replay.ts';

export interface Unprofiled {
  /** The likeliest factor on the profiled host's time, and the range that the evidence leaves. */
  readonly hostScale: number;
  readonly hostScales: Range;
  /** Whether the step was timed without the wait that ends it in the trace. Null where both would give that time. */
  readonly runsAhead: boolean | null;
  /** The replay's step at the likeliest factor. */
  readonly stepUs: number;
  /** Under 1 where no host is fast enough for the given time: savings shrink by it, or they would not fit the step. */
  readonly savingScale: number;
}

/** By what the profiler records: its slowdown of the host, and the least and the most share of that on other models. */
const SLOWDOWN = {
  stacks: { usual: CALIBRATION.profilerSlowdownStacks, least: 0.85, most: 1.25 },
  shapes: { usual: CALIBRATION.profilerSlowdownShapes, least: 0.87, most: 1.15 },
  ops: { usual: CALIBRATION.profilerSlowdownOps, least: 0.82, most: 1.21 },
  calls: { usual: CALIBRATION.profilerSlowdownCalls, least: 0.83, most: 1.33 },
};

const SCALES = { least: 0.1, most: 1 };

/** A host that works for less of the step than this stays hidden behind the GPU after most changes. */
const NOTABLE_HOST_SHARE = 0.4;

function recordedDetail({ hasFrames, profile }: Trace): keyof typeof SLOWDOWN {
  if (profile.format !== 'pytorch') return 'calls';
  return hasFrames
    ? 'stacks'
    : profile.opInputs.length > 0
      ? 'shapes'
      : profile.gpuEvents.op.some((row) => row >= 0)
        ? 'ops'
        : 'calls';
}

export function priorScales(trace: Trace): Range {
  const { usual, least, most } = SLOWDOWN[recordedDetail(trace)];
  return { low: 1 / (most * usual.value), expected: 1 / usual.value, high: 1 / Math.max(1, least * usual.value) };
}

/** The factor at which a figure that grows with it reaches a value, or the end of the range that comes nearest. */
function scaleAt(figureAt: (hostScale: number) => number, value: number): number {
  let [low, high] = [SCALES.least, SCALES.most];
  for (let round = 0; round < 9; round++) {
    const middle = Math.sqrt(low * high);
    if (figureAt(middle) > value) high = middle;
    else low = middle;
  }
  return Math.sqrt(low * high);
}

/** From the trace alone. Null where the host is far from the limit, or this profiler's cost was never measured. */
export function estimateUnprofiled(replay: Replay, trace: Trace): Unprofiled | null {
  const profiled = replay.run();
  if (recordedDetail(trace) === 'calls' || profiled.hostUs < NOTABLE_HOST_SHARE * profiled.stepUs) return null;
  const hostScales = priorScales(trace);
  const hostScale = hostScales.expected;
  const { stepUs } = replay.run(undefined, { hostScale });
  return { hostScale, hostScales, runsAhead: replay.closingWaits.size > 0 ? null : false, stepUs, savingScale: 1 };
}

/** A loop that is profiled with a wait after each step is often timed with one wait after many, and is faster then. */
function wasTimedRunningAhead(replay: Replay, hostScale: number, givenUs: number): boolean | null {
  if (replay.closingWaits.size === 0) return false;
  const [waitingUs, aheadUs] = [false, true].map((runsAhead) => replay.run(undefined, { hostScale, runsAhead }).stepUs);
  if (waitingUs! - aheadUs! < CALIBRATION.timedStepNoise.value * givenUs) return null;
  return Math.abs(aheadUs! - givenUs) < Math.abs(waitingUs! - givenUs);
}

/** The factors at which the replay takes as long as the step did, and the likeliest of them. */
export function scalesFitting(stepAt: (hostScale: number) => number, prior: Range, givenUs: number): Range {
  // What no speed of the host explains lies with the GPU, such as its clock, and must not push the host to an extreme.
  const targetUs = clamp(givenUs, stepAt(SCALES.least), stepAt(SCALES.most));
  const [fastest, slowest] = [
    scaleAt(stepAt, (1 - CALIBRATION.timedStepNoise.value) * targetUs),
    scaleAt(stepAt, (1 + CALIBRATION.timedStepNoise.value) * targetUs),
  ];
  // Where the step follows the host, its time tells the factor outright.
  const isHostBound = slowest / fastest < 1 + 4 * CALIBRATION.timedStepNoise.value;
  const likeliest = isHostBound ? Math.sqrt(fastest * slowest) : clamp(prior.expected, fastest, slowest);
  return rangeOf((end) => clamp((likeliest * prior[end]) / prior.expected, fastest, slowest));
}

function scalesMeasured(replay: Replay, hostUs: number): Range {
  const expected = scaleAt((hostScale) => replay.run(undefined, { hostScale }).hostUs, hostUs);
  return {
    low: expected * (1 - CALIBRATION.timedHostNoise.value),
    expected,
    high: expected * (1 + CALIBRATION.timedHostNoise.value),
  };
}

export function fitUnprofiled(replay: Replay, trace: Trace, givenUs: number): Unprofiled {
  // `warpsight record` times the very loop that it profiles.
  const recorded = trace.profile.unprofiled?.stepUs === givenUs ? trace.profile.unprofiled : null;
  const prior = priorScales(trace);
  const runsAhead = recorded ? false : wasTimedRunningAhead(replay, prior.expected, givenUs);
  const stepAt = (hostScale: number): number =>
    replay.run(undefined, { hostScale, runsAhead: runsAhead ?? false }).stepUs;
  const hostScales = recorded?.hostUs ? scalesMeasured(replay, recorded.hostUs) : scalesFitting(stepAt, prior, givenUs);
  const stepUs = stepAt(hostScales.expected);
  const savingScale = givenUs < (1 - 2 * CALIBRATION.timedStepNoise.value) * stepUs ? givenUs / stepUs : 1;
  return { hostScale: hostScales.expected, hostScales, runsAhead, stepUs, savingScale };
}
