// What counters and a compiler log add to a kernel's row.
import { maxBy } from '../../core/collections.ts';
import { percent } from '../../core/format.ts';
import type { IdentifiedDevice } from '../../hardware/lookup.ts';
import type { BuildFacts, KernelRecord } from '../../profile/kernel-record.ts';
import { isMatrixKind, kernelTraits } from '../../recognize/kernel.ts';
import { isPythonPath } from '../../recognize/source.ts';
import type { Listing } from '../../result/lines-schema.ts';
import type { Finding, Kernel } from '../../result/report.ts';
import { launchOf } from '../attribution/kernel-row.ts';
import { buildSummary } from './build-summary.ts';
import type { Fault } from './fault.ts';
import { faultOfCause } from './faults.ts';
import { meanUsOf } from './join.ts';
import { Blame } from './lines/blame.ts';
import { type LineRow, lineRows, listingOf } from './lines/rows.ts';
import { meanCounters, Readings } from './readings.ts';
import { type CounterVerdict, counterSummary, judge } from './verdict.ts';

export interface Evidence {
  readonly verdict: CounterVerdict | null;
  readonly counters: Kernel['counters'];
  readonly build: Kernel['build'];
  readonly source: { readonly rows: readonly LineRow[]; readonly listing: Listing[] } | null;
  /** For a source page alone, which has no times for a verdict. */
  readonly untimed?: Pick<Kernel, 'bottleneck' | 'bottleneckReason'>;
}

/** The usual experiment for any other bottleneck is a change inside the kernel. */
const MENDED_FROM_OUTSIDE: readonly Kernel['bottleneck'][] = ['memory-bandwidth', 'launch-overhead', 'unknown'];
const LIBRARY_EXPERIMENT =
  "It is a library's kernel, so change the sizes, the layout or the configuration that it is given.";

function sourceOf(blame: Blame, verdict: CounterVerdict | null, readings: Readings | null): Evidence['source'] {
  const rows = lineRows(blame, verdict, readings);
  return { rows, listing: listingOf(blame, rows) };
}

function untimedEvidence(blame: Blame): Pick<Evidence, 'source' | 'untimed'> {
  const [cause] = blame.materialFaults;
  const untimed = cause && {
    bottleneck: faultOfCause(cause, null).bottleneck,
    bottleneckReason: `by its counts alone: ${blame.evidenceOf(cause)}`,
  };
  return { source: sourceOf(blame, null, null), untimed };
}

/** The verdict's experiment is put in the words of its first line, which knows the language and the function. */
function withLinesWords(verdict: CounterVerdict, first: LineRow | undefined): CounterVerdict {
  if (!first) return verdict;
  const experiment = (first.cause === verdict.fault?.cause && first.change) || verdict.experiment;
  return { ...verdict, experiment, isInPython: isPythonPath(first.file) };
}

export function evidenceFrom(
  records: readonly KernelRecord[],
  build: BuildFacts | null,
  device: IdentifiedDevice,
): Evidence {
  const [counters, meanUs, first] = [meanCounters(records), meanUsOf(records), records[0]];
  const summary = build && buildSummary(build);
  // Of several launches, the one nearest to the mean speaks for the lines.
  const code = maxBy(
    records.filter((record) => record.code),
    ({ totalUs }) => -Math.abs((totalUs ?? 0) - (meanUs ?? 0)),
  )?.code;
  if (!counters || !meanUs || !first)
    return {
      verdict: null,
      counters: null,
      build: summary,
      source: null,
      ...(code && untimedEvidence(new Blame(code, null))),
    };
  const readings = new Readings(
    counters,
    meanUs,
    launchOf(device, first.config),
    isMatrixKind(kernelTraits(first.name).kind),
  );
  const blame = code ? new Blame(code, readings) : null;
  const judged = judge(readings, blame);
  const source = blame && sourceOf(blame, judged, readings);
  const verdict = withLinesWords(judged, source?.rows[0]);
  const advised =
    isLibraryKernel(first) && !MENDED_FROM_OUTSIDE.includes(verdict.bottleneck) && !source
      ? { ...verdict, experiment: LIBRARY_EXPERIMENT }
      : verdict;
  return { verdict, counters: counterSummary(readings, advised), build: summary, source };
}

/** Plain fp16 instructions also use that pipe a little, so a small share says nothing. */
const usesTensorCores = (busyShare: number | null): boolean | null =>
  busyShare === null || (busyShare > 0.01 && busyShare <= 0.08) ? null : busyShare > 0.08;

/** Counters see the cause, so their verdict replaces the one from timing. */
export function withEvidence(row: Kernel, { verdict, counters, build, source, untimed }: Evidence): Kernel {
  const lines = source?.rows.map(({ savingShare, ...line }) => ({
    ...line,
    savingUs: savingShare === null ? null : savingShare * (row.totalUs ?? 0),
  }));
  const kernel = { ...row, ...untimed, lines: lines ?? null, listing: source?.listing ?? null };
  if (
    !verdict ||
    !counters ||
    (verdict.bottleneck === 'unknown' && kernel.bottleneck !== 'unknown') ||
    kernel.kind === 'communication'
  )
    return { ...kernel, counters, build };
  const ownSavingUs = verdict.savingShare === null ? null : verdict.savingShare * (kernel.totalUs ?? 0);
  const rate = (amount: number | null, unit: number): number | null =>
    amount ? amount / counters.meanUs / unit : null;
  return {
    ...kernel,
    counters,
    build,
    bottleneck: verdict.bottleneck,
    bottleneckReason: verdict.reason,
    occupancyVerdict: verdict.occupancy.verdict,
    occupancyReason: verdict.occupancy.reason,
    savingUs: kernel.savingUs ? Math.max(kernel.savingUs, ownSavingUs ?? 0) : ownSavingUs,
    tflopPerSecond: kernel.tflopPerSecond ?? rate(counters.flops, 1e6),
    gbPerSecond: kernel.gbPerSecond ?? rate(counters.bytes.memory, 1e3),
    tensorCores: kernel.tensorCores ?? usesTensorCores(counters.busy.tensor),
  };
}

type Names = Pick<Kernel, 'name' | 'shortName'>;

/** Its user cannot edit such a kernel, only hope that other inputs select a better one. */
export const isLibraryKernel = ({ name }: Pick<Kernel, 'name'>): boolean => kernelTraits(name).isLibrary;

const LONGEST_NAME = 40;

/** The words of a finding about a fault, told of the kernel that gains most. */
export function faultWording(
  fault: Fault,
  kernel: Names,
  verdict: CounterVerdict,
  others: number,
): Pick<Finding, 'title' | 'evidence' | 'code' | 'catch'> {
  const { shortName } = kernel;
  const name = shortName.length > LONGEST_NAME ? `${shortName.slice(0, LONGEST_NAME - 1)}…` : shortName;
  const title = `${fault.title}: ${name}${others > 0 ? ` and ${others} more` : ''}`;
  const cause = `In ${name}, ${verdict.reason}. Without that, ${verdict.nextCeiling} limits it, at ${percent(1 - verdict.savingShare!)} of its time.`;
  return isLibraryKernel(kernel)
    ? {
        title,
        evidence: `${cause} ${LIBRARY_EXPERIMENT}`,
        code: [],
        catch: 'The library may have no better kernel for this work.',
      }
    : {
        title,
        evidence: `${cause} ${verdict.experiment}`,
        code: verdict.isInPython ? [] : [...fault.code],
        catch: fault.catch,
      };
}
