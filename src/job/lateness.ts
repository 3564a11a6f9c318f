// Which ranks keep the others waiting. Ranks leave a collective together, so whoever spends longest outside
// collectives is last to arrive. That needs no common clock.
import { maxBy } from '../core/collections.ts';
import { largest, mean, smallest } from '../core/numbers.ts';
import type { Job, StepTimes } from '../result/report.ts';
import type { RankSummary } from './rank-summary.ts';

/** Below this share of a step, ranks differ by no more than cards of one kind do. */
export const LATE_SHARE = 0.03;
/** Of more steps than these, the first is not judged. */
export const MOST_STEPS_ALL_JUDGED = 2;
/** Ranks that wait for each other take steps of one length, to within this. */
const LOCKSTEP_SHARE = 0.1;

type Steps = readonly (StepTimes & { name: string })[];

export interface Lateness extends Pick<Job, 'waitUs' | 'longestWait'> {
  /** By rank: the steps that all have, and those of them that lateness is judged on. */
  readonly steps: readonly Steps[];
  readonly judged: readonly Steps[];
  readonly matchedByName: boolean;
  readonly inLockstep: boolean;
  /** By rank: its time outside exposed communication in a step, and how far that is beyond the middle rank's. */
  readonly ownUs: readonly number[];
  readonly lateUs: readonly number[];
  /** Places among the ranks, the latest first. */
  readonly stragglers: readonly number[];
  readonly typical: number;
}

/** Of an even number the lower, so that of two ranks the faster is the norm. */
const lowMedian = (values: readonly number[]): number => values.toSorted((a, b) => a - b)[(values.length - 1) >> 1]!;
const ownUsOf = ({ durationUs, communicationUs }: StepTimes): number => durationUs - communicationUs;

function matchedSteps(ranks: readonly RankSummary[]): Pick<Lateness, 'steps' | 'matchedByName'> {
  const all = ranks.map(({ steps }) => steps.each);
  const byName = all.map((steps) => new Map(steps.map((step) => [step.name, step])));
  const common = [...byName[0]!.keys()].filter((name) => byName.every((steps) => steps.has(name)));
  const areNumbered = byName.every((steps, place) => steps.size === all[place]!.length);
  if (areNumbered && common.length > 0)
    return { matchedByName: true, steps: byName.map((steps) => common.map((name) => steps.get(name)!)) };
  const count = smallest(all.map((steps) => steps.length));
  return { matchedByName: !areNumbered, steps: all.map((steps) => steps.slice(0, count)) };
}

/** `areOneJob` says whether the files are known to belong together. */
export function latenessOf(ranks: readonly RankSummary[], areOneJob: boolean): Lateness {
  const matched = matchedSteps(ranks);
  // Profilers start at different moments, which can make any rank late in the first step.
  const judged = matched.steps.map((steps) => steps.slice(steps.length > MOST_STEPS_ALL_JUDGED ? 1 : 0));
  const allByStep = matched.steps[0]!.map((_, step) => matched.steps.map((steps) => ownUsOf(steps[step]!)));
  const byStep = allByStep.slice(-judged[0]!.length);
  /** Over all steps, as savings are, with the first counting for no more than the others do. */
  const perStepUs = (costUs: (owns: readonly number[]) => number): number =>
    Math.min(mean(allByStep.map(costUs)), mean(byStep.map(costUs)));
  const normsUs = byStep.map(lowMedian);
  const stepsUs = judged.map((steps) => mean(steps.map(({ durationUs }) => durationUs)));
  const stepUs = lowMedian(stepsUs);
  const inLockstep = areOneJob && largest(stepsUs) - smallest(stepsUs) <= LOCKSTEP_SHARE * stepUs;

  const ownUs = judged.map((steps) => mean(steps.map(ownUsOf)));
  const middleUs = lowMedian(ownUs);
  const lateUs = ownUs.map((us) => us - middleUs);
  const leastUs = Math.max(LATE_SHARE * stepUs, largest(lateUs) / 2);
  const isLateAgain = (place: number): boolean =>
    byStep.filter((owns, step) => owns[place]! - normsUs[step]! >= LATE_SHARE * stepUs).length >=
    Math.min(2, byStep.length);
  const stragglers = [...ranks.keys()]
    .filter((place) => inLockstep && lateUs[place]! >= leastUs && isLateAgain(place))
    .sort((a, b) => lateUs[b]! - lateUs[a]!);

  const waitsUs = byStep.map((owns, step) => largest(owns) - normsUs[step]!);
  const worst = maxBy(waitsUs.keys(), (step) => waitsUs[step]!)!;
  const last = maxBy(ranks.keys(), (place) => byStep[worst]![place]!)!;
  return {
    ...matched,
    judged,
    inLockstep,
    ownUs,
    lateUs,
    stragglers,
    typical: ownUs.indexOf(middleUs),
    waitUs: inLockstep ? perStepUs((owns) => largest(owns) - lowMedian(owns)) : null,
    longestWait: inLockstep ? { rank: ranks[last]!.rank, step: judged[last]![worst]!.name, us: waitsUs[worst]! } : null,
  };
}
