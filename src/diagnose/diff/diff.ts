// What changed between two reports, and whether the advice came true.
import { counted, percent } from '../../core/format.ts';
import { InputError } from '../../core/input-error.ts';
import { sumBy } from '../../core/numbers.ts';
import type { Warning } from '../../profile/profile.ts';
import type { Finding, Range, Report } from '../report.ts';
import { compareTimes, FEWEST_STEPS, type Metric, type TimeChange } from './compare-times.ts';
import { type BuildChange, changedBuilds } from './match-builds.ts';
import { matchOps, type OpChange } from './match-ops.ts';

export interface DiffOptions {
  /** What the verdict and the gate are about: wall time (the default where both have a timeline) or GPU-busy time. */
  readonly metric?: Metric;
  /** The slowdown, as a share, above which the gate fails. */
  readonly failOver?: number;
}

export interface Prediction {
  /** The findings of the first report that the second no longer has. */
  readonly fixes: readonly string[];
  readonly predictedGpuSavingUs: Range;
  readonly predictedStepSavingUs: Range | null;
  readonly achievedGpuSavingUs: number;
  readonly achievedStepSavingUs: number | null;
}

export interface Diff {
  readonly schemaVersion: 1;
  readonly metric: Metric;
  /** Null for compiler logs, which have no times. */
  readonly verdict: 'faster' | 'slower' | 'unchanged' | 'inconclusive' | null;
  readonly gate: { readonly failOver: number; readonly outcome: 'passed' | 'failed' | 'inconclusive' } | null;
  /** Why the verdict or the gate is inconclusive. */
  readonly doubt: string | null;
  /** Null without a timeline. */
  readonly step: TimeChange | null;
  readonly gpu: TimeChange | null;
  readonly prediction: Prediction | null;
  readonly ops: readonly OpChange[];
  readonly builds: readonly BuildChange[];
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
    .filter((finding) => finding.gpuSavingUs && !finding.perSample)
    .filter(
      (finding) => sizeOf(after.findings.find(({ fix }) => fix === finding.fix)) <= MOST_LEFT_SHARE * sizeOf(finding),
    )
    .sort((a, b) => miss(a) - miss(b));
  const made: Finding[] = [];
  for (const finding of gone) if (!made.some(({ overlaps }) => overlaps.includes(finding.fix))) made.push(finding);
  return made;
}

function predictionFor(before: Report, after: Report, step: TimeChange | null, gpu: TimeChange): Prediction | null {
  const made = after.device.gpu === before.device.gpu ? findingsMade(before, after, gpu.beforeUs - gpu.afterUs) : [];
  if (made.length === 0) return null;
  const total = (field: 'gpuSavingUs' | 'stepSavingUs'): Range => {
    const end = (which: keyof Range): number => sumBy(made, (finding) => finding[field]![which]);
    return { low: end('low'), expected: end('expected'), high: end('high') };
  };
  return {
    fixes: made.map(({ fix }) => fix),
    predictedGpuSavingUs: total('gpuSavingUs'),
    predictedStepSavingUs: step && total('stepSavingUs'),
    achievedGpuSavingUs: gpu.beforeUs - gpu.afterUs,
    achievedStepSavingUs: step && step.beforeUs - step.afterUs,
  };
}

function warningsFor(before: Report, after: Report): Warning[] {
  const sides = Object.entries({ Before: before, After: after });
  const messages = {
    'different-gpus':
      before.device.name !== after.device.name &&
      `The cards differ: ${before.device.name ?? 'unknown'}, then ${after.device.name ?? 'unknown'}.`,
    'no-steps':
      sides.some(([, { steps }]) => steps.count > 0 && !steps.marked) &&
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

/** Throws an InputError where the two have nothing to compare. */
export function diffReports(before: Report, after: Report, options: DiffOptions = {}): Diff {
  const hasTimelines = before.hasTimeline && after.hasTimeline;
  const { metric = hasTimelines ? 'step' : 'gpu', failOver } = options;
  const common = {
    schemaVersion: 1,
    metric,
    builds: changedBuilds(before, after),
    warnings: warningsFor(before, after),
  } as const;
  if (metric === 'step' && !hasTimelines) throw new InputError('wall time needs two traces; use --metric gpu');
  if (before.format === 'compiler-log' && after.format === 'compiler-log') {
    if (failOver !== undefined)
      throw new InputError('compiler logs have no times to gate on; use `analyze --fail-on spills`');
    return { ...common, verdict: null, gate: null, doubt: null, step: null, gpu: null, prediction: null, ops: [] };
  }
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
  const step = hasTimelines ? times.step : null;
  // Missing events would pass for a gain.
  const isDamaged = common.warnings.some(({ code }) => DAMAGE_CODES.includes(code));
  const judged = isDamaged ? { ...times[metric], interval: null } : times[metric];
  const verdict = verdictOf(judged);
  const gate = failOver === undefined ? null : { failOver, outcome: gateOutcome(judged, failOver) };
  const inDoubt = verdict === 'inconclusive' || gate?.outcome === 'inconclusive';
  const doubt = isDamaged
    ? 'A profile has lost events.'
    : doubtAbout(judged, metric, Math.min(before.steps.count, after.steps.count));
  return {
    ...common,
    verdict,
    gate,
    doubt: inDoubt ? doubt : null,
    step,
    gpu: times.gpu,
    prediction: predictionFor(before, after, step, times.gpu),
    ops: matchOps(before, after),
  };
}
