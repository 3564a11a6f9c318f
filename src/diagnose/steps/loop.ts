// Finds the loop in a profile that marks no steps.
//
// A turn ends where the optimiser has run, or where a token was picked. Failing both, waits for the GPU or else the
// rarest work that comes back set the pace: in ten passes through twelve layers, the embedding comes ten times and a
// layer's product 120 times. Where all layers are alike, the end of a backward pass or any kind of wait does.
// One pass repeats its layers too, but is no loop, since its embedding and its head lie outside what repeats.
import { getOrCreate, groupBy, maxBy, unique } from '../../core/collections.ts';
import { largest, median, sum, sumBy } from '../../core/numbers.ts';
import type { GpuRow, HostRow } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import type { HostTag } from '../../recognize/host.ts';
import { Calls } from './calls.ts';
import { lastIndexAtOrBefore, launcherOf } from './launch-time.ts';
import type { Mark, TimeOf } from './marks.ts';
import type { Trace } from './trace.ts';

export interface Loop {
  readonly foundBy: 'optimizer' | 'tokens' | 'repetition';
  readonly marks: Mark[];
}

/** Indexes into the calls: turn i runs from edge i up to edge i + 1. */
type Edges = number[];

/** Two turns are alike if their numbers of calls differ by no more than this share. */
const ALIKE = 0.1;
/** A loop has at least these shares: of its calls in turns that are alike, and of all calls in a turn. */
const LEAST_SHARE = { alike: 0.8, covered: 0.5 };
const MOST_PHASES = 16;
/** Each pace that is tried takes a pass over the calls. */
const MOST_PACES = 16;
/** A few kernels that repeat with no wait among them are a part of something, such as a benchmark's inner loop. */
const FEWEST_LAUNCHES = 8;

const areAlike = (a: number, b: number): boolean => Math.abs(a - b) <= ALIKE * Math.max(a, b);
const lengthsOf = (edges: Edges): number[] => edges.slice(1).map((edge, index) => edge - edges[index]!);

/** What follows the last end, as far as it also follows the end before, still belongs to each turn. */
function withTails({ names }: Calls, ends: Edges, mayTrail: (call: number) => boolean): Edges {
  const [before, last] = [ends.at(-2)!, ends.at(-1)!];
  let tail = 0;
  while (before + tail + 1 < last && names[last + tail] === names[before + tail] && mayTrail(last + tail)) tail++;
  return ends.map((end, index) => {
    let own = 0;
    while (own < tail && names[end + own] === names[last + own] && end + own + 1 < (ends[index + 1] ?? Infinity)) own++;
    return end + own;
  });
}

/** How many ends make one turn: two for a GAN's optimisers, or one more than the tokens of a draft. */
function phasesOf(ends: Edges): number {
  const lengths = lengthsOf(ends);
  const agreement = (phases: number): number =>
    sumBy(lengths.slice(phases).entries(), ([index, length]) => Number(areAlike(length, lengths[index]!))) /
    (lengths.length - phases);
  for (let phases = 1; phases <= MOST_PHASES && 2 * phases <= ends.length; phases++)
    if (agreement(phases) >= 1 - ALIKE / 2) return phases;
  return 1;
}

/** Turns that end with one of `enders`. Of several with none of `needed` between them, only the last counts. */
function turnsEndedBy(
  trace: Trace,
  calls: Calls,
  enders: readonly HostRow[],
  needed: readonly HostRow[],
): Edges | null {
  const neededUs = Float64Array.from(needed, (row) => trace.profile.hostEvents.startUs[row]!).sort();
  const countUpTo = (timesUs: ArrayLike<number>, row: HostRow): number =>
    1 + lastIndexAtOrBefore(timesUs.length, (at) => timesUs[at]!, trace.hostEndUs(row));
  const ends = [...groupBy(enders, (row) => countUpTo(neededUs, row))]
    .flatMap(([neededBefore, rows]) =>
      neededBefore > 0 ? largest(rows.map((row) => countUpTo(calls.firstUs, row))) : [],
    )
    .filter((end, index, all) => end > (all[index - 1] ?? 0));
  if (ends.length < 2 || ends.at(-1)! < LEAST_SHARE.covered * calls.count) return null;
  const phases = phasesOf(ends);
  const lastPhases = ends.filter((_, index) => (ends.length - 1 - index) % phases === 0);
  return [0, ...withTails(calls, lastPhases, (call) => !calls.isModelWork(call))];
}

