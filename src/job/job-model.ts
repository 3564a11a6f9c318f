// The job's step under any change, with the profiler's load on the hosts and without it.
import { getOrCreate } from '../core/collections.ts';
import { mean, sumBy } from '../core/numbers.ts';
import { HIDEABLE_SHARE } from '../diagnose/advice/fixes/overlap-communication.ts';
import { scalesFitting } from '../diagnose/replay/unprofiled.ts';
import type { Range } from '../result/report.ts';
import { JobReplay, type Scenario } from './job-replay.ts';
import type { Levelling } from './levelling.ts';
import type { Meetings } from './meetings.ts';
import type { Call } from './rank-model.ts';

export interface JobChange extends Partial<Pick<Scenario, 'couples' | 'transferUs'>> {
  /** Variants of the ranks' skeletons. A rank that lacks one stays as it is. */
  readonly variants?: readonly string[];
  readonly levelling?: Levelling;
  /** The last word on each rank's edges. */
  edit?(edgesUs: readonly Float32Array[]): readonly Float32Array[];
}

export class JobModel {
  readonly replay: JobReplay;
  /** The factor on the hosts' time without the profiler: fitted to the step's time where that is given. */
  readonly hostScales: Range;
  private readonly unchanged = new Map<number, readonly number[]>();

  /** `hasFirstStep` says that the steps begin with the recording's first. */
  constructor(
    readonly meetings: Meetings,
    private readonly hasFirstStep: boolean,
    unprofiledUs: number | null,
  ) {
    this.replay = new JobReplay(meetings);
    const { hostPrior } = meetings.models[0]!.skeleton;
    this.hostScales =
      unprofiledUs === null ? hostPrior : scalesFitting((scale) => this.stepUs(null, scale), hostPrior, unprofiledUs);
  }

  scenario({ variants = [], levelling, edit, couples, transferUs }: JobChange, hostScale: number): Scenario {
    const own = (levelling?.replay ?? this.replay).models.map((model) => model.edgesUs(variants, hostScale));
    const edgesUs = levelling?.levelled(own) ?? own;
    return {
      edgesUs: edit?.(edgesUs) ?? edgesUs,
      couples,
      transferUs: transferUs ?? ((call) => this.meetings.timesOf(call).transferUs),
    };
  }

  private stepsUs(change: JobChange | null, hostScale: number): readonly number[] {
    if (!change) return getOrCreate(this.unchanged, hostScale, () => this.stepsUs({}, hostScale));
    const { stepsUs } = (change.levelling?.replay ?? this.replay).run(this.scenario(change, hostScale));
    const [only, ...others] = change.variants ?? [];
    const scales =
      others.length > 0 ? [] : this.meetings.models.flatMap((model) => model.variants.get(only!)?.workScale ?? []);
    return stepsUs.map((us) => us / (scales[0] ?? 1));
  }

  /** Profilers start at different moments, which can make any rank late in the first step. */
  private judged(stepsUs: readonly number[]): readonly number[] {
    return stepsUs.slice(this.hasFirstStep && stepsUs.length > 2 ? 1 : 0);
  }

  stepUs(change: JobChange | null, hostScale: number): number {
    return mean(this.judged(this.stepsUs(change, hostScale)));
  }

  /** The unchanged step that `savedUs` is a part of. */
  savedOfUs(hostScale: number): number {
    return Math.min(mean(this.stepsUs(null, hostScale)), this.stepUs(null, hostScale));
  }

  /** Over all steps, with the first counting for no more than the others do. */
  savedUs(change: JobChange, hostScale: number): number {
    const beforeUs = this.stepsUs(null, hostScale);
    const savedUs = this.stepsUs(change, hostScale).map((us, step) => beforeUs[step]! - us);
    return Math.min(mean(savedUs), mean(this.judged(savedUs)));
  }

  /** Every transfer that is known is over at once. */
  readonly withoutTransfers = (call: Call, place: number): number =>
    this.meetings.isTransferKnown(place, call) ? 0 : this.meetings.timesOf(call).transferUs;

  /** What better overlap hides of each transfer. Nothing hides more than the compute that is not hiding something already. */
  hiding(computeUsByPlace: readonly number[]): (call: Call, place: number) => number {
    const { meetings } = this;
    const exposedUs = (call: Call, place: number): number =>
      meetings.isTransferKnown(place, call) ? meetings.exposedTransferUs(call) : 0;
    const shares = computeUsByPlace.map((computeUs, place) => {
      const calls = meetings.callsOf(place);
      const hiddenUs = sumBy(calls, (call) => meetings.timesOf(call).transferUs - meetings.exposedTransferUs(call));
      const freeUs = Math.max(0, meetings.window.count * computeUs - hiddenUs);
      return HIDEABLE_SHARE * Math.min(1, freeUs / sumBy(calls, (call) => exposedUs(call, place)) || 0);
    });
    return (call, place) => shares[place]! * exposedUs(call, place);
  }
}
