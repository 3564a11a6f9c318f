// Turns profiles into a report. The report is about one of them; the others add their counters and compiler facts to
// its kernels.

import { getOrCreate } from '../core/collections.ts';
import { listed } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import type { Gpu } from '../hardware/gpu.ts';
import { type IdentifiedDevice, identifyDevice, type RecordedDevice } from '../hardware/lookup.ts';
import type { Profile, Warning } from '../profile/profile.ts';
import { withoutImpossibleFigures } from '../result/last-guard.ts';
import type { Report } from '../result/report.ts';
import { diagnoseRecords } from './counters/diagnose-records.ts';
import { type Evidence, evidenceFrom } from './counters/evidence.ts';
import { type JoinTarget, RecordIndex } from './counters/join.ts';
import { withSourcePages } from './counters/join-source-page.ts';
import { ownProductWarnings } from './counters/own-products.ts';
import { evidenceWarnings } from './counters/record-warnings.ts';
import { withoutRepeats } from './counters/repeats.ts';
import { diagnoseTimeline, type TimelineOptions } from './stages.ts';
import { devicesByWork } from './steps/timeline.ts';
import type { Tracks } from './tables/tracks.ts';

export interface DiagnoseOptions extends TimelineOptions {
  /** The card, where the profile does not name one that the catalogue has. */
  readonly gpu?: Gpu;
  /** Which GPU of the profile the steps and findings are about; the busiest by default. */
  readonly device?: number;
  /** Traces of an eager run or of a capture, which lend their ops and shapes to replayed CUDA graphs. */
  readonly shapesFrom?: readonly Profile[];
}

/** Callbacks for what the page needs and a report does not hold. */
export interface DiagnosisListener {
  readonly onTracks?: (tracks: Tracks) => void;
  /** With the peaks that were used, which a profile may have changed from the catalogue's. */
  readonly onCard?: (gpu: Gpu | null) => void;
}

const LEADS: readonly Profile['format'][] = [
  'pytorch',
  'pytorch-table',
  'xla',
  'nsight-systems',
  'nsight-systems-summary',
];

function recordedDevice({ devices, vendor }: Profile, index: number): RecordedDevice {
  // ROCm numbers kernels' devices otherwise than its list; where all are alike, that does not matter.
  const allAlike = devices.every(({ name }) => name === devices[0]!.name);
  const device = devices.find(({ id }) => id === index) ?? (allAlike ? devices[0] : undefined);
  return { name: null, computeCapability: null, smCount: null, memoryBytes: null, ...device, vendor };
}

/**
 * The profile that the report is about (a trace, else the counters, else the logs), and the others. Several of its kind
 * are read as one.
 */
function leadAndEvidence(profiles: readonly Profile[]): [Profile, Profile[]] {
  const traces = profiles.filter(({ format }) => LEADS.includes(format));
  if (traces.length > 1)
    throw new InputError(
      'a kernel summary cannot be merged with another, or with a trace; compare two with `warpsight diff`',
    );
  const lead = traces[0] ?? profiles.find(({ format }) => format === 'nsight-compute') ?? profiles[0]!;
  const alike = profiles.filter(({ format }) => format === lead.format);
  return [
    { ...lead, records: alike.flatMap(({ records }) => records) },
    profiles.filter((profile) => !alike.includes(profile)),
  ];
}

function requireOneCard(profiles: readonly Profile[]): void {
  const cards = profiles.flatMap(({ devices }) => devices[0] ?? []);
  for (const field of ['computeCapability', 'smCount'] as const) {
    const values = new Set(cards.flatMap((card) => card[field] ?? []));
    if (values.size > 1)
      throw new InputError(
        `the files are from different cards, with ${field === 'smCount' ? 'SM counts' : 'compute capabilities'} ${listed([...values].map(String))}`,
      );
  }
}

export function diagnose(
  given: readonly Profile[],
  options: DiagnoseOptions = {},
  { onTracks, onCard }: DiagnosisListener = {},
): Report {
  const profiles = withSourcePages(withoutRepeats(given));
  requireOneCard(profiles);
  const [profile, others] = leadAndEvidence(profiles);
  const hasTimeline = profile.records.length === 0;
  const devices = hasTimeline ? devicesByWork(profile) : [...new Set(profile.records.map(({ device }) => device))];
  const main = options.device ?? devices[0] ?? 0;
  if (devices.length > 0 && !devices.includes(main))
    throw new InputError(`it has no work on GPU ${main}, only on ${listed(devices.map(String))}`);
  if (!hasTimeline && (options.stepTimeUs !== undefined || options.stepName !== undefined))
    throw new InputError('it has no timeline, so it takes no --step-time or --step-name');

  // A JAX trace does not name its card, but counters from the same card do.
  const described =
    profile.devices.length > 0
      ? profile
      : { ...profile, devices: others.flatMap((other) => other.devices).slice(0, 1) };
  const identified = new Map<number, IdentifiedDevice>();
  const deviceAt = (index: number): IdentifiedDevice =>
    getOrCreate(identified, index, () =>
      identifyDevice(recordedDevice(described, index), index === main ? options.gpu : undefined),
    );
  const { gpu, sms } = deviceAt(main);
  onCard?.(gpu);
  const computeCapability = sms?.architecture.computeCapability ?? null;

  const recordIndex = new RecordIndex(others.flatMap(({ records }) => records));
  const joined = (target: JoinTarget): Evidence =>
    evidenceFrom(recordIndex.countersFor(target), recordIndex.buildFor(target, computeCapability), deviceAt(main));
  const body = hasTimeline
    ? diagnoseTimeline(
        profile,
        { main, devices, deviceAt, joined: others.length > 0 ? joined : null, onTracks },
        options,
      )
    : diagnoseRecords(profile, deviceAt, joined);
  const unjoined: Warning[] =
    others.length > 0 && recordIndex.matchedCount === 0
      ? [{ code: 'nothing-joined', message: 'No kernel of the other files matches one here by name, launch and time.' }]
      : [];

  const recorded = recordedDevice(described, main);
  return withoutImpossibleFigures({
    schemaVersion: 1,
    generator: 'warpsight',
    format: profile.format,
    hasTimeline,
    device: {
      index: devices.length > 0 ? main : null,
      name: recorded.name ?? gpu?.name ?? null,
      gpu: gpu?.id ?? null,
      vendor: gpu?.vendor ?? recorded.vendor,
      peaksFrom: gpu?.origin ?? null,
      computeCapability,
      smCount: sms?.smCount ?? recorded.smCount,
    },
    rank: profile.rank,
    worldSize: profile.worldSize,
    job: null,
    ...body,
    warnings: [
      ...profiles.flatMap(({ warnings }) => warnings),
      ...body.warnings,
      ...evidenceWarnings(body.kernels),
      ...ownProductWarnings(body.kernels),
      ...unjoined,
    ],
  });
}
