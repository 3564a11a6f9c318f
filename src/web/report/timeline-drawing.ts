import { scaleLinear } from 'd3-scale';
import { duration, printable } from '../../core/format.ts';
import { FULL_EFFICIENCY, type Lane, type Tracks } from '../../diagnose/tables/tracks.ts';
import { NONE } from '../../profile/table.ts';
import type { Kernel } from '../../result/report.ts';
import { fitText, type Surface } from '../parts/surface.ts';
import { TONES, toneOf } from '../parts/tones.ts';
import { LaneIndex } from './lane-index.ts';

export const GUTTER_PX = 96;
const AXIS_PX = 20;
const LANE_PX: Readonly<Record<Lane['kind'], number>> = { steps: 16, efficiency: 48, idle: 20, stream: 40, host: 19 };
const LONGEST_LABEL = 200;

export interface Stretch {
  readonly fromUs: number;
  readonly toUs: number;
}

export interface Row extends Pick<Lane, 'kind' | 'label' | 'repeats'> {
  readonly top: number;
  readonly height: number;
  readonly index: LaneIndex;
  /** On the efficiency lane: the time for which it is not known. */
  readonly unknown?: LaneIndex;
}

export function layOut({ lanes }: Tracks): Row[] {
  let bottom = AXIS_PX;
  return lanes.map(({ kind, label, repeats, spans }) => {
    const place = { kind, label, repeats, top: bottom + (label ? 6 : 1), height: LANE_PX[kind] };
    bottom = place.top + place.height;
    if (kind !== 'efficiency') return { ...place, index: new LaneIndex(spans) };
    return {
      ...place,
      index: new LaneIndex(spans, (row) => Math.max(0, spans.name[row]!) / FULL_EFFICIENCY),
      unknown: new LaneIndex(spans, (row) => Number(spans.name[row] === NONE)),
    };
  });
}

export interface Scene extends Stretch {
  readonly rows: readonly Row[];
  /** For each row, its spans that are selected. Null without a selection. */
  readonly marked: readonly LaneIndex[] | null;
  readonly names: readonly string[];
  readonly kernels: readonly Kernel[];
}

function drawAxis({ context, width, color }: Surface, { fromUs, toUs, rows }: Scene): void {
  const x = scaleLinear([fromUs, toUs], [GUTTER_PX, width]);
  const ticks = x.ticks(width / 130);
  const stepUs = ticks[1]! - ticks[0]! || toUs - fromUs;
  const [unitUs, unit] = toUs >= 1e6 ? [1e6, 's'] : toUs >= 1e3 ? [1e3, 'ms'] : [1, 'us'];
  const decimals = Math.max(0, Math.ceil(Math.log10(unitUs / stepUs) - 1e-6));
  for (const tick of ticks) {
    context.fillStyle = color('line');
    context.fillRect(Math.round(x(tick)), 4, 1, rows.at(-1)!.top + rows.at(-1)!.height);
    context.fillStyle = color('muted');
    if (x(tick) < width - 60) context.fillText(`${(tick / unitUs).toFixed(decimals)} ${unit}`, x(tick) + 4, 10);
  }
}

function drawEfficiency(
  { context, width, color }: Surface,
  { fromUs, toUs }: Scene,
  { index, unknown, top, height }: Row,
): void {
  const usPerPx = (toUs - fromUs) / (width - GUTTER_PX);
  for (let x = GUTTER_PX; x < width; x++) {
    const startUs = fromUs + (x - GUTTER_PX) * usPerPx;
    const [knownPx, unknownPx] = [index, unknown!].map((lane) => height * lane.shareOf(startUs, startUs + usPerPx));
    context.fillStyle = color('good');
    context.fillRect(x, top + height - knownPx!, 1, knownPx!);
    context.fillStyle = color('other');
    if (x % 3 === 0) context.fillRect(x, top + height - knownPx! - unknownPx!, 1, unknownPx!);
  }
}

function drawSpans(
  { context, width, color }: Surface,
  scene: Scene,
  { kind, top, height }: Row,
  index: LaneIndex,
  opacity: number,
  outlined = false,
): void {
  const { fromUs, toUs, names, kernels } = scene;
  const { count, startUs, durationUs, name, kernel } = index.spans;
  const usPerPx = (toUs - fromUs) / (width - GUTTER_PX);
  const xOf = (timeUs: number): number => Math.min(width, GUTTER_PX + Math.max(0, timeUs - fromUs) / usPerPx);
  for (let row = index.firstEndingAfter(fromUs); row < count && startUs[row]! < toUs; ) {
    const x = xOf(startUs[row]!);
    const tone = toneOf(kernels[kernel[row]!]?.kind);
    context.fillStyle = color(kind === 'idle' ? 'idle' : kind === 'stream' || outlined ? tone : 'host');
    if (durationUs[row]! < usPerPx) {
      // Spans narrower than a pixel merge, and the column is as dark as they fill it.
      const column = Math.floor(x);
      let end = Math.max(row, index.lastStartedBy(fromUs + (column + 1 - GUTTER_PX) * usPerPx)) + 1;
      if (durationUs[end - 1]! >= usPerPx) end--;
      const filled = Math.min(1, index.timeOfRows(row, end) / usPerPx);
      context.globalAlpha = outlined ? 1 : opacity * Math.max(filled, kind === 'idle' ? 0 : 0.3);
      context.fillRect(column, top, 1, height);
      context.fillStyle = color('text');
      if (outlined) context.fillRect(column, top + height - 3, 1, 3);
      row = end;
      continue;
    }
    const spanPx = Math.max(0, xOf(startUs[row]! + durationUs[row]!) - x);
    context.globalAlpha = opacity;
    context.fillRect(x, top, spanPx > 4 ? spanPx - 1 : spanPx, height);
    context.fillStyle = color('text');
    if (outlined) context.fillRect(x, top + height - 3, spanPx, 3);
    if (spanPx > 24) {
      const text = kind === 'idle' ? duration(durationUs[row]!) : printable(names[name[row]!]!.slice(0, LONGEST_LABEL));
      context.fillStyle = color(kind === 'stream' || kind === 'idle' || outlined ? 'on-tone' : 'text');
      fitText(context, kind === 'stream' ? `${TONES[tone].mark} ${text}` : text, x + 3, top + height / 2, spanPx - 6);
    }
    row++;
  }
  context.globalAlpha = 1;
}

export function drawTimeline(surface: Surface, scene: Scene): void {
  const { context, color } = surface;
  drawAxis(surface, scene);
  for (const [place, row] of scene.rows.entries()) {
    context.fillStyle = color('muted');
    context.fillText(row.label, 0, row.top + row.height / 2, GUTTER_PX - 6);
    const marked = row.kind === 'stream' || row.kind === 'host' ? scene.marked?.[place] : undefined;
    if (row.kind === 'efficiency') drawEfficiency(surface, scene, row);
    else drawSpans(surface, scene, row, row.index, marked && row.kind === 'stream' ? 0.3 : 1);
    if (marked) drawSpans(surface, scene, row, marked, 1, true);
  }
}
