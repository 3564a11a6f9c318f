// The host runs ahead of the GPU, so a recording can begin while the GPU is still busy with work from before it.
// That time belongs to no recorded step, and the GPU is not idle in it, even where its kernels were not recorded.

import { addTo, rankedKeys } from '../../core/collections.ts';
import type { GpuRow } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import type { Mark } from './marks.ts';
import type { Trace } from './trace.ts';

/** An idle GPU starts a kernel within microseconds of its launch, and a wait for an idle GPU is as short. */
const LONG_WAIT_US = 500;
/** An event that starts this soon after another one ends may have waited for it. */
const HANDOVER_US = 50;

/**
 * When the GPU is free to run a step that follows no recorded step. `own` are the step's rows, and `outside` those in no
 * step, both in order of start.
 */
export function earlierWorkEndUs(
  trace: Trace,
  durationUs: Float64Array,
  { own, outside, hostStartUs }: { own: readonly GpuRow[]; outside: readonly GpuRow[]; hostStartUs: number },
): number {
  const { startUs, stream, apiCall } = trace.profile.gpuEvents;
  const { hostEvents } = trace.profile;
  const endUs = (row: GpuRow): number => startUs[row]! + durationUs[row]!;
  const streamsUs = new Map<number, number>();
  for (const row of own) if (!trace.isCommunication(row)) addTo(streamsUs, stream[row]!, durationUs[row]!);
  const [mainStream] = rankedKeys(streamsUs);
  let first = own.find((row) => stream[row] === mainStream) ?? own[0];
  if (first === undefined) return -Infinity;
  const wasDelayed = (row: GpuRow): boolean =>
    apiCall[row] !== NONE && startUs[row]! - trace.hostEndUs(apiCall[row]!) > LONG_WAIT_US;
  // It may have waited for the step's own work on another stream, such as the copy of its inputs.
  for (const row of own.slice(0, own.indexOf(first)).reverse())
    if (wasDelayed(first) && Math.abs(startUs[first]! - endUs(row)) < HANDOVER_US) first = row;
  if (wasDelayed(first)) return startUs[first]!;

  let freeUs = -Infinity;
  for (const row of outside) if (endUs(row) <= startUs[first]!) freeUs = Math.max(freeUs, endUs(row));
  for (const wait of trace.hostRowsTagged('waits')) {
    const precedesWork = hostEvents.startUs[wait]! >= hostStartUs && trace.hostEndUs(wait) <= startUs[own[0]!]!;
    if (precedesWork && hostEvents.durationUs[wait]! > LONG_WAIT_US && !trace.hasTag(wait, 'frees'))
      freeUs = Math.max(freeUs, trace.hostEndUs(wait));
  }
  return freeUs;
}

/** A mark's length, less the time in which the host is blocked by earlier work, which ends at `freeUs`. */
export function hostWorkUs(trace: Trace, { hostStartUs, hostEndUs }: Mark, freeUs: number): number {
  const { startUs, durationUs } = trace.profile.hostEvents;
  let [blockedUs, reachedUs] = [0, hostStartUs];
  for (const call of trace.hostRowsTagged('mayBlock')) {
    if (startUs[call]! >= freeUs) break;
    const endUs = Math.min(hostEndUs, trace.hostEndUs(call));
    if (durationUs[call]! < LONG_WAIT_US || endUs <= reachedUs) continue;
    blockedUs += Math.max(0, Math.min(endUs, freeUs) - Math.max(reachedUs, startUs[call]!));
    reachedUs = endUs;
  }
  return hostEndUs - hostStartUs - blockedUs;
}
