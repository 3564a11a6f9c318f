// What the host was doing while the GPU had nothing to do for long.
import { addTo, rankedKeys } from '../../core/collections.ts';
import { sumBy } from '../../core/numbers.ts';
import { HostEventKind } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { stepMarkOf } from '../../recognize/steps.ts';
import type { Report } from '../../result/report.ts';
import { lastIndexAtOrBefore, launchTimeUs } from './launch-time.ts';
import type { Timeline } from './timeline.ts';
import type { Trace } from './trace.ts';

// Shorter gaps are the ordinary cost of launching.
const LONG_GAP_US = 500;
const MOST_LISTED = 3;

interface Gap {
  readonly startUs: number;
  endUs: number;
  /** Whether the work that ends it had been launched before it began. */
  readonly hadWork: boolean;
  /** The shortest host event that covers most of it. */
  cover: number;
}

function longGaps(trace: Trace, { rows, steps, durationUs }: Timeline): Gap[] {
  const { gpuEvents } = trace.profile;
  const gaps: Gap[] = [];
  let [busyUntilUs, step] = [steps[0]!.startUs, 0];
  const idleUntil = (timeUs: number, launchUs: number): void => {
    const endUs = Math.min(timeUs, steps.at(-1)!.endUs);
    // Only the part of a gap that lies in a step counts, since those between may have been left out.
    for (; endUs - busyUntilUs > LONG_GAP_US && step < steps.length; step++) {
      const [fromUs, toUs] = [Math.max(busyUntilUs, steps[step]!.startUs), Math.min(endUs, steps[step]!.endUs)];
      const last = gaps.at(-1);
      if (toUs > fromUs && fromUs > busyUntilUs && last?.endUs === fromUs) last.endUs = toUs;
      else if (toUs > fromUs)
        gaps.push({ startUs: fromUs, endUs: toUs, hadWork: launchUs < busyUntilUs - LONG_GAP_US, cover: NONE });
      if (steps[step]!.endUs >= endUs) break;
    }
  };
  for (const row of rows) {
    idleUntil(gpuEvents.startUs[row]!, launchTimeUs(trace, row));
    busyUntilUs = Math.max(busyUntilUs, gpuEvents.startUs[row]! + durationUs[row]!);
  }
  idleUntil(Infinity, Infinity);
  return gaps;
}

/** The shortest events go first, so a gap that has its cover is never looked at again. */
function findCovers(trace: Trace, gaps: readonly Gap[]): void {
  const { count, kind, startUs, durationUs } = trace.profile.hostEvents;
  const rows: number[] = [];
  for (let row = 0; row < count && gaps.length > 0; row++)
    if (durationUs[row]! > LONG_GAP_US / 2 && kind[row] !== HostEventKind.frame) rows.push(row);
  const skipTo = gaps.map((_, index) => index - 1);
  const uncoveredFrom = (from: number): number => {
    let index = from;
    while (index >= 0 && gaps[index]!.cover !== NONE) index = skipTo[index]!;
    for (let at = from; at > index; ) [skipTo[at], at] = [index, skipTo[at]!];
    return index;
  };
  for (const row of rows.sort((a, b) => durationUs[a]! - durationUs[b]!)) {
    const endUs = trace.hostEndUs(row);
    let index = uncoveredFrom(lastIndexAtOrBefore(gaps.length, (at) => gaps[at]!.startUs, endUs));
    for (; index >= 0 && gaps[index]!.endUs > startUs[row]!; index = uncoveredFrom(index - 1)) {
      const gap = gaps[index]!;
      if (Math.min(endUs, gap.endUs) - Math.max(startUs[row]!, gap.startUs) > (gap.endUs - gap.startUs) / 2)
        gap.cover = row;
    }
  }
}

export function explainIdle(
  trace: Trace,
  timeline: Timeline,
): Pick<Report['steps'], 'idleUsByHostActivity' | 'stalledUs'> {
  if (timeline.steps.length === 0) return { idleUsByHostActivity: [], stalledUs: null };
  const all = longGaps(trace, timeline);
  const gaps = all.filter(({ hadWork }) => !hadWork);
  findCovers(trace, gaps);
  const usByActivity = new Map<string, number>();
  for (const { cover, startUs, endUs } of gaps) {
    const name = cover === NONE || stepMarkOf(trace.hostName(cover)) ? '' : trace.hostName(cover);
    addTo(usByActivity, name || 'code outside any op', (endUs - startUs) / timeline.steps.length);
  }
  return {
    idleUsByHostActivity: rankedKeys(usByActivity)
      .slice(0, MOST_LISTED)
      .map((activity) => ({ activity, perStepUs: usByActivity.get(activity)! })),
    stalledUs: sumBy(all, ({ hadWork, startUs, endUs }) => (hadWork ? endUs - startUs : 0)) / timeline.steps.length,
  };
}
