// Profile in, Report out.
import { getOrCreate } from '../core/collections.ts';
import { duration, listed } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import type { Gpu } from '../hardware/gpu.ts';
import { type IdentifiedDevice, identifyDevice, type RecordedDevice } from '../hardware/lookup.ts';
import type { Profile } from '../profile/profile.ts';
import { groupKernels } from './attribution/groups.ts';
import { kernelRow } from './attribution/kernel-row.ts';
import { classifyOps } from './attribution/op-classes.ts';
import { type Advice, advise } from './findings.ts';
import { isMostlyStartUp } from './idle.ts';
import { Replay } from './replay/replay.ts';
import type { Report } from './report.ts';
import { summarizeFloors, summarizeSteps } from './summary.ts';
import { buildTimeline, devicesByWork } from './timeline.ts';
import { Trace } from './trace.ts';
import { collectiveTable, transferTable } from './transfers.ts';
import { diagnosisWarnings } from './warnings.ts';
import { buildWorkload } from './workload.ts';

export interface DiagnoseOptions {
  /** The card, where the profile does not name one that the catalogue has. */
  readonly gpu?: Gpu;
  /** Which GPU of the profile the steps and findings are about; the busiest by default. */
  readonly device?: number;
  /** What a step takes without the profiler, to correct the savings for the profiler's load on the host. */
  readonly stepTimeUs?: number;
}

function recordedDevice({ devices, vendor }: Profile, index: number): RecordedDevice {
  // ROCm numbers kernels' devices otherwise than its list; where all are alike, that does not matter.
  const allAlike = devices.every(({ name }) => name === devices[0]!.name);
  const device = devices.find(({ id }) => id === index) ?? (allAlike ? devices[0] : undefined);
  return { name: null, computeCapability: null, smCount: null, memoryBytes: null, ...device, vendor };
}

/** The profiler slows the host, not the kernels, so a wrong unit or another step's time shows. */
function requirePlausibleStepTime({ unprofiledUs, mean }: Report['steps']): void {
  if (unprofiledUs === null) return;
  if (!mean) throw new InputError('it has no steps for --step-time to correct');
  const busyUs = mean.durationUs - mean.idleUs - mean.communicationUs - mean.copyUs;
  if (!(unprofiledUs >= 0.9 * busyUs && unprofiledUs <= 1.25 * mean.durationUs))
    throw new InputError(
      `--step-time ${duration(unprofiledUs)} does not fit: the kernels take ${duration(busyUs)} a step, and the profiled step ${duration(mean.durationUs)}`,
    );
}

export function diagnose(profile: Profile, options: DiagnoseOptions = {}): Report {
  const trace = new Trace(profile);
  const devices = devicesByWork(trace);
  const main = options.device ?? devices[0] ?? 0;
  if (devices.length > 0 && !devices.includes(main))
    throw new InputError(`it has no work on GPU ${main}, only on ${listed(devices.map(String))}`);
  const identified = new Map<number, IdentifiedDevice>();
  const deviceAt = (index: number): IdentifiedDevice =>
    getOrCreate(identified, index, () =>
      identifyDevice(recordedDevice(profile, index), index === main ? options.gpu : undefined),
    );
  const { gpu, sms } = deviceAt(main);

  const timeline = buildTimeline(trace, main);
  const classOf = classifyOps(trace, timeline.durationUs, (index) => deviceAt(index).gpu);
  const groups = groupKernels(trace, timeline, classOf);
  const { stepTimeUs = null } = options;
  const steps = { ...summarizeSteps(trace, timeline, groups.all, gpu), unprofiledUs: stepTimeUs };
  requirePlausibleStepTime(steps);

  let advice: Advice = { findings: [], combined: null, savingShares: new Map() };
  if (steps.meanUs && !isMostlyStartUp(steps)) {
    const workload = buildWorkload(trace, timeline, groups, classOf);
    const computeCapability = sms && Number(sms.architecture.computeCapability);
    advice = advise({ ...workload, gpu, computeCapability, replay: new Replay(workload) }, stepTimeUs);
  }

  const kernels = groups.all
    .toSorted((a, b) => b.usInSteps - a.usInSteps || b.plausibleUs - a.plausibleUs)
    .map((group) =>
      kernelRow(
        group,
        deviceAt(group.device),
        group.device === main ? steps.count : 0,
        advice.savingShares.get(group) ?? 0,
      ),
    );
  const recorded = recordedDevice(profile, main);
  return {
    schemaVersion: 1,
    generator: 'warpsight',
    format: profile.format,
    device: {
      index: devices.length > 0 ? main : null,
      name: recorded.name ?? gpu?.name ?? null,
      gpu: gpu?.id ?? null,
      computeCapability: sms?.architecture.computeCapability ?? null,
      smCount: sms?.smCount ?? recorded.smCount,
    },
    rank: profile.rank,
    worldSize: profile.worldSize,
    steps,
    floors: summarizeFloors(trace, kernels, gpu),
    findings: advice.findings,
    combined: advice.combined,
    kernels,
    transfers: transferTable(trace, timeline),
    collectives: collectiveTable(trace, timeline),
    warnings: [...profile.warnings, ...diagnosisWarnings(trace, timeline, deviceAt(main), devices, steps)],
  };
}
