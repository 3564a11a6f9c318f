// From a change in time to the verdict and the gate.
import type { TimeChange } from './compare-times.ts';

export type Verdict = 'faster' | 'slower' | 'unchanged' | 'inconclusive';

export interface Gate {
  readonly failOver: number;
  readonly outcome: 'passed' | 'failed' | 'inconclusive';
  /** Whether the best estimate is over the limit. An inconclusive gate then stops the build too. */
  readonly isOverLimit: boolean;
}

/** An interval within this of no change is "unchanged"; a wider one around 0 says nothing. */
const UNCHANGED_SHARE = 0.05;
/** Times this near each other are the same run. */
const EQUAL_SHARE = 1e-4;

export const reversed = (change: number): number => 1 / (1 + change) - 1;

export function verdictOf({ interval, change }: TimeChange): Verdict {
  if (!interval) return 'inconclusive';
  if (interval.high < 0 || interval.low > 0) return interval.high < 0 ? 'faster' : 'slower';
  const isNarrow = Math.max(reversed(interval.low), interval.high) <= UNCHANGED_SHARE;
  return isNarrow || Math.max(change, reversed(change)) < EQUAL_SHARE ? 'unchanged' : 'inconclusive';
}

export function gateOf(time: TimeChange, failOver: number): Gate {
  const { interval, change } = time;
  const isOverLimit = change > failOver + Number.EPSILON;
  const passes = interval && (interval.high <= failOver || (!isOverLimit && verdictOf(time) === 'unchanged'));
  const outcome = interval && interval.low > failOver ? 'failed' : passes ? 'passed' : 'inconclusive';
  return { failOver, outcome, isOverLimit };
}
