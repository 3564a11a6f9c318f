// The order between collectives and compute that the recorded times do not show, because the earlier of the two had long
// ended. It matters once a change on another rank moves the collective.
import { getOrCreate, groupBy } from '../../core/collections.ts';
import type { GpuWork } from '../replay/workload.ts';

const CLOCK_SLACK_US = 1;

/** What each piece of work follows besides. `kindOf` is null for all but collectives, and the same for calls alike. */
export function hiddenOrder(
  work: readonly GpuWork[],
  kindOf: (item: GpuWork) => string | null,
): Map<GpuWork, GpuWork[]> {
  const follows = new Map<GpuWork, GpuWork[]>();
  const hasEnded = (earlier: GpuWork, later: GpuWork): boolean => earlier.endUs <= later.startUs + CLOCK_SLACK_US;
  const pairs: { collective: GpuWork; next: GpuWork }[] = [];
  let [lastKernel, pending]: [GpuWork | null, GpuWork[]] = [null, []];
  for (const item of work) {
    if (kindOf(item) !== null) {
      // A collective waits for the stream of its caller.
      if (lastKernel && hasEnded(lastKernel, item)) follows.set(item, [lastKernel]);
      pending.push(item);
    } else if (item.kind === 'kernel') {
      for (const collective of pending) pairs.push({ collective, next: item });
      [lastKernel, pending] = [item, []];
    }
  }
  // Where the next kernel never runs beside a kind of collective, the program waits for that kind at once.
  for (const alike of groupBy(pairs, ({ collective }) => kindOf(collective)).values())
    if (alike.every(({ collective, next }) => hasEnded(collective, next)))
      for (const { collective, next } of alike) getOrCreate(follows, next, () => []).push(collective);
  return follows;
}
