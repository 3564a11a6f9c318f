// Whether two sets of step times differ by more than timings scatter. It works on logarithms, so that a change and its
// reverse are equally sure.
import { mean, smallest, sumBy } from '../core/numbers.ts';
import { CALIBRATION } from '../model/calibration.ts';

export type Metric = 'step' | 'gpu';

export interface TimeChange {
  readonly beforeUs: number;
  readonly afterUs: number;
  /** After over before, less 1: negative is faster. */
  readonly change: number;
  /** At 95%. Null where a side has lost events, so that no scatter can tell how far off it is. */
  readonly interval: { readonly low: number; readonly high: number } | null;
}

export interface Timings {
  readonly stepsUs: readonly number[];
  /** The share of them in which the GPU waits for the host, whose pace is far less steady. */
  readonly hostShare: number;
}

/** What is known of such timings counts for as much as this many steps, so few steps lean on it and many outweigh it. */
const PRIOR_STEPS = 4;

/** Close to Student's t at 95%, from four degrees of freedom on. */
const tFor = (freedom: number): number => 1.96 + 2.4 / freedom + 3.4 / freedom ** 2;

/** Half the width of the interval of one side's mean, as a share. */
function scatterOf({ stepsUs, hostShare }: Timings): number {
  const average = mean(stepsUs);
  const known = Math.hypot(CALIBRATION.gpuStepScatter.value, hostShare * CALIBRATION.hostStepScatter.value);
  const freedom = PRIOR_STEPS + stepsUs.length - 1;
  const variance = (PRIOR_STEPS * known ** 2 + sumBy(stepsUs, (us) => (us / average - 1) ** 2)) / freedom;
  return tFor(freedom) * Math.sqrt(variance / stepsUs.length);
}

const runToRun = (metric: Metric): number => CALIBRATION[metric === 'step' ? 'stepRunToRun' : 'gpuRunToRun'].value;

function changeWithin(beforeUs: number, afterUs: number, margin: number): TimeChange {
  const ratio = afterUs / beforeUs;
  const interval = { low: ratio * Math.exp(-margin) - 1, high: ratio * Math.exp(margin) - 1 };
  return { beforeUs, afterUs, change: ratio - 1, interval };
}

export const compareTimes = (before: Timings, after: Timings, metric: Metric): TimeChange =>
  changeWithin(
    mean(before.stepsUs),
    mean(after.stepsUs),
    Math.hypot(scatterOf(before), scatterOf(after), runToRun(metric)),
  );

/** For steps that were timed without the profiler, each over many. */
export const compareGivenTimes = (beforeUs: number, afterUs: number): TimeChange =>
  changeWithin(beforeUs, afterUs, CALIBRATION.timedStepNoise.value);

/** No step is shorter than its GPU-busy time, which is steady, so this bound holds however the host scatters. */
export function leastStepChange(stepsBeforeUs: readonly number[], busyAfterUs: readonly number[]): number {
  return (smallest(busyAfterUs) / mean(stepsBeforeUs)) * (1 - Math.hypot(runToRun('step'), runToRun('gpu'))) - 1;
}
