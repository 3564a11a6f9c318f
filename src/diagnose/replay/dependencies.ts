// Works out from the recorded times what each GPU event and each host call was waiting for.

import { getOrCreate } from '../../core/collections.ts';
import { CALIBRATION } from '../../model/calibration.ts';
import { HostMemory } from '../../profile/profile.ts';
import { lastIndexAtOrBefore } from '../steps/launch-time.ts';
import { crossesLink, type GpuWork, type HostCall, type OpRun, type Workload } from './workload.ts';

/** An event starts at the latest of: its launch plus `latencyUs`, and what it follows plus `gapUs`. */
export interface GpuNode {
  readonly work: GpuWork;
  readonly latencyUs: number;
  /** The event before it on its stream, and any on another stream that it waited for. */
  readonly follows: readonly GpuWork[];
  readonly gapUs: number;
}

export interface HostNode {
  /**
   * An index into the workload's steps. Nodes are in order, so a node's step is never before that of the one before it.
   */
  readonly step: number;
  /** Null for GPU work whose launch was not recorded. */
  readonly call: HostCall | null;
  readonly launches: readonly GpuNode[];
  /** Null unless the call blocks. It returns `tailUs` after the last of these has ended. */
  readonly awaits: readonly GpuWork[] | null;
  /** Whether it also waits for work from before the first step of its run. */
  readonly awaitsBacklog: boolean;
  readonly tailUs: number;
}

/** A longer pause means that the event was not simply next in its queue. */
const LONGEST_QUEUED_GAP_US = 5;
/** An event that starts later than this after its call returned was waiting for something else. */
const LONGEST_LAUNCH_DELAY_US = 50;
// The driver blocks a launch once about a thousand are queued.
const FULL_QUEUE = { events: 200, callUs: 50 };
const CLOCK_SLACK_US = 1;
const RUN_SLACK_US = 2;
const RECENT_STREAMS = 32;

const lastEndedBy = (queue: readonly GpuWork[], timeUs: number): number =>
  lastIndexAtOrBefore(queue.length, (index) => queue[index]!.endUs, timeUs + CLOCK_SLACK_US);

const latestEndUs = (work: readonly GpuWork[]): number =>
  work.reduce((latest, { endUs }) => Math.max(latest, endUs), -Infinity);

const isBlockingCopy = ({ tags, launched }: HostCall): boolean =>
  launched[0]?.kind === 'copy' &&
  (launched[0].hostMemory === HostMemory.pageable || (!tags.has('isAsynchronous') && crossesLink(launched[0])));

class Streams {
  private readonly queues = new Map<number, GpuWork[]>();
  /** Those that others may wait for, the last used first. */
  private readonly recent: GpuWork[][] = [];

  private readonly forking = new Map<OpRun, boolean>();

  /** On each stream, the last event so far that had ended by then. */
  endedBy(timeUs: number): GpuWork[] {
    return this.recent.flatMap((queue) => queue[lastEndedBy(queue, timeUs)] ?? []);
  }

  pendingAt(timeUs: number): number {
    return this.recent.reduce((count, queue) => count + queue.length - 1 - lastEndedBy(queue, timeUs), 0);
  }

  private forks({ op, traits }: GpuWork): boolean {
    if (!op || traits.kind === 'communication') return false;
    return getOrCreate(this.forking, op, () => op.work.some(({ stream }) => stream !== op.work[0]!.stream));
  }

