// Cuts one GPU's events into steps. Work belongs to the step that launched it, however much later it ran.

import { addTo, rankedKeys } from '../../core/collections.ts';
import { sumBy } from '../../core/numbers.ts';
import type { GpuRow, Profile } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import type { StartUp } from '../../result/report.ts';
import { classifySteps, type StepClass } from './classes.ts';
import { type Durations, plausibleDurations } from './durations.ts';
import { earlierWorkEndUs, hostWorkUs } from './earlier-work.ts';
import { lastAtOrBefore, launchTimeUs } from './launch-time.ts';
import { findLoop, type Loop } from './loop.ts';
import { lostLaunches } from './lost-launches.ts';
import { lostNodes } from './lost-nodes.ts';
import { type Mark, markAt, stepMarks, type TimeOf, timeOfEvents } from './marks.ts';
import { beginsLate, endsEarly, type Turn } from './partial-steps.ts';
import { findStartUp } from './start-up.ts';
import type { Trace } from './trace.ts';

export interface Step extends Mark {
  /** From the end of the work before it to the end of its own, on the host or the GPU. */
  readonly startUs: number;
  readonly endUs: number;
}

export interface Timeline extends Durations {
  readonly device: number;
  /** This device's GPU rows in order of start. */
  readonly rows: readonly GpuRow[];
  readonly steps: readonly Step[];
  readonly classes: readonly StepClass[];
  /** Whether the profile marks its steps. If not, they are the turns of its loop, or it is one step. */
  readonly marked: boolean;
  readonly foundBy: Loop['foundBy'] | null;
  /** Steps of start-up are not among `steps`, unless all are such. */
  readonly startUp: StartUp | null;
  /** The GPU's time in those that are left out. */
  readonly startUpWorkUs: number;
  /** By GPU row, for every device: an index into `steps`, or NONE. */
  readonly stepOfRow: Int32Array;
  /** The name of a last step that the recording's end cut off. It is not among `steps`. */
  readonly cutOff: string | null;
  /** The same of a first step that began before the recording. */
  readonly begunEarlier: string | null;
  /** Steps that lack kernels are left out, unless all do: `inEveryStep`. */
  readonly lost: { readonly launches: number; readonly steps: number; readonly inEveryStep: boolean };
}

/** A step that lacks fewer of its launches than this still shows where its time goes. */
const NOTABLE_LOSS = 0.01;

const CAUGHT_UP_SHARE = 0.05;

/** Device ids, the busiest first. */
export function devicesByWork({ gpuEvents }: Profile): number[] {
  const busyUs = new Map<number, number>();
  for (let row = 0; row < gpuEvents.count; row++) addTo(busyUs, gpuEvents.device[row]!, gpuEvents.durationUs[row]!);
  return rankedKeys(busyUs);
}

/** The rows of each mark. An event with no recorded launch goes with the one before it on its stream. */
function rowsOfMarks(trace: Trace, rows: readonly GpuRow[], timeOf: TimeOf, marks: readonly Mark[]): GpuRow[][] {
  const { stream, launchedEarlier } = trace.profile.gpuEvents;
  const found = marks.map((): GpuRow[] => []);
  const markOfStream = new Map<number, number>();
  const startsUs = new Float64Array(marks.map(({ hostStartUs }) => hostStartUs));
  const endsUs = new Float64Array(marks.map(({ hostEndUs }) => hostEndUs));
  let mark = NONE;
  for (const row of rows) {
    const timeUs = timeOf(row);
    if (!Number.isNaN(timeUs)) {
      mark = lastAtOrBefore(startsUs, timeUs);
      if (mark !== NONE && timeUs > endsUs[mark]!) mark = NONE;
      markOfStream.set(stream[row]!, mark);
      found[mark]?.push(row);
    } else if (!launchedEarlier[row]) found[markOfStream.get(stream[row]!) ?? mark]?.push(row);
  }
  return found;
}

function wholeProfileMark(trace: Trace, rows: readonly GpuRow[]): Mark {
  let [hostStartUs, hostEndUs] = [Infinity, -Infinity];
  for (const row of rows) {
    const startUs = trace.profile.gpuEvents.startUs[row]!;
    const launchUs = launchTimeUs(trace, row);
    hostStartUs = Math.min(hostStartUs, startUs, Number.isNaN(launchUs) ? startUs : launchUs);
    hostEndUs = Math.max(hostEndUs, Number.isNaN(launchUs) ? hostStartUs : launchUs);
  }
  return { name: 'whole profile', markRow: NONE, label: null, number: null, hostStartUs, hostEndUs };
}

const isDamaged = ({ own, lost }: Turn): boolean => lost > NOTABLE_LOSS * own.length;

/** Without the marks at either end that launch nothing: the profiler opens one more as it stops. */
function turnsOf(trace: Trace, rows: readonly GpuRow[], marks: readonly Mark[], owned: readonly GpuRow[][]): Turn[] {
  const turns = marks.map((mark, index) => ({ mark, own: owned[index]!, lost: 0 }));
  for (const [call, count] of [...lostLaunches(trace).map((call) => [call, 1] as const), ...lostNodes(trace, rows)]) {
    const turn = turns[markAt(marks, trace.profile.hostEvents.startUs[call]!)];
    if (turn) turn.lost += count;
  }
  const launches = ({ own, lost }: Turn): boolean => own.length + lost > 0;
  return turns.slice(turns.findIndex(launches), turns.findLastIndex(launches) + 1);
}

