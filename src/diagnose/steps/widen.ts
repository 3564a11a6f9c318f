// Widens the ranges that mark steps until they touch.
//
// People often mark only a part of their loop: the range "step" may hold just the optimiser, and the data may be loaded
// between two ranges. A step is the whole turn of the loop, so what lies between two ranges goes to one of them.
import { median } from '../../core/numbers.ts';
import { lastAtOrBefore } from './launch-time.ts';
import type { Mark } from './marks.ts';
import type { Trace } from './trace.ts';

/** A server that pauses for this many steps has no requests, and that is in no step. */
const SERVER_PAUSE_STEPS = 20;
/** Launches that follow a server's mark this closely, as the sampler's do, are still that step's. */
const SAME_BURST_US = 1000;

/** A gap under this share of a step is only the cost of closing one range and opening the next. */
const SLIGHT_GAP = 0.02;

/** Less than any profiler tells apart. */
const TICK_US = 0.0005;

/** The times of the launches, rising. */
class Launches {
  constructor(readonly timesUs: Float64Array) {}

  private countBefore(timeUs: number): number {
    return 1 + lastAtOrBefore(this.timesUs, timeUs - TICK_US);
  }

  /** From the first time on, and before the second. */
  between(fromUs: number, toUs: number): Float64Array {
    return this.timesUs.subarray(this.countBefore(fromUs), this.countBefore(toUs));
  }
}

/** The first and the last time at which the host is seen to do anything. */
function recordedSpanUs(trace: Trace): [number, number] {
  const { count, startUs } = trace.profile.hostEvents;
  let [firstUs, lastUs] = [Infinity, -Infinity];
  for (let row = 0; row < count; row++)
    if (trace.isOwn(row)) {
      firstUs = Math.min(firstUs, startUs[row]!);
      lastUs = Math.max(lastUs, trace.hostEndUs(row));
    }
  return [firstUs, lastUs];
}

const gapsBetween = (marks: readonly Mark[]): number[] =>
  marks.slice(1).map((mark, index) => mark.hostStartUs - marks[index]!.hostEndUs);

/** A server's step takes the gap after it, unless the server may have waited for requests there. */
function widenedServerMarks(trace: Trace, marks: readonly Mark[], launches: Launches): Mark[] {
  const usualGapUs = Math.max(0, median(gapsBetween(marks)) || 0);
  const periodUs = usualGapUs + median(marks.map((mark) => mark.hostEndUs - mark.hostStartUs));
  const [, lastUs] = recordedSpanUs(trace);
  return marks.map((mark, index) => {
    const next = marks[index + 1];
    const limitUs = next?.hostStartUs ?? lastUs;
    if (next && next.label !== 'prefill' && limitUs - mark.hostEndUs <= SERVER_PAUSE_STEPS * periodUs)
      return { ...mark, hostEndUs: limitUs };
    let endUs = mark.hostEndUs + (usualGapUs <= SERVER_PAUSE_STEPS * (periodUs - usualGapUs) ? usualGapUs : 0);
    for (const timeUs of launches.between(endUs, limitUs)) if (timeUs - endUs <= SAME_BURST_US) endUs = timeUs + 1;
    return { ...mark, hostEndUs: Math.min(endUs, limitUs) };
  });
}

function widenedLoopMarks(trace: Trace, marks: readonly Mark[], launches: Launches): Mark[] {
  const isBridged = (index: number): boolean => {
    const [before, after] = [marks[index], marks[index + 1]];
    return Boolean(before && after) && (before!.number === null || after!.number! <= before!.number + 1);
  };
  const bridged = [...marks.keys()].filter(isBridged);
  if (bridged.length === 0) return [...marks];
  const inGap = (index: number): Float64Array =>
    launches.between(marks[index]!.hostEndUs, marks[index + 1]!.hostStartUs);
  const gapsUs = gapsBetween(marks);
  const usualGapUs = Math.max(0, median(bridged.map((index) => gapsUs[index]!)));
  const usualLaunches = median(bridged.map((index) => inGap(index).length));

  // The first and the last range have a neighbour on one side only. What lies on the other shows where a turn begins.
  const [firstUs, lastUs] = recordedSpanUs(trace);
  const [startUs, endUs] = [marks[0]!.hostStartUs, marks.at(-1)!.hostEndUs];
  const [before, after] = [
    launches.between(startUs - usualGapUs, startUs),
    launches.between(endUs, endUs + usualGapUs),
  ];
  const liesMidTurn = before.length > 0 && after.length > 0 && before.length + after.length === usualLaunches;
  const gapsLead =
    usualLaunches > 0 && before.length !== after.length
      ? before.length > after.length
      : Math.min(startUs - firstUs, usualGapUs) > Math.min(lastUs - endUs, usualGapUs);
  const cutUs = (index: number): number => {
    if (liesMidTurn) return inGap(index).at(-before.length) ?? marks[index]!.hostEndUs;
    return gapsLead ? marks[index]!.hostEndUs : marks[index + 1]!.hostStartUs;
  };
  const leadUs = liesMidTurn ? startUs - before[0]! : gapsLead ? usualGapUs : 0;
  // A profiler sees nothing of a host that only sleeps or loads data, so an outer step gets the usual gap all the same.
  // Where gaps hold work, it gets only what was recorded, lest missing work pass for idle time.
  const isSlight = usualGapUs < (SLIGHT_GAP * (endUs - startUs)) / marks.length;
  const [earliestUs, latestUs] =
    usualLaunches > 0 || isSlight
      ? [Math.max(firstUs, startUs - leadUs), Math.min(lastUs, endUs + usualGapUs - leadUs)]
      : [startUs - (before.length > 0 ? 0 : leadUs), Math.min(endUs + usualGapUs - leadUs, (after[0] ?? Infinity) - 1)];
  return marks.map((mark, index) => ({
    ...mark,
    hostStartUs: isBridged(index - 1) ? cutUs(index - 1) : index === 0 ? earliestUs : mark.hostStartUs,
    hostEndUs: isBridged(index)
      ? cutUs(index)
      : index === marks.length - 1
        ? Math.max(endUs, latestUs)
        : mark.hostEndUs,
  }));
}

/** `launchesUs` are the times at which the GPU's work was launched, rising. */
export function widenedMarks(trace: Trace, marks: readonly Mark[], launchesUs: Float64Array): Mark[] {
  return (marks[0]?.label ? widenedServerMarks : widenedLoopMarks)(trace, marks, new Launches(launchesUs));
}
