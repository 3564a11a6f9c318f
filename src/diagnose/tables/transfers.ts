// The table of copies and memsets.
import { getOrCreate } from '../../core/collections.ts';
import { NONE } from '../../profile/table.ts';
import type { Report } from '../../result/report.ts';
import type { Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';

type Transfer = Report['transfers'][number];

/** The costliest first. */
export function transferTable(trace: Trace, timeline: Timeline): Transfer[] {
  const { gpuEvents } = trace.profile;
  const entries = new Map<string, Transfer>();
  for (let row = 0; row < gpuEvents.count; row++) {
    if (trace.isKernel(row)) continue;
    const [name, device, bytes] = [trace.gpuName(row), gpuEvents.device[row]!, gpuEvents.bytes[row]!];
    const entry = getOrCreate(entries, `${device} ${name}`, () => ({
      name,
      bytes: 0,
      device,
      count: 0,
      totalUs: 0,
      perStepUs: device === timeline.device ? 0 : null,
    }));
    entry.count++;
    entry.totalUs += gpuEvents.durationUs[row]!;
    entry.bytes = entry.bytes === null || Number.isNaN(bytes) ? null : entry.bytes + bytes;
    if (timeline.stepOfRow[row] !== NONE) entry.perStepUs! += timeline.durationUs[row]! / timeline.steps.length;
  }
  return [...entries.values()].sort((a, b) => b.totalUs - a.totalUs);
}
