// The step of the average rank.
import { addTo, rankedKeys } from '../core/collections.ts';
import { largest, mean } from '../core/numbers.ts';
import type { Report, StepTimes } from '../result/report.ts';
import { meanTimes } from '../result/step-times.ts';
import type { Lateness } from './lateness.ts';
import type { RankSummary } from './rank-summary.ts';

/** Ranks run their steps together, so the first rank's classes stand for all. */
function jobClasses(ranks: readonly RankSummary[], mean: StepTimes, count: number): Report['steps']['classes'] {
  const { classes, count: ownCount } = ranks[0]!.steps;
  if (classes.length > 1 && ownCount === count) return classes;
  return [{ name: 'all steps', count, meanUs: mean.durationUs, mean }];
}

export function jobSteps(ranks: readonly RankSummary[], lateness: Lateness): Pick<Report, 'steps' | 'floors'> {
  /** Null unless every rank has it. */
  const across = (figure: (rank: RankSummary) => number | null | undefined, combine = mean): number | null => {
    const values = ranks.flatMap((rank) => figure(rank) ?? []);
    return values.length === ranks.length ? combine(values) : null;
  };
  const listed = <Key>(entries: (rank: RankSummary) => [Key, number][]): [Key, number][] => {
    const totalsUs = new Map<Key, number>();
    for (const [key, us] of ranks.flatMap(entries)) addTo(totalsUs, key, us / ranks.length);
    return rankedKeys(totalsUs).map((key) => [key, totalsUs.get(key)!]);
  };
  const each = lateness.steps[0]!.map(({ name }, index) => ({
    name,
    ...meanTimes(lateness.steps.map((steps) => steps[index]!)),
  }));
  const times = meanTimes(each);
  return {
    steps: {
      count: each.length,
      meanUs: times.durationUs,
      marked: ranks.every(({ steps }) => steps.marked),
      foundBy: ranks[0]!.steps.foundBy,
      startUp: ranks.find(({ steps }) => steps.startUp)?.steps.startUp ?? null,
      unprofiledUs: across(({ steps }) => steps.unprofiledUs, largest),
      likelyUnprofiledUs: null,
      mean: times,
      each,
      classes: jobClasses(ranks, times, each.length),
      idleUsByHostActivity: listed(({ steps }) =>
        steps.idleUsByHostActivity.map(({ activity, perStepUs }) => [activity, perStepUs]),
      )
        .slice(0, 3)
        .map(([activity, perStepUs]) => ({ activity, perStepUs })),
      stalledUs: across(({ steps }) => steps.stalledUs),
      launchesPerStep: across(({ steps }) => steps.launchesPerStep),
      graphLaunchesPerStep: across(({ steps }) => steps.graphLaunchesPerStep),
      kernelUsByKind: listed(({ steps }) => steps.kernelUsByKind.map(({ kind, perStepUs }) => [kind, perStepUs])).map(
        ([kind, perStepUs]) => ({ kind, perStepUs }),
      ),
      tflopPerSecond: across(({ steps }) => steps.tflopPerSecond),
      modelFlopsUtilization: across(({ steps }) => steps.modelFlopsUtilization),
      phases: ranks.every(({ steps }) => steps.phases)
        ? {
            forwardUs: across(({ steps }) => steps.phases!.forwardUs)!,
            backwardUs: across(({ steps }) => steps.phases!.backwardUs)!,
            optimizerUs: across(({ steps }) => steps.phases!.optimizerUs)!,
            unknownUs: across(({ steps }) => steps.phases!.unknownUs)!,
          }
        : null,
      utilizationNote: ranks.find(({ steps }) => steps.utilizationNote)?.steps.utilizationNote ?? null,
      peakAllocatedBytes: across(({ steps }) => steps.peakAllocatedBytes, largest),
      peakReservedBytes: across(({ steps }) => steps.peakReservedBytes, largest),
    },
    floors: {
      coverage: across(({ floors }) => floors.coverage),
      shareOfTime: across(({ floors }) => floors.shareOfTime),
      advice: ranks[0]!.floors.advice,
    },
  };
}
