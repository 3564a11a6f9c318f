import type { VNode } from 'preact';
import { printable } from '../../core/format.ts';
import { headline } from '../../report/report-text.ts';
import { Section, Sentences } from '../parts/blocks.tsx';
import { selection } from '../state/selection.ts';
import type { Side } from '../state/session.ts';
import { Findings } from './findings.tsx';
import { KernelPanel } from './kernel-panel.tsx';
import { KernelTable } from './kernel-table.tsx';
import { Collectives, Ranks } from './ranks.tsx';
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

export function ReportView({ side, hidden }: { side: Side; hidden: boolean }): VNode {
  const { report, tracks, label } = side;
  return (
    <div class="report" hidden={hidden}>
      <main>
        <header class="title">
          <div>
            <h1>{printable(label)}</h1>
            <p>{printable(headline(report))}</p>
          </div>
          <ReportSettings side={side} />
        </header>
        <div key={keyOf(side)}>
          {report.steps.meanUs !== null && <Findings report={report} />}
          {report.warnings.length > 0 && (
            <Section title="Notes">
              <Sentences items={report.warnings.map(({ message }) => message)} />
              {side.request && report.warnings.some(({ message }) => /--(gpu|device|step-time)/.test(message)) && (
                <p class="note">The fields at the top do what --gpu, --device and --step-time do.</p>
              )}
            </Section>
          )}
          {report.job && <Ranks job={report.job} steps={report.steps} />}
          {report.hasTimeline && report.steps.meanUs !== null && <StepBreakdown report={report} />}
          {report.collectives.length > 0 && <Collectives report={report} />}
          {report.kernels.length > 0 && <KernelTable report={report} />}
          {report.steps.meanUs !== null && <Roofline side={side} />}
          {tracks && <Timeline tracks={tracks} kernels={report.kernels} />}
          {!tracks && report.hasTimeline && report.kernels.length > 0 && (
            <p class="note">A saved or merged report holds no events. For a timeline, open one trace.</p>
          )}
        </div>
      </main>
      <Selected side={side} />
    </div>
  );
}
