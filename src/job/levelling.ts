// The job as it would run without its stragglers' extra time.
//
// A straggler runs the skeleton of a typical rank that makes the same calls, which removes its delay wherever it lies.
// A pipeline's stage may have no such twin. Its longest stretches are then trimmed until it is as fast as the rest.
import { groupBy } from '../core/collections.ts';
import { largest, mean } from '../core/numbers.ts';
import { JobReplay } from './job-replay.ts';
import type { Lateness } from './lateness.ts';
import type { Meetings } from './meetings.ts';

const TRIMMING_ROUNDS = 14;

/** Each rank's time for a step if it had nobody to talk to. */
export const aloneUs = (replay: JobReplay, edgesUs: readonly Float32Array[]): readonly number[] =>
  replay.run({ edgesUs, transferUs: () => 0, couples: () => false }).ranksUs;

function twinsOf(meetings: Meetings, { stragglers, ownUs }: Lateness): Map<number, number> {
  const callsText = (place: number): string => {
    const model = meetings.models[place]!;
    const first = meetings.window.firstSteps[place]!;
    return String(
      meetings
        .callsOf(place)
        .map((call) => [call.step - first, model.labelOf(call).name, call.legs.map(({ peer }) => peer - model.rank)]),
    );
  };
  const isLate = new Set(stragglers);
  const twins = new Map<number, number>();
  for (const alike of groupBy(meetings.models.keys(), callsText).values()) {
    const prompt = alike.filter((place) => !isLate.has(place)).sort((a, b) => ownUs[a]! - ownUs[b]!);
    const twin = prompt[(prompt.length - 1) >> 1];
    for (const place of alike) if (isLate.has(place) && twin !== undefined) twins.set(place, twin);
  }
  return twins;
}

export class Levelling {
  readonly replay: JobReplay;
  private readonly trimmed: readonly number[];

  /** With `sharesWork`, the other ranks take on what the stragglers shed. */
  constructor(
    meetings: Meetings,
    private readonly lateness: Lateness,
    private readonly sharesWork: boolean,
  ) {
    const twins = sharesWork ? new Map<number, number>() : twinsOf(meetings, lateness);
    this.replay = new JobReplay(meetings, twins);
    this.trimmed = lateness.stragglers.filter((place) => !twins.has(place));
  }

  /** `edgesUs` are for the skeletons that `replay` runs. */
  levelled(edgesUs: readonly Float32Array[]): readonly Float32Array[] {
    if (this.trimmed.length === 0) return edgesUs;
    const beforeUs = aloneUs(this.replay, edgesUs);
    const goalUs = this.sharesWork ? mean(beforeUs) : beforeUs[this.lateness.typical]!;
    const result = edgesUs.map((edges, place) =>
      this.sharesWork ? edges.map((us) => (us * goalUs) / beforeUs[place]!) : edges,
    );
    const searches = this.sharesWork
      ? []
      : this.trimmed.map((place) => ({ place, lowUs: 0, highUs: largest(edgesUs[place]!) }));
    for (let round = 0; round < TRIMMING_ROUNDS && searches.length > 0; round++) {
      for (const { place, lowUs, highUs } of searches)
        result[place] = edgesUs[place]!.map((us) => Math.min(us, (lowUs + highUs) / 2));
      const afterUs = aloneUs(this.replay, result);
      for (const search of searches)
        search[afterUs[search.place]! > goalUs ? 'highUs' : 'lowUs'] = (search.lowUs + search.highUs) / 2;
    }
    return result;
  }
}
