// What changed between two reports, and whether the advice came true.

import { percent, ranksText } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { castDoubtOn, doubting, type Warning } from '../core/warnings.ts';
import type { Report } from '../result/report.ts';
import { applicableWarnings } from '../result/warnings.ts';
import { compareGivenTimes, compareTimes, leastStepChange, type Metric, type TimeChange } from './compare-times.ts';
import { seemUnrelated, workScaleOf } from './compare-work.ts';
import { type Gate, gateOf, reversed, type Verdict, verdictOf } from './judgement.ts';
import { withLikeLaunches } from './like-launches.ts';
import { type BuildChange, changedBuilds } from './match-builds.ts';
import { changedLines, type LineChange } from './match-lines.ts';
import { matchOps, type OpChange } from './match-ops.ts';
import { droppedNeedlessWork, type Prediction, predictionFor } from './prediction.ts';

export type { Prediction };

export interface DiffOptions {
  /** What the verdict and the gate are about: wall time (the default where both have a steady step) or GPU-busy time. */
  readonly metric?: Metric;
  /** The slowdown, as a share, above which the gate fails. */
  readonly failOver?: number;
}

export interface Diff {
  readonly schemaVersion: 1;
  readonly metric: Metric;
  /** Null for compiler logs and source pages, which have no times. */
  readonly verdict: Verdict | null;
  readonly gate: Gate | null;
  /** Why the verdict or the gate is inconclusive. */
  readonly doubt: string | null;
  /** Null without a timeline. */
  readonly step: TimeChange | null;
  /** Whether that is of the steps as they were timed without the profiler, which both sides then have. */
  readonly isStepUnprofiled: boolean;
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

const UNRELATED: Warning = {
  code: 'different-work',
  message:
    'The profiles seem to be of different workloads: few ops match, and their matrix work differs. No advice is scored.',
};

function doubtAbout({ interval }: TimeChange, metric: Metric): string {
  const advice =
    metric === 'step' ? 'Record more steps, or use --metric gpu, which is far steadier.' : 'Record more steps.';
  return `The change could be anything from ${percent(interval!.low)} to ${percent(interval!.high)}. ${advice}`;
}

const timesUs = ({ steps }: Report, metric: Metric): number[] =>
  steps.each.map(({ durationUs, idleUs }) => durationUs - (metric === 'gpu' ? idleUs : 0));

function compared(before: Report, after: Report, metric: Metric): TimeChange {
  const [first, second] = [before, after].map((report) => ({
    stepsUs: timesUs(report, metric),
    hostShare: metric === 'step' ? report.steps.mean!.idleUs / report.steps.mean!.durationUs : 0,
  }));
  return compareTimes(first!, second!, metric);
}

/** Kernels that were profiled unequally often weigh otherwise at the second's counts, so the interval spans both. */
function atBothCounts(time: TimeChange, before: Report, after: Report): TimeChange {
  const back = compared(after, withLikeLaunches(after, before).after, 'gpu').interval!;
  const { low, high } = time.interval!;
  return { ...time, interval: { low: Math.min(low, reversed(back.high)), high: Math.max(high, reversed(back.low)) } };
}

/** Where one side's GPU alone is busy for longer than the other's whole step, the host's scatter cannot hide that. */
function heldByBusyTimes(time: TimeChange, least: number, leastBack: number): TimeChange {
  const { low, high } = time.interval!;
  return {
    ...time,
    interval: {
      low: least > 0 ? Math.max(low, least) : low,
      high: leastBack > 0 ? Math.min(high, reversed(leastBack)) : high,
    },
  };
}

const isCold = ({ steps }: Report): boolean => steps.startUp?.isAll ?? false;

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
    'one-step-time':
      (before.steps.unprofiledUs === null) !== (after.steps.unprofiledUs === null) &&
      'Only one side has a step time from without the profiler, so the profiled steps are compared.',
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
  const isTimed = before.steps.unprofiledUs !== null && after.steps.unprofiledUs !== null;
  const showsSteps = isTimed || !(isCold(before) || isCold(after));
  const { metric = hasTimelines && showsSteps ? 'step' : 'gpu', failOver } = options;
  const common = {
    schemaVersion: 1,
    metric,
    isStepUnprofiled: isTimed,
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
  // Missing events would pass for a gain.
  const isDamaged = castDoubtOn(common.warnings, 'totals', 'comparison');
  const gpu = hasTimelines
    ? compared(before, after, 'gpu')
    : atBothCounts(compared(before, after, 'gpu'), before, second);
  const leastFrom = (a: Report, b: Report): number =>
    isDamaged || isTimed ? -1 : leastStepChange(timesUs(a, 'step'), timesUs(b, 'gpu'));
  const least = metric === 'step' ? leastFrom(before, after) : -1;
  const stepChange = (): TimeChange =>
    isTimed
      ? compareGivenTimes(before.steps.unprofiledUs!, after.steps.unprofiledUs!)
      : heldByBusyTimes(compared(before, after, 'step'), leastFrom(before, after), leastFrom(after, before));
  const step = hasTimelines ? stepChange() : null;
  const objection =
    (isDamaged && 'A side has lost events or ranks.') ||
    (metric === 'step' && !showsSteps && 'A side is all start-up. Record more steps, or use --metric gpu.') ||
    launches.doubt;
  const time = metric === 'step' ? step! : gpu;
  const judged = objection ? { ...time, interval: null } : time;
  const verdict = verdictOf(judged);
  const gate = failOver === undefined ? null : gateOf(judged, failOver);
  const inDoubt = verdict === 'inconclusive' || gate?.outcome === 'inconclusive';
  const isSameWork = droppedNeedlessWork(before, after);
  const workScale = isSameWork ? null : workScaleOf(before, after);
  const ops = matchOps(before, after, workScale);
  const isUnrelated = !isSameWork && !workScale && seemUnrelated(before, after, ops);
  return {
    ...common,
    warnings: isUnrelated ? [UNRELATED, ...common.warnings] : common.warnings,
    verdict,
    gate,
    doubt: inDoubt ? (objection ?? doubtAbout(judged, metric)) : null,
    step,
    gpu,
    leastStepChange: least > 0 ? least : null,
    workScale,
    prediction:
      isUnrelated || before.hasTimeline !== after.hasTimeline
        ? null
        : predictionFor({ before, after, step, gpu, ops, workScale }),
    ops,
  };
}
