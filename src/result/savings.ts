// Arithmetic on savings and their ranges.
import type { Range, Report, Savings } from './report.ts';

export const rangeOf = (figure: (end: keyof Range) => number): Range => ({
  low: figure('low'),
  expected: figure('expected'),
  high: figure('high'),
});

export const mappedRange = (range: Range | null, change: (us: number, end: keyof Range) => number): Range | null =>
  range && rangeOf((end) => change(range[end], end));

/** Without the profiler, where that is known or estimated, since that is the step that users time. */
export const shownStepSaving = (savings: Savings): Range | null =>
  savings.unprofiledStepSavingUs ?? savings.likelyUnprofiledSavingUs ?? savings.stepSavingUs;

/** The step of which that is a part. */
export const shownStepUs = (savings: Savings, steps: Report['steps']): number | null =>
  steps.unprofiledUs ?? (savings.likelyUnprofiledSavingUs ? steps.likelyUnprofiledUs : steps.meanUs);

/** What findings are ranked by. Those with no price come last. */
export const rankingUs = (savings: Savings): number => shownStepSaving(savings)?.expected ?? -Number.MAX_VALUE;

/** The time for which the GPU works in a step. */
export const busyUsOf = ({ durationUs, idleUs }: NonNullable<Report['steps']['mean']>): number => durationUs - idleUs;

/** What a saving is shown as a share of. A cold step's length says nothing, so there it is the GPU's own time. */
export const savingBasisUs = (savings: Savings, steps: Report['steps']): number =>
  steps.startUp?.isAll ? busyUsOf(steps.mean!) : shownStepUs(savings, steps)!;
