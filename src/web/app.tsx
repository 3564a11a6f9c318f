// The frame around every view: tabs, opening files, progress and errors.
import { useSignal } from '@preact/signals';
import type { VNode } from 'preact';
import { useEffect } from 'preact/hooks';
import { printable } from '../core/format.ts';
import { GemmExplorer } from './explorer/gemm.tsx';
import { LaunchExplorer } from './explorer/launch.tsx';
import { SmExplorer } from './explorer/sm.tsx';
import { FileButton } from './parts/controls.tsx';
import { hideTip, Tip } from './parts/tip.tsx';
import { Compare } from './report/compare.tsx';
import { ReportView } from './report/report-view.tsx';
import { Welcome } from './report/welcome.tsx';
import { linkTo, route, VIEWS, type View } from './state/route.ts';
import { clearSelection } from './state/selection.ts';
import { current, loadError, openFiles, progress, sides, stopLoading } from './state/session.ts';
import { isDark } from './state/theme.ts';

const TITLES: Readonly<Record<View, string>> = {
  report: 'Report',
  compare: 'Compare',
  launch: 'Launch',
  gemm: 'GEMM',
  sm: 'SM',
};
const EXPLORERS = { launch: LaunchExplorer, gemm: GemmExplorer, sm: SmExplorer };

function Status(): VNode | null {
  if (progress.value)
    return (
      <div class="status" role="status">
        <span>{printable(progress.value.task)}</span>
        {progress.value.share === null ? <progress key="unknown" /> : <progress value={progress.value.share} />}
        <button type="button" onClick={stopLoading}>
          Cancel
        </button>
      </div>
    );
  return loadError.value === null ? null : (
    <div class="status problem" role="alert">
      <span>{printable(loadError.value)}</span>
      <button
        type="button"
        onClick={() => {
          loadError.value = null;
        }}
      >
        Dismiss
      </button>
    </div>
  );
}

function DropTarget(): VNode | null {
  const isOver = useSignal(false);
  useEffect(() => {
    const onDrag = (event: DragEvent): void => {
      if (!event.dataTransfer?.types.includes('Files')) return;
      event.preventDefault();
      isOver.value = event.type === 'dragover';
      if (event.type === 'drop') openFiles([...event.dataTransfer.files]);
    };
    for (const type of ['dragover', 'dragleave', 'drop'] as const) addEventListener(type, onDrag);
    addEventListener('keydown', ({ key }) => {
      if (key === 'Escape' && !hideTip()) clearSelection();
    });
  }, [isOver]);
  return isOver.value ? <div class="drop">Drop to analyse. Nothing leaves this machine.</div> : null;
}

function Body({ view }: { view: View }): VNode {
  if (view === 'compare') return <Compare />;
  if (view === 'report') return current.value ? <ReportView side={current.value} /> : <Welcome />;
  const Explorer = EXPLORERS[view];
  return <Explorer />;
}

export function App(): VNode {
  const views = VIEWS.filter((view) => view !== 'compare' || sides.value.length > 1);
  const view = views.find((each) => each === route.value.view) ?? 'report';
  useEffect(() => {
    hideTip();
    scrollTo(0, 0);
  }, [view]);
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
        <button
          type="button"
          onClick={() => {
            isDark.value = !isDark.value;
          }}
        >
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
