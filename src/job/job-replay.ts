// Replays all ranks together. Each runs its skeleton, and a collective ends its transfer time after its last rank arrives.
//
// The steps run twice, the second time from where the first left each rank. So the result is that of a steady loop, and
// does not depend on which rank happened to be ahead when the recording began.
import { maxBy } from '../core/collections.ts';
import { mean } from '../core/numbers.ts';
import type { Meeting, Meetings } from './meetings.ts';
import type { Call, RankModel } from './rank-model.ts';

export interface Scenario {
  /** By rank, for the skeleton that it runs. */
  readonly edgesUs: readonly Float32Array[];
  transferUs(call: Call, place: number): number;
  /** By default ranks wait for each other in every meeting. */
  couples?(meeting: Meeting): boolean;
}

export interface JobRun {
  /** The average rank's time for each step, and each rank's for the average step. */
  readonly stepsUs: readonly number[];
  readonly ranksUs: readonly number[];
}

export interface JobPath {
  /** For the average step. */
  readonly usByPlace: readonly number[];
  readonly transferUs: number;
  readonly crossings: number;
}

interface Lane {
  readonly model: RankModel;
  readonly firstStep: number;
  /** Its nodes are numbered from here in the whole job. */
  readonly base: number;
}

/** The end of a call. */
interface Exit {
  readonly call: Call;
  readonly arrival: number;
  readonly meetings: number[];
}

export class JobReplay {
  /** By rank: the skeleton that it runs. */
  readonly models: readonly RankModel[];
  private readonly lanes: readonly Lane[];
  /** Meetings are nodes too, after all the ranks' own. */
  private readonly firstMeeting: number;
  private readonly placeOfNode: Int32Array;
  private readonly exits: (Exit | undefined)[];
  private readonly arrivals: readonly (readonly number[])[];
  private readonly order: Int32Array;
  private readonly timesUs: Float64Array;

  /** `standIns` has, for some ranks, another whose skeleton they run. It must make the same calls in the same order. */
  constructor(
    private readonly meetings: Meetings,
    standIns: ReadonlyMap<number, number> = new Map(),
  ) {
    let nodes = 0;
    this.lanes = meetings.models.map((_, place) => {
      const source = standIns.get(place) ?? place;
      const lane = { model: meetings.models[source]!, firstStep: meetings.window.firstSteps[source]!, base: nodes };
      nodes += lane.model.skeleton.stepOfNode.length;
      return lane;
    });
    this.models = this.lanes.map(({ model }) => model);
    this.firstMeeting = nodes;
    this.placeOfNode = new Int32Array(nodes);
    this.exits = Array(nodes);
    const exitOfCall = new Map<Call, Exit>();
    for (const [place, { base }] of this.lanes.entries()) {
      this.placeOfNode.fill(place, base, this.lanes[place + 1]?.base);
      const run = meetings.callsOf(standIns.get(place) ?? place);
      for (const [at, call] of meetings.callsOf(place).entries()) {
        const exit = { call, arrival: base + run[at]!.arrivalNode, meetings: [] };
        this.exits[base + run[at]!.endNode] = exit;
        exitOfCall.set(call, exit);
      }
    }
    this.arrivals = meetings.all.map(({ members, waiting }, meeting) => {
      for (const { call } of waiting) exitOfCall.get(call)!.meetings.push(nodes + meeting);
      return members.map(({ call }) => exitOfCall.get(call)!.arrival);
    });
    this.timesUs = new Float64Array(nodes + meetings.all.length);
    this.order = this.orderOfNodes();
  }

  private isReplayed(node: number): boolean {
    if (node >= this.firstMeeting) return true;
    const { model, firstStep, base } = this.lanes[this.placeOfNode[node]!]!;
    const step = model.skeleton.stepOfNode[node - base]! - firstStep;
    return step >= 0 && step < this.meetings.window.count;
  }

  /** The node's input of this number, if it has so many. */
  private inputOf(node: number, at: number): number | undefined {
    if (node >= this.firstMeeting) return this.arrivals[node - this.firstMeeting]![at];
    const exit = this.exits[node];
    if (exit) return at === 0 ? exit.arrival : exit.meetings[at - 1];
    const { model, base } = this.lanes[this.placeOfNode[node]!]!;
    const edge = model.firstEdge[node - base]! + at;
    return edge < model.firstEdge[node - base + 1]! ? base + model.skeleton.edgeFrom[edge]! : undefined;
  }