function stepsOf(trace: Trace, rows: readonly GpuRow[], durationUs: Float64Array, turns: readonly Turn[]): Step[] {
  const { startUs: gpuStartUs, count } = trace.profile.gpuEvents;
  const isOwned = new Uint8Array(count);
  for (const { own } of turns) for (const row of own) isOwned[row] = 1;
  const outside = rows.filter((row) => !isOwned[row]);
  const steps: Step[] = [];
  for (const { mark, own } of turns) {
    const [{ hostStartUs, hostEndUs }, previous] = [mark, steps.at(-1)];
    const followsStep =
      previous !== undefined && Math.max(previous.hostEndUs, mark.label ? previous.endUs : -Infinity) >= hostStartUs;
    const freeUs = followsStep ? -Infinity : earlierWorkEndUs(trace, durationUs, { own, outside, hostStartUs });
    const earliestUs = Math.max(hostStartUs, previous?.endUs ?? -Infinity);
    let endUs = Math.max(earliestUs, freeUs, hostEndUs);
    for (const row of own) endUs = Math.max(endUs, gpuStartUs[row]! + durationUs[row]!);
    // Where the GPU has caught up with the host by the end, the host was the limit, however late the GPU began.
    const hasCaughtUp = freeUs > earliestUs && endUs - hostEndUs < CAUGHT_UP_SHARE * (hostEndUs - hostStartUs);
    const showsEarlierWork =
      hasCaughtUp && outside.some((row) => gpuStartUs[row]! > earliestUs && gpuStartUs[row]! < freeUs);
    const startUs = Math.max(
      earliestUs,
      hasCaughtUp && !showsEarlierWork ? Math.min(freeUs, endUs - hostWorkUs(trace, mark, freeUs)) : freeUs,
    );
    // Written out, because V8 gives each copy that is made by spreading a shape of its own, which slows every pass over steps.
    const { name, markRow, label, number } = mark;
    steps.push({ name, markRow, label, number, hostStartUs, hostEndUs, startUs, endUs });
  }
  return steps;
}

export function buildTimeline(trace: Trace, device: number, stepName?: string): Timeline {
  const { gpuEvents } = trace.profile;
  const rows: GpuRow[] = [];
  for (let row = 0; row < gpuEvents.count; row++) if (gpuEvents.device[row] === device) rows.push(row);
  rows.sort((a, b) => gpuEvents.startUs[a]! - gpuEvents.startUs[b]!);
  const durations = plausibleDurations(trace, rows);

  const timeOf = timeOfEvents(trace, rows);
  let marks = stepMarks(trace, rows, timeOf, stepName);
  let owned = rowsOfMarks(trace, rows, timeOf, marks);
  const marked = owned.some((own) => own.length > 0);
  const loop = marked ? null : findLoop(trace, rows, timeOf);
  if (loop) [marks, owned] = [loop.marks, rowsOfMarks(trace, rows, timeOf, loop.marks)];
  else if (!marked) {
    const recorded = rows.filter((row) => !gpuEvents.launchedEarlier[row]);
    owned = rows.length > 0 ? [recorded.length > 0 ? recorded : rows] : [];
    marks = owned.map((own) => wholeProfileMark(trace, own));
  }
  const turns = turnsOf(trace, rows, marks, owned);
  const cutOff = endsEarly(trace, turns) ? turns.pop()!.mark.name : null;
  const begunEarlier = beginsLate(trace, turns) ? turns.shift()!.mark.name : null;
  const damaged = turns.filter(isDamaged);
  const inEveryStep = damaged.length > 0 && damaged.length === turns.length;
  const kept = turns.filter((turn) => (inEveryStep ? turn.own.length > 0 : !isDamaged(turn)));
  const cutInto = (some: readonly Turn[]) => {
    const stepOfRow = new Int32Array(gpuEvents.count).fill(NONE);
    for (const [index, { own }] of some.entries()) for (const row of own) stepOfRow[row] = index;
    const cut = { rows, steps: stepsOf(trace, rows, durations.durationUs, some), stepOfRow, ...durations };
    return { ...cut, classes: classifySteps(trace, cut) };
  };
  const whole = cutInto(kept);
  const { leftOut, startUp } = findStartUp(trace, whole);
  return {
    ...(leftOut.size > 0 ? cutInto(kept.filter((_, index) => !leftOut.has(index))) : whole),
    device,
    marked,
    foundBy: loop?.foundBy ?? null,
    startUp,
    startUpWorkUs: sumBy(leftOut, (index) => sumBy(kept[index]!.own, (row) => durations.durationUs[row]!)),
    cutOff,
    begunEarlier,
    lost: { launches: damaged.reduce((count, { lost }) => count + lost, 0), steps: damaged.length, inEveryStep },
  };
}
