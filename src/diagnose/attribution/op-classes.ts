// Calls of an op that have the same inputs and launch the same kernels share one cost and one floor.
import { duration } from '../../core/format.ts';
import { IntegerKeys } from '../../core/integer-keys.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { type OpCall, type OpCost, traffic } from '../../model/ops/op.ts';
import { opCost } from '../../model/ops/op-cost.ts';
import { type Floor, floorOf } from '../../model/roofline.ts';
import type { GpuRow, HostRow, Profile } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { servingRoleOf } from '../../recognize/serving-roles.ts';
import type { Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';
import { describeShapes, OpCalls } from './op-calls.ts';
import { uncachedWeightBytes } from './weights.ts';

export interface OpClass {
  readonly name: string;
  readonly call: OpCall;
  readonly shapes: string | null;
  /** Of one call. Null with `noFloorReason` where unknown. */
  cost: OpCost | null;
  floor: Floor | null;
  noFloorReason: string | null;
  readonly calls: number;
  readonly kernelUs: number;
}

// Clocks can run a little above the datasheet's.
const FLOOR_TOLERANCE = 1.03;

/** `x * x` is recorded like a product of two tensors. */
function withRepeatsReadOnce(cost: OpCost): OpCost {
  if (cost.kind !== 'elementwise' && cost.kind !== 'optimizer') return cost;
  const distinct = new Map(
    cost.reads.map((tensor) => [`${tensor.type} ${tensor.dims} ${cost.writes.includes(tensor)}`, tensor]),
  );
  return traffic(cost.kind, [...distinct.values()], cost.writes);
}

function whyNoCost(name: string): string {
  const role = servingRoleOf(name);
  if (role === 'experts') return "the op does not record its experts' sizes, or which were chosen";
  if (role === 'attention') return 'the trace does not say how much of the cache this layer reads';
  return "the op's work cannot be told from its record";
}

/** A floor that the op has beaten is wrong, and is not shown. */
function settleFloor(op: OpClass, gpu: Gpu | null, uncachedBytes = 0): void {
  if (!op.cost) {
    op.noFloorReason = op.call.inputs.length === 0 ? 'no shapes were recorded' : whyNoCost(op.name);
    return;
  }
  if (!gpu) return;
  const measuredUs = op.kernelUs / op.calls;
  const leastUs = floorOf(gpu, op.cost).us;
  op.cost =
    [{ ...op.cost, uncachedBytes }, op.cost, withRepeatsReadOnce(op.cost)].find(
      (cost) => floorOf(gpu, cost).us <= FLOOR_TOLERANCE * measuredUs,
    ) ?? null;
  if (op.cost) op.floor = floorOf(gpu, op.cost);
  else
    op.noFloorReason = `it beat the ${duration(leastUs)} that its shapes imply, so it found its data in cache or skips work`;
}

/** For each host row the first GPU row that it launched, and for each GPU row the next of the same op. */
function launchChains({ gpuEvents, hostEvents }: Profile): { first: Int32Array; next: Int32Array } {
  const chains = { first: new Int32Array(hostEvents.count).fill(NONE), next: new Int32Array(gpuEvents.count) };
  for (let row = gpuEvents.count - 1; row >= 0; row--) {
    const op = gpuEvents.op[row]!;
    if (op === NONE) continue;
    chains.next[row] = chains.first[op]!;
    chains.first[op] = row;
  }
  return chains;
}

interface AlikeCalls {
  /** The first of them, and its kernels. */
  readonly row: HostRow;
  readonly kernels: readonly GpuRow[];
  readonly device: number;
  calls: number;
  kernelUs: number;
}

/** `indexOfOp` is by host row, into `all`. */
function alikeCalls(
  trace: Trace,
  opCalls: OpCalls,
  durationUs: Float64Array,
): { all: AlikeCalls[]; indexOfOp: Int32Array } {
  const { gpuEvents, hostEvents } = trace.profile;
  const { first, next } = launchChains(trace.profile);
  const keys = new IntegerKeys();
  const indexes = new Map<number, number>();
  const found = { all: [] as AlikeCalls[], indexOfOp: new Int32Array(hostEvents.count).fill(NONE) };
  for (let op = 0; op < hostEvents.count; op++) {
    if (first[op] === NONE) continue;
    const device = gpuEvents.device[first[op]!]!;
    const kernels: GpuRow[] = [];
    let key = keys.of(device, hostEvents.name[op]!, hostEvents.inputs[op]!, hostEvents.estimate[op]!);
    key = keys.extend(key, opCalls.contextId(op));
    for (let row = first[op]!; row !== NONE; row = next[row]!) {
      if (!trace.isKernel(row)) continue;
      kernels.push(row);
      key = keys.extend(keys.extend(key, gpuEvents.name[row]!), gpuEvents.config[row]!);
    }
    if (!indexes.has(key)) indexes.set(key, found.all.push({ row: op, kernels, device, calls: 0, kernelUs: 0 }) - 1);
    found.indexOfOp[op] = indexes.get(key)!;
    const alike = found.all[found.indexOfOp[op]!]!;
    alike.calls++;
    for (const row of kernels) alike.kernelUs += durationUs[row]!;
  }
  return found;
}

/** The class of each host row that launched GPU work. */
export function classifyOps(
  trace: Trace,
  timeline: Timeline,
  gpuOfDevice: (device: number) => Gpu | null,
): (op: number) => OpClass | undefined {
  const { gpuEvents, hostEvents } = trace.profile;
  const opCalls = new OpCalls(trace);
  const { all, indexOfOp } = alikeCalls(trace, opCalls, timeline.durationUs);
  // The inputs of an op that replays a graph are the graph's, and say nothing of any kernel in it.
  const replays = (row: number): boolean =>
    gpuEvents.apiCall[row] !== NONE && trace.hasTag(gpuEvents.apiCall[row]!, 'launchesGraph');
  const classes = all.map(({ row, kernels, calls, kernelUs }): OpClass => {
    const call = opCalls.callOf(row, kernels);
    const shapes = !hostEvents.inGraph[row] && kernels.some(replays) ? null : describeShapes(call);
    const name = trace.hostName(row);
    return { name, call, shapes, cost: opCost(call), floor: null, noFloorReason: null, calls, kernelUs };
  });
  const classOf = (op: number): OpClass | undefined =>
    op === NONE || indexOfOp[op] === NONE ? undefined : classes[indexOfOp[op]!];
  const gpu = gpuOfDevice(timeline.device);
  const uncachedBytes = gpu && uncachedWeightBytes(trace, timeline, classOf, gpu);
  for (const [index, op] of classes.entries())
    if (op.kernelUs > 0) settleFloor(op, gpuOfDevice(all[index]!.device), uncachedBytes?.get(op));
  return classOf;
}
