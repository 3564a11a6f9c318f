// Runs of memory-bound ops between the matrix kernels, and the traffic that a compiler's fusion would leave of each.

import { getOrCreate } from '../../../core/collections.ts';
import { sumBy } from '../../../core/numbers.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { ELEMENT_BYTES, elementCount, storedBytes, type Tensor } from '../../../model/ops/tensor.ts';
import { crossesLink, isBackward, isInOptimizer, isWithin, type OpRun } from '../../replay/workload.ts';

const FUSIBLE_KINDS: readonly string[] = ['elementwise', 'copy', 'reduction', 'softmax', 'norm'];

function isFusible(op: OpRun): boolean {
  if (!op.tags.has('aten') || op.tags.has('neverFused') || isInOptimizer(op)) return false;
  if (isWithin(op, 'compiledRegion') || isWithin(op, 'accumulatesGradient')) return false;
  const onDevice = !op.work.some(crossesLink);
  const kinds = op.cost
    ? [op.cost.kind]
    : op.work.map(({ kind, traits }) => (kind === 'kernel' ? traits.kind : 'copy'));
  return onDevice && kinds.every((kind) => FUSIBLE_KINDS.includes(kind));
}

export function fusibleRuns(ops: readonly OpRun[], excluded: ReadonlySet<OpRun>): OpRun[][] {
  const runs: OpRun[][] = [[]];
  for (const op of ops) {
    const last = runs.at(-1)!.at(-1);
    const fusible = isFusible(op) && !excluded.has(op);
    const follows =
      last?.step === op.step && isBackward(last) === isBackward(op) && last.work[0]!.stream === op.work[0]!.stream;
    if (last && !(fusible && follows)) runs.push([]);
    if (fusible) runs.at(-1)!.push(op);
  }
  return runs.filter((run) => run.length > 1);
}

/** Under this share of a run's largest tensor, an operand is a row statistic or a weight. */
const MINOR_SHARE = 0.02;

export interface FusedTraffic {
  readonly bytes: number;
  readonly kernels: number;
}

interface Operand {
  readonly bytes: number;
  readonly elements: number;
  readonly isOneByte: boolean;
  /** Operands with the same key may be the same tensor. */
  readonly key: string;
}

/** Calls of one class share their tensors, so each is measured once. */
const operands = new WeakMap<Tensor, Operand>();

function operandOf(tensor: Tensor): Operand {
  if (!operands.has(tensor)) {
    const bytes = storedBytes(tensor);
    const isOneByte = ELEMENT_BYTES[tensor.type] <= 1;
    operands.set(tensor, { bytes, elements: elementCount(tensor), isOneByte, key: `${bytes} ${tensor.type}` });
  }
  return operands.get(tensor)!;
}

/** By count of elements, the fewest bytes. What was widened only for the arithmetic is read in its narrow form. */
function narrowestBytes(major: readonly Operand[]): Map<number, number> {
  const narrowest = new Map<number, number>();
  for (const { bytes, elements, isOneByte } of major)
    if (!isOneByte) narrowest.set(elements, Math.min(bytes, narrowest.get(elements) ?? Infinity));
  return narrowest;
}

/**
 * A trace names no tensors, so they are told apart by size and type. An operand like a result that nothing has read yet
 * is that result, and stays in registers. One like an earlier tensor may be that tensor again, or a new one.
 */
function passedBytes(passes: readonly Record<'reads' | 'writes', Operand[]>[], narrowest: Map<number, number>): number {
  const unread = new Map<string, Operand[]>();
  const seen = new Set<string>();
  const doubted = new Set<string>();
  let totalBytes = 0;
  for (const { reads, writes } of passes) {
    for (const { key, bytes, elements } of reads) {
      if (unread.get(key)?.pop()) continue;
      if (!seen.has(key)) totalBytes += bytes;
      else {
        const share = doubted.has(key) ? CALIBRATION.newOperandShare.value : 1;
        totalBytes += Math.min(bytes, narrowest.get(elements) ?? Infinity) * share;
        doubted.add(key);
      }
    }
    for (const { key } of reads.concat(writes)) seen.add(key);
    for (const operand of writes) getOrCreate(unread, operand.key, () => []).push(operand);
  }
  return totalBytes + sumBy([...unread.values()].flat(), ({ bytes }) => bytes);
}

export function fusedTraffic(run: readonly OpRun[]): FusedTraffic {
  const costs = run.flatMap(({ cost }) => cost ?? []);
  const all = costs.flatMap(({ reads, writes }) => reads.concat(writes)).map(operandOf);
  const leastBytes = MINOR_SHARE * all.reduce((most, { bytes }) => Math.max(most, bytes), 0);
  const isMajor = ({ bytes }: Operand): boolean => bytes >= leastBytes;
  const majorOf = (tensors: readonly Tensor[]): Operand[] => tensors.map(operandOf).filter(isMajor);
  const passes = costs.map(({ reads, writes }) => ({ reads: majorOf(reads), writes: majorOf(writes) }));
  const major = all.filter(isMajor);

  // A batch norm needs its statistics over the whole batch before it can write anything.
  const twoPass = run.filter(
    ({ tags, call, cost }) => cost && tags.has('batchNorm') && !call.inputs.some(({ value }) => value === 'False'),
  );
  return {
    bytes: passedBytes(passes, narrowestBytes(major)) + sumBy(twoPass, ({ cost }) => sumBy(cost!.reads, storedBytes)),
    kernels: new Set(major.map(({ elements }) => elements)).size + 3 * twoPass.length,
  };
}
