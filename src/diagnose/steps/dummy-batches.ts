// A data-parallel server's rank that has no requests still runs the model, on a dummy batch, since the other ranks need
// it in their collectives. No range marks those passes, so they would count as a part of the step before them.
import { median, smallest } from '../../core/numbers.ts';
import { lastIndexAtOrBefore, launchTimeUs } from './launch-time.ts';
import type { Mark } from './marks.ts';
import type { Trace } from './trace.ts';

/** A pass of the model has about as many collectives as a step. Sampling and drafting have far fewer. */
const PASS_SHARE = 0.75;
/** Less than any profiler tells apart. */
const TICK_US = 0.001;

function between(timesUs: Float64Array, fromUs: number, toUs: number): Float64Array {
  const countUpTo = (us: number): number => 1 + lastIndexAtOrBefore(timesUs.length, (at) => timesUs[at]!, us);
  return timesUs.subarray(countUpTo(fromUs), countUpTo(toUs));
}

function collectiveLaunchesUs(trace: Trace): Float64Array {
  const { count, device } = trace.profile.gpuEvents;
  const timesUs: number[] = [];
  for (let row = 0; row < count; row++)
    if (device[row] === trace.device && trace.isCommunication(row)) timesUs.push(launchTimeUs(trace, row));
  return Float64Array.from(timesUs.filter(Number.isFinite)).sort();
}

/** Ends each of the `widened` marks where a dummy batch begins. `marks` are the ranges as they were recorded. */
export function withoutDummyBatches(trace: Trace, marks: readonly Mark[], widened: Mark[]): Mark[] {
  if (!trace.setup.server) return widened;
  const namedUs = Float64Array.from(
    trace.hostRowsTagged('runsDummyBatch'),
    (row) => trace.profile.hostEvents.startUs[row]!,
  );
  const launchesUs = collectiveLaunchesUs(trace);
  const gaps = marks.map(({ hostStartUs, hostEndUs }, index) => ({
    lengthUs: widened[index]!.hostEndUs - hostEndUs,
    namedUs: between(namedUs, hostEndUs, widened[index]!.hostEndUs)[0],
    launchesUs: between(launchesUs, hostEndUs, widened[index]!.hostEndUs),
    launchesInMark: between(launchesUs, hostStartUs, hostEndUs).length,
  }));
  const usualLaunches = smallest(gaps.map((gap) => gap.launchesUs.length));
  const holdsPass = (gap: (typeof gaps)[number]): boolean =>
    gap.launchesInMark > 0 && gap.launchesUs.length - usualLaunches >= PASS_SHARE * gap.launchesInMark;
  const usualGapUs = median(gaps.flatMap((gap) => (holdsPass(gap) ? [] : gap.lengthUs)));
  return widened.map((mark, index) => {
    const gap = gaps[index]!;
    if (gap.namedUs !== undefined) return { ...mark, hostEndUs: gap.namedUs - TICK_US };
    if (!holdsPass(gap)) return mark;
    return {
      ...mark,
      hostEndUs: Math.min(marks[index]!.hostEndUs + usualGapUs, gap.launchesUs[usualLaunches]!) - TICK_US,
    };
  });
}
