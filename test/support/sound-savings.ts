// What must hold of the savings in any report. The bound is worked out here from the report's own breakdown.
import { expect } from 'vitest';
import { nothingToChange } from '../../src/report/findings-text.ts';
import { shownStepSaving } from '../../src/result/savings.ts';

/** Savings come from a sample of the steps, whose mean is not quite that of all. */
const SAMPLING = 0.03;

function expectRange(range, what) {
  if (!range) return;
  expect(range.low <= range.expected && range.expected <= range.high, `${what} is in order`).toBe(true);
  if (range.expected !== 0)
    expect(range.high - range.low, `${what} has a width`).toBeGreaterThan(0.02 * Math.abs(range.expected));
}

export function expectSoundSavings(report) {
  const { steps, findings, heldBack, combined, kernels, warnings } = report;
  expect(warnings.map(({ code }) => code)).not.toContain('impossible-figure');
  for (const saving of [...findings, ...heldBack, ...(combined ? [{ ...combined, fix: 'together' }] : [])]) {
    const { fix, gpuSavingUs, perSample } = saving;
    expectRange(gpuSavingUs, `${fix} on the GPU`);
    for (const [range, stepUs] of [
      [saving.stepSavingUs, steps.meanUs],
      [saving.likelyUnprofiledSavingUs, steps.likelyUnprofiledUs],
    ]) {
      expectRange(range, fix);
      if (!range) continue;
      const leftUs = perSample ? 0 : Math.max(0, steps.mean.computeUs - gpuSavingUs.expected);
      expect(range.expected, `${fix} leaves the kernels their time`).toBeLessThanOrEqual(
        Math.max(0, stepUs - leftUs) + SAMPLING * stepUs,
      );
      expect(range.high, fix).toBeLessThanOrEqual(stepUs);
      if (findings.includes(saving)) expect(range.expected, `${fix} does not lose`).toBeGreaterThanOrEqual(0);
    }
    if (steps.startUp?.isAll) expect(saving.stepSavingUs, 'start-up is no saving').toBeNull();
  }
  const shownUs = findings.flatMap((finding) => shownStepSaving(finding)?.expected ?? []);
  expect(shownUs, 'the best change is first').toEqual(shownUs.toSorted((a, b) => b - a));
  const hasSaving = kernels.some(({ savingUs }) => savingUs > 0);
  if (!report.hasTimeline) expect(findings.length > 0, 'a kernel with a saving is a finding').toBe(hasSaving);
  if (hasSaving && findings.length === 0) expect(nothingToChange(report)).not.toMatch(/no fault|Nothing worth/);
  for (const { savingUs, totalUs, counters, bottleneckReason } of kernels) {
    expect(savingUs ?? 0).toBeLessThanOrEqual(totalUs ?? 0);
    if (counters && counters.busy.sm === null && counters.busy.issue === null)
      expect(bottleneckReason).not.toMatch(/no unit is over/);
  }
}
