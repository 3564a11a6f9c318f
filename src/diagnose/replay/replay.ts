// Runs the recorded steps again with a change made: the host issues calls in order, each stream runs its queue,
// and a blocking call waits for the GPU. docs/savings.md gives the model and its limits.
import type { HostCall, Workload } from '../workload.ts';
import { Change, type HostCut } from './change.ts';
import { type HostNode, inferDependencies } from './dependencies.ts';
import { HostClock } from './host-clock.ts';
import { warmUpStalls } from './stalls.ts';

// Between the kernels of a graph, measured on an H100.
const GRAPH_GAP_US = 0.4;
/** What a call that no longer blocks still costs the host. */
const ENQUEUE_US = 5;

const HOST_SCALES = { low: 0.2, high: 1 };

export interface ReplayOptions {
  /** Multiplies every new duration, to find the ends of a range. */
  readonly newTimeScale?: number;
  /** Multiplies all host time. */
  readonly hostScale?: number;
}

export interface Replayed {
  readonly stepUs: number;
  /** Per step: the sum of all GPU events, and the host's time outside waits. */
  readonly gpuUs: number;
  readonly hostUs: number;
  /** When each of `Workload.work` ends. */
  readonly endsUs: Float64Array;
}

export class Replay {
  readonly nodes: readonly HostNode[];
  /** Left out of every replay. */
  readonly stallsUs: ReadonlyMap<HostCall, number>;
  private readonly stallCuts: readonly HostCut[];

  constructor(private readonly workload: Workload) {
    this.nodes = inferDependencies(workload);
    this.stallsUs = warmUpStalls(this.nodes, workload);
    this.stallCuts = [...this.stallsUs].map(([{ startUs }, us]) => ({ startUs, endUs: startUs + us, keptShare: 0 }));
  }

  run(change = new Change(), { newTimeScale = 1, hostScale = 1 }: ReplayOptions = {}): Replayed {
    const { steps, work } = this.workload;
    const clock = new HostClock([...change.hostCuts, ...this.stallCuts]);
    const endsUs = new Float64Array(work.length);
    let recordedUs = steps[0]!.hostStartUs;
    // The GPU may still be busy with earlier work when the host begins.
    const backlogUs = steps[0]!.startUs - recordedUs;
    let [nowUs, hostUs, gpuUs, gpuEndUs] = [0, 0, 0, 0];
    const advanceTo = (untilUs: number): void => {
      const elapsedUs = hostScale * clock.elapsedUs(recordedUs, untilUs);
      nowUs += elapsedUs;
      hostUs += elapsedUs;
      recordedUs = Math.max(recordedUs, untilUs);
    };

    for (const { call, launches, awaits, awaitsBacklog, tailUs } of this.nodes) {
      if (call) advanceTo(call.startUs);
      const stallUs = call && this.stallsUs.get(call);
      for (const { work: item, follows, gapUs, latencyUs } of launches) {
        let readyUs = backlogUs;
        for (const earlier of follows) readyUs = Math.max(readyUs, endsUs[earlier.index]!);
        const newUs = change.durationsUs.get(item);
        const durationUs = newUs === undefined ? item.durationUs : newUs * newTimeScale;
        if (!change.merged.has(item)) {
          const inGraph = change.graphed.has(item);
          readyUs += inGraph ? Math.min(gapUs, GRAPH_GAP_US) : gapUs;
          const steadyLatencyUs = stallUs ? Math.max(0, latencyUs - stallUs) : latencyUs;
          if (call) readyUs = Math.max(readyUs, nowUs + (inGraph ? 0 : steadyLatencyUs * hostScale));
        } else if (durationUs > 0) readyUs = Math.max(readyUs, nowUs);
        endsUs[item.index] = readyUs + durationUs;
        gpuUs += durationUs;
        gpuEndUs = Math.max(gpuEndUs, readyUs + durationUs);
      }
      if (!call) continue;
      if (!awaits) {
        advanceTo(call.endUs);
        continue;
      }
      recordedUs = Math.max(recordedUs, call.endUs);
      let doneUs = awaitsBacklog ? Math.max(nowUs, backlogUs) : nowUs;
      for (const item of awaits) doneUs = Math.max(doneUs, endsUs[item.index]!);
      nowUs = change.unblocked.has(call) ? nowUs + ENQUEUE_US : Math.max(nowUs, doneUs + tailUs * hostScale);
    }
    advanceTo(steps.at(-1)!.hostEndUs);
    // A head start hides the host's time only for a while, so no step is shorter than that.
    const totalUs = Math.max(Math.max(nowUs, gpuEndUs) - backlogUs, hostUs);
    const stepsDone = steps.length * change.workScale;
    return { stepUs: totalUs / stepsDone, gpuUs: gpuUs / stepsDone, hostUs: hostUs / stepsDone, endsUs };
  }

  /** The factor on host time at which a step takes this long, as near as host time alone can bring it. */
  hostScaleFor(stepUs: number): number {
    let { low, high } = HOST_SCALES;
    for (let round = 0; round < 12; round++) {
      const hostScale = Math.sqrt(low * high);
      if (this.run(undefined, { hostScale }).stepUs > stepUs) high = hostScale;
      else low = hostScale;
    }
    return Math.sqrt(low * high);
  }
}
