// All ranks on one timeline, with who waited for whom.
import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { duration } from '../../core/format.ts';
import { useCanvas } from '../parts/surface.ts';
import { hideTip, showTip } from '../parts/tip.tsx';
import { openRank } from '../state/session.ts';
import { AXIS_PX, drawRanks, type JobTimeline, type Lane, lanePx, timeAt, type View } from './ranks-drawing.ts';

/** A pointer that moves less than this between down and up has clicked. */
const DRAG_PX = 6;
const LEGEND = { matrix: 'compute', idle: 'waits for a rank', communication: 'transfer' };

function linesAt({ rank, calls, busyUs }: Lane, us: number, names: readonly string[]): (string | false)[] {
  const call = calls.findLast(({ startUs, endUs }) => startUs <= us && us <= endUs);
  const computes = busyUs.findLastIndex((edgeUs) => edgeUs <= us) % 2 === 0;
  return [
    `Rank ${rank}${call ? `: ${names[call.name]}` : computes ? ' computes' : ''}`,
    call !== undefined && call.waitedFor !== null && `Waits ${duration(call.waitUs)} for rank ${call.waitedFor}.`,
    call !== undefined && `Transfers for ${duration(call.endUs - call.startUs - call.waitUs)}.`,
    'Click to open this rank.',
  ];
}

export function RanksTimeline({ timeline, late }: { timeline: JobTimeline; late: readonly number[] }): VNode {
  const [zoom, setZoom] = useState<View | null>(null);
  const [drag, setDrag] = useState<{ fromX: number; toX: number } | null>(null);
  const view = zoom ?? { fromUs: 0, toUs: timeline.durationUs };
  const height = AXIS_PX + timeline.lanes.length * lanePx(timeline) + 4;
  const [canvas, width] = useCanvas(height, (surface) => {
    drawRanks(surface, timeline, view, new Set(late));
    surface.context.globalAlpha = 0.25;
    surface.context.fillStyle = surface.color('accent');
    if (drag) surface.context.fillRect(drag.fromX, 0, drag.toX - drag.fromX, height);
  });
  const laneAt = (y: number): Lane | undefined => timeline.lanes[Math.floor((y - AXIS_PX) / lanePx(timeline))];

  function onPointerMove({ offsetX, offsetY, clientX, clientY }: PointerEvent): void {
    const lane = laneAt(offsetY);
    if (drag) setDrag({ ...drag, toX: offsetX });
    if (lane && !drag) showTip(linesAt(lane, timeAt(offsetX, width, view), timeline.names), clientX, clientY);
    else hideTip();
  }
  function onPointerUp({ offsetX, offsetY }: PointerEvent): void {
    if (!drag) return;
    setDrag(null);
    hideTip();
    const [fromUs, toUs] = [drag.fromX, offsetX].sort((a, b) => a - b).map((x) => timeAt(x, width, view));
    const lane = laneAt(offsetY);
    if (Math.abs(offsetX - drag.fromX) < DRAG_PX) lane && openRank(lane.rank);
    else if (toUs! - fromUs! >= 1) setZoom({ fromUs: fromUs!, toUs: toUs! });
  }
  function onPointerLeave(): void {
    setDrag(null);
    hideTip();
  }
  return (
    <figure class="ranks-timeline">
      <canvas
        ref={canvas}
        role="img"
        aria-label="The ranks on one timeline. The table below says whom each waits for."
        style={{ height: `${height}px` }}
        onPointerDown={({ offsetX, button }) => button === 0 && setDrag({ fromX: offsetX, toX: offsetX })}
        {...{ onPointerMove, onPointerUp, onPointerLeave }}
      />
      <p class="legend">
        {Object.entries(LEGEND).map(([tone, label]) => (
          <span key={tone}>
            <i class={`swatch ${tone}`} /> {label}
          </span>
        ))}
        <span>● the rank that came last</span>
        <span>As recorded; of many calls, the longest. Drag to zoom; click a rank to open it.</span>
        {zoom && (
          <button type="button" onClick={() => setZoom(null)}>
            Zoom out
          </button>
        )}
      </p>
    </figure>
  );
}
