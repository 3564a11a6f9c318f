// What limits a step, in a word and in a sentence, for the top of the terminal's report and of the page.
import { maxBy } from '../core/collections.ts';
import { listed, percent } from '../core/format.ts';
import { sumBy } from '../core/numbers.ts';
import { castDoubtOn, doubting, type Warning } from '../core/warnings.ts';
import type { Job, Report } from '../result/report.ts';
import { clipped } from './terminal.ts';

/** Where the GPU does not compute for this share of the step, the largest cause of that is the limit. */
const LIMITING_SHARE = 0.2;
const KINDS_NAMED = 3;
const LONGEST_ACTIVITY = 60;

export interface StepLimit {
  readonly name: string;
  readonly sentence: string;
}

function kernelMix({ kernelUsByKind }: Report['steps']): string {
  const kinds = kernelUsByKind.filter(({ kind }) => kind !== 'communication');
  const allUs = sumBy(kinds, ({ perStepUs }) => perStepUs);
  return listed(
    kinds
      .filter(({ perStepUs }) => perStepUs >= 0.05 * allUs && perStepUs > 0)
      .slice(0, KINDS_NAMED)
      .map(({ kind, perStepUs }) => `${kind === 'gemm' ? 'matrix products' : kind} ${percent(perStepUs / allUs)}`),
  );
}

function communicationLimits(
  communicationUs: number,
  parts: Job['parts'] | undefined,
  share: (us: number) => string,
): [number, string, string][] {
  if (!parts) return [[communicationUs, 'Communication', `Only collectives run for ${share(communicationUs)}.`]];
  return [
    [parts.transferUs, 'Communication', `Transfers between the ranks cost ${share(parts.transferUs)}.`],
    [parts.waitingUs, 'Waiting', `The average rank waits for a slower one for ${share(parts.waitingUs)}.`],
    [parts.bubbleUs, "The pipeline's bubble", `Filling and draining take ${share(parts.bubbleUs)}.`],
  ];
}

/** Null where there is no timeline to tell it from. */
export function stepLimit({ steps, hasTimeline, job, warnings }: Report): StepLimit | null {
  const { mean, unprofiledUs, likelyUnprofiledUs, stalledUs, idleUsByHostActivity } = steps;
  if (!hasTimeline || !mean?.durationUs) return null;
  if (steps.startUp?.isAll)
    return { name: 'Not known', sentence: `The profile has no steady step. Its kernels: ${kernelMix(steps)}.` };
  // The profiler lengthens the idle time and little else, so the step is judged without it.
  const parts = castDoubtOn(warnings, 'waits') ? null : job?.parts;
  // In a job, the time in collectives is mostly waiting, which the profiler lengthens too.
  const busyUs = mean.computeUs + mean.copyUs + (parts ? parts.stepUs - parts.ownUs : mean.communicationUs);
  const stepUs = Math.max(busyUs, unprofiledUs ?? likelyUnprofiledUs ?? mean.durationUs);
  const isEstimate = unprofiledUs === null && Math.abs(stepUs / mean.durationUs - 1) > 0.05;
  const share = (us: number): string =>
    isEstimate ? `about ${percent(us / stepUs)} of a step without the profiler` : `${percent(us / stepUs)} of the step`;

  const idleUs = stepUs - busyUs;
  const wait = maxBy(idleUsByHostActivity, ({ perStepUs }) => perStepUs);
  const where =
    wait && wait.perStepUs >= mean.idleUs / 3
      ? `, most of all while the host is in ${clipped(wait.activity, LONGEST_ACTIVITY)}`
      : '';
  const waits: [number, string, string][] = [
    (stalledUs ?? 0) > mean.idleUs / 2
      ? [idleUs, 'Stalls', `The GPU is idle for ${share(idleUs)}, mostly with work already queued.`]
      : [idleUs, 'The host', `The GPU waits for the CPU to give it work for ${share(idleUs)}${where}.`],
    ...communicationLimits(mean.communicationUs, parts, share),
    [mean.copyUs, 'Copies', `Only copies run for ${share(mean.copyUs)}.`],
  ];
  const [us, name, sentence] = maxBy(waits, ([each]) => each)!;
  const isLimit = sumBy(waits, ([each]) => each) >= LIMITING_SHARE * stepUs && us >= (LIMITING_SHARE / 2) * stepUs;
  if (isLimit || us > mean.computeUs) return { name, sentence };
  const mix = kernelMix(steps);
  return { name: 'The kernels', sentence: `They run for ${share(mean.computeUs)}${mix && `. Their time is ${mix}`}.` };
}

/** The notes that belong beside the answer, since they say how far it can be trusted. */
export const doubtsOn = (warnings: readonly Warning[]): Warning[] =>
  doubting(warnings, 'totals', 'ending', 'files', 'steps', 'card', 'advice');
