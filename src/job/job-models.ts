// Builds the replay of a job from what its ranks' reports hold.
import { percent } from '../core/format.ts';
import { mean, sumBy } from '../core/numbers.ts';
import type { Job, Report } from '../result/report.ts';
import { coarseSkeleton } from './coarse-skeleton.ts';
import { JobModel } from './job-model.ts';
import { jobParts, jobPath, pipelineOf } from './job-parts.ts';
import { jobTimeline } from './job-timeline.ts';
import type { Lateness } from './lateness.ts';
import { durationOf, Meetings } from './meetings.ts';
import { RankModel } from './rank-model.ts';
import type { RankSummary } from './rank-summary.ts';

/** Steps that differ from the mean one by more than this share do not stand for it. */
const UNLIKE_SHARE = 0.15;
/** Less than this share of the ranks' time in calls is not worth a warning. */
const NOTABLE_UNMATCHED_SHARE = 0.25;
/** The coarse replay has this many steps at most, the last ones. */
const MOST_COARSE_STEPS = 2000;

/** Null unless every rank has a skeleton, and some of their calls match. */
export function matchedModel(
  models: readonly (RankModel | null)[],
  worldSize: number | null,
  { count, unprofiledUs }: Pick<Report['steps'], 'count' | 'unprofiledUs'>,
): JobModel | null {
  if (!models.every((model) => model !== null)) return null;
  const meetings = new Meetings(models, worldSize ?? models.length);
  return meetings.all.length > 0 ? new JobModel(meetings, meetings.window.count >= count, unprofiledUs) : null;
}

function standsForAllSteps({ meetings: { models, window } }: JobModel, meanUs: number): boolean {
  const stepsUs = models.flatMap(({ skeleton }, place) =>
    skeleton.steps
      .slice(window.firstSteps[place])
      .slice(0, window.count)
      .map(({ startUs, endUs }) => endUs - startUs),
  );
  return Math.abs(mean(stepsUs) / meanUs - 1) <= UNLIKE_SHARE;
}

function coarseModel(ranks: readonly RankSummary[], { steps }: Lateness, unprofiledUs: number | null): JobModel {
  const models = ranks.map(
    (rank, place) =>
      new RankModel(rank.rank, coarseSkeleton(rank, steps[place]!.slice(-MOST_COARSE_STEPS), ranks.length)),
  );
  return new JobModel(new Meetings(models, ranks.length), steps[0]!.length <= MOST_COARSE_STEPS, unprofiledUs);
}

interface ReplayedJob extends Pick<Job, 'parts' | 'path' | 'pipeline' | 'timeline'> {
  /** Of the ranks' matched calls, where there are any. */
  readonly matched: JobModel | null;
  /** What changes are priced on: the same, unless its steps are unlike the mean one. */
  readonly model: JobModel;
  readonly steps: Report['steps'];
}

export function replayJob(
  ranks: readonly RankSummary[],
  lateness: Lateness,
  steps: Report['steps'],
  worldSize: number | null,
): ReplayedJob {
  const { unprofiledUs, meanUs } = steps;
  const matched = lateness.inLockstep
    ? matchedModel(
        ranks.map(({ model }) => model),
        worldSize,
        steps,
      )
    : null;
  const model = matched && standsForAllSteps(matched, meanUs!) ? matched : coarseModel(ranks, lateness, unprofiledUs);
  const estimatesHost =
    model === matched && unprofiledUs === null && ranks.some((rank) => rank.steps.likelyUnprofiledUs !== null);
  const likelyUs = estimatesHost ? Math.min(meanUs!, model.stepUs(null, model.hostScales.expected)) : null;
  const shownUs = unprofiledUs ?? likelyUs;
  const shown = (source: JobModel): [JobModel, stepUs: number, hostScale: number] =>
    shownUs === null ? [source, meanUs!, 1] : [source, shownUs, source.hostScales.expected];
  // Without matched calls, a pipeline's waits cannot be told from its transfers.
  const hasParts =
    lateness.inLockstep && ranks.every(({ hasCollectives, sends }) => hasCollectives && (matched || !sends));
  return {
    matched,
    model,
    steps: { ...steps, likelyUnprofiledUs: likelyUs },
    parts: hasParts ? jobParts(...shown(matched ?? model)) : null,
    path: matched && jobPath(...shown(matched)),
    pipeline: matched && pipelineOf(matched.meetings),
    timeline: matched && jobTimeline(matched.meetings),
  };
}

export function unmatchedMessage(ranks: readonly RankSummary[], matched: JobModel | null): string | false {
  if (!ranks.some(({ hasCollectives }) => hasCollectives)) return false;
  if (!matched) {
    const without = ranks.find(({ model }) => !model);
    const why = without
      ? `The report of rank ${without.rank} holds no replay, as its steps cannot be replayed or an earlier release saved it`
      : "The ranks' calls do not match";
    return `${why}. So the job is priced as if its ranks met once in each step, which is rough.`;
  }
  const { meetings } = matched;
  const calls = ranks.flatMap((_, place) => meetings.callsOf(place)).filter(({ waitsForRanks }) => waitsForRanks);
  const share =
    sumBy(calls, (call) => (meetings.timesOf(call).last === null ? durationOf(call) : 0)) / sumBy(calls, durationOf);
  return (
    share > NOTABLE_UNMATCHED_SHARE &&
    `${percent(share)} of the time in collectives is in calls whose other ranks are missing or not recorded. Their waits count as work.`
  );
}
