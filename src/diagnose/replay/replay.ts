// Runs the recorded steps again with a change made: the host issues calls in order, each stream runs its queue,
// and a blocking call waits for the GPU. docs/savings.md gives the model and its limits.

import { getOrCreate } from '../../core/collections.ts';
import { Change, type HostCut } from './change.ts';
import { type HostNode, inferDependencies } from './dependencies.ts';
import { driverSpans } from './driver-spans.ts';
import { HostClock } from './host-clock.ts';
import { quietSpans } from './quiet-spans.ts';
import { type ChangeColumns, type NodeColumns, nodeColumns, runNodes } from './run-nodes.ts';
import { warmUpStalls } from './stalls.ts';
import { StepTally } from './step-tally.ts';
import { countPerStep, type GpuWork, type HostCall, type Span, type Workload } from './workload.ts';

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
  work.forEach(({ index }) => {
    flags[index] = 1;
  });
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
  private readonly columns: NodeColumns;

  constructor(private readonly workload: Workload) {
    this.nodes = inferDependencies(workload);
    this.stallsUs = warmUpStalls(this.nodes, workload);
    this.stallCuts = [...this.stallsUs].map(([{ startUs }, us]) => ({
      startUs,
      endUs: startUs + us,
      keptShare: 0,
      reachesDriver: true,
    }));
    this.columns = nodeColumns(workload, this.nodes, this.stallsUs);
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
    const changed = this.columnsOf(change, options);
    const fromIdle = this.runWithLead(change, changed, options, 0);
    // In a steady loop the host begins a step as far ahead of the GPU as it ended the one before.
    return options.runsAhead ? this.runWithLead(change, changed, options, fromIdle.leadUs) : fromIdle;
  }

  hostClock(cuts: readonly HostCut[], startUs: number, hostScale: number, keptScale = 1): HostClock {
    return new HostClock(cuts.concat(this.stallCuts), startUs, hostScale, this.unscaled, keptScale);
  }

  private columnsOf(change: Change, { newTimeScale = 1, runsAhead = false }: ReplayOptions): ChangeColumns {
    const { recordedDurationsUs, blockingNodes } = this.columns;
    const durationsUs = recordedDurationsUs.slice();
    change.durationsUs.forEach((us, { index }) => {
      durationsUs[index] = us * newTimeScale;
    });
    const unblocked = new Uint8Array(this.nodes.length);
    for (const calls of runsAhead ? [change.unblocked, this.closingWaits] : [change.unblocked])
      for (const call of calls) if (blockingNodes.has(call)) unblocked[blockingNodes.get(call)!] = 1;
    const { length } = durationsUs;
    return { durationsUs, merged: flagsOf(change.merged, length), graphed: flagsOf(change.graphed, length), unblocked };
  }

  private runWithLead(
    { hostCuts, workScale }: Change,
    changed: ChangeColumns,
    { hostScale = 1, newHostScale = 1, logsHost }: ReplayOptions,
    leadUs: number,
  ): Replayed & { leadUs: number } {
    const { steps, work } = this.workload;
    const host = this.hostClock(hostCuts, steps[0]!.hostStartUs, hostScale, newHostScale);
    if (logsHost) host.log = [];
    const tally = new StepTally(steps, host, leadUs);
    const endsUs = new Float64Array(work.length);
    const gpuUs = runNodes(this.columns, changed, { host, hostScale, tally, endsUs });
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