  add(work: GpuWork): GpuNode {
    const queue = getOrCreate(this.queues, work.stream, () => []);
    const follows = queue.slice(-1);
    const { call, startUs } = work;
    const wasDelayed = !call || startUs - call.endUs > LONGEST_LAUNCH_DELAY_US;
    if (startUs - latestEndUs(follows) > LONGEST_QUEUED_GAP_US && (wasDelayed || work.traits.kind === 'communication'))
      follows.push(
        ...this.endedBy(startUs).filter(
          (other) => other.stream !== work.stream && startUs - other.endUs < LONGEST_LAUNCH_DELAY_US,
        ),
      );
    // An op with streams of its own, such as cuDNN's recurrent layer, orders them by events. A slow host hides those
    // waits, so what ran in turn is taken to have to.
    else if (this.recent.length > 1 || queue.length === 0)
      follows.push(
        ...this.endedBy(startUs).filter(
          (other) => other.stream !== work.stream && (this.forks(other) || this.forks(work)),
        ),
      );
    queue.push(work);
    if (this.recent[0] !== queue) {
      const place = this.recent.indexOf(queue);
      this.recent.splice(place < 0 ? RECENT_STREAMS - 1 : place, 1);
      this.recent.unshift(queue);
    }

    const pauseUs = follows.length > 0 ? startUs - latestEndUs(follows) : Infinity;
    const sinceCallUs = startUs - (call?.startUs ?? startUs);
    // A blocking copy's call lasts as long as the queue before it, which is no latency of the launch.
    const wasQueued = call && isBlockingCopy(call) && latestEndUs(follows) - call.startUs > LONGEST_LAUNCH_DELAY_US;
    const waitedForLaunch =
      !wasDelayed &&
      !wasQueued &&
      pauseUs > CALIBRATION.queuedGapUs.value &&
      (pauseUs > LONGEST_QUEUED_GAP_US || pauseUs + call.endUs > startUs);
    if (waitedForLaunch) return { work, follows, latencyUs: sinceCallUs, gapUs: CALIBRATION.queuedGapUs.value };
    // An unexplained delay stays where it began: after the launch, or after the event before.
    if (pauseUs > sinceCallUs && call)
      return {
        work,
        follows,
        latencyUs: follows.length > 0 ? sinceCallUs : CALIBRATION.launchLatencyUs.value,
        gapUs: CALIBRATION.queuedGapUs.value,
      };
    return {
      work,
      follows,
      latencyUs: Math.min(sinceCallUs, CALIBRATION.launchLatencyUs.value),
      gapUs: Number.isFinite(pauseUs) ? pauseUs : 0,
    };
  }
}

/** The sampled steps come in runs. The first step of a run waits for nothing that is replayed. */
export const beginsRun = (steps: Workload['steps'], step: number): boolean =>
  step === 0 || steps[step - 1]!.hostEndUs < steps[step]!.hostStartUs - RUN_SLACK_US;

export function inferDependencies({ work, calls, steps }: Workload): HostNode[] {
  let streams = new Streams();
  let [step, runStartUs] = [0, steps[0]!.startUs];
  const moveTo = (later: number): void => {
    while (step < later) if (beginsRun(steps, ++step)) [streams, runStartUs] = [new Streams(), steps[step]!.startUs];
  };
  const nodes: HostNode[] = [];
  let nextWork = 0;
  const addUnlaunched = (before: number): void => {
    for (; nextWork < before; nextWork++) {
      const item = work[nextWork]!;
      if (item.call) continue;
      moveTo(item.step);
      nodes.push({ step, call: null, launches: [streams.add(item)], awaits: null, awaitsBacklog: false, tailUs: 0 });
    }
  };

  for (const call of calls) {
    addUnlaunched(call.launched[0]?.index ?? 0);
    moveTo(call.step);
    const hitFullQueue =
      call.endUs - call.startUs > FULL_QUEUE.callUs && streams.pendingAt(call.endUs) > FULL_QUEUE.events;
    const finished = call.launched.length === 0 || hitFullQueue ? streams.endedBy(call.endUs) : null;
    const launches = call.launched.map((item) => streams.add(item));
    const awaits = isBlockingCopy(call) && call.launched[0]!.startUs < call.endUs ? call.launched : finished;
    const backlogEndUs = runStartUs <= call.endUs ? runStartUs : -Infinity;
    const awaitsBacklog = awaits !== null && backlogEndUs > call.startUs;
    const tailUs = call.endUs - Math.max(call.startUs, backlogEndUs, latestEndUs(awaits ?? []));
    nodes.push({ step, call, launches, awaits, awaitsBacklog, tailUs });
  }
  addUnlaunched(work.length);
  return nodes;
}
