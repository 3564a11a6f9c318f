// The report on a source without a timeline: counters, a kernel summary or a compiler log.

import { addTo, groupBy, maxBy, rankedKeys } from '../../core/collections.ts';
import { sumBy } from '../../core/numbers.ts';
import type { IdentifiedDevice } from '../../hardware/lookup.ts';
import { CALIBRATION } from '../../model/calibration.ts';
import type { KernelRecord } from '../../profile/kernel-record.ts';
import type { Profile } from '../../profile/profile.ts';
import { type KernelKind, kernelTraits } from '../../recognize/kernel.ts';
import { NO_MODEL_VIEW } from '../../result/not-recorded.ts';
import type { Finding, Kernel, Range, Report, ReportBody, Savings } from '../../result/report.ts';
import { applicableWarnings } from '../../result/warnings.ts';
import { kernelRow } from '../attribution/kernel-row.ts';
import { type Evidence, evidenceFrom, faultWording, isLibraryKernel, withEvidence } from './evidence.ts';
import { type JoinTarget, meanUsOf, recordKey } from './join.ts';
import { cublasFor } from './own-products.ts';
import { meanCounters } from './readings.ts';
import { clockWarnings } from './record-warnings.ts';

interface Judged {
  readonly kernel: Kernel;
  readonly evidence: Evidence;
}

const SUMMARY_LIMITS: Partial<Record<Profile['format'], string>> = {
  'nsight-systems-summary':
    'A summary has no launch shapes or timeline. For more, pass the export: nsys export --type sqlite REPORT.nsys-rep',
  'pytorch-table':
    'A printed table has no timeline, shapes or card. So it cannot show steps, start-up, idle time, floors or what a change saves. ' +
    'For those, record with record_shapes=True and pass the file of prof.export_chrome_trace("trace.json").',
};
/** Where little of a kernel is left, the error can still reach this share of its present time. */
const LEAST_DOUBT_SHARE = 0.05;

function judged(
  records: readonly KernelRecord[],
  device: IdentifiedDevice,
  joined: (target: JoinTarget) => Evidence,
): Judged {
  const { name, config, build, device: index } = records[0]!;
  const launches = sumBy(records, (record) => record.launches);
  const meanUs = meanUsOf(records);
  const us = sumBy(records, ({ totalUs }) => totalUs ?? 0);
  const traits = kernelTraits(name);
  const totals = {
    launches,
    launchesInSteps: launches,
    totalUs: us,
    plausibleUs: us,
    usInSteps: us,
    recomputedUs: 0,
    opCalls: 0,
  };
  const row = kernelRow(
    {
      rank: 0,
      name,
      traits,
      config,
      device: index,
      isCommunication: traits.kind === 'communication',
      op: null,
      opKernels: [],
      usBySource: new Map(),
      ...totals,
    },
    device,
    1,
    0,
  );
  const untimed = {
    totalUs: null,
    perStepUs: null,
    launchesPerStep: null,
    bottleneck: 'unknown',
    bottleneckReason: 'it was not timed',
    occupancyVerdict: 'unknown',
    occupancyReason: 'it was not timed',
  } as const;
  const [own, other] = [evidenceFrom(records, build, device), joined({ name, config, meanUs })];
  const evidence = { ...(own.verdict || own.source ? own : other), build: own.build ?? other.build };
  const kernel = withEvidence(
    { ...row, savingUs: null, noFloorReason: 'its op is not known', ...(meanUs === null && untimed) },
    evidence,
  );
  const cycles = meanCounters(records)?.elapsedCycles;
  return {
    evidence,
    kernel: { ...kernel, cublas: cublasFor(kernel, device.gpu, null, cycles && meanUs ? cycles / meanUs : null) },
  };
}

function savingRange(rows: readonly Judged[]): Range {
  const expected = sumBy(rows, ({ kernel }) => kernel.savingUs!);
  const leftUs = sumBy(rows, ({ kernel }) => kernel.totalUs!) - expected;
  const doubtUs = Math.max(CALIBRATION.counterSpread.value * leftUs, LEAST_DOUBT_SHARE * (leftUs + expected));
  const unsureUs = sumBy(rows, ({ kernel }) => (isLibraryKernel(kernel) ? kernel.savingUs! : 0));
  return { low: Math.max(0, expected - doubtUs - unsureUs), expected, high: expected + Math.min(doubtUs, leftUs / 2) };
}

