// Waits for the GPU that no blocking call of the launching thread shows. The thread may ask again and again whether
// an event is done, or sleep until another thread, which does block or poll, wakes it. Either would pass for host code.
import { groupBy } from '../../core/collections.ts';
import { HostEventKind, type HostRow } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { lastAtOrBefore } from '../steps/launch-time.ts';
import type { Trace } from '../steps/trace.ts';
import type { Span } from './workload.ts';

interface Wait extends Span {
  readonly row: HostRow;
}

const SHORTEST_WAIT_US = 100;
const FEWEST_POLLS = 3;
/** A thread that is woken goes on within this time, or within this share of a long wait. */
const HANDOVER = { us: 300, share: 0.1 };
const CLOCK_SLACK_US = 5;

/** When some threads begin an op or a call that is no poll, rising. */
function activityUs(trace: Trace, threads: ReadonlySet<number | undefined>): Float64Array {
  const { count, thread, kind, startUs } = trace.profile.hostEvents;
  const timesUs: number[] = [];
  for (let row = 0; row < count; row++) {
    if (!threads.has(thread[row])) continue;
    if (kind[row] === HostEventKind.op || (kind[row] === HostEventKind.apiCall && !trace.hasTag(row, 'polls')))
      timesUs.push(startUs[row]!);
  }
  return Float64Array.from(timesUs).sort();
}

/** `work` is the sampled GPU work, and `launching` the threads that launch it. */
export function indirectWaits(trace: Trace, launching: ReadonlySet<number | undefined>, work: readonly Span[]): Wait[] {
  const { startUs, durationUs, thread, parent } = trace.profile.hostEvents;
  // The allocator of pinned memory polls inside ops, and waits for nothing.
  const polls = trace
    .hostRowsTagged('polls')
    .filter((row) => parent[row] === NONE || !trace.hasTag(parent[row]!, 'operator'));
  const aside = trace
    .hostRowsTagged('waits')
    .filter((row) => !launching.has(thread[row]) && durationUs[row]! > SHORTEST_WAIT_US);
  if (work.length === 0 || (polls.length < FEWEST_POLLS && aside.length === 0)) return [];
  const endsUs = Float64Array.from(work, ({ endUs }) => endUs).sort();
  const busyUs = activityUs(trace, launching);

  const pollRuns = groupBy(polls, (row) => `${thread[row]} ${lastAtOrBefore(busyUs, startUs[row]!)}`).values();
  const runs = [...aside.map((row) => [row]), ...[...pollRuns].filter((run) => run.length >= FEWEST_POLLS)];
  return runs.flatMap((run): Wait[] => {
    const [row, endUs] = [run[0]!, trace.hostEndUs(run.at(-1)!)];
    const before = lastAtOrBefore(busyUs, endUs - CLOCK_SLACK_US);
    // Until its own last call, the launching thread was still at work.
    const fromUs = Math.max(startUs[row]!, (busyUs[before] ?? -Infinity) + CLOCK_SLACK_US);
    const slackUs = Math.max(HANDOVER.us, HANDOVER.share * (endUs - fromUs));
    const goesOn = launching.has(thread[row]) || !(busyUs[before + 1]! - endUs > slackUs);
    const lastAskedUs = run.length > 1 ? startUs[run.at(-2)!]! : endUs;
    const awaitsWork =
      endsUs[lastAtOrBefore(endsUs, endUs + CLOCK_SLACK_US)]! > Math.max(fromUs, lastAskedUs - slackUs);
    return endUs - fromUs > SHORTEST_WAIT_US && goesOn && awaitsWork ? [{ row, startUs: fromUs, endUs }] : [];
  });
}
