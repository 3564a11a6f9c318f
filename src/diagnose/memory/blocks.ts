// Pairs one step's allocations with their frees, and says what each block of memory holds.
import { sum } from '../../core/numbers.ts';
import { elementCount, storedBytes, type Tensor } from '../../model/ops/tensor.ts';
import { HostEventKind } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { layerSignatureOf } from '../../recognize/model-parts.ts';
import type { MemoryPart, Phase } from '../../result/report.ts';
import type { HostSpan, NestedSpans } from '../attribution/nested-spans.ts';
import type { Phases } from '../attribution/phases.ts';
import type { Trace } from '../steps/trace.ts';
import { tensorsOf } from './op-tensors.ts';
import { TensorSizes, type Weights } from './weights.ts';

export interface Block {
  readonly bytes: number;
  /** Rows of the profile's allocations. NONE where it is outside the step. */
  readonly allocated: number;
  freed: number;
  part: MemoryPart;
  growsWithBatch: boolean;
}

export interface StepContext {
  readonly trace: Trace;
  readonly phases: Phases;
  readonly ops: NestedSpans<HostSpan>;
  readonly weights: Weights;
}

const MOST_LEADING_BLOCKS = 200;

/** The block that each of these allocations and frees is about. */
export function pairBlocks({ profile: { allocations } }: Trace, rows: readonly number[]): Block[] {
  const alive = new Map<number, Block>();
  return rows.map((row) => {
    const [address, bytes] = [allocations.address[row]!, allocations.bytes[row]!];
    const block: Block = (bytes < 0 && alive.get(address)) || {
      bytes: Math.abs(bytes),
      allocated: bytes < 0 ? NONE : row,
      freed: NONE,
      part: 'other',
      growsWithBatch: false,
    };
    if (bytes < 0) {
      block.freed = row;
      alive.delete(address);
    } else alive.set(address, block);
    return block;
  });
}

/** The ops and ranges around an allocation or a free, innermost first. */
function rowsAround({ trace, ops }: StepContext, row: number): number[] {
  const { thread, timeUs } = trace.profile.allocations;
  return trace.ancestry(ops.innermostAt(thread[row]!, timeUs[row]!)?.row ?? NONE);
}

export const phaseOf = ({ trace: { profile }, phases }: StepContext, row: number): Phase =>
  phases.at(profile.allocations.thread[row]!, profile.allocations.timeUs[row]!);

const givenTensors = (trace: Trace, op: number): Tensor[] => tensorsOf(trace, op).filter((tensor) => tensor !== null);

/** The tensors of the innermost op that has any. */
const makerInputs = (trace: Trace, around: readonly number[]): Tensor[] =>
  around.map((op) => givenTensors(trace, op)).find((tensors) => tensors.length > 0) ?? [];

/** A cast, a normalised or a gathered weight: what is made from weights alone is the same at any batch. */
function isMadeFromWeights(context: StepContext, row: number): boolean {
  const { trace, weights } = context;
  const around = rowsAround(context, row);
  if (around.some((op) => trace.hasTag(op, 'gathersWeights') || trace.hasTag(op, 'reducesGradients'))) return true;
  const [tensor, ...others] = makerInputs(trace, around);
  if (!tensor || others.some((each) => each.dims.length > 1 || !weights.hasShapeOf(each))) return false;
  // Inside a layer's call it is known which argument is the weight.
  for (const op of around) {
    const signature = layerSignatureOf(trace.hostName(op));
    if (signature)
      return signature.weights.some((place) => `${tensorsOf(trace, op)[place]?.dims}` === `${tensor.dims}`);
  }
  return weights.hasShapeOf(tensor);
}

/** Such as the gradient of logits, where the count of tokens happens to equal a layer's width. */
function isLikeItsData(context: StepContext, { allocated, bytes }: Block): boolean {
  return makerInputs(context.trace, rowsAround(context, allocated)).some((tensor) => {
    const sizes = new TensorSizes();
    for (const elementBytes of [2, 4]) sizes.add(elementBytes * elementCount(tensor));
    return !context.weights.hasShapeOf(tensor) && sizes.fits(bytes);
  });
}

function contentsOf(context: StepContext, block: Block): [MemoryPart, growsWithBatch: boolean] {
  const { bytes, allocated, freed } = block;
  const { trace, weights } = context;
  const trains = weights.trainedBytes > 0;
  const weightSized = weights.sizes.fits(bytes);
  if (allocated === NONE) return trains && weightSized ? ['gradients', false] : ['activations', true];
  const [born, died] = [phaseOf(context, allocated), freed === NONE ? null : phaseOf(context, freed)];
  if (born === 'optimizer') return [died ? 'temporaries' : 'optimizer state', false];
  if (born === 'backward' && died !== 'backward') return ['gradients', false];
  const fromWeights = isMadeFromWeights(context, allocated);
  if (born === 'backward')
    return ['temporaries', !fromWeights && (!trains || !weightSized || isLikeItsData(context, block))];
  const { timeUs } = trace.profile.allocations;
  // A recording that starts with the script also sees the model moved to the GPU.
  if (!died && weightSized && timeUs[allocated]! < weights.firstLayerStartUs) return ['weights', false];
  if (fromWeights) return ['copies of weights', false];
  if (died !== 'forward') return ['activations', true];
  // In training, what the backward pass does not need is a temporary. In inference, only what dies inside its op.
  const op = outermostOp(context, allocated);
  const diesInOp = op !== undefined && timeUs[freed]! <= trace.hostEndUs(op);
  const { all } = context.phases.nodes;
  const diesInPass = all.length > 0 && !context.phases.hasBackwardBetween(timeUs[allocated]!, timeUs[freed]!);
  return [diesInOp || diesInPass ? 'temporaries' : 'activations', true];
}

export const outermostOp = (context: StepContext, row: number): number | undefined =>
  rowsAround(context, row).findLast((op) => context.trace.profile.hostEvents.kind[op] === HostEventKind.op);

export function classifyBlocks(context: StepContext, blocks: Iterable<Block>): void {
  for (const block of blocks) [block.part, block.growsWithBatch] = contentsOf(context, block);
}

/** A batch that was on the GPU before the step: what is read up to the first layer, and is no weight or new block. */
export function residentInputBytes(context: StepContext, blocks: Iterable<Block>): number {
  const { trace, weights } = context;
  const inputs = new Set<number>();
  const made: number[] = [];
  let lastOp: number | undefined;
  for (const { allocated, bytes } of blocks) {
    if (allocated === NONE) continue;
    if (trace.profile.allocations.timeUs[allocated]! > weights.firstLayerEndUs || made.length > MOST_LEADING_BLOCKS)
      break;
    const op = outermostOp(context, allocated);
    if (op !== undefined && op !== lastOp && !trace.hasTag(op, 'movesTensor'))
      for (const tensor of givenTensors(trace, op)) {
        const size = new TensorSizes();
        size.add(storedBytes(tensor));
        if (!weights.hasShapeOf(tensor) && !made.some((each) => size.fits(each))) inputs.add(storedBytes(tensor));
      }
    lastOp = op;
    made.push(bytes);
  }
  return sum(inputs);
}
