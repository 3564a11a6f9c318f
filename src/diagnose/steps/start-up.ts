// Tells start-up from steady work. The first time that a program does something, it loads kernels, plans, allocates
// and compiles, while the GPU waits. No later step pays for that, so it is in no mean and in no saving.
import { groupBy } from '../../core/collections.ts';
import { largest, median, sum, sumBy } from '../../core/numbers.ts';
import type { GpuRow, HostRow } from '../../profile/profile.ts';
import type { HostTag } from '../../recognize/host.ts';
import type { StartUp } from '../../result/report.ts';
import { stepTimes } from './breakdown.ts';
import { lastIndexAtOrBefore } from './launch-time.ts';
import type { Step, Timeline } from './timeline.ts';
import type { Trace } from './trace.ts';

type Cause = Exclude<StartUp['parts'][number]['cause'], 'other'>;
type Steps = Pick<Timeline, 'rows' | 'steps' | 'durationUs' | 'classes'>;

interface Sign {
  readonly cause: Cause;
  readonly startUs: number;
  readonly endUs: number;
  /** Whether no steady program does this. Some allocate or plan in every step. */
  readonly isProof: boolean;
}

/** Where signs overlap, the time goes to the earlier of these. */
const CAUSES: readonly Cause[] = ['compiling', 'loading kernels', 'first allocations', 'planning'];
/** A launch or a query takes microseconds, unless it loads code or creates the context. */
const SLOW_CALL_US = 1000;
/** A warm op that plans, such as a convolution, takes the host under a tenth of this. */
export const SLOW_PLAN_US = 2000;
/** Libraries create their context with a free of nothing. A real free is not that slow while the GPU is idle. */
const SLOW_FREE_US = 50_000;
/** A kernel that starts later than this after its call was queued, and a full queue slows launches too. */
const PROMPT_START_US = 50;
/** By what share of a steady step one with a sign, or with none, must wait longer than the later ones do. */
const EXCESS = { withSign: 0.05, without: 0.5 };
/** A lone step is cold if start-up that is proved takes this share of it, and the GPU waits for that share. */
const COLD = { provedShare: 0.03, idleShare: 0.2 };

function slowLaunches(trace: Trace, rows: readonly GpuRow[]): HostRow[] {
  const { gpuEvents, hostEvents } = trace.profile;
  const slow: HostRow[] = [];
  for (const row of rows) {
    const call = gpuEvents.apiCall[row]!;
    if (!(hostEvents.durationUs[call]! > SLOW_CALL_US && trace.hasTag(call, 'launchesKernel'))) continue;
    if (gpuEvents.startUs[row]! - trace.hostEndUs(call) < PROMPT_START_US) slow.push(call);
  }
  return slow;
}

/** In order of start. Slow launches are looked for only among the rows that are given. */
export function signsIn(trace: Trace, rows: readonly GpuRow[]): Sign[] {
  const { hostEvents, kernelLoads } = trace.profile;
  const signs = (cause: Cause, isProof: boolean, found: readonly HostRow[]): Sign[] =>
    found.map((row) => ({ cause, isProof, startUs: hostEvents.startUs[row]!, endUs: trace.hostEndUs(row) }));
  const longerThan = (us: number, tag: HostTag): HostRow[] =>
    trace.hostRowsTagged(tag).filter((row) => hostEvents.durationUs[row]! > us);
  const loads = [...longerThan(SLOW_CALL_US, 'startsUp'), ...longerThan(SLOW_FREE_US, 'frees')];
  return [
    ...signs('compiling', true, trace.hostRowsTagged('compiles')),
    ...kernelLoads.map((span): Sign => ({ ...span, cause: 'loading kernels', isProof: true })),
    ...signs('loading kernels', true, [...loads, ...slowLaunches(trace, rows)]),
    ...signs('first allocations', false, trace.hostRowsTagged('allocates')),
    ...signs('planning', false, longerThan(SLOW_PLAN_US, 'plans')),
  ].sort((a, b) => a.startUs - b.startUs);
}

/** The time in which at least one of some signs, in order of start, lasts. */
function coveredUs(signs: readonly Sign[]): number {
  let reachedUs = -Infinity;
  return sumBy(signs, ({ startUs, endUs }) => {
    const fromUs = Math.max(startUs, reachedUs);
    reachedUs = Math.max(reachedUs, endUs);
    return reachedUs - Math.min(fromUs, reachedUs);
  });
}

function partsOf(signs: readonly Sign[], waitedUs: number): StartUp['parts'] {
  let leftUs = waitedUs;
  const upTo = (count: number): number => coveredUs(signs.filter(({ cause }) => CAUSES.indexOf(cause) < count));
  const parts = CAUSES.map((cause, index) => {
    const us = Math.min(leftUs, upTo(index + 1) - upTo(index));
    leftUs -= us;
    return { cause, us };
  });
  return [...parts, { cause: 'other' as const, us: leftUs }].filter(({ us }) => us > 0).sort((a, b) => b.us - a.us);
}

