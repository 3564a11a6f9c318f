import type { VNode } from 'preact';
import { printable } from '../../core/format.ts';
import { headline } from '../../report/report-text.ts';
import { Section, Sentences } from '../parts/blocks.tsx';
import { selection } from '../state/selection.ts';
import type { Side } from '../state/session.ts';
import { Findings } from './findings.tsx';
import { KernelPanel } from './kernel-panel.tsx';
import { KernelTable } from './kernel-table.tsx';
import { ReportSettings } from './report-settings.tsx';
import { Roofline } from './roofline.tsx';
import { StepBreakdown } from './step.tsx';
import { Timeline } from './timeline.tsx';

const keys = new WeakMap<Side, number>();
let made = 0;

/** A new profile starts with a fresh search, order and zoom. */
function keyOf(side: Side): number {
  if (!keys.has(side)) keys.set(side, made++);
  return keys.get(side)!;
}

function Selected({ side }: { side: Side }): VNode | null {
  const { kernel } = selection.value;
  return kernel === null ? null : <KernelPanel side={side} index={kernel} />;
}

export function ReportView({ side }: { side: Side }): VNode {
  const { report, tracks, label } = side;
  return (
    <div class="report" key={keyOf(side)}>
      <main>
        <header class="title">
          <div>
            <h1>{printable(label)}</h1>
            <p>{printable(headline(report))}</p>
          </div>
          <ReportSettings side={side} />
        </header>
        {report.steps.meanUs !== null && <Findings report={report} />}
        {report.warnings.length > 0 && (
          <Section title="Notes">
            <Sentences items={report.warnings.map(({ message }) => message)} />
          </Section>
        )}
        {report.hasTimeline && report.steps.meanUs !== null && <StepBreakdown report={report} />}
        {report.kernels.length > 0 && <KernelTable report={report} />}
        {report.steps.meanUs !== null && <Roofline side={side} />}
        {tracks && <Timeline tracks={tracks} kernels={report.kernels} />}
        {!tracks && report.hasTimeline && report.kernels.length > 0 && (
          <p class="note">A saved report holds no events. For the timeline, open its trace.</p>
        )}
      </main>
      <Selected side={side} />
    </div>
  );
}
