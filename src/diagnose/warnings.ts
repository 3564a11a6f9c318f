// What a reader of the report should know before trusting it.
import { counted, listed, percent } from '../core/format.ts';
import type { IdentifiedDevice } from '../hardware/lookup.ts';
import type { Warning } from '../profile/profile.ts';
import { isMostlyStartUp } from './idle.ts';
import type { Report } from './report.ts';
import type { Timeline } from './timeline.ts';
import type { Trace } from './trace.ts';

const NOTABLE_IDLE_SHARE = 0.1;

const RECORDING = {
  pytorch: {
    gpuEvents:
      'Record with activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], without CUPTI counter ranges. ' +
      'Give a schedule repeat=1, or its empty last cycle is exported. No other profiler may be attached.',
    steps: 'Call prof.step() after each.',
  },
  xla: {
    gpuEvents: 'Check that the work runs on a GPU, that CUPTI can be loaded, and that no other profiler is attached.',
    steps: 'Wrap each in jax.profiler.StepTraceAnnotation("train", step_num=i), or pass --step-name.',
  },
  nsys: {
    gpuEvents: 'Record with nsys profile --trace=cuda,nvtx.',
    steps: 'Put an NVTX range named "step" around each, or pass --step-name.',
  },
};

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
  const idleShare = steps.mean ? steps.mean.idleUs / steps.mean.durationUs : 0;
  const others = devices.filter((index) => index !== timeline.device).map(String);
  const messages = {
    'unknown-gpu': device.unknownReason && `${device.unknownReason} Times are shown, but no floors.`,
    'several-gpus':
      others.length > 0 &&
      `Steps and findings are for GPU ${timeline.device}. The profile also has work on ${listed(others)}: pass --device N.`,
    'start-up':
      isMostlyStartUp(steps) &&
      'Most of this profile is CUDA starting up, so no change is advised from it. Run a few steps before recording.',
    'no-steps': !timeline.marked && `No steps are marked, so the whole profile counts as one. ${advice.steps}`,
    'impossible-durations':
      timeline.impossibleDurations > 0 &&
      `${counted(timeline.impossibleDurations, 'kernel')} outlast the next on their stream, a known profiler fault. ` +
        'Ranking and savings use the time up to the next kernel.',
    'profiler-overhead':
      idleShare > NOTABLE_IDLE_SHARE &&
      !isMostlyStartUp(steps) &&
      steps.unprofiledUs === null &&
      `The profiler slows the host, up to twofold${trace.hasFrames ? ' and more with stacks on, as here' : ''}, so it causes part ` +
        `of the ${percent(idleShare)} idle time. Time a step without it and pass --step-time to correct the savings.`,
  };
  return Object.entries(messages).flatMap(([code, message]) => (message ? { code, message } : []));
}