/** A schedule runs steps before it records, and so does a server. */
const mayBeFirst = ({ number, label }: Step): boolean => !number && !label;

export interface ColdSteps {
  /** Indexes of the steps to leave out. Empty where no steady step would be left. */
  readonly leftOut: ReadonlySet<number>;
  readonly startUp: StartUp | null;
}

export function findStartUp(trace: Trace, timeline: Steps): ColdSteps {
  const { steps, classes } = timeline;
  const none = { leftOut: new Set<number>(), startUp: null };
  if (steps.length === 0) return none;
  const signs = groupBy(signsIn(trace, timeline.rows), ({ startUs, endUs }) => {
    const step = lastIndexAtOrBefore(steps.length, (at) => steps[at]!.hostStartUs, (startUs + endUs) / 2);
    return startUs < (steps[step]?.hostEndUs ?? -Infinity) ? step : -1;
  });
  signs.delete(-1);
  if (signs.size === 0 && !mayBeFirst(steps[0]!)) return none;
  const times = stepTimes(trace, timeline);
  const signedUs = (step: number): number => coveredUs(signs.get(step) ?? []);
  const provedUs = (step: number): number => coveredUs(signs.get(step)?.filter(({ isProof }) => isProof) ?? []);

  // The later half of the steps that do the same work shows how long a steady one waits.
  const laterHalf = (alike: readonly number[]) => {
    const later = alike.slice(alike.length >> 1).map((step) => times[step]!);
    const idleUs = later.map((each) => each.idleUs);
    return {
      idleUs: median(idleUs),
      mostIdleUs: largest(idleUs),
      stepUs: median(later.map((each) => each.durationUs)),
    };
  };
  const ofAll = laterHalf([...steps.keys()]);
  const ofClass = new Map(
    classes.flatMap(({ steps: alike }) => {
      const steady = alike.length > 1 && alike.at(-1)! >= steps.length >> 1 ? laterHalf(alike) : null;
      return alike.map((step) => [step, steady] as const);
    }),
  );
  // What most steps do is steady work, however needless.
  const provesOften =
    [...signs.keys()].filter((step) => step >= steps.length / 2 && provedUs(step) > 0).length > steps.length / 4;
  const leftOut = new Set<number>();
  const excessUs = times.map(({ idleUs }, step) => idleUs - (ofClass.get(step) ?? ofAll).idleUs);
  for (const [step, { idleUs }] of times.entries()) {
    const steady = ofClass.get(step) ?? ofAll;
    const waitsLonger = (share: number): boolean => excessUs[step]! > share * steady.stepUs;
    const leads = leftOut.size === step && idleUs > steady.mostIdleUs;
    // After a warm-up, a step that is merely slow may allocate as well, so its signs must explain the wait.
    const hasSign = mayBeFirst(steps[0]!)
      ? signs.has(step)
      : signedUs(step) - signedUs(steps.length - 1) > excessUs[step]! / 2;
    const isCold =
      (leads && hasSign && waitsLonger(EXCESS.withSign)) ||
      (leads && mayBeFirst(steps[0]!) && ofClass.get(step) && waitsLonger(EXCESS.without)) ||
      (!provesOften && provedUs(step) > EXCESS.withSign * steady.stepUs && waitsLonger(EXCESS.withSign));
    // A server's only step of its kind is all that shows that work.
    if (isCold && (ofClass.get(step) || !steps[step]!.label)) leftOut.add(step);
  }

  const kept = [...steps.keys()].filter((step) => !leftOut.has(step));
  const isStillCold = (step: number): boolean =>
    provedUs(step) > COLD.provedShare * times[step]!.durationUs &&
    times[step]!.idleUs > COLD.idleShare * times[step]!.durationUs &&
    // One slow launch is a stall, which the replay takes out.
    signs.get(step)!.length > 1;
  const isAll = kept.length <= 2 && kept.every(isStillCold);
  const cold = isAll ? [...steps.keys()] : [...leftOut];
  if (cold.length === 0) return none;
  const waitedUs = sum(cold.map((step) => (isAll ? times[step]!.idleUs : excessUs[step]!)));
  return {
    leftOut: isAll ? new Set() : leftOut,
    startUp: {
      steps: cold.length,
      durationUs: sumBy(cold, (step) => times[step]!.durationUs),
      isAll,
      parts: partsOf(
        cold.flatMap((step) => signs.get(step) ?? []),
        waitedUs,
      ),
    },
  };
}

/** cuDNN's benchmark mode runs and times every algorithm the first time, so not even the kernels are a warm pass's. */
export const triesAlgorithms = (trace: Trace): boolean =>
  trace
    .hostRowsTagged('readsTimer')
    .some((call) => trace.ancestry(call).some((row) => trace.hasTag(row, 'plans') || trace.hasTag(row, 'compiles')));
