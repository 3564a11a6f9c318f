// Chooses the steps to replay. Steps repeat, so a sample tells as much as a whole long trace, in bounded time and memory.
// Each class is split into bands of steps that take about as long, and each band gives some of its steps. Those stand
// for the whole band: with 40 fast steps and 20 slow ones, two slow steps in the sample weigh a sixth each.
import { sum, sumBy } from '../../core/numbers.ts';
import { NONE } from '../../profile/table.ts';
import type { Timeline } from '../steps/timeline.ts';

export interface SampledStep {
  /** Into the timeline's steps. */
  readonly index: number;
  readonly weight: number;
  readonly events: number;
}

const ENOUGH_EVENTS = 2500;
/** A band's longest step takes at most this many times its shortest. */
const BAND_RATIO = 1.5;

function bandsOf({ classes }: Timeline, durationUs: (step: number) => number): number[][] {
  return classes.flatMap(({ steps }) => {
    const bands: number[][] = [];
    for (const step of steps.toSorted((a, b) => durationUs(a) - durationUs(b))) {
      const band = bands.at(-1);
      if (band && durationUs(step) <= BAND_RATIO * Math.max(1, durationUs(band[0]!))) band.push(step);
      else bands.push([step]);
    }
    return bands.map((band) => band.sort((a, b) => a - b));
  });
}

/** In the order of the steps. So many of the last steps are among them in any case. */
export function sampleSteps(timeline: Timeline, lastSteps = 0): SampledStep[] {
  const { rows, stepOfRow, steps } = timeline;
  const events = steps.map(() => 0);
  for (const row of rows) if (stepOfRow[row] !== NONE) events[stepOfRow[row]!]!++;
  const allEvents = sum(events);
  const bands = bandsOf(timeline, (step) => steps[step]!.endUs - steps[step]!.startUs);
  return bands
    .flatMap((band) => {
      const wanted = (ENOUGH_EVENTS * sumBy(band, (step) => events[step]!)) / allEvents;
      // The last steps, since the first are the likeliest to hold warm-up.
      let [first, taken] = [band.length - 1, events[band.at(-1)!]!];
      while (first > 0 && (taken < wanted || band[first - 1]! >= steps.length - lastSteps))
        taken += events[band[--first]!]!;
      const weight = band.length / (band.length - first) / steps.length;
      return band.slice(first).map((index) => ({ index, weight, events: events[index]! }));
    })
    .sort((a, b) => a.index - b.index);
}
