// What the host was doing while the GPU had nothing to do for long.
import { addTo, rankedKeys } from '../core/collections.ts';
import { HostEventKind } from '../profile/profile.ts';
import { NONE } from '../profile/table.ts';
import type { Report } from './report.ts';
import { lastIndexAtOrBefore, type Timeline } from './timeline.ts';
import type { Trace } from './trace.ts';

// Shorter gaps are the ordinary cost of launching.
const LONG_GAP_US = 500;
const MOST_LISTED = 3;

interface Gap {
  readonly startUs: number;
  readonly endUs: number;
  /** The shortest host event that covers most of it. */
  cover: number;
}

function longGaps({ profile: { gpuEvents } }: Trace, { rows, steps, durationUs }: Timeline): Gap[] {
  const gaps: Gap[] = [];
  let busyUntilUs = steps[0]!.startUs;
  const idleUntil = (timeUs: number): void => {
    const endUs = Math.min(timeUs, steps.at(-1)!.endUs);
    if (endUs - busyUntilUs > LONG_GAP_US) gaps.push({ startUs: busyUntilUs, endUs, cover: NONE });
  };
  for (const row of rows) {
    idleUntil(gpuEvents.startUs[row]!);
    busyUntilUs = Math.max(busyUntilUs, gpuEvents.startUs[row]! + durationUs[row]!);
  }
  idleUntil(Infinity);
  return gaps;
}

export function idleByHostActivity(trace: Trace, timeline: Timeline): Report['steps']['idleUsByHostActivity'] {
  if (timeline.steps.length === 0) return [];
  const gaps = longGaps(trace, timeline);
  const { count, kind, startUs, durationUs } = trace.profile.hostEvents;
  for (let row = 0; row < count && gaps.length > 0; row++) {
    if (!(durationUs[row]! > LONG_GAP_US / 2) || kind[row] === HostEventKind.frame) continue;
    const endUs = trace.hostEndUs(row);
    for (
      let index = lastIndexAtOrBefore(gaps.length, (at) => gaps[at]!.startUs, endUs);
      (gaps[index]?.endUs ?? -Infinity) > startUs[row]!;
      index--
    ) {
      const gap = gaps[index]!;
      const coversMost =
        Math.min(endUs, gap.endUs) - Math.max(startUs[row]!, gap.startUs) > (gap.endUs - gap.startUs) / 2;
      if (coversMost && durationUs[row]! < (durationUs[gap.cover] ?? Infinity)) gap.cover = row;
    }
  }
  const usByActivity = new Map<string, number>();
  for (const { cover, startUs, endUs } of gaps) {
    const name = cover === NONE ? '' : trace.hostName(cover).replace(/^ProfilerStep#.*/, '');
    addTo(usByActivity, name || 'code outside any op', (endUs - startUs) / timeline.steps.length);
  }
  return rankedKeys(usByActivity)
    .slice(0, MOST_LISTED)
    .map((activity) => ({ activity, perStepUs: usByActivity.get(activity)! }));
}
