// Fills in the columns that point from one event to another. Files give events in no set order.
import { HostEventKind, type Profile } from './profile.ts';
import { NONE } from './table.ts';

type HostEvents = Profile['hostEvents'];

// Older traces round to whole microseconds, so a child can seem to outlast its parent by one.
const ROUNDING_US = 1.001;
/** Events whose ends were lost can nest without end. Beyond this depth an event starts afresh, with no parent. */
const MOST_DEPTH = { op: 100, frame: 250 };

function rowsByThread({ count, thread, startUs, durationUs, kind }: HostEvents): number[][] {
  const threads: number[][] = [];
  for (let row = 0; row < count; row++) {
    if (thread[row] === NONE) continue;
    threads[thread[row]!] ??= [];
    threads[thread[row]!]!.push(row);
  }
  const isCall = (row: number): number => Number(kind[row] === HostEventKind.apiCall);
  const outermostFirst = (a: number, b: number): number =>
    startUs[a]! - startUs[b]! || isCall(a) - isCall(b) || durationUs[b]! - durationUs[a]! || a - b;
  return threads.filter(Boolean).map((rows) => rows.sort(outermostFirst));
}

/** Frames nest apart from ops: an annotation opens inside one frame and closes in another. */
export function nestHostEvents(events: HostEvents): void {
  const { kind, startUs, durationUs, parent, frame } = events;
  const depths = new Uint8Array(events.count);
  const nest = (row: number, around: number, mostDepth: number): void => {
    if (around === NONE || depths[around]! >= mostDepth) return;
    parent[row] = around;
    depths[row] = depths[around]! + 1;
  };
  const innermostAround = (row: number, open: number): number => {
    const start = startUs[row]!;
    const end = start + durationUs[row]!;
    for (; open !== NONE; open = parent[open]!) {
      const openEnd = startUs[open]! + durationUs[open]!;
      if ((start < openEnd && end <= openEnd + ROUNDING_US) || end <= openEnd) break;
    }
    return open;
  };
  for (const rows of rowsByThread(events)) {
    let openOp = NONE;
    let openFrame = NONE;
    for (const row of rows) {
      if (kind[row] === HostEventKind.frame) {
        nest(row, innermostAround(row, openFrame), MOST_DEPTH.frame);
        openFrame = row;
        continue;
      }
      nest(row, innermostAround(row, openOp), MOST_DEPTH.op + Number(kind[row] === HostEventKind.apiCall));
      if (kind[row] === HostEventKind.apiCall) continue;
      if (frame[row] === NONE) frame[row] = innermostAround(row, openFrame);
      openOp = row;
    }
  }
}

export interface LinkIds {
  readonly correlation: Float64Array;
  readonly opId: Float64Array;
  readonly linkId: Float64Array;
}

/** For each id that some GPU event names, the first host row that has it. */
function hostRowsById(
  wanted: Iterable<number>,
  ids: Float64Array,
  accepts: (row: number) => boolean,
): Map<number, number> {
  const rows = new Map<number, number>();
  for (const id of wanted) if (id > 0) rows.set(id, NONE);
  if (rows.size === 0) return rows;
  for (let row = 0; row < ids.length; row++) if (accepts(row) && rows.get(ids[row]!) === NONE) rows.set(ids[row]!, row);
  return rows;
}

/** The op around the launch is trusted first, since some profiler versions wrote wrong op ids on kernels. */
export function linkEvents(gpu: Profile['gpuEvents'], host: HostEvents, { correlation, opId, linkId }: LinkIds): void {
  const calls = hostRowsById(correlation, linkId, (row) => host.kind[row] === HostEventKind.apiCall);
  const orphans: number[] = [];
  for (let row = 0; row < gpu.count; row++) {
    const call = calls.get(correlation[row]!) ?? NONE;
    gpu.apiCall[row] = call;
    if (gpu.op[row] === NONE && call !== NONE) gpu.op[row] = host.parent[call]!;
    if (gpu.op[row] === NONE) orphans.push(row);
  }

  const orphanIds = orphans.map((row) => opId[row]!);
  const ops = hostRowsById(orphanIds, linkId, (row) => host.kind[row]! <= HostEventKind.annotation);
  for (const row of orphans) {
    const op = ops.get(opId[row]!) ?? NONE;
    if (op === NONE || opId[row] === correlation[row]) continue;
    const call = gpu.apiCall[row]!;
    const sinceOpUs = (call === NONE ? gpu.startUs[row]! : host.startUs[call]!) - host.startUs[op]!;
    if (sinceOpUs >= 0 && (call === NONE || sinceOpUs <= host.durationUs[op]!)) gpu.op[row] = op;
  }
}
