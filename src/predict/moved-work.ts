// Gives each kernel and copy of the sampled steps its time on another card or at another batch size.
import { addTo, getOrCreate } from '../core/collections.ts';
import { product } from '../core/numbers.ts';
import { Change } from '../diagnose/replay/change.ts';
import { crossesLink, type GpuWork, gpuUsOf, taggedSpans, type Workload } from '../diagnose/replay/workload.ts';
import type { NumberType } from '../hardware/gpu.ts';
import { matrixType, traffic } from '../model/ops/op.ts';
import { denseTensor, type Tensor } from '../model/ops/tensor.ts';
import { type Growth, type Leaning, type Move, retime, scaleBlindly, type TimedWork } from '../model/retime.ts';
import { HostMemory } from '../profile/profile.ts';
import { isMatrixKind } from '../recognize/library.ts';
import type { StepLimit } from '../result/prediction.ts';

type Basis = 'modelled' | 'scaled' | 'unchanged';

interface Estimate {
  readonly basis: Basis;
  readonly shares: Readonly<Partial<Record<StepLimit, number>>>;
  readonly us: number;
  readonly leastUs?: number;
  readonly mostUs?: number;
}

export interface MovedWork {
  /** With the scaled kernels at their fastest, their likeliest and their slowest. */
  readonly changes: Readonly<Record<'low' | 'expected' | 'high', Change>>;
  /** Per step: the new time by what limits it, and the recorded time by how it was predicted. */
  readonly usByLimit: ReadonlyMap<StepLimit, number>;
  readonly recordedUsByBasis: ReadonlyMap<Basis, number>;
}

/** Such as a change of layout around a convolution, whose bytes are not in the op's cost. */
const isSideWork = ({ op, traits }: GpuWork): boolean =>
  isMatrixKind(op!.cost!.kind) && ['copy', 'elementwise', 'reduction'].includes(traits.kind);

const isCosted = (work: GpuWork): boolean =>
  work.kind === 'kernel' && !work.group?.isCommunication && Boolean(work.op?.cost) && !isSideWork(work);

/** The kernels that share one op's cost go together, and all else one by one. */
export function unitsOf({ work }: Workload): GpuWork[][] {
  const units = new Map<object, GpuWork[]>();
  for (const item of work) getOrCreate(units, isCosted(item) ? item.op! : item, () => []).push(item);
  return [...units.values()];
}

const timed = (unit: readonly GpuWork[]): TimedWork => ({
  us: gpuUsOf(unit),
  kernels: unit.map(({ durationUs, group }) => ({
    us: durationUs,
    blocks: group?.config?.grid ? product(group.config.grid) : null,
  })),
});

/** A copy from pageable memory goes at the host's pace, whatever the link. */
function overLink(work: GpuWork, { share }: Growth, { from, to, batchScale }: Move): Estimate {
  const linkUs = Math.min(work.durationUs, (work.bytes ?? 0) / from.hostLinkGbPerSecond / 1e3);
  const slowdown = from.hostLinkGbPerSecond / to.hostLinkGbPerSecond;
  const byHostUs = work.durationUs - linkUs;
  const us =
    work.hostMemory === HostMemory.pageable
      ? Math.max(work.durationUs, linkUs * slowdown)
      : byHostUs + linkUs * slowdown;
  // A few bytes take their latency, however many samples there are.
  const growingShare = linkUs > 1 ? share : 0;
  return {
    basis: work.bytes ? 'modelled' : 'unchanged',
    shares: { copies: 1 },
    us: us * (1 + growingShare * (batchScale - 1)),
  };
}

/** A server replays only small batches as graphs. */
function leaningOf({ traits: { kind }, call }: GpuWork, isServer: boolean): Leaning {
  if (isMatrixKind(kind)) return isServer && call?.tags.has('launchesGraph') ? 'decodes' : 'multiplies';
  return kind === 'other' || kind === 'indexing' ? 'unknown' : 'streams';
}

const numberTypeOf = ({ traits }: GpuWork): NumberType =>
  matrixType(traits.elementType ?? 'fp16', traits.tensorCores ?? true) ?? 'fp32';

function estimate(unit: readonly GpuWork[], growth: Growth, move: Move, { trace }: Workload): Estimate {
  const first = unit[0]!;
  if (trace.isCommunication(first.row))
    return { basis: 'unchanged', shares: { communication: 1 }, us: first.durationUs };
  if (isCosted(first)) return { basis: 'modelled', ...retime(timed(unit), first.op!.cost!, growth, move) };
  if (crossesLink(first)) return overLink(first, growth, move);
  if (first.kind !== 'kernel' && first.bytes) {
    const bytes = (): Tensor => denseTensor('int8', [first.bytes!]);
    const cost = traffic('copy', first.kind === 'copy' ? [bytes()] : [], [bytes()]);
    return { basis: 'modelled', ...retime(timed(unit), cost, growth, move) };
  }
  return {
    basis: 'scaled',
    ...scaleBlindly(timed(unit), leaningOf(first, trace.setup.server !== null), numberTypeOf(first), growth, move),
  };
}

export function movedWork(
  workload: Workload,
  units: readonly (readonly GpuWork[])[],
  growthOf: (work: GpuWork) => Growth,
  move: Move,
): MovedWork {
  const changes = { low: new Change(), expected: new Change(), high: new Change() };
  const [usByLimit, recordedUsByBasis] = [new Map<StepLimit, number>(), new Map<Basis, number>()];
  for (const unit of units) {
    const { basis, shares, us, leastUs = us, mostUs = us } = estimate(unit, growthOf(unit[0]!), move, workload);
    changes.low.setTime(unit, leastUs);
    changes.expected.setTime(unit, us);
    changes.high.setTime(unit, mostUs);
    for (const [limit, share] of Object.entries(shares))
      addTo(usByLimit, limit as StepLimit, unit[0]!.weight * share * us);
    addTo(recordedUsByBasis, basis, unit[0]!.weight * gpuUsOf(unit));
  }
  // The host issues the same calls at any batch size, but loads each sample.
  for (const span of move.batchScale === 1 ? [] : taggedSpans(workload, 'loadsBatch'))
    for (const change of Object.values(changes))
      change.addHost(span, (move.batchScale - 1) * (span.endUs - span.startUs));
  return { changes, usByLimit, recordedUsByBasis };
}
