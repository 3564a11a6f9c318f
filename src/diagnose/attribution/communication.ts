// Each call in which a rank communicates: its kernel or its copies, its process group, and the peers of its sends.
import { getOrCreate, groupBy } from '../../core/collections.ts';
import { largest, product, smallest, sum } from '../../core/numbers.ts';
import { ELEMENT_BYTES } from '../../model/ops/tensor.ts';
import type { GpuRow, HostRow, Collective as Recorded } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import {
  collectiveKindOf,
  collectiveOfRange,
  isPointToPoint,
  partOfCaller,
  partOfDescription,
} from '../../recognize/collectives.ts';
import { elementTypeNamed } from '../../recognize/number-types.ts';
import type { CollectiveLabel } from '../../result/report.ts';
import { launcherOf } from '../steps/launch-time.ts';
import type { Trace } from '../steps/trace.ts';

/** One send or receive. Ranks are numbered as in the whole job. */
export interface Leg {
  readonly sends: boolean;
  readonly peer: number;
}

export interface CommunicationCall {
  label: CollectiveLabel;
  /** Its kernel, or the copies that do its work. None where the host does it, as with gloo. */
  readonly rows: readonly GpuRow[];
  readonly startUs: number;
  readonly endUs: number;
  /** False for copies, which never wait for another rank. */
  readonly waitsForRanks: boolean;
  readonly legs: readonly Leg[];
  /** Its number among the calls of its group, where the profiler records that. */
  readonly sequence: number | null;
}

/** The same on all ranks of a process group. Where groups have no names, their first two ranks tell them apart. */
export const groupKey = ({ processGroup, groupSize, firstRank, groupRanks }: CollectiveLabel): string =>
  JSON.stringify([processGroup, groupSize, firstRank, groupRanks?.[1]]);

/** Calls with the same key share a row. */
export const collectiveKey = (label: CollectiveLabel): string =>
  `${groupKey(label)} ${label.bytes} ${label.part} ${label.name}`;

const NO_GROUP = { groupSize: null, processGroup: null, firstRank: null, groupRanks: null, part: null };

/**
 * An all-to-all with uneven parts keeps this rank's own part at home. Undefined for equal parts, and null where the
 * parts, or this rank's place among them, are not known.
 */
function unevenLinkShare(recorded: Recorded, rank: number | null): number | null | undefined {
  const { name, inputSplits, outputSplits, inputElements, outputElements, groupRanks, groupSize } = recorded;
  if (collectiveKindOf(name) !== 'all-to-all' || (inputSplits?.length === 0 && outputSplits?.length === 0))
    return undefined;
  const place = rank === null ? NONE : (groupRanks?.indexOf(rank) ?? NONE);
  if (!inputSplits || !outputSplits || place === NONE) return null;
  const awayOf = (splits: readonly number[], elements: number | null): number =>
    (elements ?? 0) * (1 - (splits.length > 0 ? splits[place]! / sum(splits) : 1 / groupSize!)) || 0;
  const awayElements = Math.max(awayOf(inputSplits, inputElements), awayOf(outputSplits, outputElements));
  return awayElements / Math.max(inputElements ?? 0, outputElements ?? 0) || null;
}

function bytesOf(typeName: string | null | undefined, elements: number): number | null {
  const type = elementTypeNamed(typeName ?? '');
  return type && elements ? elements * ELEMENT_BYTES[type] : null;
}

function recordedLabel(recorded: Recorded, rank: number | null): CollectiveLabel {
  const linkShare = unevenLinkShare(recorded, rank);
  return {
    name: recorded.name,
    groupSize: recorded.groupSize,
    processGroup: recorded.groupName,
    firstRank: recorded.firstRank,
    groupRanks: recorded.groupRanks && recorded.groupRanks.length > 0 ? [...recorded.groupRanks] : null,
    part: partOfDescription(recorded.groupDescription ?? ''),
    ...(linkShare !== undefined && { linkShare }),
    bytes: bytesOf(recorded.typeName, Math.max(recorded.inputElements ?? 0, recorded.outputElements ?? 0)),
  };
}

