// The critical path of consecutive steps, for a timeline. The report needs only a sample, but a reader looks at any step.
import { NONE } from '../../profile/table.ts';
import type { KernelGroups } from '../attribution/groups.ts';
import type { OpClass } from '../attribution/op-classes.ts';
import { inferDependencies } from '../replay/dependencies.ts';
import { buildWorkload } from '../replay/workload.ts';
import type { Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';
import { type PathPiece, pathPieces } from './critical-path.ts';
import { recordedTimes } from './event-times.ts';

/** A longer trace gets a path for the steps around its middle, where the timeline opens. */
const MOST_EVENTS = 60_000;

export function pathOfSteps(
  trace: Trace,
  timeline: Timeline,
  groups: KernelGroups,
  classOf: (op: number) => OpClass | undefined,
): PathPiece[] {
  const events = timeline.steps.map(() => 0);
  for (const row of timeline.rows) if (timeline.stepOfRow[row] !== NONE) events[timeline.stepOfRow[row]!]!++;
  const fromMiddle = (index: number): number => Math.abs(index - events.length / 2);
  let room = MOST_EVENTS;
  const chosen = [...events.keys()]
    .sort((a, b) => fromMiddle(a) - fromMiddle(b))
    .filter((index) => {
      room -= events[index]!;
      return room >= 0;
    });
  if (chosen.length === 0) return [];
  const sample = chosen.sort((a, b) => a - b).map((index) => ({ index, weight: 1, events: events[index]! }));
  const workload = buildWorkload(trace, timeline, sample, groups, classOf);
  return pathPieces(workload, recordedTimes(workload, inferDependencies(workload))).flat();
}
