// Which advice of the first report was taken, and what it won beside what was predicted.

import { sumBy } from '../core/numbers.ts';
import { FIXES } from '../diagnose/advice/fixes/index.ts';
import { heldTo } from '../diagnose/replay/bound.ts';
import type { Finding, Range, Report, Savings } from '../result/report.ts';
import { rangeOf, shownStepSaving } from '../result/savings.ts';
import type { TimeChange } from './compare-times.ts';
import type { OpChange } from './match-ops.ts';

export interface Prediction {
  /** The findings of the first report that were made. */
  readonly fixes: readonly string[];
  /** Those of them of which the second report still has a small part. */
  readonly partlyLeft: readonly string[];
  /** Whether the batch grew, so that all savings are for the samples of one earlier step. */
  readonly perSample: boolean;
  readonly predictedGpuSavingUs: Range;
  /** Null where the changes affect each other, and were not priced together. */
  readonly predictedStepSavingUs: Range | null;
  readonly achievedGpuSavingUs: number;
  readonly achievedStepSavingUs: number | null;
}

export interface Comparison {
  readonly before: Report;
  readonly after: Report;
  readonly step: TimeChange | null;
  readonly gpu: TimeChange;
  readonly ops: readonly OpChange[];
  readonly workScale: number | null;
}

const MOST_LEFT_SHARE = 0.25;
const LEAST_WON_SHARE = 0.25;
/** A smaller gain of GPU time is chance. */
const NOISE_SHARE = 0.005;
const SAME_SCALE_SHARE = 0.1;

const sizeUs = ({ gpuSavingUs, stepSavingUs }: Finding): number =>
  gpuSavingUs ? Math.max(gpuSavingUs.expected, stepSavingUs?.expected ?? 0) : Infinity;
const savedUs = ({ beforeUs, afterUs }: TimeChange, workScale = 1): number => beforeUs - afterUs / workScale;

const changesIn = ({ findings, heldBack }: Report): Finding[] => [...findings, ...heldBack];

const shareWithOps = ({ kernels }: Report): number =>
  sumBy(kernels, ({ op, totalUs }) => (op ? (totalUs ?? 0) : 0)) / sumBy(kernels, ({ totalUs }) => totalUs ?? 0);

/** Whether the second run does less arithmetic because it took advice, and not because it is other work. */
export const droppedNeedlessWork = (before: Report, after: Report): boolean =>
  FIXES.some(
    ({ id, removesWork, wasMade }) =>
      removesWork &&
      before.findings.some(({ fix }) => fix === id) &&
      !after.findings.some(({ fix }) => fix === id) &&
      wasMade?.(before, after),
  );

/** A finding also vanishes when something else gets slower and hides it, so the change itself must show. */
function leftItsMark(finding: Finding, { before, after, step, gpu, ops }: Comparison): boolean {
  const shows = FIXES.find(({ id }) => id === finding.fix)?.wasMade?.(before, after) ?? null;
  if (shows !== null) return shows;
  // Inside a graph whose shapes were not given, every op seems gone.
  if (finding.kernels.length > 0 && shareWithOps(after) < shareWithOps(before) / 2) return false;
  const wonUs = Math.max(savedUs(gpu), step ? savedUs(step) : 0);

  const touched = ops.filter(
    ({ op, shapesBefore, status }) =>
      status !== 'new' &&
      finding.ops.some((each) => each.op === op && (shapesBefore === null || each.shapes === shapesBefore)),
  );
  if (touched.length === 0) return wonUs >= LEAST_WON_SHARE * sizeUs(finding);

  const touchedUs = sumBy(touched, ({ beforeUs }) => beforeUs);
  const shrunkUs = touchedUs - sumBy(touched, ({ afterUs }) => afterUs);
  return (
    wonUs > NOISE_SHARE * gpu.beforeUs &&
    touched.some(({ status }) => status === 'faster' || status === 'gone') &&
    shrunkUs >= LEAST_WON_SHARE * Math.min(touchedUs, finding.gpuSavingUs!.expected)
  );
}

/** A change also removes the findings that it overlaps, so of those only the one that fits the result best is taken as made. */
function findingsMade(comparison: Comparison): Finding[] {
  const { before, after, gpu, workScale } = comparison;
  const priced = changesIn(before).filter(({ gpuSavingUs }) => gpuSavingUs);
  // Only a prediction for this very batch can be checked.
  if (workScale) return priced.filter((each) => Math.abs((each.workScale ?? 0) / workScale - 1) <= SAME_SCALE_SHARE);
  const missUs = ({ gpuSavingUs }: Finding): number => Math.abs(gpuSavingUs!.expected - savedUs(gpu));
  const gone = priced
    .filter(
      (finding) =>
        !finding.perSample &&
        !changesIn(after).some(
          (left) => left.fix === finding.fix && sizeUs(left) > MOST_LEFT_SHARE * sizeUs(finding),
        ) &&
        leftItsMark(finding, comparison),
    )
    .sort((a, b) => missUs(a) - missUs(b));
  const made: Finding[] = [];
  for (const finding of gone)
    if (!made.some(({ fix, overlaps }) => overlaps.includes(finding.fix) || finding.overlaps.includes(fix)))
      made.push(finding);
  return made;
}

const summed = (made: readonly Finding[], field: keyof Savings): Range | null =>
  made.every((finding) => finding[field]) ? rangeOf((end) => sumBy(made, (finding) => finding[field]![end])) : null;

/**
 * Step savings add up only while nothing caps them: one change may lift the cap on another. Then only changes that the
 * first report priced together have a prediction.
 */
export function stepSavingOf(
  made: readonly Finding[],
  { findings, combined }: Report,
  field: keyof Savings,
): Range | null {
  const combinable = findings.filter(({ perSample, gpuSavingUs }) => gpuSavingUs && !perSample);
  if (combined && combinable.length === made.length && combinable.every((each) => made.includes(each)))
    return combined[field];
  if (made.length === 1 || made.every(({ cappedBy }) => cappedBy === null)) return summed(made, field);
  const paired = made.find(({ paysWith }) => made.length === 2 && made.some(({ fix }) => fix === paysWith?.fix));
  // A pair's saving is kept only in the form that the report shows.
  return paired && shownStepSaving(paired) === paired[field] ? paired.paysWith!.savingUs : null;
}

export function predictionFor(comparison: Comparison): Prediction | null {
  const { before, after, step, gpu, workScale } = comparison;
  const made = after.device.gpu === before.device.gpu ? findingsMade(comparison) : [];
  if (made.length === 0) return null;
  const isTimed = before.steps.unprofiledUs !== null && after.steps.unprofiledUs !== null;
  const fixes = made.map(({ fix }) => fix);
  return {
    fixes,
    partlyLeft: fixes.filter((fix) => after.findings.some((left) => left.fix === fix)),
    perSample: workScale !== null,
    predictedGpuSavingUs: heldTo(summed(made, 'gpuSavingUs')!, gpu.beforeUs),
    predictedStepSavingUs: step && stepSavingOf(made, before, isTimed ? 'unprofiledStepSavingUs' : 'stepSavingUs'),
    achievedGpuSavingUs: savedUs(gpu, workScale ?? 1),
    achievedStepSavingUs: step && savedUs(step, workScale ?? 1),
  };
}
