// What no change can beat. A step lasts at least as long as the work that is left on its busiest resource: a stream, or
// the SMs, on which kernels are taken to overlap no better than they did. This is plain addition and shares nothing
// with the replay, so it holds the replay to account.
import { addTo } from '../../core/collections.ts';
import { largest } from '../../core/numbers.ts';
import type { Range } from '../../result/report.ts';
import type { Change } from './change.ts';
import type { GpuWork, Workload } from './workload.ts';

/** No estimate is surer than this share of itself. */
const LEAST_SPREAD = 0.02;

/** No timing shows a change of under this share of a step. */
const UNSEEN_SHARE = 0.01;

/** Beside the streams, which are numbered from 0. */
const SMS = -1;

const usesSms = ({ kind, traits }: GpuWork): boolean => kind === 'kernel' && traits.kind !== 'communication';

export class StepBound {
  /** For a mean step: the sum of each resource's events, and the time in which at least one of them runs. */
  private readonly summedUs = new Map<number, number>();
  private readonly busyUs = new Map<number, number>();

  constructor({ work }: Pick<Workload, 'work'>) {
    const busyUntilUs = new Map<number, number>();
    for (const item of work.toSorted((a, b) => a.startUs - b.startUs))
      for (const resource of usesSms(item) ? [item.stream, SMS] : [item.stream]) {
        const { startUs, endUs, durationUs, weight } = item;
        const fromUs = Math.max(startUs, busyUntilUs.get(resource) ?? startUs);
        addTo(this.summedUs, resource, weight * durationUs);
        addTo(this.busyUs, resource, weight * Math.max(0, endUs - fromUs));
        busyUntilUs.set(resource, Math.max(fromUs, endUs));
      }
  }

  /** The shortest mean step after a change. `newTimeScale` multiplies the times that the change predicts. */
  leastStepUs(change: Change, newTimeScale = 1): number {
    const summedUs = new Map(this.summedUs);
    change.durationsUs.forEach((us, item) => {
      const addedUs = item.weight * (us * newTimeScale - item.durationUs);
      addTo(summedUs, item.stream, addedUs);
      if (usesSms(item)) addTo(summedUs, SMS, addedUs);
    });
    const leftUs = [...summedUs].map(
      ([resource, us]) => (us * this.busyUs.get(resource)!) / this.summedUs.get(resource)! || 0,
    );
    return largest([0, ...leftUs]) / change.workScale;
  }

  /** Holds a saving of a step of `stepUs` to what is possible. Its high end may count on faster new kernels. */
  held(saving: Range, stepUs: number, change: Change, newTimeSpread: number): Range {
    const mostUs = (newTimeScale: number): number => Math.max(0, stepUs - this.leastStepUs(change, newTimeScale));
    // A loss that no timing could show is none, and a saving of nothing is no surer than any other.
    const expected = saving.expected > -UNSEEN_SHARE * stepUs ? Math.max(0, saving.expected) : saving.expected;
    const marginUs = (UNSEEN_SHARE * stepUs) / 4;
    const widened = { ...saving, expected, high: Math.max(saving.high, expected + marginUs) };
    const held = heldTo(widened, mostUs(1), mostUs(1 - newTimeSpread));
    return { ...held, low: Math.min(held.low, held.expected - marginUs) };
  }
}

/** A range that is cut down to a bound moves as a whole, so it keeps a width. */
export function heldTo({ low, expected, high }: Range, mostUs: number, highestUs = mostUs): Range {
  const heldUs = Math.min(expected, mostUs);
  const lowUs = heldUs < expected ? heldUs - ((expected - low) * heldUs) / expected : low;
  const marginUs = LEAST_SPREAD * Math.abs(heldUs);
  return {
    low: Math.min(lowUs, heldUs - 2 * marginUs),
    expected: heldUs,
    high: Math.min(Math.max(high, heldUs + marginUs), highestUs),
  };
}