/** Older traces have only the range around the call, and its input. */
function labelOfOp(trace: Trace, op: HostRow, ownName: string): CollectiveLabel {
  const { hostEvents, opInputs } = trace.profile;
  const range = op === NONE ? null : collectiveOfRange(trace.hostName(op));
  const inputs = opInputs[hostEvents.inputs[op]!] ?? [];
  // A server's own all-reduce is an op, whose first tensor is the one that it sums.
  const isOwnAllReduce = op !== NONE && !range && collectiveKindOf(trace.hostName(op)) === 'all-reduce';
  const input = range?.recordsWholeInput
    ? inputs[0]
    : isOwnAllReduce
      ? inputs.find(({ dims }) => dims.length > 0)
      : undefined;
  return {
    name: range?.name ?? ownName,
    ...NO_GROUP,
    bytes: input ? bytesOf(input.typeName, product(input.dims)) : null,
  };
}

const recordOf = ({ profile }: Trace, row: HostRow): Recorded | undefined =>
  profile.collectives[profile.hostEvents.collective[row] ?? NONE];

function legOf(name: string, peer: number | null | undefined): Leg[] {
  return /^(send|recv)$/.test(name) && peer !== null && peer !== undefined ? [{ sends: name === 'send', peer }] : [];
}

function recordedLeg(recorded: Recorded, rank: number | null, placeOfPeer: number | null): Leg[] {
  const { name, peer, groupRanks } = recorded;
  const other = groupRanks?.length === 2 && rank !== null ? groupRanks.find((each) => each !== rank) : null;
  return legOf(name, peer ?? other ?? (placeOfPeer === null ? null : (groupRanks?.[placeOfPeer] ?? placeOfPeer)));
}

/** The sends and receives of a batch launch nothing themselves. One kernel follows for them all. */
function batchedRecords(trace: Trace, kernels: readonly GpuRow[]): Map<GpuRow, Recorded[]> {
  const { thread, startUs } = trace.profile.hostEvents;
  const launches = kernels.flatMap((row) =>
    launcherOf(trace, row) === NONE ? [] : { row, at: launcherOf(trace, row) },
  );
  const records = trace
    .hostRowsTagged('recordsCollective')
    .filter((at) => /^(send|recv)$/.test(recordOf(trace, at)?.name ?? ''))
    .map((at) => ({ row: NONE, at }));
  const batches = new Map<GpuRow, Recorded[]>();
  for (const events of groupBy([...records, ...launches], ({ at }) => thread[at]).values()) {
    let pending: Recorded[] = [];
    for (const { row, at } of events.sort((a, b) => startUs[a.at]! - startUs[b.at]!))
      if (row === NONE) pending.push(recordOf(trace, at)!);
      else {
        batches.set(row, pending);
        pending = [];
      }
  }
  return batches;
}

