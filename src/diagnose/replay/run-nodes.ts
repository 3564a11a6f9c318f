// The replay's inner loop. It runs about a hundred times over every launch, so it reads columns of numbers, not objects.
import { CALIBRATION } from '../../model/calibration.ts';
import type { HostNode } from './dependencies.ts';
import type { HostClock } from './host-clock.ts';
import type { StepTally } from './step-tally.ts';
import type { GpuWork, HostCall, Workload } from './workload.ts';

/** The gap before work that was next in its queue. */
export const queuedGapUs = (recordedUs: number, durationUs: number, isGraphed: boolean): number =>
  Math.min(
    recordedUs,
    durationUs < CALIBRATION.graphShortKernelUs.value && isGraphed ? CALIBRATION.graphGapUs.value : Infinity,
  );

/** Lists of indexes into `Workload.work`, end to end. List `n` lies from `starts[n]` up to `starts[n + 1]`. */
class WorkLists {
  readonly starts: Int32Array;
  readonly indexes: Int32Array;

  constructor(lists: readonly (readonly GpuWork[])[]) {
    const indexes: number[] = [];
    this.starts = new Int32Array(lists.length + 1);
    lists.forEach((list, at) => {
      for (const { index } of list) indexes.push(index);
      this.starts[at + 1] = indexes.length;
    });
    this.indexes = new Int32Array(indexes);
  }

  latestEndUs(list: number, endsUs: Float64Array, atLeastUs: number): number {
    const { starts, indexes } = this;
    let latestUs = atLeastUs;
    for (let at = starts[list]!; at < starts[list + 1]!; at++) latestUs = Math.max(latestUs, endsUs[indexes[at]!]!);
    return latestUs;
  }
}

export function nodeColumns(
  { work, steps }: Workload,
  nodes: readonly HostNode[],
  stallsUs: ReadonlyMap<HostCall, number>,
) {
  const follows: (readonly GpuWork[])[] = work.map(() => []);
  const [gapsUs, latenciesUs] = [new Float64Array(work.length), new Float64Array(work.length)];
  const blockingNodes = new Map<HostCall, number>();
  nodes.forEach(({ call, launches, awaits }, node) => {
    const stallUs = call && stallsUs.get(call);
    if (call && awaits) blockingNodes.set(call, node);
    for (const launch of launches) {
      const { index } = launch.work;
      follows[index] = launch.follows;
      gapsUs[index] = launch.gapUs;
      latenciesUs[index] = stallUs ? Math.max(0, launch.latencyUs - stallUs) : launch.latencyUs;
    }
  });
  return {
    stepCount: steps.length,
    blockingNodes,
    // By node. One with no call has NaN for its times.
    stepOfNode: new Int32Array(nodes.map(({ step }) => step)),
    callStartsUs: new Float64Array(nodes.map(({ call }) => call?.startUs ?? Number.NaN)),
    callEndsUs: new Float64Array(nodes.map(({ call }) => call?.endUs ?? Number.NaN)),
    launches: new WorkLists(nodes.map(({ launches }) => launches.map((launch) => launch.work))),
    blocks: new Uint8Array(nodes.map(({ awaits }) => Number(awaits !== null))),
    awaits: new WorkLists(nodes.map(({ awaits }) => awaits ?? [])),
    awaitsBacklog: new Uint8Array(nodes.map(({ awaitsBacklog }) => Number(awaitsBacklog))),
    tailsUs: new Float64Array(nodes.map(({ tailUs }) => tailUs)),
    frees: new Uint8Array(nodes.map(({ call }) => Number(call?.tags.has('frees') ?? false))),
    // By work.
    follows: new WorkLists(follows),
    gapsUs,
    latenciesUs,
    weights: new Float64Array(work.map(({ weight }) => weight)),
    recordedDurationsUs: new Float64Array(work.map(({ durationUs }) => durationUs)),
  };
}

export type NodeColumns = Readonly<ReturnType<typeof nodeColumns>>;

/** A `Change`. All are by work but `unblocked`, which is by node. */
export interface ChangeColumns {
  readonly durationsUs: Float64Array;
  readonly merged: Uint8Array;
  readonly graphed: Uint8Array;
  readonly unblocked: Uint8Array;
}

interface RunState {
  readonly host: HostClock;
  readonly hostScale: number;
  readonly tally: StepTally;
  /** By work. It is filled as the replay goes. */
  readonly endsUs: Float64Array;
}

/** Returns the sum of the GPU's events in a mean step. */
export function runNodes(columns: NodeColumns, changed: ChangeColumns, state: RunState): number {
  const { stepOfNode, callStartsUs, callEndsUs, launches, blocks, follows, gapsUs, latenciesUs, weights } = columns;
  const { durationsUs, merged, graphed } = changed;
  const { host, hostScale, tally, endsUs } = state;
  let gpuUs = 0;
  for (let node = 0; node < stepOfNode.length; node++) {
    tally.moveTo(stepOfNode[node]!);
    const hasCall = !Number.isNaN(callStartsUs[node]);
    if (hasCall) host.advanceTo(callStartsUs[node]!);
    const { nowUs } = host;
    for (let at = launches.starts[node]!; at < launches.starts[node + 1]!; at++) {
      const index = launches.indexes[at]!;
      const durationUs = durationsUs[index]!;
      const isGraphed = graphed[index] === 1;
      const followedUs = follows.latestEndUs(index, endsUs, tally.backlogUs);
      const queuedUs = followedUs + queuedGapUs(gapsUs[index]!, durationUs, isGraphed);
      const launchedUs = nowUs + (isGraphed ? 0 : latenciesUs[index]! * hostScale);
      const mergedUs = Math.max(followedUs, durationUs > 0 ? nowUs : -Infinity);
      const startUs = merged[index] ? mergedUs : Math.max(queuedUs, hasCall ? launchedUs : -Infinity);
      endsUs[index] = startUs + durationUs;
      gpuUs += weights[index]! * durationUs;
      tally.gpuEndUs = Math.max(tally.gpuEndUs, startUs + durationUs);
    }
    if (blocks[node]) wait(columns, node, changed.unblocked[node] === 1, state);
    else if (hasCall) host.advanceTo(callEndsUs[node]!);
  }
  tally.moveTo(columns.stepCount);
  return gpuUs;
}

function wait(columns: NodeColumns, node: number, isUnblocked: boolean, state: RunState): void {
  const { host, hostScale, tally, endsUs } = state;
  host.skipTo(columns.callEndsUs[node]!);
  const fromUs = Math.max(host.nowUs, columns.awaitsBacklog[node] ? tally.backlogUs : -Infinity);
  const doneUs = columns.awaits.latestEndUs(node, endsUs, fromUs);
  const returnsUs = Math.max(host.nowUs, doneUs + columns.tailsUs[node]! * (columns.frees[node] ? 1 : hostScale));
  const queuedUs = host.nowUs + CALIBRATION.enqueueUs.value;
  host.nowUs = isUnblocked ? queuedUs : returnsUs;
}
