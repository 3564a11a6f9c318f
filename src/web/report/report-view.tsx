import type { VNode } from 'preact';
import { printable } from '../../core/format.ts';
import { briefMarkdown } from '../../report/brief-markdown.ts';
import { predictionMarkdown, reportMarkdown } from '../../report/markdown.ts';
import { headline } from '../../report/report-text.ts';
import { predictionCsv, reportCsv } from '../../report/spreadsheet.ts';
import { type Download, SaveButtons } from '../parts/save.tsx';
import { selection } from '../state/selection.ts';
import { currentInputs, type Side } from '../state/session.ts';
import { KernelPanel } from './kernel-panel.tsx';
import { RankChoice } from './ranks.tsx';
import { FileTools, ShapesNote } from './report-files.tsx';
import { SectionLinks } from './section-links.tsx';
import { SECTIONS } from './sections.tsx';

/** The search, order and zoom last as long as the same stretch of the same run is shown. */
const placeKey = ({ id, report, tracks }: Side): string =>
  [id, report.rank, report.device.index, tracks?.durationUs].join();

function downloadsOf({ report, label, predictions }: Side): Download[] {
  const markdown = (): string =>
    reportMarkdown(report, label) + (predictions ? `\n${predictionMarkdown(predictions, label)}` : '');
  const [json, brief] = [
    () => JSON.stringify({ ...report, predictions }),
    () => briefMarkdown(report, label, predictions),
  ];
  return [
    { label: 'JSON', flag: '--json', fileName: 'report.json', text: json },
    { label: 'Markdown', flag: '--markdown', fileName: 'report.md', text: markdown },
    { label: 'Brief', flag: '--brief', fileName: 'brief.md', text: brief },
    // A CSV holds one table.
    {
      label: predictions ? 'CSV of the kernels' : 'CSV',
      flag: '--csv',
      fileName: 'kernels.csv',
      text: () => reportCsv(report),
    },
    ...(predictions
      ? [
          {
            label: 'CSV of the prediction',
            flag: '--csv',
            fileName: 'prediction.csv',
            text: () => predictionCsv(predictions),
          },
        ]
      : []),
  ];
}

function Selected({ side }: { side: Side }): VNode | null {
  const { kernel } = selection.value;
  return kernel === null ? null : <KernelPanel side={side} index={kernel} />;
}

function Heading({ side }: { side: Side }): VNode {
  const inputs = currentInputs.value ?? side.inputs;
  return (
    <fieldset class="heading" disabled={inputs !== currentInputs.value}>
      <header class="title">
        <div>
          <h1 tabIndex={-1}>{printable(side.label)}</h1>
          <p>{printable(headline(side.report))}</p>
        </div>
        <div class="tools">
          <RankChoice side={side} />
          <FileTools {...{ side, inputs }} />
        </div>
      </header>
      {inputs && <ShapesNote {...{ side, inputs }} />}
    </fieldset>
  );
}

export function ReportView({ side, hidden }: { side: Side; hidden: boolean }): VNode {
  return (
    <div class="report" hidden={hidden}>
      <main>
        <Heading side={side} />
        <SectionLinks subject={side} />
        <div key={placeKey(side)}>
          {SECTIONS.map(([link, draw], index) => (
            <div key={index} data-section={link} tabIndex={-1}>
              {draw(side)}
            </div>
          ))}
        </div>
        <SaveButtons downloads={downloadsOf(side)} />
      </main>
      <Selected side={side} />
    </div>
  );
}
