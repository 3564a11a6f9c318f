// When the host stands still for a collective that runs on the host, as gloo's do. No event records that wait. It shows
// as a stretch in which the program does nothing, and which lasts until the collective ends.
import { HostEventKind } from '../../profile/profile.ts';
import type { CommunicationCall } from '../attribution/communication.ts';
import type { Span } from '../replay/workload.ts';
import { lastIndexAtOrBefore } from '../steps/launch-time.ts';
import type { Trace } from '../steps/trace.ts';

/** A program that is busy has shorter pauses between its ops. */
const LEAST_WAIT_US = 200;

/** The ops of the program itself, without those of the threads that only work for collectives. */
export function programOps(trace: Trace): number[] {
  const { count, kind, thread } = trace.profile.hostEvents;
  const workers = new Set(trace.hostRowsTagged('communicatesOnHost').map((row) => thread[row]));
  for (const row of trace.hostRowsTagged('startsCollective')) workers.delete(thread[row]);
  const rows: number[] = [];
  for (let row = 0; row < count; row++)
    if (kind[row] === HostEventKind.op && trace.isOwn(row) && !workers.has(thread[row])) rows.push(row);
  return rows;
}

export function hostWaits(trace: Trace, calls: readonly CommunicationCall[]): Map<CommunicationCall, Span> {
  const onHost = calls.filter(({ rows }) => rows.length === 0);
  const ops = onHost.length > 0 ? programOps(trace) : [];
  const edgesUs = Float64Array.from(
    ops.flatMap((row) => [trace.profile.hostEvents.startUs[row]!, trace.hostEndUs(row)]),
  ).sort();
  const waits = new Map<CommunicationCall, Span>();
  for (const call of onHost) {
    const lastEdgeUs = edgesUs[lastIndexAtOrBefore(edgesUs.length, (at) => edgesUs[at]!, call.endUs)] ?? -Infinity;
    const startUs = Math.max(call.startUs, lastEdgeUs);
    // The range of a send or a receive ends when the program has waited for it.
    if (call.legs.length > 0 || call.endUs - startUs >= Math.min(LEAST_WAIT_US, (call.endUs - call.startUs) / 2))
      waits.set(call, { startUs, endUs: call.endUs });
  }
  return waits;
}
