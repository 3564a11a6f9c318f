// Splits each matched call into its wait for the last rank and its transfer. Hosts share no clock, but the ranks of a
// collective leave it together, which shows how far their clocks are apart.
import { getOrCreate, groupBy, maxBy } from '../core/collections.ts';
import { median, smallest } from '../core/numbers.ts';
import { lastIndexAtOrBefore } from '../diagnose/steps/launch-time.ts';
import { isPointToPoint } from '../recognize/collectives.ts';
import { type Attendance, type Channel, commonSteps, matchCalls, type Window } from './matching.ts';
import type { Call, RankModel } from './rank-model.ts';

export interface Meeting {
  readonly isSend: boolean;
  readonly members: readonly Attendance[];
  /** Those that cannot end before all have arrived. */
  readonly waiting: readonly Attendance[];
}

export interface CallTimes {
  /** From the arrival of the last rank that it waits for, to its end. */
  transferUs: number;
  /** The place of that rank. Null where the call was not matched. */
  last: number | null;
}

/** Ranks whose clocks were set by each other still see one moment this far apart. */
const CLOCK_SLACK_US = 100;
/** A call that ends this share of its time before another rank seems to arrive has waited for it all the same. */
const LONG_CALL_SLACK = 0.05;

export const durationOf = ({ startUs, endUs }: Call): number => endUs - startUs;

/** What to add to each rank's times to put them on one clock. */
function clockOffsetsUs(rankCount: number, channels: readonly Channel[]): number[] {
  const offsetsUs = Array<number>(rankCount).fill(0);
  const sets = offsetsUs.map((_, place) => [place]);
  const trust = ({ kind, isKnown }: Channel): number => 2 * Number(isKnown) + 2.5 * Number(kind === 'all');
  for (const { kind, meetings } of channels.toSorted(
    (a, b) => trust(b) - trust(a) || b.meetings.length - a.meetings.length,
  ))
    for (const [side, { place }] of meetings[0]!.entries()) {
      const lead = meetings[0]![0]!.place;
      if (sets[place] === sets[lead]) continue;
      const laterUs = meetings.map((members) => members[side]!.call.endUs - members[0]!.call.endUs);
      // A receive never ends before its send, but may end long after it.
      const apartUs = offsetsUs[lead]! - offsetsUs[place]! - (kind === 'send' ? smallest(laterUs) : median(laterUs));
      const [kept, moved, shiftUs] =
        sets[lead]!.length >= sets[place]!.length
          ? [sets[lead]!, sets[place]!, apartUs]
          : [sets[place]!, sets[lead]!, -apartUs];
      for (const each of moved) {
        offsetsUs[each]! += shiftUs;
        kept.push(each);
        sets[each] = kept;
      }
    }
  return offsetsUs;
}

export class Meetings {
  readonly window: Window;
  readonly all: Meeting[] = [];
  readonly offsetsUs: readonly number[];
  private readonly times = new Map<Call, CallTimes>();

  constructor(
    readonly models: readonly RankModel[],
    worldSize: number | null,
  ) {
    this.window = commonSteps(models);
    const channels = matchCalls(models, this.window, worldSize);
    this.offsetsUs = clockOffsetsUs(models.length, channels);
    for (const channel of channels) if (channel.isKnown || this.meetsInTime(channel)) this.add(channel);
    for (const [place, model] of models.entries()) this.addUnmatched(model, this.callsOf(place));
  }

  /** A rank's calls in the steps that all ranks have. */
  callsOf(place: number): Call[] {
    const first = this.window.firstSteps[place]!;
    return this.models[place]!.skeleton.calls.filter(({ step }) => step >= first && step < first + this.window.count);
  }

  timesOf(call: Call): CallTimes {
    return this.times.get(call)!;
  }

  /** A send or a receive whose other end is not here may be all waiting. */
  isTransferKnown(place: number, call: Call): boolean {
    return this.timesOf(call).last !== null || !isPointToPoint(this.models[place]!.labelOf(call).name);
  }

  /** A call waits first and transfers last, and what runs beside it mostly ends before it does. */
  exposedTransferUs(call: Call): number {
    return Math.min(call.exposedUs, this.timesOf(call).transferUs);
  }

  private arrivalUs({ place, call }: Attendance): number {
    return call.startUs + this.offsetsUs[place]!;
  }

