// The frame around every view: tabs, opening files, progress and errors.
import { useSignal } from '@preact/signals';
import type { VNode } from 'preact';
import { useEffect, useErrorBoundary, useLayoutEffect } from 'preact/hooks';
import { printable } from '../core/format.ts';
import { GemmExplorer } from './explorer/gemm.tsx';
import { LaunchExplorer } from './explorer/launch.tsx';
import { SmExplorer } from './explorer/sm.tsx';
import { Problem } from './parts/blocks.tsx';
import { FileButton } from './parts/controls.tsx';
import { hideTip, Tip } from './parts/tip.tsx';
import { closePanel } from './report/attention.ts';
import { Compare } from './report/compare.tsx';
import { Optimized } from './report/optimized.tsx';
import { ReportView } from './report/report-view.tsx';
import { Welcome } from './report/welcome.tsx';
import { droppedFiles } from './state/dropped.ts';
import { rescueFocus, usePlaceMemory } from './state/place.ts';
import { linkTo, route, VIEWS, type View } from './state/route.ts';
import { current, dropFiles, openFiles, optimized, sides } from './state/session.ts';
import { isDark, switchTheme } from './state/theme.ts';
import { problem, progress, stopWork } from './state/work.ts';

const TITLES: Readonly<Record<View, string>> = {
  result: 'Result',
  report: 'Report',
  compare: 'Compare',
  launch: 'Launch',
  gemm: 'GEMM',
  sm: 'SM',
};
const OTHER_VIEWS = { result: Optimized, compare: Compare, launch: LaunchExplorer, gemm: GemmExplorer, sm: SmExplorer };

function Status(): VNode | null {
  const state = progress.value ? 'working' : problem.value && 'failed';
  // When the status bar closes, the focused button may be removed with it or with the old report, so the focus is
  // restored.
  useLayoutEffect(() => () => void (state && requestAnimationFrame(() => rescueFocus())), [state]);
  if (progress.value)
    return (
      <div class="status" role="status">
        <span>{printable(progress.value.task)}</span>
        {progress.value.share === null ? <progress key="unknown" /> : <progress value={progress.value.share} />}
        <button type="button" onClick={stopWork}>
          Cancel
        </button>
      </div>
    );
  return problem.value === null ? null : (
    <div class="status problem" role="alert">
      <span>{printable(problem.value)}</span>
      <button
        type="button"
        onClick={() => {
          problem.value = null;
        }}
      >
        Dismiss
      </button>
    </div>
  );
}

function DropTarget(): VNode | null {
  const isOver = useSignal(false);
  useLayoutEffect(() => {
    const onDrag = (event: DragEvent): void => {
      if (!event.dataTransfer?.types.includes('Files')) return;
      event.preventDefault();
      isOver.value = event.type === 'dragover';
      if (event.type === 'drop')
        droppedFiles(event.dataTransfer).then(dropFiles, ({ message }: Error) => {
          problem.value = `What was dropped could not be opened: ${message}`;
        });
    };
    for (const type of ['dragover', 'dragleave', 'drop'] as const) addEventListener(type, onDrag);
    addEventListener('keydown', ({ key }) => {
      if (key === 'Escape' && !hideTip() && route.value.view === 'report') closePanel();
    });
  }, [isOver]);
  return isOver.value ? <div class="drop">Drop to analyse. Nothing leaves this machine.</div> : null;
}

/** An open report is only hidden, so that its search and zoom are there on return. */
function Body({ view }: { view: View }): VNode {
  const [error, forget] = useErrorBoundary();
  useEffect(() => route.subscribe(() => forget()), []);
  const Other = view === 'report' ? !current.value && Welcome : OTHER_VIEWS[view];
  if (error)
    return (
      <main>
        <Problem text={`This view could not be drawn: ${error.message}`} />
      </main>
    );
  return (
    <>
      {current.value && <ReportView side={current.value} hidden={view !== 'report'} />}
      {Other && <Other />}
    </>
  );
}

export function App(): VNode {
  const views = VIEWS.filter((view) =>
    view === 'compare' ? sides.value.length > 1 : view !== 'result' || optimized.value,
  );
  const view = views.find((each) => each === route.value.view) ?? 'report';
  usePlaceMemory(view, current.value?.id);
  return (
    <>
      <header class="top">
        <strong>warpsight</strong>
        <nav aria-label="Views">
          {views.map((each) => (
            <a
              key={each}
              href={linkTo(each)}
              aria-current={each === view ? 'page' : undefined}
              class={each === 'launch' ? 'first-explorer' : undefined}
            >
              {TITLES[each]}
            </a>
          ))}
        </nav>
        <FileButton label="Open…" onFiles={openFiles} />
        <FileButton label="Folder…" takesFolder onFiles={openFiles} />
        <button type="button" onClick={switchTheme}>
          {isDark.value ? 'Light' : 'Dark'}
        </button>
      </header>
      <Status />
      <Body view={view} />
      <DropTarget />
      <Tip />
    </>
  );
}
