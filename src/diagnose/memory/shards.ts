// How much of each weight lies on this rank. Ops record a sharded or a split weight with the shape of the whole.
import { getOrCreate } from '../../core/collections.ts';
import { elementCount, type Tensor } from '../../model/ops/tensor.ts';
import type { HostRow } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { collectiveKindOf } from '../../recognize/collectives.ts';
import type { HostSpan } from '../attribution/nested-spans.ts';
import type { Trace } from '../steps/trace.ts';
import { shapeKey, tensorsOf } from './op-tensors.ts';

/** The op on the whole tensors, if this is the same op again on their local parts. */
function wholeOpOf(trace: Trace, row: HostRow): HostRow {
  const { parent, name } = trace.profile.hostEvents;
  let outer = parent[row]!;
  if (outer !== NONE && trace.hasTag(outer, 'runsOnLocalPart')) outer = parent[outer]!;
  return name[outer] === name[row] ? outer : NONE;
}

/** FSDP gathers a layer's weights from all their shards, so that call's output is as many times its input. */
function shardsGathered(trace: Trace, row: HostRow): number | null {
  const recorded = trace.profile.collectives[trace.profile.hostEvents.collective[row]!];
  const isGather = collectiveKindOf(recorded?.name ?? trace.hostName(row)) === 'all-gather';
  if (!isGather || !trace.ancestry(row).some((op) => trace.hasTag(op, 'gathersWeights'))) return null;
  const [whole, shard] = tensorsOf(trace, row);
  return recorded?.groupSize ?? (whole && shard ? Math.round(elementCount(whole) / elementCount(shard)) : null);
}

export class Shards {
  /** Among how many ranks FSDP shares every weight: 1 without it, and null where that does not show. */
  readonly count: number | null;
  private readonly localParts = new Map<string, Tensor>();

  /** `ops` are those of one step. */
  constructor(trace: Trace, ops: readonly HostSpan[]) {
    const isSharded = trace.setup.parallelism === 'fsdp1' || trace.setup.parallelism === 'fsdp2';
    let count = isSharded ? null : 1;
    for (const { row } of ops) {
      if (trace.hasTag(row, 'startsCollective') || trace.hasTag(row, 'recordsCollective'))
        count ??= shardsGathered(trace, row);
      const whole = wholeOpOf(trace, row);
      // The optimiser works on FSDP's shards, which `count` stands for.
      if (whole === NONE || trace.ancestry(row).some((op) => trace.hasTag(op, 'optimizerStep'))) continue;
      const locals = tensorsOf(trace, row);
      for (const [place, tensor] of tensorsOf(trace, whole).entries()) {
        const local = locals[place];
        if (tensor && local && elementCount(local) < elementCount(tensor))
          getOrCreate(this.localParts, shapeKey(tensor), () => local);
      }
    }
    this.count = count;
  }

  /** The part of a tensor that this rank computes with, under tensor parallelism. */
  localPartOf(tensor: Tensor): Tensor {
    const dims = this.localParts.get(shapeKey(tensor))?.dims;
    return dims ? { ...tensor, dims, strides: null } : tensor;
  }

  /** The share that it keeps between steps; 0 where that is not known. */
  keptShareOf(tensor: Tensor): number {
    return this.count ? elementCount(this.localPartOf(tensor)) / elementCount(tensor) / this.count || 0 : 0;
  }
}
