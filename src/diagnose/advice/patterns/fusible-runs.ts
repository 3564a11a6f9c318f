// Runs of memory-bound ops between the matrix kernels, and the traffic that a compiler's fusion would leave of each.

import { addTo, getOrCreate } from '../../../core/collections.ts';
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

/**
 * A trace names no tensors, so they are told apart by size and type. An operand like a result that nothing has read yet
 * is that result, and stays in registers. One like an earlier tensor may be that tensor again, or a new one.
 */
export function fusedTraffic(run: readonly OpRun[]): FusedTraffic {
  const costs = run.flatMap(({ cost }) => cost ?? []);
  const tensors = costs.flatMap(({ reads, writes }) => [...reads, ...writes]);
  const largest = tensors.reduce((most, tensor) => Math.max(most, storedBytes(tensor)), 0);
  const isMajor = (tensor: Tensor): boolean => storedBytes(tensor) >= MINOR_SHARE * largest;
  const keyOf = (tensor: Tensor): string => `${storedBytes(tensor)} ${tensor.type}`;
  // What was widened only for the arithmetic is read in its narrow form.
  const narrowest = new Map<number, number>();
  for (const tensor of tensors)
    if (ELEMENT_BYTES[tensor.type] > 1 && isMajor(tensor))
      narrowest.set(
        elementCount(tensor),
        Math.min(storedBytes(tensor), narrowest.get(elementCount(tensor)) ?? Infinity),
      );
  const narrowBytes = (tensor: Tensor): number =>
    Math.min(storedBytes(tensor), narrowest.get(elementCount(tensor)) ?? Infinity);

  const unread = new Map<string, Tensor[]>();
  const seen = new Set<string>();
  const doubts = new Map<string, number>();
  let bytes = 0;
  for (const { reads, writes } of costs) {
    for (const tensor of reads.filter(isMajor)) {
      const key = keyOf(tensor);
      if (unread.get(key)?.pop()) continue;
      if (!seen.has(key)) bytes += storedBytes(tensor);
      else {
        bytes += narrowBytes(tensor) * (doubts.has(key) ? CALIBRATION.newOperandShare.value : 1);
        addTo(doubts, key, 1);
      }
    }
    for (const tensor of [...reads, ...writes]) seen.add(keyOf(tensor));
    for (const tensor of writes.filter(isMajor)) getOrCreate(unread, keyOf(tensor), () => []).push(tensor);
  }

  // A batch norm needs its statistics over the whole batch before it can write anything.
  const twoPass = run.filter(
    ({ tags, call, cost }) => cost && tags.has('batchNorm') && !call.inputs.some(({ value }) => value === 'False'),
  );
  return {
    bytes:
      bytes +
      sumBy([...unread.values()].flat(), storedBytes) +
      sumBy(twoPass, ({ cost }) => sumBy(cost!.reads, storedBytes)),
    kernels: new Set(tensors.filter(isMajor).map(elementCount)).size + 3 * twoPass.length,
  };
}
