// A recorded step on another card, or at another batch size. Times are those of the mean step.
import type { Warning } from '../profile/profile.ts';
import type { Skeleton } from './report.ts';

/** What a stretch of the step waits for. `overhead` is the kernels' time beyond their arithmetic and their bytes. */
export type StepLimit = 'compute' | 'memory-bandwidth' | 'overhead' | 'communication' | 'copies' | 'host';

export interface Interval {
  readonly low: number;
  readonly high: number;
}

export interface StepPrediction {
  readonly gpu: string;
  readonly gpuName: string;
  /** Null where no batch size was given. */
  readonly batch: number | null;
  /** The time in which the GPU is busy. */
  readonly gpuUs: number;
  /** Without the profiler, on a host as fast as the recorded one. */
  readonly stepUs: number;
  /** What the trace leaves open: the host's speed, and what bounds the kernels that are only scaled. */
  readonly stepRangeUs: Interval;
  readonly limit: StepLimit;
  /** The parts of `stepUs`, the largest first. */
  readonly parts: readonly { readonly limit: StepLimit; readonly us: number }[];
  /** Shares of the recorded GPU time: predicted from shapes, scaled without them, and left as it was. */
  readonly modelledShare: number;
  readonly scaledShare: number;
  readonly unchangedShare: number;
  /** Whether such a prediction was ever compared with a measurement. */
  readonly isChecked: boolean;
  /** Null where the trace has no allocations. */
  readonly peakBytes: number | null;
  /** `tight` leaves under a tenth of the card for the context and the allocator's gaps. */
  readonly fits: 'yes' | 'tight' | 'no' | null;
  readonly largestBatch: number | null;
  readonly samplesPerSecond: number | null;
  /** In the currency that the price was given in. */
  readonly pricePerHour: number | null;
  readonly costPerStep: number | null;
}

export interface Predictions {
  /** The step as it was recorded, on the same terms as the others. */
  readonly recorded: StepPrediction;
  /** That step under the profiler. */
  readonly profiledStepUs: number;
  readonly predicted: readonly StepPrediction[];
  readonly warnings: readonly Warning[];
}

/** One rank's share of a job's prediction. Its skeleton has a variant for each of `predicted`, named by its place. */
export interface RankPrediction {
  readonly predictions: Predictions;
  readonly skeleton: Skeleton | null;
  /** For each of `predicted` and then for `recorded`: its GPU's work in a step, without communication. */
  readonly workUs: readonly number[];
}
