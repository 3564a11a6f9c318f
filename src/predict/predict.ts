// A recorded step on other cards or at other batch sizes: each kernel gets a new time, and the step is replayed.

import { groupBy, unique } from '../core/collections.ts';
import { percent } from '../core/format.ts';
import { InputError, requireInteger } from '../core/input-error.ts';
import { sum, sumBy } from '../core/numbers.ts';
import { type Doubt, doubting } from '../core/warnings.ts';
import type { FixContext } from '../diagnose/advice/fix.ts';
import { Change } from '../diagnose/replay/change.ts';
import type { Replayed } from '../diagnose/replay/replay.ts';
import { priorScales } from '../diagnose/replay/unprofiled.ts';
import { type GpuWork, gpuUsPerStep, meanPerStep } from '../diagnose/replay/workload.ts';
import { gpuSkeleton } from '../diagnose/skeleton/rank-skeleton.ts';
import type { Gpu } from '../hardware/gpu.ts';
import type { Growth, Move } from '../model/retime.ts';
import { largestBatchScale, peakBytesAt, USABLE_SHARE } from '../result/memory.ts';
import type { Predictions, RankPrediction, StepPrediction } from '../result/prediction.ts';
import type { Range, Report } from '../result/report.ts';
import { BatchGrowth } from './batch-growth.ts';
import { caveats, isChecked } from './caveats.ts';
import { type MovedWork, movedWork, unitsOf } from './moved-work.ts';
import type { Offer, PredictionRequest } from './request.ts';

const MOST_PREDICTIONS = 100;
/** Without shapes, weights cannot be told from what grows with the batch. */
const LEAST_SHAPED_SHARE = 0.5;
/** A GPU that is idle for more of the step than this is waiting for its host. */
const HOST_BOUND_SHARE = 0.2;
const US_PER_HOUR = 3.6e9;
const UNMOVED: Growth = { share: 0 };

/** The time in which any stream is busy, per step. */
function busyUs({ work, steps }: FixContext, change: Change, { endsUs }: Replayed): number {
  const startUs = (item: GpuWork): number => endsUs[item.index]! - (change.durationsUs.get(item) ?? item.durationUs);
  return sumBy(
    groupBy(work, ({ step }) => step),
    ([step, items]) => {
      let [totalUs, reachedUs] = [0, -Infinity];
      for (const item of items.sort((a, b) => startUs(a) - startUs(b))) {
        totalUs += Math.max(0, endsUs[item.index]! - Math.max(reachedUs, startUs(item)));
        reachedUs = Math.max(reachedUs, endsUs[item.index]!);
      }
      return steps[step]!.weight * totalUs;
    },
  );
}

type Times = Pick<StepPrediction, 'gpuUs' | 'stepUs' | 'stepRangeUs' | 'limit' | 'parts'>;

function replayedTimes(context: FixContext, { steps }: Report, { changes, usByLimit }: MovedWork): Times {
  const { replay, trace, unprofiled } = context;
  const hostScales = unprofiled?.hostScales ?? priorScales(trace);
  // Where it is not known whether the loop waits after each step, the low end is one that does not.
  const run = (change: Change, end: keyof Range): Replayed =>
    replay.run(change, { hostScale: hostScales[end], runsAhead: unprofiled?.runsAhead ?? end === 'low' });
  // A step that was timed stays the anchor: the replay only says how it changes.
  const anchored = (end: keyof Range): number => {
    const afterUs = run(changes[end], end).stepUs;
    return steps.unprofiledUs === null ? afterUs : (afterUs * steps.unprofiledUs) / run(new Change(), end).stepUs;
  };
  const gpuUs = busyUs(context, changes.expected, run(changes.expected, 'expected'));
  const [lowUs, stepUs, highUs] = (['low', 'expected', 'high'] as const).map(anchored) as [number, number, number];

  const idleUs = Math.max(0, stepUs - gpuUs);
  const overlap = (stepUs - idleUs) / sum(usByLimit.values());
  const onGpu = [...usByLimit].map(([limit, us]) => ({ limit, us: overlap * us })).sort((a, b) => b.us - a.us);
  return {
    gpuUs,
    stepUs,
    stepRangeUs: { low: Math.min(lowUs, stepUs, highUs), high: Math.max(lowUs, stepUs, highUs) },
    limit: idleUs > HOST_BOUND_SHARE * stepUs ? 'host' : onGpu[0]!.limit,
    parts: [...onGpu, { limit: 'host' as const, us: idleUs }].filter(({ us }) => us > 0).sort((a, b) => b.us - a.us),
  };
}

function memoryOn(
  { memory, steps }: Report,
  { from, to, batchScale }: Move,
  recordedBatch: number | null,
): Pick<StepPrediction, 'peakBytes' | 'fits' | 'largestBatch'> {
  const peakBytes = batchScale === 1 ? steps.peakAllocatedBytes : memory && peakBytesAt(memory, batchScale);
  const cardBytes = (to.id === from.id && memory?.cardBytes) || to.memoryGb * 2 ** 30;
  const largestScale = memory && largestBatchScale(memory, cardBytes);
  return {
    peakBytes,
    fits:
      peakBytes === null ? null : peakBytes > cardBytes ? 'no' : peakBytes > USABLE_SHARE * cardBytes ? 'tight' : 'yes',
    largestBatch: largestScale === null || recordedBatch === null ? null : Math.floor(largestScale * recordedBatch),
  };
}

