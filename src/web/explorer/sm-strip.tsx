// The cycles around the present one: loads in flight and busy pipes above, each warp's state below.
import type { VNode } from 'preact';
import { useMemo } from 'preact/hooks';
import { whole } from '../../core/format.ts';
import { clamp, largest } from '../../core/numbers.ts';
import { PARTITIONS_PER_SM } from '../../hardware/architectures.ts';
import type { Playback } from '../../model/sm/playback.ts';
import { fitText, type Surface, useCanvas } from '../parts/surface.ts';
import { classOf } from './warp-states.ts';

const GUTTER_PX = 104;
const AXIS_PX = 18;
const GRAPH_PX = 26;
const WARPS_PX = 256;

interface StripProps {
  readonly playback: Playback;
  readonly cycle: number;
  readonly cyclesShown: number;
  readonly onSeek: (cycle: number) => void;
}

export function SmStrip({ playback, cycle, cyclesShown, onSeek }: StripProps): VNode {
  const graphs = useMemo(
    () =>
      [
        { label: 'loads in flight', tone: 'streaming', counts: playback.inFlight, most: largest(playback.inFlight) },
        { label: 'tensor pipes', tone: 'matrix', counts: playback.tensorBusy, most: PARTITIONS_PER_SM },
        { label: 'fp32 pipes', tone: 'matrix', counts: playback.fp32Busy, most: PARTITIONS_PER_SM },
      ].filter(({ counts }) => counts.some(Boolean)),
    [playback],
  );
  const count = Math.min(cyclesShown, playback.cycles);
  const first = clamp(Math.floor(cycle / count) * count, 0, playback.cycles - count);
  const rowPx = clamp(Math.floor(WARPS_PX / playback.slotCount), 4, 16);
  const warpsTop = AXIS_PX + graphs.length * (GRAPH_PX + 6);
  const height = warpsTop + rowPx * playback.slotCount;

  function draw({ context, width, color }: Surface): void {
    const cyclePx = (width - GUTTER_PX) / count;
    const xOf = (each: number): number => GUTTER_PX + (each - first) * cyclePx;
    const label = (text: string, x: number, y: number): void => {
      context.fillStyle = color('muted');
      context.fillText(text, x, y);
    };
    for (let part = 0; part < 4; part++) {
      const tick = first + Math.round((part * count) / 4);
      label(`| ${whole(tick)}`, xOf(tick) - 1, 8);
    }
    for (const [index, { label: text, tone, counts, most }] of graphs.entries()) {
      const bottom = AXIS_PX + index * (GRAPH_PX + 6) + GRAPH_PX;
      label(text, 0, bottom - GRAPH_PX + 7);
      label(`0 to ${most}`, 0, bottom - 6);
      context.fillStyle = color(tone);
      context.beginPath();
      context.moveTo(xOf(first), bottom);
      for (let each = first; each < first + count; each++)
        for (const edge of [each, each + 1]) context.lineTo(xOf(edge), bottom - (GRAPH_PX * counts[each]!) / most);
      context.lineTo(xOf(first + count), bottom);
      context.fill();
    }
    for (let slot = 0; slot < playback.slotCount; slot++) {
      const top = warpsTop + slot * rowPx;
      if (slot % Math.ceil(14 / rowPx) === 0) label(`warp ${slot}`, 0, top + Math.max(5, rowPx / 2));
      for (let start = first, end = first; start < first + count; start = end) {
        const state = playback.stateAt(slot, start);
        while (end < first + count && playback.stateAt(slot, end) === state) end++;
        if (!state) continue;
        context.fillStyle = color(classOf(state).tone);
        context.globalAlpha = state === 'selected' ? 1 : 0.45;
        context.fillRect(xOf(start), top, (end - start) * cyclePx, rowPx - 1);
        context.globalAlpha = 1;
        context.fillStyle = color('text');
        if (rowPx >= 12)
          fitText(
            context,
            `${classOf(state).sign} ${state}`,
            xOf(start) + 3,
            top + rowPx / 2,
            (end - start) * cyclePx - 6,
          );
      }
    }
    context.fillStyle = color('text');
    context.fillRect(xOf(cycle + 0.5) - 1, AXIS_PX - 4, 2, height);
  }

  const [canvas, width] = useCanvas(height, draw);
  return (
    <canvas
      ref={canvas}
      class="strip"
      style={{ height: `${height}px` }}
      aria-label="Loads, pipes and warps over the cycles"
      onPointerUp={({ offsetX }) =>
        offsetX >= GUTTER_PX && onSeek(first + Math.floor(((offsetX - GUTTER_PX) * count) / (width - GUTTER_PX)))
      }
    />
  );
}
