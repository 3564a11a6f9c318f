// What changed between two reports, and whether the advice came true.
import { counted, percent } from '../../core/format.ts';
import { InputError } from '../../core/input-error.ts';
import { sumBy } from '../../core/numbers.ts';
import type { Warning } from '../../profile/profile.ts';
import type { Finding, Range, Report } from '../report.ts';
import { compareTimes, FEWEST_STEPS, type Metric, type TimeChange } from './compare-times.ts';
import { matchOps, type OpChange } from './match-ops.ts';

export interface DiffOptions {
  /** What the verdict and the gate are about: wall time (the default) or GPU-busy time. */
  readonly metric?: Metric;
  /** The slowdown, as a share, above which the gate fails. */
  readonly failOver?: number;
}

export interface Prediction {
  /** The findings of the first report that the second no longer has. */
  readonly fixes: readonly string[];
  readonly predictedGpuSavingUs: Range;
  readonly predictedStepSavingUs: Range;
  readonly achievedGpuSavingUs: number;
  readonly achievedStepSavingUs: number;
}

export interface Diff {
  readonly schemaVersion: 1;
  readonly metric: Metric;
  readonly verdict: 'faster' | 'slower' | 'unchanged' | 'inconclusive';
  readonly gate: { readonly failOver: number; readonly outcome: 'passed' | 'failed' | 'inconclusive' } | null;
  /** Why the verdict or the gate is inconclusive. */
  readonly doubt: string | null;
  readonly step: TimeChange;
  readonly gpu: TimeChange;
  readonly prediction: Prediction | null;
  readonly ops: readonly OpChange[];
  readonly warnings: readonly Warning[];
}

/** An interval within this of no change is "unchanged"; a wider one around 0 says nothing. */
const UNCHANGED_SHARE = 0.05;
const MOST_LEFT_SHARE = 0.25;
const DAMAGE_CODES = ['cut-short', 'damaged-file', 'damaged-events', 'no-timestamp', 'no-duration', 'trailing-events'];

function verdictOf({ interval }: TimeChange): Diff['verdict'] {
  if (!interval) return 'inconclusive';
  if (interval.high < 0 || interval.low > 0) return interval.high < 0 ? 'faster' : 'slower';
  return Math.max(-interval.low, interval.high) <= UNCHANGED_SHARE ? 'unchanged' : 'inconclusive';
}

const gateOutcome = ({ interval }: TimeChange, failOver: number): NonNullable<Diff['gate']>['outcome'] =>
  interval && interval.low > failOver ? 'failed' : interval && interval.high <= failOver ? 'passed' : 'inconclusive';

function doubtAbout({ interval }: TimeChange, metric: Metric, fewestRecorded: number): string {
  const advice =
    metric === 'step' ? 'Record more steps, or use --metric gpu, which is far steadier.' : 'Record more steps.';
  return interval
    ? `The change could be anything from ${percent(interval.low)} to ${percent(interval.high)}. ${advice}`
    : `One side has only ${counted(fewestRecorded, 'step')}, and wall time needs ${FEWEST_STEPS[metric]}. ${advice}`;
}

/** A change also removes the findings that it overlaps, so of those only the one that fits the result best is taken as made. */
function findingsMade(before: Report, after: Report, achievedGpuUs: number): Finding[] {
  const sizeOf = (finding?: Finding): number =>
    Math.max(finding?.gpuSavingUs?.expected ?? 0, finding?.stepSavingUs?.expected ?? 0);
  const miss = ({ gpuSavingUs }: Finding): number => Math.abs(gpuSavingUs!.expected - achievedGpuUs);
  const gone = before.findings
    .filter((finding) => finding.stepSavingUs && !finding.perSample)
    .filter(
      (finding) => sizeOf(after.findings.find(({ fix }) => fix === finding.fix)) <= MOST_LEFT_SHARE * sizeOf(finding),
    )
    .sort((a, b) => miss(a) - miss(b));
  const made: Finding[] = [];
  for (const finding of gone) if (!made.some(({ overlaps }) => overlaps.includes(finding.fix))) made.push(finding);
  return made;
}

function predictionFor(before: Report, after: Report, step: TimeChange, gpu: TimeChange): Prediction | null {
  const made = after.device.gpu === before.device.gpu ? findingsMade(before, after, gpu.beforeUs - gpu.afterUs) : [];
  if (made.length === 0) return null;
  const total = (field: 'gpuSavingUs' | 'stepSavingUs'): Range => {
    const end = (which: keyof Range): number => sumBy(made, (finding) => finding[field]![which]);
    return { low: end('low'), expected: end('expected'), high: end('high') };
  };
  return {
    fixes: made.map(({ fix }) => fix),
    predictedGpuSavingUs: total('gpuSavingUs'),
    predictedStepSavingUs: total('stepSavingUs'),
    achievedGpuSavingUs: gpu.beforeUs - gpu.afterUs,
    achievedStepSavingUs: step.beforeUs - step.afterUs,
  };
}

function warningsFor(before: Report, after: Report): Warning[] {
  const sides = Object.entries({ Before: before, After: after });
  const messages = {
    'different-gpus':
      before.device.name !== after.device.name &&
      `The cards differ: ${before.device.name ?? 'unknown'}, then ${after.device.name ?? 'unknown'}.`,
    'no-steps':
      sides.some(([, { steps }]) => !steps.marked) &&
      'A profile without step marks counts as one step, so both must hold the same work.',
  };
  return [
    ...Object.entries(messages).flatMap(([code, message]) => (message ? { code, message } : [])),
    ...sides.flatMap(([side, { warnings }]) =>
      warnings
        .filter(({ code }) => DAMAGE_CODES.includes(code))
        .map(({ code, message }) => ({ code, message: `${side}: ${message}` })),
    ),
  ];
}

/** Throws an InputError where either report has no times. */
export function diffReports(before: Report, after: Report, { metric = 'step', failOver }: DiffOptions = {}): Diff {
  for (const [side, { steps }] of Object.entries({ first: before, second: after }))
    if (!steps.mean || !(steps.mean.durationUs > steps.mean.idleUs))
      throw new InputError(`the ${side} profile has no GPU time to compare`);
  const compare = (which: Metric): TimeChange => {
    const [first, second] = [before, after].map(({ steps }) =>
      steps.each.map(({ durationUs, idleUs }) => durationUs - (which === 'gpu' ? idleUs : 0)),
    );
    return compareTimes(first!, second!, which);
  };
  const times = { step: compare('step'), gpu: compare('gpu') };
  const warnings = warningsFor(before, after);
  // Missing events would pass for a gain.
  const isDamaged = warnings.some(({ code }) => DAMAGE_CODES.includes(code));
  const judged = isDamaged ? { ...times[metric], interval: null } : times[metric];
  const verdict = verdictOf(judged);
  const gate = failOver === undefined ? null : { failOver, outcome: gateOutcome(judged, failOver) };
  const inDoubt = verdict === 'inconclusive' || gate?.outcome === 'inconclusive';
  const doubt = isDamaged
    ? 'A profile has lost events.'
    : doubtAbout(judged, metric, Math.min(before.steps.count, after.steps.count));
  return {
    schemaVersion: 1,
    metric,
    verdict,
    gate,
    doubt: inDoubt ? doubt : null,
    ...times,
    prediction: predictionFor(before, after, times.step, times.gpu),
    ops: matchOps(before, after),
    warnings,
  };
}
