// What a change wins: the difference between replays of the steps without and with it.

import { duration } from '../../core/format.ts';
import { mean } from '../../core/numbers.ts';
import { CALIBRATION } from '../../model/calibration.ts';
import type { Range, Savings } from '../../result/report.ts';
import { mappedRange, rangeOf, shownStepSaving } from '../../result/savings.ts';
import { heldTo, StepBound } from '../replay/bound.ts';
import { Change } from '../replay/change.ts';
import type { Replayed, ReplayOptions } from '../replay/replay.ts';
import type { Unprofiled } from '../replay/unprofiled.ts';
import { type FixContext, type Spreads, shownHost } from './fix.ts';

export const UNKNOWN_SAVINGS: Savings = {
  gpuSavingUs: null,
  stepSavingUs: null,
  unprofiledStepSavingUs: null,
  likelyUnprofiledSavingUs: null,
};

const DIRECTIONS = { low: -1, expected: 0, high: 1 };

export class Pricing {
  readonly baseline: Replayed;
  private readonly bound: StepBound;
  /** The sample's step, less the time by which it idles longer than the mean step: that cannot be won. */
  private readonly stepUs: number;

  constructor(private readonly context: FixContext) {
    this.baseline = context.replay.run();
    this.bound = new StepBound(context);
    const { durationUs, idleUs } = context.meanStep;
    const busyUs = this.bound.leastStepUs(new Change());
    this.stepUs = Math.min(context.stepUs, Math.max(durationUs, busyUs + idleUs));
  }

  /**
   * The range spans the corners of what is not known: the new kernels' times, what the change does to the host, the
   * host's speed, and whether the timed loop waits after each step. So it is narrow where none of those matters.
   */
  private unprofiledSaving(change: Change, spreads: Spreads, unprofiled: Unprofiled): Range {
    const { newTimeSpread, savingSpread, hostSpread = CALIBRATION.hostSpread.value } = spreads;
    const { hostScale, hostScales, runsAhead, stepUs, savingScale } = unprofiled;
    const savedUs = (host: ReplayOptions, direction: number): number =>
      this.context.replay.run(undefined, host).stepUs -
      this.context.replay.run(change, {
        ...host,
        newTimeScale: 1 - direction * newTimeSpread,
        newHostScale: (1 + hostSpread) ** -direction,
      }).stepUs;
    const expectedUs = mean(
      (runsAhead === null ? [false, true] : [runsAhead]).map((ahead) => savedUs({ hostScale, runsAhead: ahead }, 0)),
    );
    const corners = [
      { hostScale: hostScales.high, runsAhead: runsAhead ?? false },
      { hostScale: hostScales.low, runsAhead: runsAhead ?? true },
    ];
    const marginUs = Math.hypot(savingSpread * expectedUs, CALIBRATION.savingNoise.value * stepUs);
    const saving = {
      low: Math.min(expectedUs, ...corners.map((host) => savedUs(host, -1))) - marginUs,
      expected: expectedUs,
      high: Math.max(expectedUs, ...corners.map((host) => savedUs(host, 1))) + marginUs,
    };
    return mappedRange(this.bound.held(saving, stepUs, change, newTimeSpread), (us) => us * savingScale)!;
  }

  /** The step saving that is shown, without its range. */
  expectedUs(change: Change): number {
    const { replay } = this.context;
    const unprofiled = shownHost(this.context);
    const host = { hostScale: unprofiled?.hostScale, runsAhead: unprofiled?.runsAhead ?? false };
    return (unprofiled ?? this.baseline).stepUs - replay.run(change, host).stepUs;
  }

  savings(change: Change, spreads: Spreads): Savings {
    const { newTimeSpread, savingSpread, hostSpread = CALIBRATION.hostSpread.value } = spreads;
    const { replay, unprofiled, estimate } = this.context;
    const after = (newTimeScale: number): Replayed => replay.run(change, { newTimeScale });
    const ends = { low: after(1 + newTimeSpread), expected: after(1), high: after(1 - newTimeSpread) };
    const saved = (field: 'gpuUs' | 'stepUs', spread: number): Range =>
      rangeOf((end) => {
        const us = this.baseline[field] - ends[end][field];
        return us + DIRECTIONS[end] * spread * Math.abs(us);
      });
    const restsOnHost = change.workScale === 1 && ends.expected.stepUs > 1.25 * ends.expected.gpuUs;
    const stepSpread = restsOnHost ? Math.max(savingSpread, hostSpread) : savingSpread;
    return {
      gpuSavingUs: heldTo(saved('gpuUs', savingSpread), this.baseline.gpuUs),
      stepSavingUs: this.bound.held(saved('stepUs', stepSpread), this.stepUs, change, newTimeSpread),
      unprofiledStepSavingUs: unprofiled && this.unprofiledSaving(change, spreads, unprofiled),
      likelyUnprofiledSavingUs: estimate && this.unprofiledSaving(change, spreads, estimate),
    };
  }

  /** What keeps the step from gaining as much as the GPU does, or null. */
  cappedBy(change: Change, savings: Savings): string | null {
    if (shownStepSaving(savings)!.expected >= 0.7 * savings.gpuSavingUs!.expected || change.workScale > 1) return null;
    const { replay, trace } = this.context;
    const unprofiled = shownHost(this.context);
    const after = replay.run(change, { hostScale: unprofiled?.hostScale });
    const setting = unprofiled
      ? ''
      : trace.hasFrames
        ? ' while the profiler records stacks, which slows it'
        : ' under the profiler';
    return after.hostUs < 0.5 * after.stepUs
      ? 'other streams and waits, which are no faster'
      : `the host, which needs ${duration(after.hostUs)} a step to issue the work${setting}`;
  }

  /** Whether making both wins clearly less than the sum of making each. */
  overlap(a: { change: Change; savings: Savings }, b: { change: Change; savings: Savings }): boolean {
    const both = this.context.replay.run(Change.combining([a.change, b.change]));
    const doubled = (field: 'gpuUs' | 'stepUs', saving: keyof Savings): boolean => {
      const [first, second] = [a.savings[saving]!.expected, b.savings[saving]!.expected];
      const smaller = Math.min(first, second);
      return (
        smaller > 0.005 * this.baseline[field] && first + second - (this.baseline[field] - both[field]) > 0.2 * smaller
      );
    };
    return doubled('gpuUs', 'gpuSavingUs') || doubled('stepUs', 'stepSavingUs');
  }
}
