import type { VNode } from 'preact';
import { useEffect, useMemo, useRef, useState } from 'preact/hooks';
import { counted, duration, percent, whole } from '../../core/format.ts';
import { clamp } from '../../core/numbers.ts';
import type { Tracks } from '../../diagnose/tables/tracks.ts';
import { opText } from '../../report/kernels-text.ts';
import type { Kernel } from '../../result/report.ts';
import { Section } from '../parts/blocks.tsx';
import { Legend } from '../parts/legend.tsx';
import { useCanvas } from '../parts/surface.ts';
import { hideTip, showTip } from '../parts/tip.tsx';
import { clearSelection, selection } from '../state/selection.ts';
import { launchRequests, selectByPointer } from './attention.ts';
import type { LaneIndex } from './lane-index.ts';
import { drawTimeline, GUTTER_PX, layOut, type Row, type Stretch } from './timeline-drawing.ts';

const NARROWEST_US = 1;
const CLICK_PX = 4;

const around = (startUs: number, durationUs: number, margin: number): Stretch => ({
  fromUs: startUs - margin * durationUs,
  toUs: startUs + (1 + margin) * durationUs,
});

/** A view may reach past the trace's end, to share another's scale. Nothing is known of that part. */
function inViewText(rows: readonly Row[], view: Stretch, endUs: number): string {
  const { fromUs } = view;
  const toUs = fromUs < endUs ? Math.min(view.toUs, endUs) : view.toUs;
  const [idle, efficiency] = (['idle', 'efficiency'] as const).map((kind) => rows.find((row) => row.kind === kind)!);
  const [known, unknown] = [efficiency!.index, efficiency!.unknown!].map((lane) => lane.shareOf(fromUs, toUs));
  const share =
    unknown! < 0.005
      ? percent(known!)
      : known! > 0
        ? `${percent(known!)} to ${percent(known! + unknown!)}`
        : 'not known';
  return `${duration(view.toUs - fromUs)} in view: GPU idle ${percent(idle!.index.shareOf(fromUs, toUs))}, SM efficiency ${share}`;
}

type Launch = readonly [startUs: number, durationUs: number];

/** The marked launches of all streams, in the order of their starts. */
const launchesIn = (rows: readonly Row[], marked: readonly LaneIndex[] | null): Launch[] =>
  (marked ?? [])
    .filter((_, place) => rows[place]!.kind === 'stream' && !rows[place]!.repeats)
    .flatMap(({ spans }) => Array.from(spans.startUs, (startUs, row): Launch => [startUs, spans.durationUs[row]!]))
    .sort((a, b) => a[0] - b[0]);

interface TimelineProps {
  readonly tracks: Tracks;
  readonly kernels: readonly Kernel[];
  /** For one of several that show the same length of time. The selection is the report's, so these have none. */
  readonly compared?: { readonly title: string; readonly spanUs: number };
}

const NONE_CHOSEN: ReadonlySet<number> = new Set();

