// What changed between two reports, and whether the advice came true.
import { counted, percent, ranksText } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { castDoubtOn, doubting, type Warning } from '../core/warnings.ts';
import type { Report } from '../result/report.ts';
import { applicableWarnings } from '../result/warnings.ts';
import { compareTimes, FEWEST_STEPS, leastStepChange, type Metric, type TimeChange } from './compare-times.ts';
import { seemUnrelated, workScaleOf } from './compare-work.ts';
import { withLikeLaunches } from './like-launches.ts';
import { type BuildChange, changedBuilds } from './match-builds.ts';
import { changedLines, type LineChange } from './match-lines.ts';
import { matchOps, type OpChange } from './match-ops.ts';
import { droppedNeedlessWork, type Prediction, predictionFor } from './prediction.ts';

export type { Prediction };

export interface DiffOptions {
  /** What the verdict and the gate are about: wall time (the default where both have a timeline) or GPU-busy time. */
  readonly metric?: Metric;
  /** The slowdown, as a share, above which the gate fails. */
  readonly failOver?: number;
}

export interface Diff {
  readonly schemaVersion: 1;
  readonly metric: Metric;
  /** Null for compiler logs and source pages, which have no times. */
  readonly verdict: 'faster' | 'slower' | 'unchanged' | 'inconclusive' | null;
  readonly gate: { readonly failOver: number; readonly outcome: 'passed' | 'failed' | 'inconclusive' } | null;
  /** Why the verdict or the gate is inconclusive. */
  readonly doubt: string | null;
  /** Null without a timeline. */
  readonly step: TimeChange | null;
  readonly gpu: TimeChange | null;
  /** Set where the second's GPU-busy time alone exceeds the first's step: the step grew by at least this share. */
  readonly leastStepChange: number | null;
  /** Set where the second step takes this many times as many samples or tokens. The gate still judges a step. */
  readonly workScale: number | null;
  readonly prediction: Prediction | null;
  readonly ops: readonly OpChange[];
  readonly builds: readonly BuildChange[];
  readonly lines: readonly LineChange[];
  readonly warnings: readonly Warning[];
}

/** An interval within this of no change is "unchanged"; a wider one around 0 says nothing. */
const UNCHANGED_SHARE = 0.05;
const UNRELATED: Warning = {
  code: 'different-work',
  message:
    'The profiles seem to be of different workloads: few ops match, and their matrix work differs. No advice is scored.',
};

/** `least` is a lower bound on the change that holds without an interval. */
function verdictOf({ interval }: TimeChange, least: number): Diff['verdict'] {
  if (least > 0) return 'slower';
  if (!interval) return 'inconclusive';
  if (interval.high < 0 || interval.low > 0) return interval.high < 0 ? 'faster' : 'slower';
  return Math.max(-interval.low, interval.high) <= UNCHANGED_SHARE ? 'unchanged' : 'inconclusive';
}

function gateOutcome({ interval }: TimeChange, least: number, failOver: number): NonNullable<Diff['gate']>['outcome'] {
  if (Math.max(least, interval?.low ?? -1) > failOver) return 'failed';
  return interval && interval.high <= failOver ? 'passed' : 'inconclusive';
}

function doubtAbout({ interval }: TimeChange, metric: Metric, fewestRecorded: number): string {
  const advice =
    metric === 'step' ? 'Record more steps, or use --metric gpu, which is far steadier.' : 'Record more steps.';
  return interval
    ? `The change could be anything from ${percent(interval.low)} to ${percent(interval.high)}. ${advice}`
    : `One side has only ${counted(fewestRecorded, 'step')}, and wall time needs ${FEWEST_STEPS[metric]}. ${advice}`;
}

const ranksOf = ({ job }: Report): string => (job ? ranksText(job.ranks.map(({ rank }) => rank)) : 'one profile');
const stragglerOf = ({ job }: Report): string => (job?.straggler ? ranksText(job.straggler.ranks) : 'none');

