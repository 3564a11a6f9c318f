// Checkpointing drops a layer's activations and computes them again in the backward pass. That only pays if memory is short.

import { groupBy, maxBy } from '../../../core/collections.ts';
import { byteSize } from '../../../core/format.ts';
import { largest, sumBy } from '../../../core/numbers.ts';
import { storedBytes } from '../../../model/ops/tensor.ts';
import { NONE } from '../../../profile/table.ts';
import { tensorsOf } from '../../memory/op-tensors.ts';
import { Change } from '../../replay/change.ts';
import { hostSpanOf, isBackward, type OpRun, type Span, taggedSpans, workOf } from '../../replay/workload.ts';
import { lastIndexAtOrBefore } from '../../steps/launch-time.ts';
import { type Fix, type FixContext, type Found, perStep, type Recipe } from '../fix.ts';
import { keptForBackwardBytes } from '../patterns/activations.ts';
import { orInTransformers } from '../patterns/step-style.ts';

interface Facts extends Found {
  /** The ops of each checkpointed part, as it is run again. */
  readonly segments: readonly (readonly OpRun[])[];
  readonly moreBytes: number;
  /** Null where the trace does not record memory. */
  readonly peakBytes: number | null;
  readonly cardBytes: number;
}

/** The share of the card that may fill: the allocator fragments, and an unrecorded peak holds more than can be seen. */
const USABLE_SHARE = { recorded: 0.9, unrecorded: 0.7 };
/** A gradient and Adam's two moments. */
const COPIES_OF_TRAINED_WEIGHT = 3;

/** The segments of each backward pass. With gradient accumulation a step has several, which do not add up in memory. */
function recomputedPasses({ ops, trace }: FixContext): OpRun[][][] {
  const nodes = new Set(ops.filter((op) => isBackward(op) && trace.isRecomputed(op.row)).map((op) => op.backwardNode));
  // In a node that runs a layer again, that layer's ops are those that autograd numbers.
  const isNumbered = (op: OpRun): boolean =>
    trace.ancestry(op.row).some((row) => trace.hasTag(row, 'aten') && trace.profile.hostEvents.sequence[row] !== NONE);
  const passes: OpRun[][][] = [[]];
  let wasRecomputed = false;
  for (const op of ops) {
    const isRecomputed = nodes.has(op.backwardNode) && (trace.isRecomputed(op.row) || isNumbered(op));
    if (!isBackward(op) && passes.at(-1)!.length > 0) passes.push([]);
    if (isRecomputed && !wasRecomputed) passes.at(-1)!.push([]);
    if (isRecomputed) passes.at(-1)!.at(-1)!.push(op);
    wasRecomputed = isRecomputed;
  }
  return passes.filter((segments) => segments.length > 0);
}

/** How much more the allocator holds after a stretch of the host's time than before it. Null without its records. */
function growthMeter({ trace }: FixContext): ((span: Span) => number) | null {
  const { count, device, timeUs, totalBytes } = trace.profile.allocations;
  const rows = Array.from({ length: count }, (_, row) => row)
    .filter((row) => device[row] === trace.device)
    .sort((a, b) => timeUs[a]! - timeUs[b]!);
  const heldAt = (us: number): number =>
    totalBytes[
      rows[
        Math.max(
          0,
          lastIndexAtOrBefore(rows.length, (index) => timeUs[rows[index]!]!, us),
        )
      ]!
    ]!;
  return rows.length > 0 ? ({ startUs, endUs }) => heldAt(endUs) - heldAt(startUs) : null;
}

/** What must be in memory besides, going by shapes alone: the layers' weights, and the state of those that are trained. */
function leastHeldBytes(segments: readonly (readonly OpRun[])[], context: FixContext): number {
  const { trace } = context;
  const weights = segments.flat().flatMap(({ cost }) => (cost?.gemm?.batch === 1 ? (cost.reads[1] ?? []) : []));
  const stepsGradients = groupBy(taggedSpans(context, 'accumulatesGradient'), ({ step }) => step).values();
  const gradientBytes = largest([
    0,
    ...[...stepsGradients].map((spans) =>
      sumBy(spans, ({ row }) =>
        sumBy(
          tensorsOf(trace, row).flatMap((tensor) => tensor ?? []),
          storedBytes,
        ),
      ),
    ),
  ]);
  return sumBy(weights, storedBytes) + COPIES_OF_TRAINED_WEIGHT * gradientBytes;
}

export const stopRecomputing: Fix<Facts> = {
  id: 'stop-recomputing',
  detect(context) {
    const { trace, gpu } = context;
    const passes = recomputedPasses(context);
    const cardBytes =
      trace.profile.devices.find(({ id }) => id === trace.device)?.memoryBytes ?? (gpu && gpu.memoryGb * 1e9);
    if (passes.length === 0 || !cardBytes) return null;
    const growthIn = growthMeter(context);
    const keptBytes = (segment: readonly OpRun[]): number =>
      Math.max(growthIn?.(hostSpanOf(segment)) ?? 0, 0) || keptForBackwardBytes(segment);
    const largestPass = maxBy(passes, (segments) => sumBy(segments, keptBytes))!;
    const moreBytes = sumBy(largestPass, keptBytes);
    const peakBytes = trace.profile.peakMemoryByDevice.get(trace.device)?.allocatedBytes ?? null;
    const heldBytes = peakBytes ?? leastHeldBytes(largestPass, context);
    const fits = heldBytes + moreBytes <= USABLE_SHARE[peakBytes === null ? 'unrecorded' : 'recorded'] * cardBytes;
    // With neither shapes nor memory recorded, nothing shows that the activations would fit.
    if (!fits || moreBytes === 0) return null;
    return { segments: passes.flat(), touched: workOf(passes.flat(2)), moreBytes, peakBytes, cardBytes };
  },
  change({ segments, touched }) {
    const change = new Change().remove(touched);
    for (const segment of segments) change.cutHost(hostSpanOf(segment), 0);
    return change;
  },
  spreads: () => ({ newTimeSpread: 0, savingSpread: 0.05 }),
  action: () => ({ kind: 'stop-recomputing' }),
  word: ({ touched, moreBytes, peakBytes, cardBytes }) => ({
    title: 'Turn activation checkpointing off',
    evidence:
      `The backward pass runs forward ops again: ${perStep(touched)}. Keeping their results takes about ${byteSize(moreBytes)} more, ` +
      (peakBytes === null
        ? `and the card has ${byteSize(cardBytes)}. The trace does not show what is in use; profile_memory=True records that.`
        : `on top of a peak of ${byteSize(peakBytes)}, and the card has ${byteSize(cardBytes)}.`),
  }),
  recipes(_, context) {
    const recipe = (code: string[]): Recipe => ({
      code,
      catch:
        'Results stay the same. A longer batch than these may no longer fit; then keep checkpointing on some of the layers.',
    });
    const wrapped = ['# drop apply_activation_checkpointing, checkpoint_wrapper or checkpoint() around the blocks'];
    const setting = 'model.gradient_checkpointing_disable()';
    return {
      pytorch: recipe(orInTransformers(context, ['x = block(x)  # for checkpoint(block, x, ...)'], setting)),
      transformers: recipe([
        'args = TrainingArguments(..., gradient_checkpointing=False)',
        context.trace.setup.parallelism?.startsWith('fsdp')
          ? 'fsdp_config.update(activation_checkpointing=False)'
          : setting,
      ]),
      fsdp1: recipe(orInTransformers(context, wrapped, setting)),
      fsdp2: recipe(orInTransformers(context, wrapped, setting)),
    };
  },
};