function optimizerTurns(trace: Trace, calls: Calls): Edges | null {
  const steps = trace.hostRowsTagged('optimizerStep').filter((row) => trace.backwardNodeOf(row) === NONE);
  const edges = steps.length > 1 ? turnsEndedBy(trace, calls, steps, trace.hostRowsTagged('backwardNode')) : null;
  if (!edges) return null;
  // What ran before the loop, such as an evaluation, is in no turn.
  const usual = largest(lengthsOf(edges).slice(1));
  return edges[1]! > 2 * usual ? [edges[1]! - usual, ...edges.slice(1)] : edges;
}

const tokenTurns = (trace: Trace, calls: Calls): Edges | null =>
  turnsEndedBy(trace, calls, trace.hostRowsTagged('picksToken'), [
    ...trace.hostRowsTagged('embeds'),
    ...trace.hostRowsTagged('launchesGraph'),
  ]);

/** The turns that have these ends, if they make a loop. */
function turnsUpTo(calls: Calls, ends: Edges): Edges | null {
  const lengths = lengthsOf(ends);
  const usual = Math.round(median(lengths));
  if (sum(lengths.filter((length) => areAlike(length, usual))) < LEAST_SHARE.alike * sum(lengths)) return null;
  const edges = ends[0]! >= (1 - ALIKE) * usual ? [Math.max(0, ends[0]! - usual), ...ends] : ends;
  const [first, last] = [edges[0]!, edges.at(-1)!];
  if (edges.length < 3 || last - first < LEAST_SHARE.covered * calls.count) return null;

  // With two turns, equal lengths prove little.
  const { names, variants } = calls;
  const agreeing = names.slice(first, edges[1]).filter((name, at) => name === names[edges[1]! + at]).length;
  if (edges.length === 3 && !areAlike(agreeing, usual)) return null;
  // The first turn may hold a pass's own beginning, so it vouches for nothing.
  const repeated = new Set(variants.slice(edges[1], last));
  const repeatedNames = new Set(names.slice(edges[1], last));
  const isForeign = (call: number): boolean =>
    calls.isModelWork(call) &&
    !(call >= first && call < last ? repeatedNames.has(names[call]!) : repeated.has(variants[call]!));
  for (let call = 0; call < calls.count; call++) if (isForeign(call)) return null;
  return edges;
}

function endsAtWaits(trace: Trace, calls: Calls, tag: HostTag): Edges {
  const { startUs } = trace.profile.hostEvents;
  const callsBefore = (wait: HostRow): number =>
    1 + lastIndexAtOrBefore(calls.count, (at) => calls.firstUs[at]!, startUs[wait]!);
  return unique(trace.hostRowsTagged(tag).map(callsBefore)).filter((end) => end > 0);
}

/** People wait for the GPU after what they take for a step, which may be a stack of equal layers. */
const turnsAwaitedBy =
  (tag: HostTag) =>
  (trace: Trace, calls: Calls): Edges | null => {
    const ends = endsAtWaits(trace, calls, tag);
    return ends.length > 1 ? turnsUpTo(calls, ends) : null;
  };

/** Training with no optimiser's range at the end: the weights are updated by hand, or inside the backward pass. */
function backwardTurns(trace: Trace, calls: Calls): Edges | null {
  const isBackward = (row: HostRow): boolean => row !== NONE && trace.backwardNodeOf(row) !== NONE;
  if (!trace.hostRowsTagged('optimizerStep').every(isBackward)) return null;
  const ends: Edges = [];
  let followsForward = false;
  for (const [call, row] of calls.mainRows.entries()) {
    if (!isBackward(launcherOf(trace, row))) followsForward ||= calls.isModelWork(call);
    else {
      if (!followsForward) ends.pop();
      ends.push(call + 1);
      followsForward = false;
    }
  }
  const isUpdate = (call: number): boolean => !calls.isModelWork(call);
  return ends.length > 1 ? turnsUpTo(calls, withTails(calls, ends, isUpdate)) : null;
}

/** Awaited turns of several kinds, such as prompts among tokens. One pass has a part that never comes again. */
function unlikeTurns(trace: Trace, calls: Calls): Edges | null {
  const edges = [0, ...endsAtWaits(trace, calls, 'waitsForDevice')];
  const turns = edges.slice(1).map((end, index) => calls.names.slice(edges[index], end).join());
  const isLoop =
    turns.length > 1 &&
    edges.at(-1) === calls.count &&
    [...groupBy(turns, (turn) => turn).values()].every((alike) => alike.length > 1) &&
    // Kinds that take turns are the phases of one step.
    turns.filter((turn, index) => turn === turns[index - 1]).length >= turns.length / 2;
  return isLoop ? edges : null;
}

