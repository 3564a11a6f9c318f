// Which predictions were ever compared with a measurement, and what else a reader should know of them.
import { unique } from '../core/collections.ts';
import { duration, listed, percent, whole } from '../core/format.ts';
import { largest } from '../core/numbers.ts';
import { doubting, type Warning } from '../core/warnings.ts';
import type { FixContext } from '../diagnose/advice/fix.ts';
import type { Gpu } from '../hardware/gpu.ts';
import { type Move, typeOn } from '../model/retime.ts';
import type { StepPrediction } from '../result/prediction.ts';
import type { Report } from '../result/report.ts';
import { applicableWarnings } from '../result/warnings.ts';
import type { BatchGrowth } from './batch-growth.ts';

// docs/predict.md gives the errors.
const CHECKED_PAIRS = ['h100-sxm h200-sxm', 'h200-sxm h100-sxm'];
const CHECKED_BATCHES = { gpu: 'h100-sxm', least: 0.5, most: 2 };
/** The steps that were checked had less than this only scaled. */
const MOST_SCALED_SHARE = 0.3;
const NOTABLE_SHARE = 0.1;

const isPairChecked = ({ from, to }: Move): boolean =>
  from.id === to.id || CHECKED_PAIRS.includes(`${from.id} ${to.id}`);
const isBatchChecked = ({ from, to, batchScale }: Move): boolean =>
  batchScale === 1 ||
  (from.id === CHECKED_BATCHES.gpu &&
    to.id === from.id &&
    batchScale >= CHECKED_BATCHES.least &&
    batchScale <= CHECKED_BATCHES.most);

export const isChecked = (move: Move, scaledShare: number): boolean =>
  isPairChecked(move) && isBatchChecked(move) && scaledShare <= MOST_SCALED_SHARE;

function missingTypes({ ops }: FixContext, from: Gpu, to: Gpu): string[] {
  const types = unique(
    ops.flatMap(({ cost }) => (cost?.flops && from.peakTflops[cost.numberType] ? cost.numberType : [])),
  );
  const missing = types.filter((type) => typeOn(to, type) !== type);
  return missing.map((type) => `The ${to.name} has no ${type}, so that work is timed in ${typeOn(to, type)}.`);
}

function batchDoubt(growth: BatchGrowth, batch: number): string | false {
  const showing = growth.shareShowingBatch();
  const { firstLayerBatch } = growth;
  // A first layer may get all tokens at once, so a multiple of the batch is no cause for doubt.
  if (firstLayerBatch && firstLayerBatch % batch !== 0)
    return `The first layer's input begins with ${whole(firstLayerBatch)}, so check that ${whole(batch)} is the recorded batch.`;
  if (showing === null || showing >= 0.5) return false;
  const first = growth.firstLayerBatch ? ` The first layer's input begins with ${whole(growth.firstLayerBatch)}.` : '';
  return `Few tensors have a size that ${whole(batch)} divides, so check that it is the recorded batch.${first}`;
}

interface Subject {
  readonly context: FixContext;
  readonly report: Report;
  readonly moves: readonly Move[];
  readonly predicted: readonly StepPrediction[];
  readonly batch: { readonly recorded: number; readonly growth: BatchGrowth } | null;
}

export function caveats({ context, report, moves, predicted, batch }: Subject): Warning[] {
  const { from } = moves[0]!;
  const cards = unique(moves.map(({ to }) => to));
  const unchecked = unique(moves.filter((move) => !isPairChecked(move)).map(({ to }) => to.name));
  const { scaledShare } = predicted[0]!;
  const communicationUs = report.steps.mean?.communicationUs ?? 0;
  const hostRange = largest(
    predicted.map(({ stepRangeUs, stepUs, limit }) => (limit === 'host' ? 1 : stepRangeUs.high / stepUs - 1)),
  );
  const messages = {
    'unchecked-pair':
      unchecked.length > 0 &&
      `No prediction from the ${from.name} to the ${listed(unchecked, 'or')} was ever checked against a measurement. ` +
        'Before renting for long, time the step there.',
    'other-vendor':
      cards.some(({ vendor }) => vendor !== from.vendor) &&
      "AMD's and NVIDIA's libraries have different kernels, and this takes them to be equally good. Expect large errors.",
    'unchecked-batch':
      !moves.every(isBatchChecked) &&
      'Other batch sizes were checked only on an H100 SXM, at half and twice the recorded one.',
    'missing-type': cards.flatMap((to) => missingTypes(context, from, to)).join(' '),
    'mostly-scaled':
      scaledShare > MOST_SCALED_SHARE &&
      `${percent(scaledShare)} of the GPU's time has no known shapes or cost. The range spans all that could bound it. ${report.floors.advice ?? ''}`.trim(),
    'batch-not-seen': batch !== null && batchDoubt(batch.growth, batch.recorded),
    'communication-kept':
      context.communication.length > 0 &&
      `Collectives keep their recorded times, since the links there are not known. They expose ${duration(communicationUs)} a step now.`,
    'host-estimated':
      hostRange > NOTABLE_SHARE &&
      (report.steps.unprofiledUs === null
        ? "The host's speed decides the step, and the profiler hides it. Time a step without the profiler and pass --step-time."
        : "The host's speed decides some of these steps. It is taken to stay as recorded, and a rented machine's may differ."),
    'memory-not-recorded':
      predicted.some(({ peakBytes }) => peakBytes === null) &&
      `Whether it fits is not known. ${report.memory?.noBatchReason ?? report.notRecorded.memory}`,
  };
  return [...doubting(report.warnings, 'totals', 'files', 'steps', 'card'), ...applicableWarnings(messages)];
}
