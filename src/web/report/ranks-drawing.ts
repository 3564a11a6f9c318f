// Draws a job's ranks, one lane each: compute above, and below it each call's wait and then its transfer.
import { getOrCreate } from '../../core/collections.ts';
import { duration, printable } from '../../core/format.ts';
import { clamp, largest, smallest } from '../../core/numbers.ts';
import type { Job } from '../../result/report.ts';
import { fitText, type Surface } from '../parts/surface.ts';

export type JobTimeline = NonNullable<Job['timeline']>;
export type Lane = JobTimeline['lanes'][number];

export interface View {
  readonly fromUs: number;
  readonly toUs: number;
}

const LABEL_PX = 64;
export const AXIS_PX = 20;
/** All lanes together, and the least and the most for one. */
const LANES_PX = { inAll: 420, least: 1, most: 30 };
const TEXT_PX = 12;
/** A shorter wait gets no line to the rank that caused it. */
const LINKED_WAIT_PX = 14;

export const lanePx = ({ lanes }: JobTimeline): number =>
  clamp(Math.floor(LANES_PX.inAll / lanes.length), LANES_PX.least, LANES_PX.most);

export const timeAt = (x: number, width: number, { fromUs, toUs }: View): number =>
  fromUs + clamp((x - LABEL_PX) / (width - LABEL_PX), 0, 1) * (toUs - fromUs);

export function drawRanks(
  { context, width, color }: Surface,
  timeline: JobTimeline,
  view: View,
  late: ReadonlySet<number>,
): void {
  const { lanes, steps } = timeline;
  const height = lanePx(timeline);
  const xOf = (us: number): number =>
    clamp(LABEL_PX + ((us - view.fromUs) / (view.toUs - view.fromUs)) * (width - LABEL_PX), LABEL_PX, width);
  const topOf = (place: number): number => AXIS_PX + place * height;
  const bar = (tone: string, fromUs: number, toUs: number, y: number, barPx: number): void => {
    if (toUs <= view.fromUs || fromUs >= view.toUs || toUs <= fromUs) return;
    context.fillStyle = color(tone);
    context.fillRect(xOf(fromUs), y, Math.max(0.5, xOf(toUs) - xOf(fromUs)), barPx);
  };
  // Thin lanes have no room for two rows, so compute lies over what runs beside it.
  const rowPx = height >= 8 ? (height - 4) / 2 : Math.max(1, height - 1);
  const callsY = height >= 8 ? rowPx : 0;
  const labelEvery = Math.ceil(TEXT_PX / height);
  const latePlaces = lanes.flatMap(({ rank }, place) => (late.has(rank) ? place : []));
  const links = new Map<string, { x: number; last: number; places: number[] }>();
  const placeOf = new Map(lanes.map(({ rank }, place) => [rank, place]));
  for (const [place, { rank, busyUs, calls }] of lanes.entries()) {
    const y = topOf(place);
    for (const { startUs, waitUs, endUs, waitedFor } of calls) {
      bar('idle', startUs, startUs + waitUs, y + callsY, rowPx);
      bar('communication', startUs + waitUs, endUs, y + callsY, rowPx);
      const [x, waitPx] = [xOf(startUs + waitUs), xOf(startUs + waitUs) - xOf(startUs)];
      const last = placeOf.get(waitedFor!);
      if (last === undefined || waitPx < LINKED_WAIT_PX) continue;
      if (x < width)
        getOrCreate(links, `${Math.round(x / 4)} ${last}`, () => ({ x, last, places: [last] })).places.push(place);
      context.fillStyle = color('on-tone');
      if (rowPx >= TEXT_PX - 1)
        fitText(
          context,
          `${waitPx > 110 ? 'waits ' : ''}for ${waitedFor}`,
          xOf(startUs) + 3,
          y + callsY + rowPx / 2 + 1,
          waitPx - 3,
        );
    }
    for (let edge = 0; edge < busyUs.length; edge += 2) bar('matrix', busyUs[edge]!, busyUs[edge + 1]!, y, rowPx);
    const isNamed =
      labelEvery === 1 ||
      place === latePlaces[0] ||
      (place % labelEvery === 0 && !(Math.abs(place - latePlaces[0]!) < labelEvery));
    context.fillStyle = color(late.has(rank) ? 'idle' : 'muted');
    if (isNamed) context.fillText(`rank ${rank}`, 0, y + (rowPx + callsY) / 2);
  }

  context.fillStyle = color('text');
  for (const { x, last, places } of links.values()) {
    const middleOf = (place: number): number => topOf(place) + callsY + rowPx / 2;
    context.fillRect(x - 0.5, middleOf(smallest(places)), 1, middleOf(largest(places)) - middleOf(smallest(places)));
    context.beginPath();
    context.arc(x, middleOf(last), 3.5, 0, 2 * Math.PI);
    context.fill();
  }
  context.fillStyle = color('muted');
  const span = `${duration(view.toUs - view.fromUs)} across`;
  const spanX = width - context.measureText(span).width;
  context.fillText(span, spanX, AXIS_PX / 2 - 2);
  for (const [index, { name, startUs }] of steps.entries()) {
    const x = xOf(startUs);
    if (startUs >= view.fromUs) context.fillRect(x, 0, 1, AXIS_PX - 4);
    fitText(
      context,
      printable(name),
      x + 4,
      AXIS_PX / 2 - 2,
      Math.min(spanX, xOf(steps[index + 1]?.startUs ?? Infinity)) - x - 8,
    );
  }
}