  /** The latest arrival that it may have waited for. Clocks are only roughly set, and a long call is likely a wait. */
  private horizonUs({ place, call }: Attendance): number {
    return call.endUs + this.offsetsUs[place]! + LONG_CALL_SLACK * durationOf(call);
  }

  private lastOf(members: readonly Attendance[]): Attendance {
    return maxBy(members, (member) => this.arrivalUs(member))!;
  }

  private allStay(members: readonly Attendance[], slackUs = 0): boolean {
    const lastUs = this.arrivalUs(this.lastOf(members));
    return members.every((member) => this.horizonUs(member) + slackUs >= lastUs);
  }

  /** Calls of a group that is only assumed may be those of several groups, which do not wait for each other. */
  private meetsInTime({ kind, meetings }: Channel): boolean {
    const together = meetings.filter((members) => this.allStay(members, CLOCK_SLACK_US));
    return kind === 'rooted' || together.length >= meetings.length / 2;
  }

  private note(member: Attendance, last: Attendance, transferUs?: number): void {
    const { call, place } = member;
    const sinceLastUs = transferUs ?? Math.max(0, call.endUs + this.offsetsUs[place]! - this.arrivalUs(last));
    // A batch of sends and receives waits for the last of its peers.
    if (sinceLastUs < (this.times.get(call)?.transferUs ?? Infinity))
      this.times.set(call, { transferUs: sinceLastUs, last: last.place });
  }

  /** Where clocks have drifted, the shortest call still shows who came last. */
  private addOfAll(members: readonly Attendance[]): void {
    const last = this.lastOf(members);
    const isInTime = members.every(({ place, call }) => call.endUs + this.offsetsUs[place]! >= this.arrivalUs(last));
    const shortest = isInTime ? null : maxBy(members, ({ call }) => -durationOf(call))!;
    for (const member of members) this.note(member, shortest ?? last, shortest ? durationOf(shortest.call) : undefined);
    this.all.push({ isSend: false, members, waiting: members });
  }

  /** A rank that left before the last came has waited for the latest that was there. */
  private addRooted(members: readonly Attendance[]): void {
    const byArrival = members.toSorted((a, b) => this.arrivalUs(a) - this.arrivalUs(b));
    const awaitedBy = (member: Attendance): Attendance =>
      byArrival[
        lastIndexAtOrBefore(byArrival.length, (at) => this.arrivalUs(byArrival[at]!), this.horizonUs(member))
      ] ?? member;
    for (const [last, waiting] of groupBy(members, awaitedBy)) {
      for (const member of waiting) this.note(member, last);
      this.all.push({ isSend: false, members: last === byArrival.at(-1) ? members : [last], waiting });
    }
  }

  /** A send that fits a buffer does not wait for its receive, even where that happened to be there first. */
  private addSends(meetings: Channel['meetings']): void {
    const isBuffered = meetings.some(([send, receive]) => this.horizonUs(send!) < this.arrivalUs(receive!));
    for (const members of meetings) {
      const [send, receive] = members;
      this.note(send!, isBuffered ? send! : this.lastOf(members));
      this.note(receive!, this.lastOf(members));
      this.all.push({ isSend: true, members, waiting: isBuffered ? [receive!] : members });
    }
  }

  private add({ kind, meetings }: Channel): void {
    if (kind === 'send') this.addSends(meetings);
    else if (kind === 'all') for (const members of meetings) this.addOfAll(members);
    else for (const members of meetings) this.addRooted(members);
  }

  /** An unmatched call keeps its time, but takes no longer than the matched ones of its kind usually transfer. */
  private addUnmatched(model: RankModel, calls: readonly Call[]): void {
    const matchedUs = new Map<number, number[]>();
    for (const call of calls)
      if (this.times.has(call)) getOrCreate(matchedUs, call.label, () => []).push(this.timesOf(call).transferUs);
    const usualUs = new Map([...matchedUs].map(([label, us]) => [label, median(us)]));
    for (const call of calls.filter((each) => !this.times.has(each))) {
      const mostUs = isPointToPoint(model.labelOf(call).name) ? Infinity : (usualUs.get(call.label) ?? Infinity);
      this.times.set(call, { transferUs: Math.min(durationOf(call), mostUs), last: null });
    }
  }
}
