// A skeleton from a rank's step times alone: in each step it works, and then meets all the others once. It serves where
// calls cannot be matched, as in reports of earlier releases, and where the last steps are unlike the rest.
import { overlapCommunication } from '../diagnose/advice/fixes/overlap-communication.ts';
import type { Savings, Skeleton, StepTimes } from '../result/report.ts';
import { RECORDED, TOGETHER } from './rank-model.ts';
import type { RankSummary } from './rank-summary.ts';

const FIRST_NODES = 2;
const NODES_IN_STEP = 2;

export function coarseSkeleton(rank: RankSummary, steps: readonly StepTimes[], worldSize: number): Skeleton {
  const mean = rank.steps.mean!;
  const ownUs = ({ durationUs, communicationUs }: StepTimes): number => durationUs - communicationUs;
  const variant = (name: string, savings: Savings | null, hiddenUs = 0): Skeleton['variants'][number] => {
    const gpuUs = (savings?.gpuSavingUs?.expected ?? 0) - hiddenUs;
    // Alone, a rank takes its wait for others as time that a change may hide.
    const savedUs = Math.min(
      (savings?.stepSavingUs?.expected ?? 0) - hiddenUs,
      Math.max(0, gpuUs) + mean.idleUs + mean.copyUs,
    );
    const edges = (stepUs: (step: StepTimes) => number, lessUs: number): string =>
      steps.map((step) => stepUs(step) * Math.max(0, 1 - (lessUs / stepUs(mean) || 0))).join(' ');
    const { low = 0, expected = 0, high = 0 } = savings?.stepSavingUs ?? {};
    return {
      name,
      workScale: 1,
      spread: Math.min(1, Math.abs((high - low) / 2 / expected) || 0),
      edgesUs: [edges(ownUs, savedUs), edges((step) => ownUs(step) - step.idleUs, Math.min(gpuUs, savedUs))],
    };
  };
  const arrivalNode = (step: number): number => FIRST_NODES + NODES_IN_STEP * step;
  let nowUs = 0;
  const spans = steps.map(({ durationUs }) => {
    nowUs += durationUs;
    return { startUs: nowUs - durationUs, endUs: nowUs };
  });
  const overlapUs = rank.savings.get(overlapCommunication.id)?.gpuSavingUs?.expected ?? 0;
  return {
    steps: spans.map((span, step) => ({
      ...span,
      name: `step #${step}`,
      hostNode: arrivalNode(step) + 1,
      endNode: arrivalNode(step) + 1,
    })),
    labels: [
      {
        name: 'barrier',
        groupSize: worldSize,
        processGroup: null,
        firstRank: 0,
        groupRanks: null,
        part: null,
        bytes: null,
      },
    ],
    calls: steps.map(({ communicationUs }, step) => ({
      label: 0,
      step,
      startUs: spans[step]!.endUs - communicationUs,
      endUs: spans[step]!.endUs,
      exposedUs: communicationUs,
      waitsForRanks: true,
      legs: [],
      sequence: null,
      arrivalNode: arrivalNode(step),
      endNode: arrivalNode(step) + 1,
    })),
    busyUs: [],
    stepOfNode: [-1, -1, ...steps.flatMap((_, step) => [step, step])],
    edgeFrom: steps.map((_, step) => arrivalNode(step) - 1),
    edgeTo: steps.map((_, step) => arrivalNode(step)),
    // With an infinitely fast host, the GPU never idles.
    hostScales: [1, 0],
    hostPrior: { low: 0, expected: 0.5, high: 1 },
    variants: [
      variant(RECORDED, null),
      ...[...rank.savings].flatMap(([fix, savings]) => (fix === overlapCommunication.id ? [] : variant(fix, savings))),
      ...(rank.combined ? [variant(TOGETHER, rank.combined, overlapUs)] : []),
    ],
    hostSteps: null,
  };
}