  /** Each node after its inputs. Calls that were matched wrongly may wait in a circle, which is then cut somewhere. */
  private orderOfNodes(): Int32Array {
    const order: number[] = [];
    const inputsSeen = new Int32Array(this.timesUs.length).fill(-1);
    for (let root = 0; root < this.firstMeeting; root++) {
      if (inputsSeen[root]! >= 0 || !this.isReplayed(root)) continue;
      inputsSeen[root] = 0;
      for (const stack = [root]; stack.length > 0; ) {
        const input = this.inputOf(stack.at(-1)!, inputsSeen[stack.at(-1)!]!++);
        if (input === undefined) order.push(stack.pop()!);
        else if (inputsSeen[input]! < 0 && this.isReplayed(input)) inputsSeen[stack[stack.push(input) - 1]!] = 0;
      }
    }
    return Int32Array.from(order);
  }

  private stepEndUs(place: number, step: number, node: 'hostNode' | 'endNode' = 'endNode'): number {
    const { model, firstStep, base } = this.lanes[place]!;
    return this.timesUs[base + model.skeleton.steps[firstStep + step]![node]]!;
  }

  private runOnce({ edgesUs, transferUs, couples }: Scenario): void {
    const { timesUs, lanes, firstMeeting } = this;
    for (const node of this.order) {
      let timeUs = -Infinity;
      if (node >= firstMeeting) {
        if (couples?.(this.meetings.all[node - firstMeeting]!) ?? true)
          for (const arrival of this.arrivals[node - firstMeeting]!) timeUs = Math.max(timeUs, timesUs[arrival]!);
        timesUs[node] = timeUs;
        continue;
      }
      const place = this.placeOfNode[node]!;
      const exit = this.exits[node];
      if (exit) {
        timeUs = timesUs[exit.arrival]!;
        for (const meeting of exit.meetings) timeUs = Math.max(timeUs, timesUs[meeting]!);
        timeUs += transferUs(exit.call, place);
      } else {
        const { model, base } = lanes[place]!;
        for (let edge = model.firstEdge[node - base]!; edge < model.firstEdge[node - base + 1]!; edge++)
          timeUs = Math.max(timeUs, timesUs[base + model.skeleton.edgeFrom[edge]!]! + edgesUs[place]![edge]!);
      }
      timesUs[node] = timeUs;
    }
  }

  run(scenario: Scenario): JobRun {
    const { timesUs, lanes } = this;
    const { count } = this.meetings.window;
    timesUs.fill(0);
    this.runOnce(scenario);
    const startsUs = lanes.map(({ model, firstStep, base }, place) => {
      const [hostUs, gpuUs] = [this.stepEndUs(place, count - 1, 'hostNode'), this.stepEndUs(place, count - 1)];
      timesUs.fill(gpuUs, base, base + model.skeleton.stepOfNode.length);
      timesUs[base + (model.skeleton.steps[firstStep - 1]?.hostNode ?? 0)] = hostUs;
      return gpuUs;
    });
    this.runOnce(scenario);
    const endsUs = Array.from({ length: count }, (_, step) =>
      mean(lanes.map((_, place) => this.stepEndUs(place, step))),
    );
    return {
      stepsUs: endsUs.map((us, step) => us - (endsUs[step - 1] ?? mean(startsUs))),
      ranksUs: startsUs.map((us, place) => (this.stepEndUs(place, count - 1) - us) / count),
    };
  }

  /** The node that decided this one's time, and how long after it this one came. */
  private causeOf(node: number, { edgesUs, transferUs }: Scenario): { node: number; us: number } | undefined {
    const [place, exit] = [this.placeOfNode[node]!, this.exits[node]];
    const { model, base } = this.lanes[place]!;
    const first = model.firstEdge[node - base]!;
    const causes = exit
      ? [exit.arrival, ...exit.meetings.flatMap((meeting) => this.arrivals[meeting - this.firstMeeting]!)].map(
          (arrival) => ({ node: arrival, us: transferUs(exit.call, place) }),
        )
      : model.skeleton.edgeFrom
          .slice(first, model.firstEdge[node - base + 1])
          .map((from, at) => ({ node: base + from, us: edgesUs[place]![first + at]! }));
    return maxBy(causes, (cause) => this.timesUs[cause.node]! + cause.us);
  }

  /** Goes back from the end of the last step, always to the input that came last. */
  criticalPath(scenario: Scenario): JobPath {
    this.run(scenario);
    const { lanes, placeOfNode } = this;
    const { count } = this.meetings.window;
    const path = { usByPlace: lanes.map(() => 0), transferUs: 0, crossings: 0 };
    const last = lanes[maxBy(lanes.keys(), (place) => this.stepEndUs(place, count - 1))!]!;
    let node = last.base + last.model.skeleton.steps[last.firstStep + count - 1]!.endNode;
    for (let left = this.order.length; this.isReplayed(node) && left > 0; left--) {
      const cause = this.causeOf(node, scenario);
      if (!cause) break;
      if (this.exits[node]) path.transferUs += cause.us / count;
      else path.usByPlace[placeOfNode[node]!]! += cause.us / count;
      path.crossings += Number(placeOfNode[cause.node] !== placeOfNode[node]) / count;
      node = cause.node;
    }
    return path;
  }
}
