// A job's step on other cards or at other batch sizes. Each rank predicts its own kernels, and all are replayed together.
import { maxBy } from '../core/collections.ts';
import { counted } from '../core/format.ts';
import { largest, smallest, sum } from '../core/numbers.ts';
import type { Predictions, RankPrediction, StepPrediction } from '../result/prediction.ts';
import type { Report } from '../result/report.ts';
import type { JobChange, JobModel } from './job-model.ts';
import { matchedModel } from './job-models.ts';
import { RankModel } from './rank-model.ts';

const FITS = ['no', 'tight', 'yes'] as const;
/** A GPU that is idle for more of the step than this is waiting for its host. */
const HOST_BOUND_SHARE = 0.2;

const partUs = ({ parts }: StepPrediction, limit: string): number =>
  parts.find((part) => part.limit === limit)?.us ?? 0;
const kernelsUs = (each: StepPrediction): number => each.stepUs - partUs(each, 'host') - partUs(each, 'communication');

/** The step, and what it would be if the ranks neither waited nor transferred. */
interface JobTimes {
  readonly stepUs: number;
  readonly aloneUs: number;
}

function replayedTimes(
  model: JobModel,
  variant: number,
  batchScale: number,
  { unprofiledUs }: Report['steps'],
): JobTimes {
  const { meetings, hostScales } = model;
  const change: JobChange = {
    variants: [String(variant)],
    // Gradients and weights are as large at any batch. The other groups exchange activations.
    transferUs: (call, place) =>
      meetings.timesOf(call).transferUs *
      ((meetings.models[place]!.labelOf(call).part ?? 'data') === 'data' ? 1 : batchScale),
  };
  // A step that was timed stays the anchor: the replay only says how it changes.
  const anchor = unprofiledUs === null ? 1 : unprofiledUs / model.stepUs(null, hostScales.expected);
  return {
    stepUs: anchor * model.stepUs(change, hostScales.expected),
    aloneUs: anchor * model.stepUs({ ...change, transferUs: () => 0, couples: () => false }, hostScales.expected),
  };
}

/** Where calls cannot be matched: the slowest rank's own time, and the collectives of the rank that waits least. */
function roughTimes(ofRanks: readonly StepPrediction[]): JobTimes {
  const aloneUs = largest(ofRanks.map((each) => each.stepUs - partUs(each, 'communication')));
  return { aloneUs, stepUs: aloneUs + smallest(ofRanks.map((each) => partUs(each, 'communication'))) };
}

function joined(
  ofRanks: readonly StepPrediction[],
  workUs: readonly number[],
  { stepUs, aloneUs }: JobTimes,
  cards: number,
): StepPrediction {
  const busiest = ofRanks[maxBy(workUs.keys(), (place) => workUs[place]!)!]!;
  // Work on several streams at once can add up to more than the step.
  const ownUs = Math.min(largest(workUs), stepUs);
  const scale = ownUs / kernelsUs(busiest);
  const hostUs = Math.max(0, Math.min(aloneUs, stepUs) - ownUs);
  const parts = [
    ...busiest.parts.flatMap(({ limit, us }) =>
      limit === 'host' || limit === 'communication' ? [] : { limit, us: scale * us },
    ),
    { limit: 'host' as const, us: hostUs },
    { limit: 'communication' as const, us: stepUs - ownUs - hostUs },
  ]
    .filter(({ us }) => us > 0)
    .sort((a, b) => b.us - a.us);
  const overAll = (field: 'peakBytes' | 'largestBatch', pick: (values: number[]) => number): number | null =>
    ofRanks.every((each) => each[field] !== null) ? pick(ofRanks.map((each) => each[field]!)) : null;
  const stretch = stepUs / busiest.stepUs;
  const peakBytes = overAll('peakBytes', largest);
  return {
    ...busiest,
    gpuUs: stepUs - hostUs,
    stepUs,
    stepRangeUs: { low: stretch * busiest.stepRangeUs.low, high: stretch * busiest.stepRangeUs.high },
    limit: hostUs > HOST_BOUND_SHARE * stepUs ? 'host' : parts.find(({ limit }) => limit !== 'host')!.limit,
    parts,
    isChecked: false,
    peakBytes,
    fits:
      FITS.find((fits) => (fits !== 'yes' || peakBytes !== null) && ofRanks.some((each) => each.fits === fits)) ?? null,
    largestBatch: overAll('largestBatch', smallest),
    samplesPerSecond: busiest.samplesPerSecond && busiest.samplesPerSecond / stretch,
    costPerStep: busiest.costPerStep && busiest.costPerStep * stretch * cards,
  };
}

/** `byRank` may hold more than the ranks that the merged `report` is of. */
export function predictJob(
  { job, steps, worldSize }: Report,
  byRank: ReadonlyMap<number, RankPrediction>,
): Predictions {
  const ranks = job!.ranks.map(({ rank }) => ({ rank, ...byRank.get(rank)! }));
  const model = matchedModel(
    ranks.map(({ rank, skeleton }) => skeleton && new RankModel(rank, skeleton)),
    worldSize,
    steps,
  );
  const cards = worldSize ?? ranks.length;
  const first = ranks[0]!.predictions;
  const ofJob = (variant: number): StepPrediction => {
    const ofRanks = ranks.map(({ predictions }) => predictions.predicted[variant] ?? predictions.recorded);
    const batchScale = ofRanks[0]!.batch! / first.recorded.batch! || 1;
    return joined(
      ofRanks,
      ranks.map(({ workUs }) => workUs[variant]!),
      model ? replayedTimes(model, variant, batchScale, steps) : roughTimes(ofRanks),
      cards,
    );
  };
  const busiest = maxBy(ranks, ({ workUs }) => sum(workUs))!;
  const message =
    `${model ? 'All ranks are replayed together' : 'The ranks could not be replayed together, so the slowest stands for all'}, over links as fast as the recorded ones. ` +
    `The cost is that of ${counted(cards, 'card')}, the batch is one rank's, and memory is the fullest rank's. No prediction for a job was ever checked against a measurement.`;
  return {
    profiledStepUs: steps.meanUs!,
    recorded: { ...ofJob(first.predicted.length), isChecked: true },
    predicted: first.predicted.map((_, variant) => ofJob(variant)),
    warnings: [
      { code: 'job-predicted', message },
      ...busiest.predictions.warnings.filter(({ code }) => code !== 'communication-kept'),
    ],
  };
}
