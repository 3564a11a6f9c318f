// Runs the recorded steps again with a change made: the host issues calls in order, each stream runs its queue,
// and a blocking call waits for the GPU. docs/savings.md gives the model and its limits.

import { getOrCreate } from '../../core/collections.ts';
import { CALIBRATION } from '../../model/calibration.ts';
import { Change, type HostCut } from './change.ts';
import { type HostNode, inferDependencies } from './dependencies.ts';
import { driverSpans } from './driver-spans.ts';
import { HostClock } from './host-clock.ts';
import { quietSpans } from './quiet-spans.ts';
import { warmUpStalls } from './stalls.ts';
import { StepTally } from './step-tally.ts';
import { countPerStep, type GpuWork, type HostCall, type Span, type Workload } from './workload.ts';

/** The gap before work that was next in its queue. */
export const queuedGapUs = (recordedUs: number, durationUs: number, isGraphed: boolean): number =>
  isGraphed && durationUs < CALIBRATION.graphShortKernelUs.value
    ? Math.min(recordedUs, CALIBRATION.graphGapUs.value)
    : recordedUs;

export interface ReplayOptions {
  /** Multiplies every new duration, to find the ends of a range. */
  readonly newTimeScale?: number;
  /** Multiplies the host's time, but for its quiet spans. */
  readonly hostScale?: number;
  /** Multiplies what a change leaves of the host's time where it alters that, to find the ends of a range. */
  readonly newHostScale?: number;
  /** Leaves out `closingWaits`, so that the host runs ahead into the next step. */
  readonly runsAhead?: boolean;
  /** Keeps `hostTimes`. */
  readonly logsHost?: boolean;
}

export interface Replayed {
  readonly stepUs: number;
  /** Per step: the sum of all GPU events, and the host's time outside waits. */
  readonly gpuUs: number;
  readonly hostUs: number;
  /** When each of `Workload.work` ends. */
  readonly endsUs: Float64Array;
  readonly steps: readonly Span[];
  readonly hostTimes: HostClock['log'];
}

function flagsOf(work: ReadonlySet<GpuWork>, count: number): Uint8Array {
  const flags = new Uint8Array(count);
  for (const { index } of work) flags[index] = 1;
  return flags;
}

function closingWaitsOf({ calls, trace }: Workload): Set<HostCall> {
  const lastLaunches = new Map(calls.flatMap((call) => (call.launched.length > 0 ? [[call.step, call] as const] : [])));
  return new Set(
    calls.filter(
      ({ tags, startUs, step, row }) =>
        tags.has('waitsForDevice') &&
        startUs > (lastLaunches.get(step)?.startUs ?? Infinity) &&
        !trace.ancestry(row).some((op) => trace.hasTag(op, 'operator')),
    ),
  );
}

export class Replay {
  readonly nodes: readonly HostNode[];
  /** Left out of every replay. */
  readonly stallsUs: ReadonlyMap<HostCall, number>;
  /** The pace of this host under this profiler: its time outside waits and quiet spans, over its launches. */
  readonly hostUsPerLaunch: number;
  /** Waits for the whole device that end a step outside any op. People add them to time or to profile a step. */
  readonly closingWaits: ReadonlySet<HostCall>;
  /** Many stages ask for the same replay without a change. */
  private readonly unchanged = new Map<string, Replayed>();
  private readonly stallCuts: readonly HostCut[];
  private readonly unscaled: { readonly quiet: readonly Span[]; readonly driver: readonly Span[] };
  private readonly recordedDurationsUs: Float64Array;

  constructor(private readonly workload: Workload) {
    this.recordedDurationsUs = new Float64Array(workload.work.map(({ durationUs }) => durationUs));
    this.nodes = inferDependencies(workload);
    this.stallsUs = warmUpStalls(this.nodes, workload);
    this.stallCuts = [...this.stallsUs].map(([{ startUs }, us]) => ({
      startUs,
      endUs: startUs + us,
      keptShare: 0,
      reachesDriver: true,
    }));
    this.closingWaits = closingWaitsOf(workload);
    this.unscaled = { quiet: quietSpans(workload), driver: driverSpans(workload) };
    const busyUs = this.run().hostUs - this.run(undefined, { hostScale: 0 }).hostUs;
    this.hostUsPerLaunch = busyUs / countPerStep(workload.calls.filter(({ launched }) => launched.length > 0)) || 0;
  }

