// A sample of the steps as objects, which is what the fixes search and the replay runs.

import { getOrCreate } from '../../core/collections.ts';
import { sumBy } from '../../core/numbers.ts';
import type { OpCall, OpCost } from '../../model/ops/op.ts';
import { CopyDirection, GpuEventKind, type GpuRow, HostEventKind, type HostRow } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import type { HostTag } from '../../recognize/host.ts';
import type { KernelTraits } from '../../recognize/kernel.ts';
import { isAutomaticMark } from '../../recognize/steps.ts';
import type { KernelGroup, KernelGroups } from '../attribution/groups.ts';
import type { OpClass } from '../attribution/op-classes.ts';
import { lastIndexAtOrBefore, launchTimeUs } from '../steps/launch-time.ts';
import { markAt } from '../steps/marks.ts';
import type { Step, Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';
import { indirectWaits } from './indirect-waits.ts';
import type { SampledStep } from './sample.ts';

export interface Span {
  readonly startUs: number;
  readonly endUs: number;
}

/** Only a sample of the steps is replayed, so what happens in one of them counts for the share of all steps that it stands for. */
export interface Weighted {
  readonly weight: number;
}

/** An API call that launches GPU work or waits for it. */
export interface HostCall extends Span, Weighted {
  readonly row: number;
  readonly name: string;
  readonly tags: ReadonlySet<HostTag>;
  readonly step: number;
  readonly launched: GpuWork[];
}

export interface GpuWork extends Span, Weighted {
  /** Its place in `Workload.work`. */
  readonly index: number;
  readonly row: GpuRow;
  readonly kind: 'kernel' | 'copy' | 'memset';
  readonly name: string;
  readonly traits: KernelTraits;
  readonly durationUs: number;
  readonly stream: number;
  readonly step: number;
  readonly bytes: number | null;
  /** For a copy: a `CopyDirection`, and a `HostMemory`. */
  readonly direction: number;
  readonly hostMemory: number;
  readonly call: HostCall | null;
  readonly op: OpRun | null;
  readonly group: KernelGroup | null;
}

/** One call of an op that launched GPU work itself. */
export interface OpRun extends Weighted {
  readonly row: number;
  readonly name: string;
  readonly tags: ReadonlySet<HostTag>;
  readonly call: OpCall;
  readonly shapes: string | null;
  readonly cost: OpCost | null;
  readonly step: number;
  readonly work: GpuWork[];
  /** The names of the ops and annotations around it, innermost first. */
  readonly within: readonly string[];
  /** The tags of each of those. */
  readonly withinTags: readonly ReadonlySet<HostTag>[];
  /** The outermost autograd node around it, or NONE in the forward pass. */
  readonly backwardNode: number;
  /** Whether it is a part of the forward or backward pass that an optimiser's step calls, as under Lightning. */
  inClosure: boolean;
  /** For a backward op, when its forward op began; null where that is not known. */
  readonly forwardUs: number | null;
  /** The host's time for it: the outermost `aten::` op around it. */
  readonly hostSpan: Span;
}

export interface Workload {
  readonly trace: Trace;
  /** The sample. Its weights add up to 1. */
  readonly steps: readonly (Step & Weighted)[];
  readonly stepUs: number;
  /** All in the order of their launch. */
  readonly work: readonly GpuWork[];
  readonly ops: readonly OpRun[];
  readonly calls: readonly HostCall[];
}

const KINDS = {
  [GpuEventKind.kernel]: 'kernel',
  [GpuEventKind.copy]: 'copy',
  [GpuEventKind.memset]: 'memset',
  [GpuEventKind.graph]: 'kernel',
} as const;

export const gpuUsOf = (work: readonly GpuWork[]): number => sumBy(work, ({ durationUs }) => durationUs);
/** The mean over all steps of an amount, such as bytes, that some sampled work has. */
export const meanPerStep = <Item extends Weighted>(items: readonly Item[], amountOf: (item: Item) => number): number =>
  sumBy(items, (item) => item.weight * amountOf(item));
export const countPerStep = (items: readonly Weighted[]): number => meanPerStep(items, () => 1);
export const gpuUsPerStep = (work: readonly GpuWork[]): number => meanPerStep(work, ({ durationUs }) => durationUs);
export const workOf = (ops: readonly OpRun[]): GpuWork[] => ops.flatMap((op) => op.work);

/** Whether it is a copy between the host and the card. */
export const crossesLink = ({ direction }: GpuWork): boolean =>
  direction === CopyDirection.toDevice || direction === CopyDirection.toHost;

export const isBackward = (op: OpRun): boolean => op.backwardNode !== NONE;
export const isWithin = (op: OpRun, tag: HostTag): boolean => op.withinTags.some((tags) => tags.has(tag));
export const isInOptimizer = (op: OpRun): boolean => isWithin(op, 'optimizerStep') && !op.inClosure;

/** From the host's start of the first op to its end of the last. */
export const hostSpanOf = (ops: readonly OpRun[]): Span => ({
  startUs: ops[0]!.hostSpan.startUs,
  endUs: ops.at(-1)!.hostSpan.endUs,
});

/** For each of some forward stretches, in time order, the backward ops that differentiate it. */
export function backwardOpsOf({ ops }: Workload, stretches: readonly Span[]): OpRun[][] {
  const found = stretches.map((): OpRun[] => []);
  for (const op of ops) {
    if (op.forwardUs === null) continue;
    const index = lastIndexAtOrBefore(stretches.length, (at) => stretches[at]!.startUs, op.forwardUs);
    if (op.forwardUs < (stretches[index]?.endUs ?? -Infinity)) found[index]!.push(op);
  }
  return found;
}

/** The host's ranges or calls with a tag that began in a sampled step. */
export const taggedSpans = (
  { trace, steps }: Workload,
  tag: HostTag,
): (Span & Weighted & { row: HostRow; step: number })[] =>
  trace.hostRowsTagged(tag).flatMap((row) => {
    const span = spanOf(trace, row);
    const step = markAt(steps, span.startUs);
    return step === NONE ? [] : { ...span, row, step, weight: steps[step]!.weight };
  });

export const spanOf = (trace: Trace, row: number): Span => ({
  startUs: trace.profile.hostEvents.startUs[row]!,
  endUs: trace.hostEndUs(row),
});

/** An event with no recorded launch keeps its place behind the one that ran before it. */
function inLaunchOrder(trace: Trace, rowsByStart: readonly number[]): number[] {
  let lastUs = -Infinity;
  const timed = rowsByStart.map((row) => {
    const launchUs = launchTimeUs(trace, row);
    if (!Number.isNaN(launchUs)) lastUs = launchUs;
    return { row, launchUs: lastUs };
  });
  return timed.sort((a, b) => a.launchUs - b.launchUs || 0).map(({ row }) => row);
}

function opRun(trace: Trace, row: number, { name, call, shapes, cost }: OpClass, step: number, weight: number): OpRun {
  const ancestry = trace.ancestry(row);
  const outermost = ancestry.findLast((ancestor) => trace.hasTag(ancestor, 'aten')) ?? row;
  const backwardNode = trace.backwardNodeOf(row);
  return {
    row,
    name,
    call,
    shapes,
    cost,
    step,
    weight,
    work: [],
    tags: trace.tagsOf(row),
    within: ancestry.slice(1).map((ancestor) => trace.hostName(ancestor)),
    withinTags: ancestry.slice(1).map((ancestor) => trace.tagsOf(ancestor)),
    backwardNode,
    inClosure: false,
    forwardUs:
      backwardNode === NONE ? null : (trace.profile.hostEvents.startUs[trace.forwardOpOf(backwardNode)] ?? null),
    hostSpan: spanOf(trace, outermost),
  };
}

/** An op inside an optimiser's range is in its closure if a backward op begins no earlier, and before the range ends. */
function markClosures(trace: Trace, ops: readonly OpRun[]): void {
  let nextBackwardUs = Infinity;
  for (const op of ops.toReversed()) {
    if (isBackward(op)) nextBackwardUs = op.hostSpan.startUs;
    if (!isWithin(op, 'optimizerStep')) continue;
    const range = trace.ancestry(op.row).findLast((row) => trace.hasTag(row, 'optimizerStep'))!;
    // A step that a gradient's hook calls lies in the backward pass, not around it.
    op.inClosure = trace.backwardNodeOf(range) === NONE && nextBackwardUs < trace.hostEndUs(range);
  }
}

export function buildWorkload(
  trace: Trace,
  timeline: Timeline,
  sample: readonly SampledStep[],
  groups: KernelGroups,
  classOf: (op: number) => OpClass | undefined,
): Workload {
  const { gpuEvents, hostEvents } = trace.profile;
  const steps = sample.map(({ index, weight }) => ({ ...timeline.steps[index]!, weight }));
  const placeInSample = new Map(sample.map(({ index }, place) => [index, place]));
  const ops = new Map<number, OpRun>();
  const calls = new Map<number, HostCall>();
  const callAt = (row: HostRow, step: number): HostCall =>
    getOrCreate(calls, row, () => ({
      row,
      name: trace.hostName(row),
      tags: trace.tagsOf(row),
      ...spanOf(trace, row),
      step,
      weight: steps[step]!.weight,
      launched: [],
    }));

  const rows = inLaunchOrder(
    trace,
    timeline.rows.filter((row) => placeInSample.has(timeline.stepOfRow[row]!)),
  );
  const work = rows.map((row, index): GpuWork => {
    const [opRow, callRow] = [gpuEvents.op[row]!, gpuEvents.apiCall[row]!];
    const step = placeInSample.get(timeline.stepOfRow[row]!)!;
    const { weight } = steps[step]!;
    const opClass = classOf(opRow);
    const runOf = (found: OpClass): OpRun => {
      if (found.cost || trace.hasTag(opRow, 'aten'))
        return getOrCreate(ops, opRow, () => opRun(trace, opRow, found, step, weight));
      // A graph's launch or a user's range holds many unrelated kernels, so each counts as an op of its own.
      const { elementType, tensorCores } = trace.traitsOf(row);
      const call = { ...found.call, hints: { ...found.call.hints, elementType, tensorCores: tensorCores ?? true } };
      return getOrCreate(ops, -1 - index, () => opRun(trace, opRow, { ...found, call }, step, weight));
    };
    const item: GpuWork = {
      index,
      row,
      kind: trace.traitsOf(row).isTransfer ? 'copy' : KINDS[gpuEvents.kind[row] as keyof typeof KINDS],
      name: trace.gpuName(row),
      traits: trace.traitsOf(row),
      startUs: gpuEvents.startUs[row]!,
      endUs: gpuEvents.startUs[row]! + timeline.durationUs[row]!,
      durationUs: timeline.durationUs[row]!,
      stream: gpuEvents.stream[row]!,
      step,
      weight,
      bytes: gpuEvents.bytes[row] || null,
      direction: gpuEvents.direction[row]!,
      hostMemory: gpuEvents.hostMemory[row]!,
      call: callRow === NONE ? null : callAt(callRow, step),
      op: opClass && !isAutomaticMark(opClass.name) ? runOf(opClass) : null,
      group: groups.groupOf(row) ?? null,
    };
    item.call?.launched.push(item);
    item.op?.work.push(item);
    return item;
  });

  markClosures(trace, [...ops.values()]);

  const launchingThreads = new Set([...calls.keys()].map((row) => hostEvents.thread[row]));
  for (const row of trace.hostRowsTagged('waits')) {
    const step = markAt(steps, hostEvents.startUs[row]!);
    if (step !== NONE && hostEvents.kind[row] === HostEventKind.apiCall && launchingThreads.has(hostEvents.thread[row]))
      callAt(row, step);
  }
  for (const { row, ...span } of indirectWaits(trace, launchingThreads, work)) {
    const step = markAt(steps, span.startUs);
    if (step !== NONE) calls.set(row, { ...callAt(row, step), ...span });
  }
  return {
    trace,
    steps,
    stepUs: meanPerStep(steps, ({ startUs, endUs }) => endUs - startUs),
    work,
    ops: [...ops.values()],
    calls: [...calls.values()].sort((a, b) => a.startUs - b.startUs),
  };
}
