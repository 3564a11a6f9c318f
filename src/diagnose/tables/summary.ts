// The figures about a step as a whole, and about how much of it the floors cover.
import { addTo, maxBy, rankedKeys } from '../../core/collections.ts';
import { percent } from '../../core/format.ts';
import { sumBy } from '../../core/numbers.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { NONE } from '../../profile/table.ts';
import type { KernelKind } from '../../recognize/kernel.ts';
import type { Graphs, Kernel, Report } from '../../result/report.ts';
import { meanTimes } from '../../result/step-times.ts';
import type { KernelGroup } from '../attribution/groups.ts';
import { kindOf } from '../attribution/kernel-row.ts';
import { stepTimes } from '../steps/breakdown.ts';
import { explainIdle } from '../steps/idle.ts';
import { markAt } from '../steps/marks.ts';
import type { Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';
import { matrixRates } from './utilization.ts';

const GOOD_FLOOR_COVERAGE = 0.9;

function graphLaunchCount(trace: Trace, { steps }: Timeline): number {
  const { startUs } = trace.profile.hostEvents;
  return trace.hostRowsTagged('launchesGraph').filter((row) => markAt(steps, startUs[row]!) !== NONE).length;
}

export function summarizeSteps(
  trace: Trace,
  timeline: Timeline,
  groups: readonly KernelGroup[],
  gpu: Gpu | null,
): Omit<Report['steps'], 'unprofiledUs' | 'likelyUnprofiledUs' | 'phases'> {
  const each = stepTimes(trace, timeline);
  const count = each.length;
  const mean = count > 0 ? meanTimes(each) : null;
  const usByKind = new Map<KernelKind, number>();
  for (const group of groups) if (group.usInSteps > 0) addTo(usByKind, kindOf(group), group.usInSteps / count);
  const memory = trace.profile.peakMemoryByDevice;
  // ROCm numbers a device one way in kernels and another in allocations.
  const peak = memory.get(timeline.device) ?? (memory.size === 1 ? [...memory.values()][0] : undefined);
  return {
    count,
    meanUs: mean?.durationUs ?? null,
    marked: timeline.marked,
    foundBy: timeline.foundBy,
    startUp: timeline.startUp,
    mean,
    each,
    classes: timeline.classes
      .map(({ name, steps }) => {
        const times = meanTimes(steps.map((step) => each[step]!));
        return { name, count: steps.length, meanUs: times.durationUs, mean: times };
      })
      .sort((a, b) => b.count * b.meanUs - a.count * a.meanUs),
    ...explainIdle(trace, timeline),
    launchesPerStep: count > 0 ? sumBy(groups, (group) => group.launchesInSteps) / count : null,
    graphLaunchesPerStep: count > 0 ? graphLaunchCount(trace, timeline) / count : null,
    kernelUsByKind: rankedKeys(usByKind).map((kind) => ({ kind, perStepUs: usByKind.get(kind)! })),
    ...matrixRates(groups, gpu, {
      each,
      lacksKernels: timeline.lost.inEveryStep,
      isStartUp: timeline.startUp?.isAll ?? false,
    }),
    peakAllocatedBytes: peak?.allocatedBytes ?? null,
    peakReservedBytes: peak?.reservedBytes ?? null,
  };
}

function coverageAdvice(trace: Trace, uncovered: readonly Kernel[], gpu: Gpu | null, graphs: Graphs | null): string {
  if (!gpu) return 'Floors need a known card.';
  if (trace.setup.framework !== 'pytorch') return 'Floors need the shapes of ops, which this profiler does not record.';
  if (trace.profile.format !== 'pytorch' && trace.profile.opInputs.length === 0)
    return 'Run under torch.autograd.profiler.emit_nvtx(record_shapes=True) to get floors.';
  if (graphs?.noShapesReason && graphs.shareOfKernelTime >= 1 - GOOD_FLOOR_COVERAGE)
    return 'Floors inside graphs need the shapes of a capture or an eager run, which --shapes-from takes.';
  if (trace.profile.opInputs.length === 0 && trace.setup.server)
    return "Floors need the server's profiler to record shapes.";
  if (trace.profile.opInputs.length === 0)
    return 'Record with torch.profiler.profile(record_shapes=True), with CPU activity on, to get floors.';
  const usByOp = new Map<string | null, number>();
  for (const { op, shapes, totalUs } of uncovered) addTo(usByOp, shapes && op, totalUs ?? 0);
  const [op, us] = maxBy(usByOp, ([, us]) => us)!;
  const share = percent(us / sumBy(uncovered, ({ totalUs }) => totalUs ?? 0));
  if (op)
    return `Of the rest, ${share} is under ${op}: ${uncovered.find((kernel) => kernel.op === op)!.noFloorReason}.`;
  return `Of the rest, ${share} has no op with shapes: it was launched before the profiler started, or by custom code.`;
}

export function summarizeFloors(
  trace: Trace,
  kernels: readonly Kernel[],
  gpu: Gpu | null,
  graphs: Graphs | null,
): Report['floors'] {
  // Kernels from before the recording have no op, and are in no step that the report describes.
  const compute = kernels.filter(
    ({ kind, op, launchesPerStep }) => kind !== 'communication' && (op || launchesPerStep !== 0),
  );
  const covered = compute.filter(({ floorUs }) => floorUs !== null);
  const timeOf = (some: readonly Kernel[]): number => sumBy(some, ({ totalUs }) => totalUs ?? 0);
  if (timeOf(compute) === 0) return { coverage: null, shareOfTime: null, advice: null };
  const coverage = timeOf(covered) / timeOf(compute);
  return {
    coverage,
    shareOfTime: coverage > 0 ? sumBy(covered, ({ floorUs }) => floorUs!) / timeOf(covered) : null,
    advice:
      coverage < GOOD_FLOOR_COVERAGE
        ? coverageAdvice(
            trace,
            compute.filter(({ floorUs }) => floorUs === null),
            gpu,
            graphs,
          )
        : null,
  };
}