  run(change?: Change, options: ReplayOptions = {}): Replayed {
    if (!change) {
      const { hostScale = 1, runsAhead = false, logsHost = false } = options;
      return getOrCreate(this.unchanged, `${hostScale} ${runsAhead} ${logsHost}`, () =>
        this.run(new Change(), options),
      );
    }
    const fromIdle = this.runWithLead(change, options, 0);
    // In a steady loop the host begins a step as far ahead of the GPU as it ended the one before.
    return options.runsAhead ? this.runWithLead(change, options, fromIdle.leadUs) : fromIdle;
  }

  hostClock(cuts: readonly HostCut[], startUs: number, hostScale: number): HostClock {
    return new HostClock([...cuts, ...this.stallCuts], startUs, hostScale, this.unscaled);
  }

  private runWithLead(change: Change, options: ReplayOptions, leadUs: number): Replayed & { leadUs: number } {
    const { newTimeScale = 1, hostScale = 1, newHostScale = 1, runsAhead = false } = options;
    const { steps, work } = this.workload;
    const cuts = change.hostCuts.map((cut) => ({ ...cut, keptShare: cut.keptShare * newHostScale }));
    const host = this.hostClock(cuts, steps[0]!.hostStartUs, hostScale);
    if (options.logsHost) host.log = [];
    const tally = new StepTally(steps, host, leadUs);
    const endsUs = new Float64Array(work.length);
    // Arrays by index, since this loop runs some fifty times over every launch.
    const durationsUs = this.recordedDurationsUs.slice();
    change.durationsUs.forEach((us, { index }) => {
      durationsUs[index] = us * newTimeScale;
    });
    const [merged, graphed] = [flagsOf(change.merged, work.length), flagsOf(change.graphed, work.length)];
    let gpuUs = 0;

    for (const { step, call, launches, awaits, awaitsBacklog, tailUs } of this.nodes) {
      tally.moveTo(step);
      const { backlogUs } = tally;
      if (call) host.advanceTo(call.startUs);
      const stallUs = call && this.stallsUs.size > 0 && this.stallsUs.get(call);
      for (const {
        work: { index, weight },
        follows,
        gapUs,
        latencyUs,
      } of launches) {
        let readyUs = backlogUs;
        for (const earlier of follows) readyUs = Math.max(readyUs, endsUs[earlier.index]!);
        const durationUs = durationsUs[index]!;
        if (!merged[index]) {
          readyUs += queuedGapUs(gapUs, durationUs, graphed[index] === 1);
          const steadyLatencyUs = stallUs ? Math.max(0, latencyUs - stallUs) : latencyUs;
          if (call) readyUs = Math.max(readyUs, host.nowUs + (graphed[index] ? 0 : steadyLatencyUs * hostScale));
        } else if (durationUs > 0) readyUs = Math.max(readyUs, host.nowUs);
        endsUs[index] = readyUs + durationUs;
        gpuUs += weight * durationUs;
        tally.gpuEndUs = Math.max(tally.gpuEndUs, readyUs + durationUs);
      }
      if (!call) continue;
      if (!awaits) {
        host.advanceTo(call.endUs);
        continue;
      }
      host.skipTo(call.endUs);
      let doneUs = awaitsBacklog ? Math.max(host.nowUs, backlogUs) : host.nowUs;
      for (const item of awaits) doneUs = Math.max(doneUs, endsUs[item.index]!);
      host.nowUs =
        change.unblocked.has(call) || (runsAhead && this.closingWaits.has(call))
          ? host.nowUs + CALIBRATION.enqueueUs.value
          : Math.max(host.nowUs, doneUs + tailUs * (call.tags.has('frees') ? 1 : hostScale));
    }
    tally.moveTo(steps.length);
    const { workScale } = change;
    return {
      stepUs: tally.stepUs / workScale,
      gpuUs: gpuUs / workScale,
      hostUs: tally.hostUs / workScale,
      endsUs,
      steps: tally.spans,
      hostTimes: host.log,
      leadUs: Math.max(0, tally.gpuEndUs - host.nowUs),
    };
  }
}