function repeatedTurns(trace: Trace, calls: Calls): Edges | null {
  const all = calls.names.map((_, call) => call);
  const modelWork = all.filter((call) => calls.isModelWork(call));
  const pacemakers = modelWork.length > 0 ? modelWork : all.filter((call) => trace.runsCode(calls.mainRows[call]!));
  const placesByCount = new Map<number, number[][]>();
  for (const kinds of [calls.names, calls.variants])
    for (const places of groupBy(pacemakers, (call) => kinds[call]).values())
      if (places.length > 1) getOrCreate(placesByCount, places.length, () => []).push(places);
  for (const [, alike] of [...placesByCount].sort(([a], [b]) => a - b).slice(0, MOST_PACES)) {
    // Of work that comes as often, what is spread widest comes once in each turn. The latest of those ends it.
    const places = maxBy(alike, (places) => median(lengthsOf(places)) + places.at(-1)! / calls.count)!;
    const edges = turnsUpTo(
      calls,
      withTails(
        calls,
        places.map((place) => place + 1),
        () => true,
      ),
    );
    if (!edges) continue;
    const turns = edges.length - 1;
    const launches = sum(calls.launches.slice(edges[0], edges.at(-1)));
    return launches >= FEWEST_LAUNCHES * turns || trace.hostRowsTagged('waits').length >= turns ? edges : null;
  }
  return null;
}

/** A turn ends with its last op and the waits that follow. Loading the next batch is then the next turn's. */
function marksAt(trace: Trace, calls: Calls, edges: Edges): Mark[] {
  const { gpuEvents, hostEvents } = trace.profile;
  const waits = trace.hostRowsTagged('waits');
  const beginUs = (call: number): number => hostEvents.startUs[calls.hostRowOf(call)] ?? calls.firstUs[call]!;
  const ownEndUs = (call: number): number =>
    calls.hostRowOf(call) === NONE
      ? calls.lastUs[call]! + gpuEvents.durationUs[calls.mainRows[call]!]!
      : trace.hostEndUs(calls.hostRowOf(call));
  const usualGapUs = median(edges.slice(1, -1).map((edge) => beginUs(edge) - ownEndUs(edge - 1)));
  const endUs = (edge: number): number => {
    const fromUs = ownEndUs(edge - 1);
    const nextUs = edge < calls.count ? Math.max(beginUs(edge), calls.lastUs[edge - 1]!) : Infinity;
    const untilUs = edge === edges.at(-1) ? Math.min(nextUs, fromUs + usualGapUs) : nextUs;
    const wait = waits[lastIndexAtOrBefore(waits.length, (at) => hostEvents.startUs[waits[at]!]!, untilUs)];
    return Math.min(nextUs, Math.max(fromUs, wait === undefined ? fromUs : trace.hostEndUs(wait)));
  };
  const endsUs = edges.slice(1).map(endUs);
  // Nothing shows when the first turn began to load its batch, so it gets the usual time.
  const leadUs = median(edges.slice(1, -1).map((edge, index) => beginUs(edge) - endsUs[index]!));
  const earliestUs = edges[0]! > 0 ? ownEndUs(edges[0]! - 1) : -Infinity;
  const timesUs = [Math.min(beginUs(edges[0]!), Math.max(earliestUs, beginUs(edges[0]!) - leadUs)), ...endsUs];
  return lengthsOf(edges).map((_, index) => ({
    name: `turn ${index + 1}`,
    markRow: NONE,
    label: null,
    number: null,
    hostStartUs: timesUs[index]!,
    hostEndUs: timesUs[index + 1]!,
  }));
}

const FINDERS = [
  ['optimizer', optimizerTurns],
  ['tokens', tokenTurns],
  ['repetition', turnsAwaitedBy('waitsForDevice')],
  ['repetition', unlikeTurns],
  ['repetition', repeatedTurns],
  ['repetition', backwardTurns],
  ['repetition', turnsAwaitedBy('waits')],
  ['repetition', turnsAwaitedBy('polls')],
] as const;

export function findLoop(trace: Trace, rows: readonly GpuRow[], timeOf: TimeOf): Loop | null {
  const calls = new Calls(trace, rows, timeOf);
  for (const [foundBy, find] of FINDERS) {
    const edges = find(trace, calls);
    if (edges) return { foundBy, marks: marksAt(trace, calls, edges) };
  }
  return null;
}
