// Finds which calls on different ranks are one collective, or a send and its receive.
//
// The ranks of a group make its calls in the same order, and so do the two ends of a pair. Each such list is a channel.
// Its calls are matched by the number that the profiler gave them, else by their step and their place in it, else by the
// shift at which the ranks' calls end in the same rhythm.
import { getOrCreate, groupBy } from '../core/collections.ts';
import { median, smallest } from '../core/numbers.ts';
import { groupKey } from '../diagnose/attribution/communication.ts';
import { isPointToPoint, needsAllRanks } from '../recognize/collectives.ts';
import type { Call, RankModel } from './rank-model.ts';

/** One rank's side of a meeting. */
export interface Attendance {
  /** Into the job's ranks. */
  readonly place: number;
  readonly call: Call;
}

export interface Channel {
  /** For a send, the sender comes first in each meeting. */
  readonly kind: 'all' | 'rooted' | 'send';
  /** False where the profile names no group, so that it is only assumed to be all the ranks. */
  readonly isKnown: boolean;
  readonly meetings: Attendance[][];
}

/** For each rank, the steps of its skeleton that all ranks have. */
export interface Window {
  readonly firstSteps: readonly number[];
  readonly count: number;
  readonly isNumbered: boolean;
}

const RHYTHM_SAMPLES = 32;
const CLOCK_NOISE_US = 5;

export function commonSteps(models: readonly RankModel[]): Window {
  const names = models.map(({ skeleton }) => skeleton.steps.map(({ name }) => name));
  const common = names[0]!.filter((name) => /#\d+$/.test(name) && names.every((own) => own.includes(name)));
  const firstSteps = names.map((own) => own.indexOf(common[0]!));
  const areInARow = names.every((own, place) => common.every((name, step) => own[firstSteps[place]! + step] === name));
  if (common.length > 0 && areInARow) return { firstSteps, count: common.length, isNumbered: true };
  const count = smallest(names.map((own) => own.length));
  return { firstSteps: names.map((own) => own.length - count), count, isNumbered: false };
}

/** What to add to a place in `calls` to get the same call's place in `lead`. Of shifts that fit alike, the nearest wins. */
function shiftByRhythm(lead: readonly Call[], calls: readonly Call[]): number {
  const [aligned, reach] = [lead.length - calls.length, Math.min(lead.length, calls.length) >> 1];
  const misfitUs = (shift: number): number => {
    const [from, to] = [Math.max(0, -shift), Math.min(calls.length, lead.length - shift)];
    const apartUs: number[] = [];
    for (let at = from; at < to; at += Math.ceil((to - from) / RHYTHM_SAMPLES))
      apartUs.push(lead[at + shift]!.endUs - calls[at]!.endUs);
    const usualUs = median(apartUs);
    return apartUs.length < 3 && shift !== aligned ? Infinity : median(apartUs.map((us) => Math.abs(us - usualUs)));
  };
  const shifts = Array.from(
    { length: 2 * reach + 1 },
    (_, turn) => aligned + (turn % 2 ? -1 : 1) * Math.ceil(turn / 2),
  );
  const misfitsUs = shifts.map(misfitUs);
  const bestUs = smallest(misfitsUs);
  return shifts[misfitsUs.findIndex((us) => us <= 2 * bestUs + CLOCK_NOISE_US)] ?? aligned;
}

function meetingsOf(lists: readonly (readonly Attendance[])[], isSend: boolean, window: Window): Attendance[][] {
  const callsOf = (list: readonly Attendance[]): Call[] => list.map(({ call }) => call);
  // The two ends of a send count all their sends, to any peer.
  const hasNumbers = !isSend && lists.every((list) => list.every(({ call }) => call.sequence !== null));
  const keysOf = (list: readonly Attendance[]): (string | number)[] => {
    if (hasNumbers) return list.map(({ call }) => call.sequence!);
    if (!window.isNumbered) {
      const shift =
        isSend || list === lists[0] ? lists[0]!.length - list.length : shiftByRhythm(callsOf(lists[0]!), callsOf(list));
      return list.map((_, at) => at + shift);
    }
    // A step in which two ranks differ in their number of calls has lost some, and none of it is matched.
    return [...groupBy(list, ({ place, call }) => call.step - window.firstSteps[place]!)].flatMap(([step, calls]) =>
      calls.map((_, at) => `${step} ${at} ${calls.length}`),
    );
  };
  const meetings = new Map<string | number, Attendance[]>();
  for (const list of lists)
    for (const [at, key] of keysOf(list).entries()) getOrCreate(meetings, key, () => []).push(list[at]!);
  return [...meetings.values()].filter((meeting) => meeting.length === lists.length);
}

export function matchCalls(models: readonly RankModel[], window: Window, worldSize: number | null): Channel[] {
  const channels = new Map<string, Omit<Channel, 'meetings'> & { lists: Map<number, Attendance[]> }>();
  for (const [place, model] of models.entries())
    for (const call of model.skeleton.calls) {
      const step = call.step - window.firstSteps[place]!;
      if (step < 0 || step >= window.count || !call.waitsForRanks) continue;
      const { name, processGroup, firstRank, groupSize } = model.labelOf(call);
      const join = (key: unknown[], kind: Channel['kind'], isKnown: boolean, side: number): void => {
        const { lists } = getOrCreate(channels, String(key), () => ({ kind, isKnown, lists: new Map() }));
        getOrCreate(lists, side, () => []).push({ place, call });
      };
      for (const { sends, peer } of call.legs)
        join(
          [processGroup, ...(sends ? [model.rank, peer] : [peer, model.rank]), 'send'],
          'send',
          true,
          Number(!sends),
        );
      if (call.legs.length > 0) continue;
      // Sends whose peers are not recorded may be an exchange among all, as an all-to-all is. Their times must show it.
      if (isPointToPoint(name)) join([processGroup, 'exchange'], 'all', false, place);
      else {
        const isKnown = firstRank !== null || (groupSize !== null && groupSize === worldSize);
        join([groupKey(model.labelOf(call)), name], needsAllRanks(name) ? 'all' : 'rooted', isKnown, place);
      }
    }
  return [...channels.values()].flatMap(({ lists, ...channel }) => {
    const sides = [...lists].sort(([a], [b]) => a - b).map(([, list]) => list);
    const meetings = sides.length > 1 ? meetingsOf(sides, channel.kind === 'send', window) : [];
    return meetings.length > 0 ? { ...channel, meetings } : [];
  });
}
