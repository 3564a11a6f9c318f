// Look-ups in time that every stage shares.
import type { GpuRow, HostRow } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import type { Trace } from './trace.ts';

/** The API call that launched a GPU event, failing that its op, failing that NONE. */
export const launcherOf = ({ profile: { gpuEvents } }: Trace, row: GpuRow): HostRow =>
  gpuEvents.apiCall[row] === NONE ? gpuEvents.op[row]! : gpuEvents.apiCall[row]!;

/** When the host asked for a GPU event; NaN where the profile lacks that. */
export const launchTimeUs = (trace: Trace, row: GpuRow): number =>
  trace.profile.hostEvents.startUs[launcherOf(trace, row)] ?? Number.NaN;

/** A binary search in rising times. -1 where all are later. */
export function lastIndexAtOrBefore(count: number, timeAt: (index: number) => number, timeUs: number): number {
  let low = -1;
  let high = count - 1;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (timeAt(middle) <= timeUs) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** The same in a column, which is faster where there is a search for each launch. */
export function lastAtOrBefore(timesUs: Float64Array, timeUs: number): number {
  let low = -1;
  let high = timesUs.length - 1;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (timesUs[middle]! <= timeUs) low = middle;
    else high = middle - 1;
  }
  return low;
}