function warningsFor(before: Report, after: Report): Warning[] {
  const sides = Object.entries({ Before: before, After: after });
  const messages = {
    'different-gpus':
      before.device.name !== after.device.name &&
      `The cards differ: ${before.device.name ?? 'unknown'}, then ${after.device.name ?? 'unknown'}.`,
    'different-kinds':
      before.hasTimeline !== after.hasTimeline &&
      'Only one is a trace, so this compares a step with all the kernels of the other. To join counters to a trace, analyse them together.',
    'different-ranks':
      ranksOf(before) !== ranksOf(after) &&
      `The sides hold different ranks: ${ranksOf(before)}, then ${ranksOf(after)}.`,
    straggler:
      stragglerOf(before) !== stragglerOf(after) &&
      `The straggler was ${stragglerOf(before)}, and is now ${stragglerOf(after)}.`,
    'no-steps':
      sides.some(([, { steps }]) => steps.count > 0 && !steps.marked && !steps.foundBy) &&
      'A profile with neither step marks nor a loop counts as one step, so both must hold the same work.',
  };
  return [
    ...applicableWarnings(messages),
    ...sides.flatMap(([side, { warnings }]) =>
      doubting(warnings, 'totals', 'files').map(({ code, message }) => ({ code, message: `${side}: ${message}` })),
    ),
  ];
}

/** Throws an InputError where the two have nothing to compare. */
export function diffReports(before: Report, second: Report, options: DiffOptions = {}): Diff {
  const { after, ...launches } = withLikeLaunches(before, second);
  const hasTimelines = before.hasTimeline && after.hasTimeline;
  const { metric = hasTimelines ? 'step' : 'gpu', failOver } = options;
  const common = {
    schemaVersion: 1,
    metric,
    builds: changedBuilds(before, after),
    lines: changedLines(before, second),
    warnings: [...warningsFor(before, after), ...launches.warnings],
  } as const;
  if (metric === 'step' && !hasTimelines) throw new InputError('wall time needs two traces; use --metric gpu');
  const isSourcePage = ({ steps, kernels }: Report): boolean => !steps.mean && kernels.some(({ lines }) => lines);
  if ([before, after].every(({ format }) => format === 'compiler-log') || [before, after].every(isSourcePage)) {
    if (failOver !== undefined)
      throw new InputError(
        before.format === 'compiler-log'
          ? 'compiler logs have no times to gate on; use `analyze --fail-on spills`'
          : 'source pages have no times to gate on; compare the .ncu-rep files',
      );
    return {
      ...common,
      verdict: null,
      gate: null,
      doubt: null,
      step: null,
      gpu: null,
      leastStepChange: null,
      workScale: null,
      prediction: null,
      ops: [],
    };
  }
  for (const [side, { steps }] of Object.entries({ first: before, second: after }))
    if (!steps.mean || !(steps.mean.durationUs > steps.mean.idleUs))
      throw new InputError(`the ${side} profile has no GPU time to compare`);
  const timesUs = ({ steps }: Report, which: Metric): number[] =>
    steps.each.map(({ durationUs, idleUs }) => durationUs - (which === 'gpu' ? idleUs : 0));
  const compare = (which: Metric): TimeChange => compareTimes(timesUs(before, which), timesUs(after, which), which);
  const times = { step: compare('step'), gpu: compare('gpu') };
  const step = hasTimelines ? times.step : null;
  // Missing events would pass for a gain.
  const isDamaged = castDoubtOn(common.warnings, 'totals', 'comparison');
  const judged = isDamaged || launches.doubt ? { ...times[metric], interval: null } : times[metric];
  const least = metric === 'step' && !isDamaged ? leastStepChange(timesUs(before, 'step'), timesUs(after, 'gpu')) : -1;
  const verdict = verdictOf(judged, least);
  const gate = failOver === undefined ? null : { failOver, outcome: gateOutcome(judged, least, failOver) };
  const inDoubt = verdict === 'inconclusive' || gate?.outcome === 'inconclusive';
  const doubt = isDamaged
    ? 'A side has lost events or ranks.'
    : (launches.doubt ?? doubtAbout(judged, metric, Math.min(before.steps.count, after.steps.count)));
  const isSameWork = droppedNeedlessWork(before, after);
  const workScale = isSameWork ? null : workScaleOf(before, after);
  const ops = matchOps(before, after, workScale);
  const isUnrelated = !isSameWork && !workScale && seemUnrelated(before, after, ops);
  return {
    ...common,
    warnings: isUnrelated ? [UNRELATED, ...common.warnings] : common.warnings,
    verdict,
    gate,
    doubt: inDoubt ? doubt : null,
    step,
    gpu: times.gpu,
    leastStepChange: least > 0 ? least : null,
    workScale,
    prediction:
      isUnrelated || before.hasTimeline !== after.hasTimeline
        ? null
        : predictionFor({ before, after, step, gpu: times.gpu, ops, workScale }),
    ops,
  };
}
