// Reduces a rank's last steps to the time between its collectives, as recorded and under each change. It is the rank's
// own replay, but with the end of every collective left open, and small enough to be saved in the report.

import { getOrCreate } from '../../core/collections.ts';
import { CALIBRATION } from '../../model/calibration.ts';
import type { Skeleton } from '../../result/report.ts';
import { type CommunicationCall, collectiveKey } from '../attribution/communication.ts';
import type { Change, HostCut } from '../replay/change.ts';
import { beginsRun, type GpuNode, type HostNode } from '../replay/dependencies.ts';
import type { HostClock } from '../replay/host-clock.ts';
import type { Replay } from '../replay/replay.ts';
import { queuedGapUs } from '../replay/run-nodes.ts';
import { Stretches } from '../replay/stretches.ts';
import type { GpuWork, HostCall, Span, Workload } from '../replay/workload.ts';
import { markAt } from '../steps/marks.ts';
import { hiddenOrder } from './hidden-order.ts';
import { hostWaits } from './host-waits.ts';
import { after, type Moment, MomentGraph, NO_EDGE_US } from './moments.ts';

export interface Variant extends Pick<Skeleton['variants'][number], 'name' | 'spread'> {
  readonly change: Change;
}

export interface SkeletonSource extends Pick<Workload, 'trace' | 'steps' | 'work'> {
  readonly replay: Pick<Replay, 'nodes' | 'stallsUs' | 'hostClock'>;
  readonly communication: readonly CommunicationCall[];
  /** Where the rank computes. */
  readonly compute: readonly Span[];
  /** Into `steps`: the skeleton has this one and all after it. */
  readonly firstStep: number;
}

const MOST_STRETCHES = 300;
const tenths = (us: number): number => Math.round(10 * us) / 10;

class SkeletonBuilder {
  readonly graph: MomentGraph;
  readonly steps: Skeleton['steps'] = [];
  readonly nodesOfCall: {
    call: CommunicationCall;
    work: GpuWork | null;
    step: number;
    arrivalNode: number;
    endNode: number;
  }[] = [];
  private readonly runs: readonly { change: Change; hostScale: number; clock: HostClock }[];
  private readonly callOfRow: ReadonlyMap<number, CommunicationCall>;
  private readonly alsoFollows: ReadonlyMap<GpuWork, GpuWork[]>;
  /** When each piece of work ends, for as long as something may still follow it. */
  private readonly ends = new Map<GpuWork, Moment>();
  private readonly usesLeft = new Map<GpuWork, number>();
  private readonly withOwnNode = new Set<GpuWork>();
  private readonly arrivals = new Map<GpuWork, Moment>();
  private readonly streamEnds = new Map<number, Moment>();
  /** The host is at this moment plus each clock's time. */
  private hostBase: Moment;
  private backlog: Moment;
  private lastStepEnd: Moment;
  private readonly hostEvents: { timeUs: number; happen(): void }[];

  constructor(
    private readonly source: SkeletonSource,
    variants: readonly Variant[],
    hostScales: readonly number[],
    waits: ReadonlyMap<CommunicationCall, Span>,
  ) {
    const { replay, communication, steps, firstStep, work } = source;
    const blocked = [...waits.values()].map((span): HostCut => ({ ...span, keptShare: 0, reachesDriver: true }));
    this.runs = variants.flatMap(({ change }) =>
      hostScales.map((hostScale) => ({
        change,
        hostScale,
        clock: replay.hostClock([...change.hostCuts, ...blocked], steps[firstStep]!.hostStartUs, hostScale),
      })),
    );
    this.graph = new MomentGraph(this.runs.length);
    this.hostBase = this.graph.at(this.graph.addNode([], -1));
    this.backlog = this.lastStepEnd = this.graph.at(this.graph.addNode([], -1));
    this.callOfRow = new Map(communication.flatMap((call) => call.rows.map((row) => [row, call])));
    this.alsoFollows = hiddenOrder(work, ({ row }) => {
      const call = this.callOfRow.get(row);
      return call ? collectiveKey(call.label) : null;
    });
    for (const { launches, awaits } of replay.nodes)
      for (const earlier of [...launches.flatMap((node) => this.followed(node)), ...(awaits ?? [])])
        this.usesLeft.set(earlier, (this.usesLeft.get(earlier) ?? 0) + 1);
    this.hostEvents = communication
      .filter(({ rows, startUs }) => rows.length === 0 && markAt(steps, startUs) >= firstStep)
      .flatMap((call) => this.eventsOfHostCall(call, waits.has(call)))
      .sort((a, b) => a.timeUs - b.timeUs)
      .reverse();
  }

