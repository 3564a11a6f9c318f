// What `warpsight prove` found of an edit. Times are microseconds.
import type { NumberCheck } from './optimization.ts';
import type { Range } from './report.ts';

export interface Proof {
  readonly card: string | null;
  readonly timedSteps: number;
  /** The mean step of two runs each, with its share of the checkpoints and evaluations that repeat. */
  readonly beforeUs: number;
  readonly afterUs: number;
  readonly speedUp: Range;
  readonly numbers: readonly NumberCheck[];
  /** What the verdict does not cover. */
  readonly unchecked: readonly string[];
  readonly verdict: 'holds' | 'too-slow' | 'numbers-differ' | 'not-checked';
  readonly reason: string | null;
}
