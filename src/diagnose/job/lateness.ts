// Which ranks keep the others waiting. Ranks leave a collective together, so whoever spends longest outside
// collectives is last to arrive. That needs no common clock.
import { maxBy } from '../../core/collections.ts';
import { largest, mean, median } from '../../core/numbers.ts';
import type { StepTimes } from '../report.ts';
import type { RankSummary } from './rank-summary.ts';

/** Below this share of a step, ranks differ by no more than cards of one kind do. */
const LATE_SHARE = 0.03;

export interface Lateness {
  /** By rank, then by the steps that all have. */
  readonly steps: readonly (readonly (StepTimes & { name: string })[])[];
  readonly matchedByName: boolean;
  /** By rank: its time outside exposed communication in a step, and how far that is beyond the middle rank's. */
  readonly ownUs: readonly number[];
  readonly lateUs: readonly number[];
  /** Places among the ranks, the latest first. */
  readonly stragglers: readonly number[];
  readonly typical: number;
  /** By step: what the last rank adds to the middle one, and to the last that is no straggler. */
  readonly waitsUs: readonly number[];
  readonly stragglerWaitsUs: readonly number[];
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
  const count = -largest(all.map((steps) => -steps.length));
  return { matchedByName: !areNumbered, steps: all.map((steps) => steps.slice(0, count)) };
}

/** `areCoupled` says whether the ranks are known to wait for each other. */
export function latenessOf(ranks: readonly RankSummary[], areCoupled: boolean): Lateness {
  const matched = matchedSteps(ranks);
  const byStep = matched.steps[0]!.map((_, step) => matched.steps.map((steps) => ownUsOf(steps[step]!)));
  const normsUs = byStep.map(lowMedian);
  // Profilers start at different moments, which makes any rank late once. A straggler is late in most steps.
  const lateUs = ranks.map((_, place) => lowMedian(byStep.map((owns, step) => owns[place]! - normsUs[step]!)));
  const stepUs = median(ranks.map(({ steps }) => steps.meanUs!));
  const leastUs = Math.max(LATE_SHARE * stepUs, largest(lateUs) / 2);
  const stragglers = [...ranks.keys()]
    .filter((place) => areCoupled && lateUs[place]! >= leastUs)
    .sort((a, b) => lateUs[b]! - lateUs[a]!);
  const isLate = new Set(stragglers);
  return {
    ...matched,
    ownUs: lateUs.map((us) => mean(normsUs) + us),
    lateUs,
    stragglers,
    typical: maxBy(ranks.keys(), (place) => -Math.abs(lateUs[place]!))!,
    waitsUs: byStep.map((owns, step) => largest(owns) - normsUs[step]!),
    stragglerWaitsUs: byStep.map((owns) =>
      Math.max(0, largest(owns) - largest(owns.filter((_, place) => !isLate.has(place)))),
    ),
  };
}