/** Without a timeline, the wall time that a faster kernel wins is not known. */
const savingsOf = (rows: readonly Judged[]): Savings => ({
  gpuSavingUs: savingRange(rows),
  stepSavingUs: null,
  unprofiledStepSavingUs: null,
  likelyUnprofiledSavingUs: null,
});

function findingFor(rows: readonly Judged[], all: readonly Judged[]): Finding {
  const { kernel, evidence } = maxBy(rows, (row) => row.kernel.savingUs!)!;
  const { fault } = evidence.verdict!;
  const places = new Map(all.map((row, place) => [row, place]));
  return {
    fix: fault!.fix,
    ...faultWording(fault!, kernel, evidence.verdict!, rows.length - 1),
    ...savingsOf(rows),
    perSample: false,
    action: null,
    paysWith: null,
    ops: rows.slice(0, 5).map(({ kernel }) => ({
      op: kernel.shortName,
      shapes: null,
      launchesPerStep: kernel.launches,
      perStepUs: kernel.totalUs!,
    })),
    kernels: rows.map((row) => places.get(row)!),
    sources: rows.flatMap(({ kernel }) =>
      (kernel.lines ?? []).flatMap(({ file, line, savingUs }) => (savingUs ? `${file}:${line}` : [])),
    ),
    cappedBy: null,
    overlaps: [],
  };
}

/** All the kernels' time counts as one step, with nothing idle. */
function stepsOf(kernels: readonly Kernel[]): Report['steps'] {
  const usByKind = new Map<KernelKind, number>();
  for (const { kind, totalUs } of kernels) if (totalUs) addTo(usByKind, kind, totalUs);
  const durationUs = sumBy(usByKind.values(), (us) => us);
  const communicationUs = usByKind.get('communication') ?? 0;
  const mean =
    durationUs > 0
      ? { durationUs, computeUs: durationUs - communicationUs, communicationUs, copyUs: 0, idleUs: 0 }
      : null;
  return {
    count: mean ? 1 : 0,
    meanUs: mean && durationUs,
    marked: false,
    foundBy: null,
    startUp: null,
    unprofiledUs: null,
    likelyUnprofiledUs: null,
    mean,
    each: mean ? [{ ...mean, name: 'all kernels' }] : [],
    classes: [],
    idleUsByHostActivity: [],
    stalledUs: null,
    launchesPerStep: mean && sumBy(kernels, ({ launches }) => launches),
    kernelUsByKind: rankedKeys(usByKind).map((kind) => ({ kind, perStepUs: usByKind.get(kind)! })),
    graphLaunchesPerStep: null,
    tflopPerSecond: null,
    modelFlopsUtilization: null,
    utilizationNote: null,
    phases: null,
    peakAllocatedBytes: null,
    peakReservedBytes: null,
  };
}

export function diagnoseRecords(
  profile: Profile,
  deviceAt: (index: number) => IdentifiedDevice,
  joined: (target: JoinTarget) => Evidence,
): ReportBody {
  const rows = [...groupBy(profile.records, recordKey).values()]
    .map((records) => judged(records, deviceAt(records[0]!.device), joined))
    .sort(
      (a, b) =>
        (b.kernel.totalUs ?? 0) - (a.kernel.totalUs ?? 0) ||
        (b.kernel.build?.spillBytes ?? 0) - (a.kernel.build?.spillBytes ?? 0),
    );
  const faulty = rows.filter(({ evidence: { verdict }, kernel }) => kernel.savingUs && verdict?.fault);
  const findings = [...groupBy(faulty, ({ evidence }) => evidence.verdict!.fault).values()].map((alike) =>
    findingFor(alike, rows),
  );
  const kernels = rows.map(({ kernel }) => kernel);
  return {
    steps: stepsOf(kernels),
    floors: { coverage: null, shareOfTime: null, advice: null },
    graphs: null,
    serving: null,
    findings: findings.sort((a, b) => b.gpuSavingUs!.expected - a.gpuSavingUs!.expected),
    heldBack: [],
    combined: findings.length > 1 ? savingsOf(faulty) : null,
    kernels,
    ...NO_MODEL_VIEW,
    products: [],
    transfers: [],
    collectives: [],
    skeleton: null,
    warnings: [
      ...applicableWarnings({ 'summary-only': SUMMARY_LIMITS[profile.format] ?? null }),
      ...clockWarnings(profile),
    ],
  };
}