const isAsRecorded = ({ from, to, batchScale }: Move): boolean => from === to && batchScale === 1;

function requireSteps(report: Report, context: FixContext | null): asserts context is FixContext & { gpu: Gpu } {
  const why = (doubt: Doubt): string => doubting(report.warnings, doubt)[0]?.message ?? '';
  if (!report.hasTimeline) throw new InputError('a prediction needs a trace, and this has no timeline');
  if (!context || context.work.length === 0)
    throw new InputError(`it has no step to predict from. ${why('advice')}`.trim());
  if (!context.gpu) throw new InputError(`a prediction needs the card that the trace was recorded on. ${why('card')}`);
}

function requireShapes({ work }: FixContext, { floors }: Report): void {
  const kernels = work.filter(({ kind, traits }) => kind === 'kernel' && traits.kind !== 'communication');
  const share = gpuUsPerStep(kernels.filter(({ op }) => op?.shapes)) / gpuUsPerStep(kernels) || 0;
  if (share < LEAST_SHAPED_SHARE)
    throw new InputError(
      `another batch size needs the ops' shapes, which only ${percent(share)} of the kernels' time has. ${floors.advice ?? ''}`.trim(),
    );
}

/** `context` is null where the diagnosis replayed no step. Throws an InputError where nothing can be predicted. */
export function predictSteps(
  report: Report,
  context: FixContext | null,
  { cards, batches }: PredictionRequest,
  onChange?: (change: Change) => void,
): Predictions {
  requireSteps(report, context);
  const from = context.gpu;
  const recordedBatch = batches?.from ?? null;
  for (const size of batches ? [batches.from, ...batches.to] : []) requireInteger('a batch size', size, 1, 2 ** 31 - 1);
  const offers = new Map(cards.map((offer) => [`${offer.gpu.id} ${offer.gpu.name} ${offer.pricePerHour}`, offer]));
  const wanted = (cards.length > 0 ? [...offers.values()] : [{ gpu: from }]).flatMap((offer) =>
    unique<number | null>(batches?.to ?? [null]).map((batch) => ({ offer, batch })),
  );
  requireInteger('the number of cards times batch sizes', wanted.length, 1, MOST_PREDICTIONS);
  if (batches?.to.some((size) => size !== batches.from)) requireShapes(context, report);
  const growth = batches ? new BatchGrowth(context, batches.from) : null;
  const units = unitsOf(context);
  const growths = new Map(units.map(([first]) => [first!, growth?.of(first!) ?? UNMOVED]));

  // The recorded card keeps the figures that its profile gave it.
  const moveTo = ({ gpu }: Offer, batch: number | null): Move => ({
    from,
    to: gpu.id === from.id ? from : gpu,
    batchScale: batch === null ? 1 : batch / recordedBatch!,
  });
  const predict = (offer: Offer, batch: number | null): StepPrediction => {
    const move = moveTo(offer, batch);
    const moved = movedWork(context, units, (work) => growths.get(work)!, move);
    onChange?.(moved.changes.expected);
    const times = replayedTimes(context, report, moved);
    const shareOf = (basis: 'modelled' | 'scaled' | 'unchanged'): number =>
      (moved.recordedUsByBasis.get(basis) ?? 0) / sum(moved.recordedUsByBasis.values()) || 0;
    const { pricePerHour = null } = offer;
    return {
      gpu: move.to.id,
      gpuName: move.to.name,
      batch,
      ...times,
      modelledShare: shareOf('modelled'),
      scaledShare: shareOf('scaled'),
      unchangedShare: shareOf('unchanged'),
      isChecked: isAsRecorded(move) || isChecked(move, shareOf('scaled')),
      ...memoryOn(report, move, recordedBatch),
      samplesPerSecond: batch && (batch * 1e6) / times.stepUs,
      pricePerHour,
      costPerStep: pricePerHour && (pricePerHour * times.stepUs) / US_PER_HOUR,
    };
  };

  const predicted = wanted.map(({ offer, batch }) => predict(offer, batch));
  const moves = wanted.map(({ offer, batch }) => moveTo(offer, batch));
  const batch = growth && { recorded: recordedBatch!, growth };
  return {
    recorded: predict(cards.find(({ gpu }) => gpu.id === from.id) ?? { gpu: from }, recordedBatch),
    profiledStepUs: report.steps.meanUs!,
    predicted,
    warnings: caveats({ context, report, moves, predicted, batch }),
  };
}

/** The same for one rank of a job, with what the job's replay needs. */
export function predictRank(report: Report, context: FixContext | null, request: PredictionRequest): RankPrediction {
  const changes: Change[] = [];
  const predictions = predictSteps(report, context, request, (change) => changes.push(change));
  const variants = predictions.predicted.map((_, place) => ({
    name: String(place),
    spread: 0,
    change: changes[place]!,
  }));
  const own = context!.work.filter(({ row }) => !context!.trace.isCommunication(row));
  const workUs = changes.map(({ durationsUs }) => meanPerStep(own, (item) => durationsUs.get(item) ?? item.durationUs));
  return { predictions, workUs, skeleton: gpuSkeleton(context!, variants) };
}
