// The stages that work on a replay of the sampled steps, and the reasons for which a trace gets none.
import { sumBy } from '../core/numbers.ts';
import type { IdentifiedDevice } from '../hardware/lookup.ts';
import type { HostRow, Warning } from '../profile/profile.ts';
import type { Report } from '../result/report.ts';
import { type Advice, advise, adviseOnKernels } from './advice/findings.ts';
import type { FixContext } from './advice/fix.ts';
import type { KernelGroups } from './attribution/groups.ts';
import type { OpClass } from './attribution/op-classes.ts';
import { NOT_REPLAYED, stepPath } from './path/step-path.ts';
import { Replay } from './replay/replay.ts';
import { sampleSteps } from './replay/sample.ts';
import { estimateUnprofiled, fitUnprofiled } from './replay/unprofiled.ts';
import { buildWorkload } from './replay/workload.ts';
import { gpuSkeleton, skeletonStepCount } from './skeleton/rank-skeleton.ts';
import { triesAlgorithms } from './steps/start-up.ts';
import type { Timeline } from './steps/timeline.ts';
import type { Trace } from './steps/trace.ts';
import { type ProductRow, productTable, tuningNote } from './tables/product-table.ts';
import { replayWarnings } from './tables/warnings.ts';

export interface Attributed extends Pick<FixContext, 'evidence' | 'communication'> {
  readonly trace: Trace;
  readonly timeline: Timeline;
  readonly groups: KernelGroups;
  readonly classOf: (op: HostRow) => OpClass | undefined;
  readonly steps: Report['steps'];
  readonly device: IdentifiedDevice;
}

export interface Replayed {
  readonly advice: Advice;
  readonly likelyUnprofiledUs: number | null;
  readonly products: ProductRow[];
  readonly skeleton: Report['skeleton'];
  readonly critical: typeof NOT_REPLAYED;
  readonly caveats: readonly Warning[];
}

export const withoutReplay = (...caveats: Warning[]): Replayed => ({
  advice: { findings: [], heldBack: [], combined: null, savingShares: new Map(), variants: [] },
  skeleton: null,
  likelyUnprofiledUs: null,
  products: [],
  critical: NOT_REPLAYED,
  caveats,
});

/** Each takes about a kilobyte while it is replayed. */
const MOST_REPLAYED_EVENTS = 750_000;
const TOO_LONG: Warning = {
  code: 'step-too-long',
  message: `A step has over ${MOST_REPLAYED_EVENTS / 1000} thousand GPU events, too many to replay, so no change is advised. Mark shorter steps, such as one micro-batch or token.`,
};

const MOST_STALLED_SHARE = 1 / 3;
const STALLED: Warning = {
  code: 'unexplained-stall',
  message:
    'For over a third of a step, queued work waits for something that the profile does not show, so savings are given only for the GPU, not for the step.',
};

export function replayAndAdvise(
  { trace, timeline, groups, classOf, steps, evidence, communication, device: { gpu, sms } }: Attributed,
  onReplay?: (context: FixContext) => void,
): Replayed {
  const skeletonSteps = skeletonStepCount(trace, timeline, communication);
  const sample = sampleSteps(timeline, skeletonSteps);
  if (sumBy(sample, ({ events }) => events) > MOST_REPLAYED_EVENTS) return withoutReplay(TOO_LONG);
  const isCold = timeline.startUp?.isAll ?? false;
  if (!steps.mean || !steps.meanUs || (isCold && triesAlgorithms(trace))) return withoutReplay();
  const workload = buildWorkload(trace, timeline, sample, groups, classOf);
  const computeCapability = sms && Number(sms.architecture.computeCapability);
  const replay = new Replay(workload);
  const unprofiled = steps.unprofiledUs === null || isCold ? null : fitUnprofiled(replay, trace, steps.unprofiledUs);
  const isStalled = (steps.stalledUs ?? 0) > MOST_STALLED_SHARE * steps.meanUs;
  const isUnexplained = isStalled || isCold || timeline.lost.inEveryStep;
  const estimate = unprofiled || isUnexplained ? null : estimateUnprofiled(replay, trace);
  const context = {
    ...workload,
    gpu,
    computeCapability,
    evidence,
    replay,
    unprofiled,
    estimate,
    meanStep: steps.mean,
    communication,
    skeletonSteps,
  };
  if (!isCold) onReplay?.(context);
  const products = productTable(workload);
  const advice = isUnexplained ? adviseOnKernels(context, isCold) : advise(context, steps.unprofiledUs);
  return {
    advice,
    skeleton: isUnexplained ? null : gpuSkeleton(context, advice.variants),
    likelyUnprofiledUs: estimate?.stepUs ?? null,
    products,
    critical: isCold ? NOT_REPLAYED : stepPath(context, timeline, steps.stalledUs),
    caveats: [
      ...(isStalled ? [STALLED] : []),
      ...(isCold ? [] : replayWarnings(context, steps)),
      ...tuningNote(gpu, products, steps.meanUs),
    ],
  };
}
