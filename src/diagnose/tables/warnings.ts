// What a reader of the report should know before trusting it.
import { counted, duration, listed, percent } from '../../core/format.ts';
import { sum, sumBy } from '../../core/numbers.ts';
import type { IdentifiedDevice } from '../../hardware/lookup.ts';
import type { Warning } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import type { Report } from '../../result/report.ts';
import { busyUsOf } from '../../result/savings.ts';
import { applicableWarnings } from '../../result/warnings.ts';
import type { FixContext } from '../advice/fix.ts';
import { triesAlgorithms } from '../steps/start-up.ts';
import type { Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';
import { signOfAnotherCard } from './wrong-card.ts';

const NOTABLE_IDLE_SHARE = 0.1;
const NOTABLE_OUTSIDE_SHARE = 0.25;
const NOTABLE_STALL_SHARE = 0.02;

const RECORDING = {
  pytorch: {
    gpuEvents:
      'Record with activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], without CUPTI counter ranges. ' +
      'Give a schedule repeat=1, or its empty last cycle is exported. No other profiler may be attached.',
    steps: 'call prof.step() after each.',
  },
  xla: {
    gpuEvents: 'Check that the work runs on a GPU, that CUPTI can be loaded, and that no other profiler is attached.',
    steps: 'wrap each in jax.profiler.StepTraceAnnotation("train", step_num=i), or pass --step-name.',
  },
  nsys: {
    gpuEvents: 'Record with nsys profile --trace=cuda,nvtx.',
    steps: 'put an NVTX range named "step" around each, or pass --step-name.',
  },
};

function lossMessage({ lost }: Timeline): string {
  const missing = `The profile lacks the kernels of ${counted(lost.launches, 'launch', 'launches')}`;
  const cure = 'Record fewer steps, and wait for the GPU before the profiler stops.';
  return lost.inEveryStep
    ? `${missing}, so what shows as idle time may be work, and no saving of the step is given. ${cure}`
    : `${missing}, so the figures leave out the ${counted(lost.steps, 'step')} with those. ${cure}`;
}

function coldMessage(trace: Trace, { mean }: Report['steps']): string {
  const known = triesAlgorithms(trace)
    ? 'Its kernels include trials of other algorithms, so no change is advised from it.'
    : `Only the GPU's own ${duration(busyUsOf(mean!))} hold for a warm run, so savings are of GPU time alone.`;
  return `This profile is all start-up, and does not show how long a steady step takes. ${known} Run the same code twice before the profiler starts, or five times inside it.`;
}

export const skewWarnings = (shiftUs: number): Warning[] =>
  applicableWarnings({
    'clock-skew':
      shiftUs !== 0 &&
      `The GPU's clock is about ${duration(Math.abs(shiftUs))} ${shiftUs > 0 ? "behind the host's: kernels start before their launches" : "ahead of the host's: waits return before their kernels end"}. Its times were moved to match.`,
  });

function whenOutside({ setup, profile }: Trace, { marked, foundBy }: Timeline): string {
  if (!marked && !foundBy) return 'before the recording began';
  return setup.server && (profile.worldSize ?? 1) > 1
    ? "outside the server's steps, as are the dummy batches of a rank that has no requests while others do"
    : 'before the first step or after the last';
}

export function diagnosisWarnings(
  trace: Trace,
  timeline: Timeline,
  device: IdentifiedDevice,
  devices: readonly number[],
  steps: Report['steps'],
): Warning[] {
  const advice =
    RECORDING[trace.profile.format === 'pytorch' || trace.profile.format === 'xla' ? trace.profile.format : 'nsys'];
  if (devices.length === 0)
    return [{ code: 'no-gpu-events', message: `The trace has no GPU events. ${advice.gpuEvents}` }];
  const idleShare = steps.mean ? (steps.mean.idleUs - (steps.stalledUs ?? 0)) / steps.mean.durationUs : 0;
  const others = devices.filter((index) => index !== timeline.device).map(String);
  const sign = device.gpu && signOfAnotherCard(trace, timeline, device.gpu);
  const { lost, rows, durationUs, stepOfRow } = timeline;
  const outsideUs = sumBy(rows, (row) => (stepOfRow[row] === NONE ? durationUs[row]! : 0)) - timeline.startUpWorkUs;
  const outsideShare =
    lost.steps > 0 || timeline.cutOff || timeline.begunEarlier ? 0 : outsideUs / sumBy(rows, (row) => durationUs[row]!);
  const isCold = timeline.startUp?.isAll ?? false;
  const messages = {
    'wrong-gpu':
      sign &&
      `The profile does not seem to be from the ${device.gpu?.name}: ${sign}. ` +
        'Floors and savings are wrong unless --gpu is the card that it was recorded on.',
    'unknown-gpu': device.unknownReason && `${device.unknownReason} Without its peaks there are no floors.`,
    'several-gpus':
      others.length > 0 &&
      `Steps and findings are for GPU ${timeline.device}. The profile also has work on ${listed(others)}: pass --device N.`,
    'start-up': isCold && coldMessage(trace, steps),
    'no-steps':
      !timeline.marked &&
      !timeline.foundBy &&
      `No steps are marked and no loop shows, so the whole profile counts as one step. If it holds several: ${advice.steps}`,
    'impossible-durations':
      timeline.impossibleDurations > 0 &&
      `${counted(timeline.impossibleDurations, 'kernel')} outlast the next on their stream, a known profiler fault. ` +
        'Ranking and savings use the time up to the next kernel.',
    'zero-length-kernels':
      timeline.zeroLengthKernels > 0 &&
      `The profiler gave no length to ${counted(timeline.zeroLengthKernels, 'kernel')}, whose time is missing here.`,
    'lost-kernels': lost.steps > 0 && lossMessage(timeline),
    'work-outside-steps':
      outsideShare > NOTABLE_OUTSIDE_SHARE &&
      `${percent(outsideShare)} of the GPU's work was launched ${whenOutside(trace, timeline)}, and counts in no step.`,
    'step-cut-off': timeline.cutOff && `The recording ended inside ${timeline.cutOff}, so that step is left out.`,
    'step-begun-earlier':
      timeline.begunEarlier && `The recording began inside ${timeline.begunEarlier}, so that step is left out.`,
    'profiler-overhead':
      idleShare > NOTABLE_IDLE_SHARE &&
      !lost.inEveryStep &&
      !isCold &&
      steps.unprofiledUs === null &&
      `The profiler slows the host, up to twofold${trace.hasFrames ? ' and more with stacks on, as here' : ''}, so it may cause part ` +
        `of the ${percent(idleShare)} of a step in which the GPU waits for it. Time a step without it and pass --step-time ${steps.likelyUnprofiledUs ? 'for surer' : 'to correct the'} savings.`,
  };
  return applicableWarnings(messages);
}

/** Where the replay, and so every saving, departs from what was recorded or given. */
export function replayWarnings(
  { replay, unprofiled, stepUs }: FixContext,
  { unprofiledUs, mean }: Report['steps'],
): Warning[] {
  const stalledUs = sum(replay.stallsUs.values());
  return applicableWarnings({
    'launch-stall':
      sumBy(replay.stallsUs, ([{ weight }, us]) => weight * us) >= NOTABLE_STALL_SHARE * stepUs &&
      `The host stalls for ${duration(stalledUs)} in ${counted(replay.stallsUs.size, 'launch', 'launches')}. That looks like ` +
        'warm-up, such as loading a kernel, so no saving counts it. Run more steps before recording.',
    'step-time-too-short':
      unprofiled !== null &&
      unprofiled.savingScale < 1 &&
      `The step time of ${duration(unprofiledUs!)} is less than this trace allows: its kernels take ${duration(mean!.computeUs)}, and ` +
        `a step without the profiler ${duration(unprofiled.stepUs)}. The savings are scaled down to fit, and are rough. ` +
        'Check that the same step was timed, up to a wait for the GPU.',
  });
}
