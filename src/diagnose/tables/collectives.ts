// The table of collectives. A call's time is its transfer plus its wait for the last rank, so the shortest shows the link.
import { groupBy } from '../../core/collections.ts';
import { smallest, sumBy } from '../../core/numbers.ts';
import { NONE } from '../../profile/table.ts';
import { collectiveKindOf, isPointToPoint } from '../../recognize/collectives.ts';
import type { Collective, CollectiveLabel } from '../../result/report.ts';
import { type CommunicationCall, collectiveKey } from '../attribution/communication.ts';
import { markAt } from '../steps/marks.ts';
import type { Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';

/** Enough to match calls across ranks, while a saved report stays small. */
const CALLS_KEPT = 200;

/** The share of a call's bytes that crosses each rank's link, as nccl-tests counts it. */
function busShare({ name, groupSize, linkShare }: CollectiveLabel): number | null {
  if (linkShare !== undefined) return linkShare;
  if (isPointToPoint(name)) return 1;
  if (!groupSize || groupSize < 2) return null;
  const kind = collectiveKindOf(name);
  const others = (groupSize - 1) / groupSize;
  if (kind === 'all-reduce') return 2 * others;
  return kind ? others : 1;
}

export function bandwidthOf(
  label: CollectiveLabel,
  transferUs: number | null,
): Pick<Collective, 'transferUs' | 'gbPerSecond' | 'busGbPerSecond'> {
  const [gbPerSecond, share] = [label.bytes && transferUs ? label.bytes / transferUs / 1e3 : null, busShare(label)];
  return { transferUs, gbPerSecond, busGbPerSecond: gbPerSecond && share && gbPerSecond * share };
}

export function collectiveTable(
  trace: Trace,
  timeline: Pick<Timeline, 'device' | 'steps' | 'stepOfRow' | 'durationUs'>,
  all: readonly CommunicationCall[],
): Collective[] {
  const { gpuEvents } = trace.profile;
  const { steps, stepOfRow } = timeline;
  const deviceOf = ({ rows }: CommunicationCall): number => gpuEvents.device[rows[0]!] ?? timeline.device;
  const stepOf = ({ rows, startUs }: CommunicationCall): number => stepOfRow[rows[0]!] ?? markAt(steps, startUs);
  /** Copies follow each other, or run side by side on several streams. */
  const timeOf = ({ rows, startUs, endUs }: CommunicationCall, durationUs: Float64Array): number =>
    rows.length === 1
      ? durationUs[rows[0]!]!
      : Math.min(endUs - startUs, sumBy(rows, (row) => durationUs[row]!) || Infinity);
  const rows = groupBy(all, (call) => `${deviceOf(call)} ${call.label.linkShare} ${collectiveKey(call.label)}`);
  return [...rows.values()]
    .map((ofRow) => {
      const [{ label }, device] = [ofRow[0]!, deviceOf(ofRow[0]!)];
      const inSteps = ofRow
        .filter((call) => stepOf(call) !== NONE)
        .map((call) => ({ step: steps[stepOf(call)]!.name, us: timeOf(call, timeline.durationUs) }));
      const perStep = (total: number): number | null => (device === timeline.device ? total / steps.length || 0 : null);
      const calls = inSteps.slice(-CALLS_KEPT);
      return {
        ...label,
        groupCount: 1,
        device,
        count: ofRow.length,
        totalUs: sumBy(ofRow, (call) => timeOf(call, gpuEvents.durationUs)),
        perStepUs: perStep(sumBy(inSteps, ({ us }) => us)),
        callsPerStep: perStep(inSteps.length),
        calls,
        ...bandwidthOf(label, calls.length > 0 ? smallest(calls.map(({ us }) => us)) : null),
      };
    })
    .sort((a, b) => b.totalUs - a.totalUs);
}
