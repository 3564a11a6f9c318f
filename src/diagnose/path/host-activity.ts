// What the host was doing at each time: the op that the script called, failing that the range around it.
import { getOrCreate } from '../../core/collections.ts';
import { HostEventKind } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { withoutEngine } from '../../recognize/model-parts.ts';
import { stepMarkOf } from '../../recognize/steps.ts';
import type { Span, Workload } from '../replay/workload.ts';
import { lastIndexAtOrBefore } from '../steps/launch-time.ts';
import { markAt } from '../steps/marks.ts';
import type { EventTimes } from './event-times.ts';

export interface Activity extends Span {
  readonly name: string;
}

const BETWEEN_OPS = 'code outside any op';

/** Ranges and outermost ops of the threads that launch work. A loader's own ops count as loading. */
function outermostRows({ trace, steps, calls }: Workload): number[] {
  const { count, kind, parent, thread, startUs } = trace.profile.hostEvents;
  const threads = new Set(calls.map(({ row }) => thread[row]));
  const marks = new Set(steps.map(({ markRow }) => markRow));
  const [fromUs, toUs] = [steps[0]!.hostStartUs, steps.at(-1)!.hostEndUs];
  // Lightning runs both passes inside the optimiser's range, which then says nothing about the code between their ops.
  const nodes = trace.hostRowsTagged('backwardNode');
  for (const row of trace.hostRowsTagged('optimizerStep')) {
    const last = nodes[lastIndexAtOrBefore(nodes.length, (at) => startUs[nodes[at]!]!, trace.hostEndUs(row))];
    if (last !== undefined && startUs[last]! > startUs[row]!) marks.add(row);
  }
  const rows: number[] = [];
  for (let row = 0; row < count; row++) {
    if (!(startUs[row]! >= fromUs && startUs[row]! <= toUs) || kind[row] === HostEventKind.frame) continue;
    const above = parent[row]!;
    if (above !== NONE && !marks.has(above) && (kind[above] === HostEventKind.op || trace.hasTag(above, 'loadsBatch')))
      continue;
    if (!marks.has(row) && threads.has(thread[row]) && markAt(steps, startUs[row]!) !== NONE) rows.push(row);
  }
  return rows.sort((a, b) => startUs[a]! - startUs[b]! || trace.hostEndUs(b) - trace.hostEndUs(a));
}

/** Returns a function that cuts a stretch of host time into activities. Where several overlap, the latest holds. */
export function hostActivities(workload: Workload, { hostAt }: EventTimes): (span: Span) => Activity[] {
  const { trace } = workload;
  const { startUs } = trace.profile.hostEvents;
  const [fromUs, rows]: [number[], number[]] = [[-Infinity], [NONE]];
  const open: number[] = [];
  const closeUntil = (timeUs: number): void => {
    while (open.length > 0 && trace.hostEndUs(open.at(-1)!) <= timeUs) {
      fromUs.push(Math.max(fromUs.at(-1)!, hostAt(trace.hostEndUs(open.pop()!))));
      rows.push(open.at(-1) ?? NONE);
    }
  };
  for (const row of outermostRows(workload)) {
    closeUntil(startUs[row]!);
    open.push(row);
    fromUs.push(Math.max(fromUs.at(-1)!, hostAt(startUs[row]!)));
    rows.push(row);
  }
  closeUntil(Infinity);

  const names = new Map<number, string>();
  const nameOf = (row: number): string =>
    getOrCreate(names, trace.profile.hostEvents.name[row] ?? NONE, () =>
      row === NONE || stepMarkOf(trace.hostName(row)) ? BETWEEN_OPS : withoutEngine(trace.hostName(row)),
    );
  return (span) => {
    const found: Activity[] = [];
    const first = lastIndexAtOrBefore(fromUs.length, (at) => fromUs[at]!, span.startUs);
    for (let at = first; fromUs[at]! < span.endUs; at++) {
      const [from, to] = [Math.max(span.startUs, fromUs[at]!), Math.min(span.endUs, fromUs[at + 1] ?? Infinity)];
      if (to > from) found.push({ startUs: from, endUs: to, name: nameOf(rows[at]!) });
    }
    return found;
  };
}
