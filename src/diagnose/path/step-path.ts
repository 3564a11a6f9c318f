// The report's critical path, where the trace has the evidence for one.
import { NEEDS_REPLAY } from '../../result/not-recorded.ts';
import type { Report } from '../../result/report.ts';
import type { Replay } from '../replay/replay.ts';
import type { Unprofiled } from '../replay/unprofiled.ts';
import type { Workload } from '../replay/workload.ts';
import type { Timeline } from '../steps/timeline.ts';
import { criticalPath } from './critical-path.ts';
import { recordedTimes, unprofiledTimes } from './event-times.ts';

export interface StepPath {
  readonly path: Report['criticalPath'];
  readonly whyNone: string | null;
}

export const NOT_REPLAYED: StepPath = { path: null, whyNone: NEEDS_REPLAY };

const MOST_STALLED = 0.2;

/**
 * No path is given in these cases, since a wait that the trace does not record would be taken for the host's own work.
 */
function objectionTo({ trace, calls, stepUs }: Workload, timeline: Timeline, stalledUs: number | null): string | null {
  if (trace.profile.format === 'xla' || calls.length === 0) return "The host's calls to the GPU are not recorded.";
  if (timeline.lost.inEveryStep) return 'Kernels are missing from every step.';
  return (stalledUs ?? 0) > MOST_STALLED * stepUs ? 'Queued work waits for something that is not recorded.' : null;
}

export function stepPath(
  workload: Workload & { readonly replay: Replay; readonly unprofiled: Unprofiled | null },
  timeline: Timeline,
  stalledUs: number | null,
): StepPath {
  const { replay, unprofiled } = workload;
  const whyNone = objectionTo(workload, timeline, stalledUs);
  if (whyNone) return { path: null, whyNone };
  const times = unprofiled ? unprofiledTimes(replay, unprofiled) : recordedTimes(workload, replay.nodes);
  return { path: criticalPath(workload, times), whyNone };
}
