// The report's sections, from top to bottom: the answer, the timeline, then settings and detail.
// Each line has the name of its link, and draws the section, or nothing where the report has no such part.
import type { ComponentChild } from 'preact';
import type { Side } from '../state/session.ts';
import { CriticalPathSection } from './critical-path.tsx';
import { FirstChange, MoreChanges } from './findings.tsx';
import { Headline } from './headline.tsx';
import { KernelTable } from './kernel-table.tsx';
import { MemorySection } from './memory.tsx';
import { Modules } from './modules.tsx';
import { Notes } from './notes.tsx';
import { PredictionSection } from './predictions.tsx';
import { Collectives, Ranks } from './ranks.tsx';
import { SettingsSection } from './report-settings.tsx';
import { Roofline } from './roofline.tsx';
import { InsideGraphs, ServerSteps } from './serving.tsx';
import { SourceLines } from './source-lines.tsx';
import { StepBreakdown } from './step.tsx';
import { Timeline } from './timeline.tsx';

const NO_EVENTS = <p class="note">This report holds no events. For a timeline, open one trace or one rank.</p>;

export const SECTIONS: readonly (readonly [link: string, draw: (side: Side) => ComponentChild])[] = [
  // Predictions that were written into the page are what it was made for.
  ['Predict', (side) => side.inputs === null && <PredictionSection side={side} />],
  ['', ({ report }) => report.steps.meanUs !== null && <Headline report={report} />],
  ['First change', ({ report }) => report.steps.meanUs !== null && <FirstChange report={report} />],
  ['Timeline', ({ report, tracks }) => tracks && <Timeline tracks={tracks} kernels={report.kernels} />],
  ['Ranks', ({ report }) => report.job && <Ranks job={report.job} report={report} />],
  ['More changes', ({ report }) => <MoreChanges report={report} />],
  ['Lines', ({ report }) => <SourceLines report={report} />],
  ['Server', ({ report }) => report.serving && <ServerSteps serving={report.serving} report={report} />],
  ['Notes', ({ report }) => report.warnings.length > 0 && <Notes report={report} />],
  ['Settings', (side) => side.inputs && <SettingsSection side={side} />],
  ['Graphs', ({ report }) => <InsideGraphs report={report} />],
  ['Step', ({ report }) => report.hasTimeline && report.steps.meanUs !== null && <StepBreakdown report={report} />],
  ['Critical path', ({ report }) => report.criticalPath && <CriticalPathSection path={report.criticalPath} />],
  ['Modules', ({ report }) => report.modules.length > 0 && <Modules report={report} />],
  ['Memory', ({ report }) => report.memory && <MemorySection memory={report.memory} />],
  ['Predict', (side) => side.inputs !== null && <PredictionSection side={side} />],
  ['Collectives', ({ report }) => report.collectives.length > 0 && <Collectives report={report} />],
  ['Kernels', ({ report }) => report.kernels.length > 0 && <KernelTable report={report} />],
  ['Roofline', (side) => side.report.steps.meanUs !== null && <Roofline side={side} />],
  [
    '',
    ({ report, tracks }) =>
      !tracks && !report.job?.timeline && report.hasTimeline && report.kernels.length > 0 && NO_EVENTS,
  ],
];