function gpuCall(trace: Trace, rows: readonly GpuRow[], batch: readonly Recorded[]): CommunicationCall {
  const { gpuEvents, collectives, rank } = trace.profile;
  const row = rows[0]!;
  const around = trace.ancestry(gpuEvents.op[row]!);
  const own = collectives[gpuEvents.collective[row]!] ?? around.map((op) => recordOf(trace, op)).find(Boolean);
  const name = trace.isKernel(row) ? trace.traitsOf(row).shortName : 'peer copy';
  let label = own ? recordedLabel(own, rank) : labelOfOp(trace, gpuEvents.op[row]!, name);
  const placeOfPeer = around.map((op) => collectiveOfRange(trace.hostName(op))).find(Boolean)?.peer ?? null;
  let legs = own ? recordedLeg(own, rank, placeOfPeer) : legOf(label.name, placeOfPeer);
  if (legs.length === 0 && batch.length > 0 && isPointToPoint(label.name)) {
    const labels = batch.map((each) => recordedLabel(each, rank));
    const bytes = largest(labels.map((each) => each.bytes ?? 0)) || null;
    label = {
      ...labels[0]!,
      name: labels.every((each) => each.name === labels[0]!.name) ? labels[0]!.name : 'send and recv',
      bytes,
    };
    legs = batch.flatMap((each) => recordedLeg(each, rank, null));
  }
  if (!trace.isKernel(row)) label.bytes ??= sum(rows.map((each) => gpuEvents.bytes[each]!)) || null;
  if (!isPointToPoint(label.name))
    label.part ??=
      [trace.gpuName(row).slice(0, 200), ...around.map((op) => trace.hostName(op))]
        .map((caller) => partOfCaller(caller, label.name))
        .find(Boolean) ?? null;
  return {
    label,
    rows,
    startUs: smallest(rows.map((each) => gpuEvents.startUs[each]!)),
    endUs: largest(rows.map((each) => gpuEvents.startUs[each]! + gpuEvents.durationUs[each]!)),
    waitsForRanks: trace.isKernel(row),
    legs,
    sequence: own?.sequence ?? null,
  };
}

/** Gloo works on the host. Its range does not name a send's peer, but the op that opens it does. */
function hostCalls(trace: Trace): CommunicationCall[] {
  const { hostEvents, opInputs } = trace.profile;
  const sends = trace.hostRowsTagged('sendsOrReceives');
  let next = 0;
  return trace.hostRowsTagged('communicatesOnHost').map((row) => {
    const startUs = hostEvents.startUs[row]!;
    while (next < sends.length && hostEvents.startUs[sends[next]!]! <= startUs) next++;
    const peer = opInputs[hostEvents.inputs[sends[next - 1]!]!]?.[2]?.value;
    const label = labelOfOp(trace, row, trace.hostName(row));
    const legs = legOf(label.name, peer && /^\d+$/.test(peer) ? Number(peer) : null);
    return { label, rows: [], startUs, endUs: trace.hostEndUs(row), waitsForRanks: true, legs, sequence: null };
  });
}

/** A stage sends gradients back to the rank that sent it activations. In a ring, as of attention, all flows one way. */
function namePipelines(calls: readonly CommunicationCall[]): void {
  const sending = calls.filter(({ legs }) => legs.length > 0);
  for (const ofGroup of groupBy(sending, ({ label }) => label.processGroup).values()) {
    const legs = ofGroup.flatMap((call) => call.legs);
    const [to, from] = [true, false].map(
      (way) => new Set(legs.flatMap(({ sends, peer }) => (sends === way ? peer : []))),
    );
    const isExchange = ofGroup.every(({ label }) => label.name === 'send and recv');
    const isPipeline = !isExchange && to!.size <= 2 && [...to!].every((peer) => from!.has(peer));
    if (isPipeline) for (const { label } of ofGroup) label.part ??= 'pipeline';
  }
}

/** On all the profile's GPUs, by their starts. */
export function communicationCalls(trace: Trace): CommunicationCall[] {
  const { gpuEvents } = trace.profile;
  const kernels: GpuRow[] = [];
  const copiesByOp = new Map<number, GpuRow[]>();
  for (let row = 0; row < gpuEvents.count; row++) {
    if (!trace.isCommunication(row)) continue;
    const op = trace.collectiveAround(row);
    if (trace.isKernel(row)) kernels.push(row);
    else getOrCreate(copiesByOp, op === NONE ? -2 - row : op, () => []).push(row);
  }
  // Beside a kernel, a collective's copies only pack its buffers.
  for (const row of kernels) copiesByOp.delete(trace.collectiveAround(row));
  const batches = batchedRecords(trace, kernels);
  const calls = [
    ...kernels.map((row) => gpuCall(trace, [row], batches.get(row) ?? [])),
    ...[...copiesByOp.values()].map((rows) => gpuCall(trace, rows, [])),
    ...hostCalls(trace),
  ];
  namePipelines(calls);
  return calls.sort((a, b) => a.startUs - b.startUs);
}
