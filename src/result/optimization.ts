// What `warpsight optimize` found. Times are microseconds, and shares run from 0 to 1.

export const QUANTITIES = ['losses', 'outputs', 'gradients', 'gradient-norms', 'updates', 'dropout'] as const;

/** The reason of a trial that had nothing against it but the clock. */
export const WAS_STOPPED = 'the search was stopped';

export interface NumberCheck {
  readonly quantity: (typeof QUANTITIES)[number];
  /**
   * From the unchanged script's or from the same in higher precision, whichever is nearer, as a share of their size.
   * Null where some are missing or not finite.
   */
  readonly difference: number | null;
  /** Of the unchanged script, from the same in higher precision. Null where that could not be run. */
  readonly ownDifference: number | null;
  readonly limit: number;
}

/** One or more changes, tried on top of those that had been kept by then. */
export interface Trial {
  readonly changes: readonly string[];
  readonly title: string;
  readonly verdict: 'kept' | 'no-gain' | 'numbers-differ' | 'failed' | 'not-tried';
  readonly reason: string | null;
  readonly predictedSavingUs: number | null;
  /** For several changes, what each was predicted to save by itself. Savings overlap, so their sum is no prediction. */
  readonly predictedAlone: readonly { readonly title: string; readonly savingUs: number }[];
  /** Whether the prediction is the GPU's saving in an earlier recording, as it is once CUDA graphs hide the ops. */
  readonly predictedEarlier: boolean;
  readonly measuredSavingUs: number | null;
  readonly stepUs: number | null;
  readonly numbers: readonly NumberCheck[];
}

export interface Optimization {
  readonly card: string | null;
  readonly timedSteps: number;
  /** The mean step, with its share of the checkpoints and evaluations that were seen to repeat. */
  readonly beforeUs: number;
  readonly afterUs: number;
  /** The same without those, where there were any. */
  readonly withoutPauses: { readonly beforeUs: number; readonly afterUs: number } | null;
  /** The mean of all timed steps, where some saved a checkpoint or evaluated, even just once. */
  readonly withOneOffs: { readonly beforeUs: number; readonly afterUs: number } | null;
  /** Whether the times are from a last pair of runs, which had no part in choosing the changes. */
  readonly confirmed: boolean;
  /** How far two runs of the unchanged script were apart in time, where there were two. */
  readonly runToRun: number | null;
  readonly trials: readonly Trial[];
  readonly kept: readonly { readonly kind: string; readonly title: string; readonly byHand: readonly string[] }[];
  readonly numbers: readonly NumberCheck[];
  /** What the kept changes add to the first steps, to compile and capture: the first time, and with warm caches. */
  readonly startUs: number;
  readonly cachedStartUs: number | null;
  readonly paysAfterSteps: number | null;
  readonly peakBytes: { readonly before: number; readonly after: number } | null;
  /** What the step still loses, in the best run. */
  readonly left: {
    /** Of the step, in which the GPU has nothing to do. */
    readonly idleShare: number | null;
    /** Its kernels' floors over their time. Null where a CUDA graph hides their shapes. */
    readonly floorShare: number | null;
  };
  /** Findings of the last recording that only an edit of the script can follow. */
  readonly edits: readonly {
    readonly title: string;
    readonly savingUs: number | null;
    readonly code: readonly string[];
    /** What the edit costs or needs. Null in a saved result that has none. */
    readonly catch: string | null;
    readonly sources: readonly string[];
  }[];
  readonly stoppedBy: 'budget' | 'interrupt' | null;
  /** The Python file that makes the kept changes. It needs the folders beside it whose names begin with `speedups_`. */
  readonly file: string | null;
}
