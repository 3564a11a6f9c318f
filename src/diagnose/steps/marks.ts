// Finds the ranges that mark steps.

import { groupBy, maxBy } from '../../core/collections.ts';
import { InputError } from '../../core/input-error.ts';
import { sumBy } from '../../core/numbers.ts';
import type { GpuRow, HostRow } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { isDraftMark } from '../../recognize/server-steps.ts';
import { PROFILER_STEP_FAMILY, type StepMark, stepMarkOf } from '../../recognize/steps.ts';
import { withoutDummyBatches } from './dummy-batches.ts';
import { lastIndexAtOrBefore, launchTimeUs } from './launch-time.ts';
import type { Trace } from './trace.ts';
import { widenedMarks } from './widen.ts';

export interface Mark extends Pick<StepMark, 'label' | 'number'> {
  readonly name: string;
  /** The range, or NONE for a profile that has none. */
  readonly markRow: HostRow;
  readonly hostStartUs: number;
  readonly hostEndUs: number;
}

/** A GPU event's time for finding its step: that of its launch, or its own in a profile without launches. */
export type TimeOf = (row: GpuRow) => number;

/** Two profilers at once mark each step twice, with edges this near each other. */
const SAME_EDGE_US = 2;

export function timeOfEvents(trace: Trace, rows: readonly GpuRow[]): TimeOf {
  const hasLaunches = rows.some((row) => !Number.isNaN(launchTimeUs(trace, row)));
  return (row) => (hasLaunches ? launchTimeUs(trace, row) : trace.profile.gpuEvents.startUs[row]!);
}

export function markAt(marks: readonly Mark[], timeUs: number): number {
  const index = lastIndexAtOrBefore(marks.length, (at) => marks[at]!.hostStartUs, timeUs);
  return index !== NONE && timeUs <= marks[index]!.hostEndUs ? index : NONE;
}

function marksOf(trace: Trace, ranges: readonly HostRow[]): Mark[] {
  const { startUs, stepNumber } = trace.profile.hostEvents;
  const marks: Mark[] = [];
  for (const markRow of ranges) {
    if (startUs[markRow]! < (marks.at(-1)?.hostEndUs ?? -Infinity) - SAME_EDGE_US) continue;
    const name = trace.hostName(markRow);
    const { label = null, number = null } = stepMarkOf(name) ?? {};
    marks.push({
      name,
      markRow,
      label,
      number: stepNumber[markRow] === NONE ? number : stepNumber[markRow]!,
      hostStartUs: startUs[markRow]!,
      hostEndUs: trace.hostEndUs(markRow),
    });
  }
  return marks;
}

/** In speculative decoding a turn has several marks. The model's own is the step, and takes in the drafts after it. */
function withoutDrafts(trace: Trace, ranges: HostRow[]): HostRow[] {
  const own = ranges.filter((row) => !isDraftMark(trace.hostName(row)));
  return own.length < ranges.length && own.some((row) => stepMarkOf(trace.hostName(row))!.label) ? own : ranges;
}

/** Each family of ranges that may mark steps, the likeliest first. */
function candidateRanges(trace: Trace): HostRow[][] {
  const { stepNumber, startUs } = trace.profile.hostEvents;
  const numbered: HostRow[] = [];
  for (let row = 0; row < stepNumber.length; row++) if (stepNumber[row] !== NONE) numbered.push(row);
  const named = groupBy(
    withoutDrafts(trace, trace.hostRowsNamed({ test: (name) => stepMarkOf(name) !== null })),
    (row) => stepMarkOf(trace.hostName(row))!.family,
  );
  if (numbered.length > 0)
    named.set(
      PROFILER_STEP_FAMILY,
      numbered.sort((a, b) => startUs[a]! - startUs[b]!),
    );
  return [...named].sort(([a], [b]) => a - b).map(([, rows]) => rows);
}

/** A data loader's thread may name its own ranges "batch", so those of threads that launch work come first. */
function launchingThreadsFirst(trace: Trace, rows: readonly GpuRow[], families: HostRow[][]): HostRow[][] {
  const { gpuEvents, hostEvents } = trace.profile;
  const launching = new Set<number | undefined>();
  for (const row of families.length > 1 ? rows : []) launching.add(hostEvents.thread[gpuEvents.apiCall[row]!]);
  const isAside = ([first]: HostRow[]): number => Number(!launching.has(hostEvents.thread[first!]));
  return families.toSorted((a, b) => isAside(a) - isAside(b));
}

/** Empty where the profile marks no steps. */
export function stepMarks(trace: Trace, rows: readonly GpuRow[], timeOf: TimeOf, stepName?: string): Mark[] {
  const { durationUs } = trace.profile.gpuEvents;
  const workUsWhere = (isChosen: (timeUs: number) => boolean): number =>
    sumBy(rows, (row) => (isChosen(timeOf(row)) ? durationUs[row]! : 0));
  const launchesUs = new Float64Array(rows.length).map((_, index) => timeOf(rows[index]!)).filter(Number.isFinite);
  const widened = (marks: Mark[]): Mark[] =>
    withoutDummyBatches(trace, marks, widenedMarks(trace, marks, launchesUs.sort()));
  if (stepName !== undefined) {
    const ranges = trace.hostRowsNamed({ test: (name) => name.startsWith(stepName) });
    if (ranges.length === 0) throw new InputError(`no range's name starts with "${stepName}"`);
    return widened(marksOf(trace, ranges));
  }

  // A range that never closed was stretched to the end of the recording, or far beyond. Alone it tells nothing.
  const families = launchingThreadsFirst(trace, rows, candidateRanges(trace))
    .filter((ranges) => ranges.length > 1 || !trace.profile.hostEvents.unfinished[ranges[0]!])
    .map((ranges) => marksOf(trace, ranges));
  // The profiler's own steps need no proof, unless a server's are there too.
  if (families.length === 1 && families[0]![0]!.number !== null) return widened(families[0]!);
  const allUs = workUsWhere((us) => !Number.isNaN(us));
  const held = families.map((marks) => ({ marks, share: workUsWhere((us) => markAt(marks, us) !== NONE) / allUs }));
  const chosen =
    held.find(({ share }) => share >= 0.5) ??
    maxBy(
      held.filter(({ marks }) => marks.length > 1 || marks[0]!.number !== null || marks[0]!.label),
      ({ share }) => share,
    );
  return chosen ? widened(chosen.marks) : [];
}
