// What names say about communication: which collective a kernel, an op or a record means, and its part in the job.
import type { PartInJob } from '../model/parallelism.ts';

const COLLECTIVES = [
  ['all-reduce', /all_?reduce|cross_device_reduce/i],
  ['reduce-scatter', /reduce_?scatter/i],
  ['all-gather', /all_?gather/i],
  ['all-to-all', /all_?to_?all/i],
  ['gather', /gather/i],
  ['scatter', /scatter/i],
] as const;

export type CollectiveKind = (typeof COLLECTIVES)[number][0];

export const collectiveKindOf = (name: string): CollectiveKind | null =>
  COLLECTIVES.find(([, pattern]) => pattern.test(name))?.[0] ?? null;

/** Whether it joins two ranks, and not a whole group. NCCL runs a batch of sends and receives as one kernel. */
export const isPointToPoint = (name: string): boolean => /send|recv|^coalesced$/i.test(name);

/** Whether no rank can finish it before the last has begun. The root of a broadcast, or a sender, may leave early. */
export const needsAllRanks = (name: string): boolean =>
  /all_?(reduce|gather|to_?all)|reduce_?scatter|barrier|cross_device_reduce/i.test(name);

/** A kernel that only signals other GPUs or waits for them, if its process is one of several. */
export const isPeerSignal = (functionName: string): boolean =>
  /(^|_)(barrier|(put|wait)_signal|signal_(wait|peers?)|sync_peers?)(_|$)/i.test(functionName);

export interface CollectiveRange {
  readonly name: string;
  readonly recordsWholeInput: boolean;
  /** The other end of a send or a receive, by its place in the group. */
  readonly peer: number | null;
}

/** From the range that torch.distributed puts around a call, as in `nccl:send 1->2`. Null for any other range. */
export function collectiveOfRange(range: string): CollectiveRange | null {
  const [, name, peer] = /^(?:nccl|gloo):(\w+)(?: \d+(?:->|<-)(\d+))?/.exec(range) ?? [];
  // A gather's input is only this rank's part, and a coalesced call records only its first tensor.
  return name ? { name, recordsWholeInput: !/gather|coalesced/.test(name), peer: peer ? Number(peer) : null } : null;
}

// A device mesh describes its groups as `mesh_tp`, and Megatron as `TENSOR_MODEL_PARALLEL_GROUP`.
const DESCRIPTIONS: readonly (readonly [PartInJob, RegExp])[] = [
  ['data', /data|replicate|(^|[^a-z])(e?dp|ddp|e?[fh]sdp)([^a-z]|$)/i],
  ['tensor', /tensor|(^|[^a-z])e?tp([^a-z]|$)/i],
  ['pipeline', /pipe|(^|[^a-z])pp([^a-z]|$)/i],
  ['expert', /expert|(^|[^a-z])ep([^a-z]|$)/i],
  ['context', /context|(^|[^a-z])cp([^a-z]|$)/i],
];

/** A range that may hold a whole model speaks only for the collectives that its owner makes. */
const CALLERS: readonly (readonly [PartInJob, caller: RegExp, collective: RegExp])[] = [
  ['data', /^FSDP::|^FullyShardedDataParallel\._(pre|post)_|AccumulateGrad$/, /./],
  ['data', /^DistributedDataParallel\.forward/, /broadcast/i],
  ['data', /^Optimizer\.step#/, /gather|scatter|broadcast/i],
  ['expert', /deep_?ep|(^|[^a-z])moe([^a-z]|$)|MoE|[Ee]xpert/, /all_?to_?all|dispatch|combine/i],
  [
    'tensor',
    /^(Nested)?Redistribute|(Model|Sequence)ParallelRegion|^symm_mem::fused_|cross_device_reduce|custom_ar::/,
    /./,
  ],
];

export const partOfDescription = (description: string): PartInJob | null =>
  DESCRIPTIONS.find(([, pattern]) => pattern.test(description))?.[0] ?? null;

/** From the name of a collective's kernel, or of an op or a range around it. */
export const partOfCaller = (caller: string, collective: string): PartInJob | null =>
  CALLERS.find(([, callers, collectives]) => callers.test(caller) && collectives.test(collective))?.[0] ?? null;
