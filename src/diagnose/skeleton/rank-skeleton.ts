// The skeleton of a rank with a GPU, and that of a rank which has only its host.
import { NONE } from '../../profile/table.ts';
import type { Skeleton } from '../../result/report.ts';
import type { CommunicationCall } from '../attribution/communication.ts';
import { Change } from '../replay/change.ts';
import { HostClock } from '../replay/host-clock.ts';
import type { Replay } from '../replay/replay.ts';
import { Stretches } from '../replay/stretches.ts';
import { priorScales } from '../replay/unprofiled.ts';
import { spanOf, type Workload } from '../replay/workload.ts';
import { markAt, stepMarks } from '../steps/marks.ts';
import type { Step, Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';
import { hostWaits, programOps } from './host-waits.ts';
import { buildSkeleton, type Variant } from './skeleton.ts';

/** Each rank's skeleton stays in memory while a job is merged. */
const ENOUGH = { steps: 16, events: 12_000, calls: 600 };
/** Two steps are taken in any case, unless they have more events than this. */
const MOST_EVENTS_IN_TWO = 100_000;

const RECORDED: Variant = { name: 'recorded', spread: 0, change: new Change() };

export interface Communicating extends Workload {
  readonly replay: Replay;
  readonly communication: readonly CommunicationCall[];
  /** How many of the last steps the skeleton has. */
  readonly skeletonSteps: number;
}

function countOfLastSteps(events: readonly number[], calls: readonly number[]): number {
  let [count, eventsSoFar, callsSoFar] = [0, 0, 0];
  for (let step = events.length - 1; step >= 0 && count < ENOUGH.steps; step--, count++) {
    eventsSoFar += events[step]!;
    callsSoFar += calls[step]!;
    const isFull =
      count > 1 ? eventsSoFar > ENOUGH.events || callsSoFar > ENOUGH.calls : eventsSoFar > MOST_EVENTS_IN_TWO;
    if (count > 0 && isFull) break;
  }
  return callsSoFar > 0 ? count : 0;
}

function countByStep(steps: readonly unknown[], stepsOfItems: readonly number[]): number[] {
  const counts = steps.map(() => 0);
  for (const step of stepsOfItems) if (step !== NONE) counts[step]!++;
  return counts;
}

/** Ranks must replay the same steps, so each takes its last ones. None where it has nobody to talk to. */
export function skeletonStepCount(
  trace: Trace,
  { steps, rows, stepOfRow }: Timeline,
  communication: readonly CommunicationCall[],
): number {
  if (communication.length === 0 || trace.profile.worldSize === 1) return 0;
  return countOfLastSteps(
    countByStep(
      steps,
      rows.map((row) => stepOfRow[row]!),
    ),
    countByStep(
      steps,
      communication.map((call) => stepOfRow[call.rows[0]!] ?? markAt(steps, call.startUs)),
    ),
  );
}

export function gpuSkeleton(source: Communicating, variants: readonly Variant[]): Skeleton | null {
  const { trace, steps, work, skeletonSteps } = source;
  if (skeletonSteps === 0) return null;
  const compute = work.filter(({ row }) => trace.runsCode(row) && !trace.isCommunication(row));
  const hostPrior = priorScales(trace);
  return buildSkeleton({ ...source, compute, firstStep: steps.length - skeletonSteps }, [RECORDED, ...variants], {
    hostScales: [1, hostPrior.expected, hostPrior.expected / 2],
    hostPrior,
  });
}

/** For a rank that works on the CPU. Its ops are its compute, and no change is priced but another rank's delay. */
export function hostRank(
  trace: Trace,
  communication: readonly CommunicationCall[],
  stepName?: string,
): { steps: Step[]; skeleton: Skeleton } | null {
  const marks = communication.length > 0 ? stepMarks(trace, [], () => Number.NaN, stepName) : [];
  const calls = countByStep(
    marks,
    communication.map(({ startUs }) => markAt(marks, startUs)),
  );
  // The profiler opens one more step as it stops.
  const steps = marks
    .slice(0, 1 + calls.findLastIndex(Boolean))
    .map((mark) => ({ ...mark, startUs: mark.hostStartUs, endUs: mark.hostEndUs, weight: 1 }));
  if (steps.length === 0) return null;
  const compute = programOps(trace).flatMap((row) => (trace.hasTag(row, 'aten') ? spanOf(trace, row) : []));
  const firstStep =
    steps.length -
    countOfLastSteps(
      steps.map(() => 0),
      calls,
    );
  const replay: Parameters<typeof buildSkeleton>[0]['replay'] = {
    nodes: [],
    stallsUs: new Map(),
    hostClock: (cuts, startUs) => new HostClock(cuts, startUs, 1, { quiet: [], driver: [] }),
  };
  const skeleton = buildSkeleton({ trace, steps, work: [], replay, communication, compute, firstStep }, [RECORDED], {
    hostScales: [1],
    hostPrior: { low: 1, expected: 1, high: 1 },
  });
  const [computing, busy] = [compute, [...compute, ...hostWaits(trace, communication).values()]].map(
    (spans) => new Stretches(spans),
  );
  const hostSteps = steps.map((step) => ({
    name: step.name,
    durationUs: step.endUs - step.startUs,
    computeUs: computing!.coveredUs(step),
    communicationUs: busy!.coveredUs(step) - computing!.coveredUs(step),
  }));
  return { steps, skeleton: { ...skeleton, hostSteps } };
}