  private get step(): number {
    return this.steps.length;
  }

  private get host(): Moment {
    return after(this.hostBase, (run) => this.runs[run]!.clock.nowUs);
  }

  private set host(moment: Moment) {
    this.hostBase = moment;
    for (const { clock } of this.runs) clock.nowUs = 0;
  }

  private followed({ work, follows }: GpuNode): GpuWork[] {
    return [...follows, ...(this.alsoFollows.get(work) ?? [])];
  }

  private addCall(call: CommunicationCall, work: GpuWork | null, arrival: Moment): Moment {
    const [arrivalNode, endNode] = [this.graph.addNode(arrival, this.step), this.graph.addNode([], this.step)];
    this.nodesOfCall.push({ call, work, step: this.step, arrivalNode, endNode });
    if (work) this.arrivals.set(work, this.graph.at(arrivalNode));
    return this.graph.at(endNode);
  }

  private eventsOfHostCall(call: CommunicationCall, isAwaited: boolean): typeof this.hostEvents {
    let end: Moment = [];
    const begin = (): void => {
      end = this.addCall(call, null, this.host);
    };
    const resume = (): void => {
      this.host = this.graph.latest([this.host, end], this.step);
    };
    return [{ timeUs: call.startUs, happen: begin }, ...(isAwaited ? [{ timeUs: call.endUs, happen: resume }] : [])];
  }

  private advanceHostTo(recordedUs: number): void {
    while ((this.hostEvents.at(-1)?.timeUs ?? Infinity) <= recordedUs) {
      const { timeUs, happen } = this.hostEvents.pop()!;
      for (const { clock } of this.runs) clock.advanceTo(timeUs);
      happen();
    }
    for (const { clock } of this.runs) clock.advanceTo(recordedUs);
  }

  /** A job may leave out this rank's first steps, so what a later step needs of them must be a node of theirs. */
  private endOf(earlier: GpuWork): Moment {
    let end = this.ends.get(earlier) ?? this.backlog;
    const step = earlier.step - this.source.firstStep;
    if (this.ends.has(earlier) && step < this.step && !this.withOwnNode.has(earlier)) {
      end = this.graph.at(this.graph.addNode(end, step));
      this.ends.set(earlier, end);
      this.withOwnNode.add(earlier);
    }
    const usesLeft = this.usesLeft.get(earlier)! - 1;
    this.usesLeft.set(earlier, usesLeft);
    if (usesLeft === 0) this.ends.delete(earlier);
    return end;
  }

  private launch(node: GpuNode, call: HostCall | null): void {
    const { work, follows, gapUs, latencyUs } = node;
    const { runs, graph } = this;
    const durationsUs = runs.map(({ change }) => change.durationsUs.get(work) ?? work.durationUs);
    const gapIn = (run: number): number => {
      const { merged, graphed } = runs[run]!.change;
      return merged.has(work) ? 0 : queuedGapUs(gapUs, durationsUs[run]!, graphed.has(work));
    };
    const steadyLatencyUs = Math.max(0, latencyUs - ((call && this.source.replay.stallsUs.get(call)) ?? 0));
    const launchedIn = (run: number): number => {
      const { change, hostScale, clock } = runs[run]!;
      if (change.merged.has(work)) return durationsUs[run]! > 0 ? clock.nowUs : NO_EDGE_US;
      return clock.nowUs + (change.graphed.has(work) ? 0 : steadyLatencyUs * hostScale);
    };
    const queued = this.followed(node).map((earlier, place) => {
      const [end, arrival] = [this.endOf(earlier), this.arrivals.get(earlier)];
      // In a graph, what is recorded as one stream may run side by side. Then only the collective's start comes first.
      if (arrival && work.startUs < earlier.endUs - 1) return after(arrival, () => work.startUs - earlier.startUs);
      return place < follows.length ? after(end, gapIn) : end;
    });
    if (follows.length === 0) queued.push(after(this.backlog, gapIn));
    const start = graph.latest(call ? [...queued, after(this.hostBase, launchedIn)] : queued, this.step);
    const communication = this.callOfRow.get(work.row);
    const end = communication ? this.addCall(communication, work, start) : after(start, (run) => durationsUs[run]!);
    if (this.usesLeft.has(work)) this.ends.set(work, end);
    this.streamEnds.set(work.stream, end);
  }

