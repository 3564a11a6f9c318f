// Time that the host spends in the driver or in cuDNN, loading, allocating or planning. The profiler does not lengthen it, and
// neither a graph nor a compiler is the cure for it, so the replay keeps it unless a change is aimed at it.
import { CALIBRATION } from '../../model/calibration.ts';
import type { HostRow } from '../../profile/profile.ts';
import { SLOW_PLAN_US, signsIn } from '../steps/start-up.ts';
import type { Trace } from '../steps/trace.ts';
import type { Span, Workload } from './workload.ts';

/** Null where the op was too quick to have planned. */
export function planningSpanOf(trace: Trace, op: HostRow): Span | null {
  const { startUs, durationUs } = trace.profile.hostEvents;
  return durationUs[op]! > SLOW_PLAN_US
    ? { startUs: startUs[op]!, endUs: trace.hostEndUs(op) - CALIBRATION.plannedCallUs.value }
    : null;
}

/** In order, and none overlaps another. */
export function driverSpans({ trace, ops }: Workload): Span[] {
  const spans = [
    ...signsIn(trace, []).filter(({ cause }) => cause !== 'planning'),
    ...ops.flatMap(({ row, tags }) => (tags.has('plans') && planningSpanOf(trace, row)) || []),
  ].sort((a, b) => a.startUs - b.startUs);
  let reachedUs = -Infinity;
  return spans.flatMap((span) => {
    const fromUs = Math.max(span.startUs, reachedUs);
    reachedUs = Math.max(reachedUs, span.endUs);
    return reachedUs > fromUs ? { startUs: fromUs, endUs: reachedUs } : [];
  });
}
