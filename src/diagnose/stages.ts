import type { IdentifiedDevice } from '../hardware/lookup.ts';
import type { Profile } from '../profile/profile.ts';
import type { ReportBody } from '../result/report.ts';
import type { FixContext } from './advice/fix.ts';
import { communicationCalls } from './attribution/communication.ts';
import { ONLY_CAPTURE } from './attribution/graphs/graph-advice.ts';
import { unusedShapesWarnings, withGraphOps } from './attribution/graphs/graph-ops.ts';
import { isOnlyCapture } from './attribution/graphs/sources.ts';
import { groupKernels, type KernelGroup } from './attribution/groups.ts';
import { kernelRow } from './attribution/kernel-row.ts';
import { classifyOps } from './attribution/op-classes.ts';
import { type Evidence, withEvidence } from './counters/evidence.ts';
import type { JoinTarget } from './counters/join.ts';
import { cublasFor, productOfOp } from './counters/own-products.ts';
import { pathOfSteps } from './path/path-of-steps.ts';
import { unprofiledStepTime } from './replay/step-time.ts';
import { replayAndAdvise, withoutReplay } from './replayed-stages.ts';
import { hostRank } from './skeleton/rank-skeleton.ts';
import { withAlignedClocks } from './steps/clocks.ts';
import { buildTimeline } from './steps/timeline.ts';
import { collectiveTable } from './tables/collectives.ts';
import { modelView } from './tables/model-view.ts';
import { servingTable } from './tables/serving/serving-table.ts';
import { summarizeFloors, summarizeSteps } from './tables/summary.ts';
import { buildTracks, type Tracks } from './tables/tracks.ts';
import { transferTable } from './tables/transfers.ts';
import { diagnosisWarnings, skewWarnings } from './tables/warnings.ts';

export interface TimelineOptions {
  /** What a step takes without the profiler, to correct the savings for the profiler's load on the host. */
  readonly stepTimeUs?: number;
  /** The start of the name of the ranges that mark steps, where they have none of the usual names. */
  readonly stepName?: string;
  /** Capture traces or eager runs of the same code, from which the kernels inside graphs get their ops and shapes. */
  readonly shapesFrom?: readonly Profile[];
  /** Hears the sampled steps with their replay, from which other cards and batches are predicted. */
  readonly onReplay?: (context: FixContext) => void;
}

interface Setting {
  readonly main: number;
  readonly devices: readonly number[];
  readonly deviceAt: (index: number) => IdentifiedDevice;
  readonly joined: ((target: JoinTarget) => Evidence) | null;
  readonly onTracks?: (tracks: Tracks) => void;
}

export function diagnoseTimeline(
  profile: Profile,
  { main, devices, deviceAt, joined, onTracks }: Setting,
  options: TimelineOptions,
): ReportBody {
  const aligned = withAlignedClocks(profile, main);
  const { trace, graphs } = withGraphOps(aligned.trace, options.shapesFrom ?? []);
  const { gpu } = deviceAt(main);
  const timeline = buildTimeline(trace, main, options.stepName);
  const classOf = classifyOps(trace, timeline, (index) => deviceAt(index).gpu);
  const groups = groupKernels(trace, timeline, classOf);
  const summary = summarizeSteps(trace, timeline, groups.all, gpu);
  const stepTime = unprofiledStepTime(summary.mean, options.stepTimeUs, profile.unprofiled);
  const steps = { ...summary, unprofiledUs: stepTime.us, likelyUnprofiledUs: null, phases: null };
  const evidence = new Map<KernelGroup, Evidence>(
    joined ? groups.all.map((group) => [group, joined({ ...group, meanUs: group.plausibleUs / group.launches })]) : [],
  );

  const isCapture = isOnlyCapture(trace);
  const communication = communicationCalls(trace);
  const onHost = timeline.rows.length === 0 ? hostRank(trace, communication, options.stepName) : null;
  const { advice, likelyUnprofiledUs, products, skeleton, critical, caveats } = isCapture
    ? withoutReplay(ONLY_CAPTURE)
    : replayAndAdvise(
        { trace, timeline, groups, classOf, steps, evidence, communication, device: deviceAt(main) },
        options.onReplay,
      );

  const kernels = groups.all
    .toSorted((a, b) => a.rank - b.rank)
    .map((group) => {
      const row = kernelRow(
        group,
        deviceAt(group.device),
        group.device === main ? steps.count : 0,
        advice.savingShares.get(group) ?? 0,
      );
      const kernel = evidence.has(group) ? withEvidence(row, evidence.get(group)!) : row;
      return { ...kernel, cublas: cublasFor(kernel, deviceAt(group.device).gpu, productOfOp(group), null) };
    });
  if (timeline.rows.length > 0)
    onTracks?.(
      buildTracks(trace, timeline, groups, kernels, critical.path ? pathOfSteps(trace, timeline, groups, classOf) : []),
    );
  const { phases, ...model } = modelView(
    { trace, timeline, groups, kernels, findings: advice.findings },
    profile.devices.find(({ id }) => id === main)?.memoryBytes ?? null,
    critical,
  );
  return {
    steps: { ...steps, phases, likelyUnprofiledUs },
    floors: summarizeFloors(trace, kernels, gpu, graphs),
    graphs,
    serving: isCapture
      ? null
      : servingTable({ trace, timeline, classOf, gpu }, groups.all, { findings: advice.findings, graphs }),
    findings: advice.findings,
    heldBack: advice.heldBack,
    combined: advice.combined,
    kernels,
    ...model,
    products,
    transfers: transferTable(trace, timeline),
    collectives: collectiveTable(trace, { ...timeline, steps: onHost?.steps ?? timeline.steps }, communication),
    skeleton: onHost?.skeleton ?? skeleton,
    warnings: [
      ...unusedShapesWarnings(graphs, options.shapesFrom),
      ...(isCapture
        ? []
        : diagnosisWarnings(trace, timeline, deviceAt(main), devices, { ...steps, likelyUnprofiledUs })),
      ...skewWarnings(aligned.shiftUs),
      ...stepTime.warnings,
      ...caveats,
    ],
  };
}