  private wait({ awaits, awaitsBacklog, tailUs }: HostNode, call: HostCall): void {
    const { runs } = this;
    for (const { clock } of runs) clock.skipTo(call.endUs);
    const isUnblocked = (run: number): boolean => runs[run]!.change.unblocked.has(call);
    const tailIn = (run: number): number => tailUs * runs[run]!.hostScale;
    // A full queue holds up each launch for one kernel of the step before, which would make a thousand nodes.
    const items = call.launched[0]?.kind === 'kernel' ? awaits!.filter(({ step }) => step >= call.step) : awaits!;
    const awaited = [...items.map((item) => this.endOf(item)), ...(awaitsBacklog ? [this.backlog] : [])];
    this.host = this.graph.latest(
      [
        after(this.host, (run) => (isUnblocked(run) ? CALIBRATION.enqueueUs.value : Math.max(0, tailIn(run)))),
        ...awaited.map((end) => after(end, (run) => (isUnblocked(run) ? NO_EDGE_US : tailIn(run)))),
      ],
      this.step,
    );
  }

  private endStepsBefore(later: number): void {
    const { graph, source } = this;
    while (source.firstStep + this.step < later) {
      const index = source.firstStep + this.step;
      const { name, startUs, endUs, hostEndUs } = source.steps[index]!;
      this.advanceHostTo(hostEndUs);
      const hostNode = graph.addNode(this.host, this.step);
      const all = graph.latest([this.lastStepEnd, graph.at(hostNode), ...this.streamEnds.values()], this.step);
      const endNode = graph.addNode(all, this.step);
      this.steps.push({ name, startUs: tenths(startUs), endUs: tenths(endUs), hostNode, endNode });
      this.streamEnds.clear();
      this.host = graph.at(hostNode);
      this.lastStepEnd = graph.at(endNode);
      if (index + 1 === source.steps.length || !beginsRun(source.steps, index + 1)) continue;
      for (const { clock } of this.runs) clock.skipTo(source.steps[index + 1]!.hostStartUs);
      this.backlog = this.lastStepEnd;
    }
  }

  build(): this {
    for (const node of this.source.replay.nodes) {
      const { call, step, launches, awaits } = node;
      if (step < this.source.firstStep) continue;
      this.endStepsBefore(step);
      if (call) this.advanceHostTo(call.startUs);
      for (const launch of launches) this.launch(launch, call);
      if (call && awaits) this.wait(node, call);
      else if (call) this.advanceHostTo(call.endUs);
    }
    this.endStepsBefore(this.source.steps.length);
    return this;
  }
}

/** The first of `variants` is the step as it was recorded. */
export function buildSkeleton(
  source: SkeletonSource,
  variants: readonly Variant[],
  { hostScales, hostPrior }: Pick<Skeleton, 'hostScales' | 'hostPrior'>,
): Skeleton {
  const waits = hostWaits(source.trace, source.communication);
  const { graph, steps, nodesOfCall } = new SkeletonBuilder(source, variants, hostScales, waits).build();
  const compute = new Stretches(source.compute.filter(({ endUs }) => endUs > steps[0]!.startUs));
  const labels: Skeleton['labels'] = [];
  const places = new Map<string, number>();
  const calls = nodesOfCall.map(({ call, work, step, arrivalNode, endNode }) => {
    const { startUs, endUs } = work ?? call;
    const exposed = work ?? waits.get(call);
    return {
      label: getOrCreate(places, collectiveKey(call.label), () => labels.push(call.label) - 1),
      step,
      startUs: tenths(startUs),
      endUs: tenths(endUs),
      exposedUs: exposed ? tenths(compute.uncoveredUs(exposed)) : 0,
      waitsForRanks: call.waitsForRanks,
      legs: [...call.legs],
      sequence: call.sequence,
      arrivalNode,
      endNode,
    };
  });
  return {
    steps,
    labels,
    calls,
    busyUs: compute.edgesUs(MOST_STRETCHES).map(tenths),
    stepOfNode: graph.stepOfNode,
    edgeFrom: graph.edges.map(({ node }) => node),
    edgeTo: graph.edges.map(({ to }) => to),
    hostScales,
    hostPrior,
    variants: variants.map(({ name, spread, change }, variant) => ({
      name,
      workScale: change.workScale,
      spread,
      edgesUs: hostScales.map((_, scale) => graph.edgesText(variant * hostScales.length + scale)),
    })),
    hostSteps: null,
  };
}
