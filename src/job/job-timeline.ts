// The last steps of all ranks on one clock, for the page.
import { getOrCreate } from '../core/collections.ts';
import { largest, smallest } from '../core/numbers.ts';
import { Stretches } from '../diagnose/replay/stretches.ts';
import type { Job } from '../result/report.ts';
import { durationOf, type Meetings } from './meetings.ts';

const STEPS_SHOWN = 2;
/** Of calls, and of stretches of compute: in all lanes together, and the least for one. */
const SPANS = { inAll: 4000, least: 12 };

export function jobTimeline(meetings: Meetings): NonNullable<Job['timeline']> {
  const { models, window, offsetsUs } = meetings;
  const shown = models.map(({ skeleton }, place) => {
    const end = window.firstSteps[place]! + window.count;
    const first = end - Math.min(STEPS_SHOWN, window.count);
    return { first, steps: skeleton.steps.slice(first, end) };
  });
  const originUs = smallest(shown.map(({ steps }, place) => steps[0]!.startUs + offsetsUs[place]!));
  const at = (place: number, us: number): number => Math.round(10 * (us + offsetsUs[place]! - originUs)) / 10;
  const most = Math.max(SPANS.least, Math.floor(SPANS.inAll / models.length));
  const names = new Map<string, number>();
  const lanes = models.map((model, place) => {
    const { first, steps } = shown[place]!;
    const { busyUs } = model.skeleton;
    const busy = busyUs
      .flatMap((us, edge) =>
        edge % 2
          ? { startUs: Math.max(busyUs[edge - 1]!, steps[0]!.startUs), endUs: Math.min(us, steps.at(-1)!.endUs) }
          : [],
      )
      .filter(({ startUs, endUs }) => endUs > startUs);
    const calls = meetings
      .callsOf(place)
      .filter(({ step }) => step >= first)
      .sort((a, b) => durationOf(b) - durationOf(a))
      .slice(0, most)
      .sort((a, b) => a.startUs - b.startUs)
      .map((call) => {
        const [{ name, part }, { last, transferUs }] = [model.labelOf(call), meetings.timesOf(call)];
        const waited = last !== null && last !== place;
        return {
          name: getOrCreate(names, part ? `${name} (${part})` : name, () => names.size),
          startUs: at(place, call.startUs),
          waitUs: waited ? Math.max(0, Math.round(10 * (durationOf(call) - transferUs)) / 10) : 0,
          endUs: at(place, call.endUs),
          waitedFor: waited ? models[last]!.rank : null,
        };
      });
    return { rank: model.rank, busyUs: new Stretches(busy).edgesUs(most).map((us) => at(place, us)), calls };
  });
  return {
    durationUs: largest(shown.map(({ steps }, place) => at(place, steps.at(-1)!.endUs))),
    steps: shown[0]!.steps.map(({ name }, step) => ({
      name,
      startUs: smallest(shown.map(({ steps }, place) => at(place, steps[step]!.startUs))),
    })),
    names: [...names.keys()],
    lanes,
  };
}