export function Timeline({ tracks, kernels, compared }: TimelineProps): VNode {
  const rows = useMemo(() => layOut(tracks), [tracks]);
  const wholeUs = Math.max(NARROWEST_US, tracks.durationUs, compared?.spanUs ?? 0);
  const fitted = ({ fromUs, toUs }: Stretch): Stretch => {
    const lengthUs = clamp(toUs - fromUs, NARROWEST_US, wholeUs);
    const startUs = clamp((fromUs + toUs - lengthUs) / 2, 0, wholeUs - lengthUs);
    return { fromUs: startUs, toUs: startUs + lengthUs };
  };
  const stepAt = (timeUs: number): Stretch => {
    const { index } = rows[0]!;
    const step = Math.max(0, index.lastStartedBy(timeUs));
    return fitted(around(index.spans.startUs[step]!, compared?.spanUs ?? index.spans.durationUs[step]!, 0));
  };
  const [view, setView] = useState(() => stepAt(wholeUs / 2));
  const chosen = compared ? NONE_CHOSEN : selection.value.marked;
  const marked = useMemo(() => (chosen.size > 0 ? rows.map(({ index }) => index.only(chosen)) : null), [rows, chosen]);
  const height = rows.at(-1)!.top + rows.at(-1)!.height + 4;
  const [canvas, width] = useCanvas(height, (surface) =>
    drawTimeline(surface, { ...view, rows, marked, names: tracks.names, kernels }),
  );
  const drag = useRef<{ x: number; view: Stretch; moved: boolean } | null>(null);

  const lengthUs = view.toUs - view.fromUs;
  const [middleUs, usPerPx] = [view.fromUs + lengthUs / 2, lengthUs / (width - GUTTER_PX)];
  const timeAt = ({ offsetX }: MouseEvent): number => view.fromUs + (offsetX - GUTTER_PX) * usPerPx;
  const pan = (byUs: number, from = view): void =>
    setView(fitted({ fromUs: from.fromUs + byUs, toUs: from.toUs + byUs }));
  const zoom = (factor: number, atUs = middleUs): void => {
    const scale = Math.max(factor, NARROWEST_US / lengthUs);
    setView(fitted({ fromUs: atUs - (atUs - view.fromUs) * scale, toUs: atUs + (view.toUs - atUs) * scale }));
  };

  const launches = useMemo(() => launchesIn(rows, marked), [rows, marked]);
  // Near the ends of the trace the view cannot centre on a launch, so the view alone does not tell which is next.
  const [visited, setVisited] = useState<{ launches: unknown; view: Stretch; place: number } | null>(null);
  const place = visited?.launches === launches && visited.view === view ? visited.place : null;

  function toNextLaunch(): void {
    if (launches.length === 0) return;
    const fromView = Math.max(
      0,
      launches.findIndex(([startUs]) => startUs >= view.fromUs),
    );
    const next = place === null ? fromView : (place + 1) % launches.length;
    const [startUs, durationUs] = launches[next]!;
    // A long launch gets a narrower margin, since a view of most of the trace could not move.
    const shown = fitted(around(startUs, durationUs, clamp((wholeUs / durationUs - 4) / 8, 0.1, 3)));
    setView(shown);
    setVisited({ launches, view: shown, place: next });
  }

  const firstRequest = useRef(launchRequests.value).current;
  useEffect(() => void (launchRequests.value > firstRequest && toNextLaunch()), [launchRequests.value]);

  function spanAt(event: MouseEvent): { row: Row; span: number } | null {
    const row = rows.find(({ top, height }) => event.offsetY >= top && event.offsetY <= top + height);
    const span = row && event.offsetX >= GUTTER_PX ? row.index.near(timeAt(event), 2 * usPerPx) : -1;
    return span < 0 ? null : { row: row!, span };
  }

  function describe(event: MouseEvent): (string | null)[] | null {
    const found = spanAt(event);
    if (!found) return null;
    if (found.row.kind === 'efficiency')
      return [
        'SM efficiency',
        inViewText(rows, { fromUs: timeAt(event), toUs: timeAt(event) + usPerPx }, tracks.durationUs).replace(
          ' in view',
          ' here',
        ),
      ];
    const { name, kernel, startUs, durationUs } = found.row.index.spans;
    const launched = kernels[kernel[found.span]!];
    return [
      tracks.names[name[found.span]!]!,
      launched ? (found.row.kind === 'host' ? `launches ${launched.shortName}` : opText(launched)) : null,
      `${duration(durationUs[found.span]!)}, from ${duration(startUs[found.span]!)}`,
    ];
  }

  function onPointerMove(event: PointerEvent): void {
    const held = drag.current;
    if (held && Math.abs(event.clientX - held.x) > CLICK_PX) held.moved = true;
    if (held?.moved) pan((held.x - event.clientX) * usPerPx, held.view);
    const lines = held ? null : describe(event);
    if (lines) showTip(lines, event.clientX, event.clientY);
    else hideTip();
  }

  function onPointerUp(event: PointerEvent): void {
    const found = spanAt(event);
    const kernel = found ? found.row.index.spans.kernel[found.span]! : -1;
    if (drag.current?.moved === false && !compared) kernel >= 0 ? selectByPointer(kernel, event) : clearSelection();
    drag.current = null;
  }

  function onWheel(event: WheelEvent): void {
    const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    // Until it has the focus, the wheel scrolls the page past it.
    if (!isSideways && !event.ctrlKey && document.activeElement !== canvas.current) return;
    event.preventDefault();
    if (isSideways) pan(event.deltaX * usPerPx);
    else zoom(Math.exp(clamp(event.deltaY, -120, 120) / 250), timeAt(event));
  }

  const showAll = (): void => setView({ fromUs: 0, toUs: wholeUs });
  const keys: readonly [readonly string[], () => void][] = [
    [['w', '+', '=', 'ArrowUp'], () => zoom(0.6)],
    [['s', '-', 'ArrowDown'], () => zoom(1 / 0.6)],
    [['a', 'ArrowLeft'], () => pan(-lengthUs / 5)],
    [['d', 'ArrowRight'], () => pan(lengthUs / 5)],
    [['0', 'Home'], showAll],
    [['n'], toNextLaunch],
  ];
  function onKeyDown(event: KeyboardEvent): void {
    const action =
      event.ctrlKey || event.metaKey || event.altKey
        ? undefined
        : keys.find(([names]) => names.includes(event.key.replace(/^[A-Z]$/, (capital) => capital.toLowerCase())))?.[1];
    if (action) event.preventDefault();
    action?.();
  }

  return (
    <Section
      title={compared?.title ?? 'Timeline'}
      aside={
        <div class="tools">
          <button type="button" hidden={Boolean(compared)} disabled={!marked} onClick={toNextLaunch}>
            Next launch
          </button>
          <button type="button" onClick={() => setView(stepAt(middleUs))}>
            One step
          </button>
          <button type="button" onClick={showAll}>
            All
          </button>
          <button type="button" aria-label="Zoom out" onClick={() => zoom(2)}>
            −
          </button>
          <button type="button" aria-label="Zoom in" onClick={() => zoom(0.5)}>
            +
          </button>
        </div>
      }
    >
      <div class="caption">
        <output>
          {inViewText(rows, view, tracks.durationUs)}
          {place !== null && `; launch ${whole(place + 1)} of ${whole(launches.length)}`}
        </output>
        <Legend kernels={kernels} />
      </div>
      <canvas
        ref={canvas}
        class="timeline"
        style={{ height: `${height}px` }}
        tabIndex={0}
        aria-label="Timeline of the host and the GPU's streams"
        onPointerDown={(event) => {
          event.currentTarget.setPointerCapture(event.pointerId);
          drag.current = { x: event.clientX, view, moved: false };
        }}
        onPointerLeave={hideTip}
        {...{ onPointerMove, onPointerUp, onWheel, onKeyDown }}
      />
      <p class="note" hidden={Boolean(compared)}>
        Drag or use A and D to move; W and S, or the wheel after a click, to zoom. N goes to the selection's next
        launch. Striped efficiency is not known. The two critical lanes are the critical path, as recorded.
        {tracks.omittedEvents > 0 &&
          ` ${counted(tracks.omittedEvents, 'host event')} in the deepest ops or the quietest threads are left out.`}
      </p>
    </Section>
  );
}
