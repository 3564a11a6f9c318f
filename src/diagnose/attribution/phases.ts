// Which part of training a host thread was in: the forward pass, the backward pass or the optimiser's update.
import { NONE } from '../../profile/table.ts';
import { isAutogradNode } from '../../recognize/model-parts.ts';
import type { Phase, Report } from '../../result/report.ts';
import { lastAtOrBefore, lastIndexAtOrBefore, launcherOf } from '../steps/launch-time.ts';
import type { Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';
import { type HostSpan, hostSpan, NestedSpans } from './nested-spans.ts';

/** The end times, in order, of the ops that launch a matrix product outside autograd's nodes and any layer of a forward pass. */
function bareProductEndsUs(trace: Trace, isInNode: (row: number) => boolean): Float64Array {
  const { count, op } = trace.profile.gpuEvents;
  const products: number[] = [];
  if (trace.hostRowsTagged('optimizerStep').length > 0)
    for (let row = 0; row < count; row++)
      if (trace.traitsOf(row).kind === 'gemm' && op[row] !== NONE) products.push(row);
  const launchers = products
    .filter((row) => trace.isOwn(op[row]!) && !isInNode(op[row]!))
    .map((row) => (trace.hasTag(op[row]!, 'operator') ? op[row]! : launcherOf(trace, row)))
    .filter((launcher) => !trace.ancestry(launcher).some((each) => trace.hasTag(each, 'linearLayer')));
  return new Float64Array(launchers.map((launcher) => trace.hostEndUs(launcher))).sort();
}

export class Phases {
  /** The outermost autograd nodes. */
  readonly nodes: NestedSpans<HostSpan>;
  /** Each optimiser step, from the end of the backward pass before it. */
  readonly updates: NestedSpans<HostSpan>;
  /** Pipelines put off the weights' gradients. They show by name, or as products between the backward pass and the update. */
  private readonly lateGradients: NestedSpans<HostSpan>;
  /** Threads that do nothing but backward passes. Between nodes they still work for one, as DDP's copies do. */
  private readonly autogradThreads: Set<number>;

  constructor(private readonly trace: Trace) {
    const { count, name, parent, sequence, thread, startUs } = trace.profile.hostEvents;
    const isNode = Uint8Array.from(trace.profile.strings, (text) => Number(isAutogradNode(text)));
    const isInNode = (row: number): boolean => {
      while (row !== NONE && !isNode[name[row]!]) row = parent[row]!;
      return row !== NONE;
    };
    const nodes: HostSpan[] = [];
    const forwardThreads = new Set<number>();
    const busyUntilUs: number[] = [];
    for (let row = 0; row < count; row++) {
      if ((!isNode[name[row]!] && sequence[row] === NONE) || !trace.isOwn(row) || isInNode(parent[row]!)) continue;
      if (isNode[name[row]!]) nodes.push(hostSpan(trace, row));
      else forwardThreads.add(thread[row]!);
      busyUntilUs.push(trace.hostEndUs(row));
    }
    this.nodes = new NestedSpans(nodes);
    const optimizerSteps = trace.hostRowsTagged('optimizerStep').map((row) => hostSpan(trace, row));
    this.autogradThreads = new Set(forwardThreads.size > 0 ? nodes.map((node) => node.thread) : []);
    for (const other of [...forwardThreads, ...optimizerSteps.map((step) => step.thread)])
      this.autogradThreads.delete(other);

    // Clipping and unscaling come before the optimiser's range, and Lightning runs both passes inside it. So an update
    // begins where the backward pass ends, or the last differentiable op after that.
    const sortedUs = new Float64Array(busyUntilUs).sort();
    const { all } = this.nodes;
    const late = trace.hostRowsTagged('weightGradients').map((row) => hostSpan(trace, row));
    const productEndsUs = bareProductEndsUs(trace, isInNode);
    this.updates = new NestedSpans(
      optimizerSteps.map((step, index) => {
        const node = all[lastIndexAtOrBefore(all.length, (at) => all[at]!.startUs, step.endUs)];
        if (!node || node.endUs > step.endUs || node.endUs < (optimizerSteps[index - 1]?.endUs ?? -Infinity))
          return step;
        const lastOpUs = sortedUs[lastAtOrBefore(sortedUs, startUs[step.row]!)];
        const fromUs = Math.max(node.endUs, lastOpUs ?? -Infinity);
        const productUs = productEndsUs[lastAtOrBefore(productEndsUs, step.startUs)];
        if (productUs === undefined || productUs <= fromUs) return { ...step, startUs: fromUs };
        late.push({ ...step, startUs: fromUs, endUs: productUs });
        return { ...step, startUs: productUs };
      }),
    );
    this.lateGradients = new NestedSpans(late);
  }

  get isTraining(): boolean {
    return this.nodes.all.length > 0 || this.updates.all.length > 0;
  }

  hasBackwardBetween(fromUs: number, toUs: number): boolean {
    const { all } = this.nodes;
    const last = all[lastIndexAtOrBefore(all.length, (at) => all[at]!.startUs, toUs)];
    return last !== undefined && last.startUs > fromUs;
  }

  at(thread: number, timeUs: number): Phase {
    if (this.lateGradients.innermostAt(thread, timeUs)) return 'backward';
    if (this.updates.innermostAt(thread, timeUs)) return 'optimizer';
    return this.autogradThreads.has(thread) || this.nodes.innermostAt(thread, timeUs) ? 'backward' : 'forward';
  }

  /** Null for a GPU event whose launch was not recorded, or that is in a graph that may hold a whole step. */
  ofLaunch(gpuRow: number): Phase | null {
    const { trace } = this;
    const { thread, startUs, durationUs, inGraph } = trace.profile.hostEvents;
    const row = launcherOf(trace, gpuRow);
    const op = trace.profile.gpuEvents.op[gpuRow]!;
    if (row === NONE) return null;
    const phase = this.at(thread[row]!, startUs[row]! + durationUs[row]! / 2);
    if (phase !== 'forward') return phase;
    if (!inGraph[op]) return this.nodes.all.length === 0 && trace.hasTag(row, 'launchesGraph') ? null : phase;
    if (trace.backwardNodeOf(op) !== NONE) return 'backward';
    return trace.ancestry(op).some((each) => inGraph[each] && trace.hasTag(each, 'optimizerStep'))
      ? 'optimizer'
      : phase;
  }
}

/** The kernels that phases and modules count. A collective runs beside them, and its time is mostly waiting. */
export const isStepCompute = (trace: Trace, timeline: Timeline, row: number): boolean =>
  timeline.stepOfRow[row] !== NONE && trace.runsCode(row) && !trace.isCommunication(row);

export function phaseTimes(trace: Trace, timeline: Timeline, phases: Phases): Report['steps']['phases'] {
  if (!phases.isTraining && !trace.profile.hostEvents.inGraph.includes(1)) return null;
  const us = { forward: 0, backward: 0, optimizer: 0, unknown: 0 };
  for (const row of timeline.rows)
    if (isStepCompute(trace, timeline, row))
      us[phases.ofLaunch(row) ?? 'unknown'] += timeline.durationUs[row]! / timeline.steps.length;
  if (us.backward + us.optimizer === 0) return null;
  return { forwardUs: us.forward, backwardUs: us.backward, optimizerUs: us.optimizer, unknownUs: us.unknown };
}
