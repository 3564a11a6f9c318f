// A before and an after, side by side.
import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { printable } from '../../core/format.ts';
import { attempt, InputError } from '../../core/input-error.ts';
import { type Diff, diffReports } from '../../diff/diff.ts';
import { BUILD_COLUMNS, changedOps, diffFacts, diffHeadline, OP_COLUMNS } from '../../report/diff-text.ts';
import { nothingToChange, savingText } from '../../report/findings-text.ts';
import { LINE_CHANGE_COLUMNS } from '../../report/lines-text.ts';
import { diffMarkdown } from '../../report/markdown.ts';
import { headline } from '../../report/report-text.ts';
import { diffCsv } from '../../report/spreadsheet.ts';
import { Bars, Facts, Problem, Section, Sentences, Table, widthOf } from '../parts/blocks.tsx';
import { Choice } from '../parts/controls.tsx';
import { type Download, SaveButtons } from '../parts/save.tsx';
import { show } from '../state/route.ts';
import { diffOptions, orderedBy, type Side, showSide, sides, swapSides } from '../state/session.ts';
import { stepBars } from './step.tsx';

const OPS_AT_A_TIME = 25;
const ORDERS = {
  names: 'in the order that their names give',
  ages: 'the older file first; swap them if that is wrong',
  opening: 'in the order of opening or of the alphabet; swap them if that is wrong',
};

const downloadsOf = (diff: Diff): Download[] => [
  { label: 'JSON', flag: '--json', fileName: 'diff.json', text: () => JSON.stringify(diff) },
  { label: 'Markdown', flag: '--markdown', fileName: 'diff.md', text: () => diffMarkdown(diff) },
  { label: 'CSV', flag: '--csv', fileName: 'diff.csv', text: () => diffCsv(diff) },
];

function SideSummary({
  side: { id, label, report },
  index,
  fullUs,
}: {
  side: Side;
  index: number;
  fullUs: number;
}): VNode {
  const open = (): void => {
    showSide(id);
    show('report');
  };
  return (
    <Section
      title={index === 0 ? 'Before' : 'After'}
      aside={
        <button type="button" onClick={open}>
          Open its report
        </button>
      }
    >
      <h3>{printable(label)}</h3>
      <p class="note">{printable(headline(report))}</p>
      <Bars bars={stepBars(report, fullUs)} />
      {report.steps.meanUs !== null && (
        <Sentences
          items={
            report.findings.length > 0
              ? report.findings.map((finding) => `${finding.title}: ${savingText(finding, report.steps)}`)
              : [nothingToChange(report)]
          }
        />
      )}
    </Section>
  );
}

function Ops({ diff }: { diff: Diff }): VNode {
  const [count, setCount] = useState(OPS_AT_A_TIME);
  const changed = changedOps(diff);
  const ops = [...changed, ...diff.ops.filter(({ status }) => status === 'same')].slice(0, count);
  const fullUs = Math.max(...ops.flatMap(({ beforeUs, afterUs }) => [beforeUs, afterUs]));
  return (
    <Section
      title="Per step, by op"
      aside={
        <small>
          {changed.length} of {diff.ops.length} changed. The upper bar is before, the lower after.
        </small>
      }
    >
      <Table
        rows={ops}
        columns={OP_COLUMNS}
        last={({ beforeUs, afterUs }) => (
          <span class="pair" aria-hidden="true">
            <i class="other" style={{ width: widthOf(beforeUs / fullUs) }} />
            <i class="matrix" style={{ width: widthOf(afterUs / fullUs) }} />
          </span>
        )}
      />
      {count < diff.ops.length && (
        <p>
          <button type="button" onClick={() => setCount(4 * count)}>
            Show more
          </button>
        </p>
      )}
    </Section>
  );
}

export function Compare(): VNode {
  const [before, after] = sides.value as [Side, Side];
  const options = diffOptions.value;
  const diff = useMemo(
    () => attempt(() => diffReports(before.report, after.report, options)),
    [before, after, options],
  );
  const fullUs = Math.max(before.report.steps.meanUs ?? 0, after.report.steps.meanUs ?? 0);
  const isRefused = diff instanceof InputError;
  return (
    <main class="compare">
      <header class="title">
        <div>
          <h1 tabIndex={-1}>{isRefused ? 'Nothing to compare' : diffHeadline(diff)}</h1>
          <p>
            From {printable(before.label)} to {printable(after.label)}
            {orderedBy.value && `, ${ORDERS[orderedBy.value]}`}
          </p>
        </div>
        <div class="tools">
          {before.report.hasTimeline && after.report.hasTimeline && (
            <Choice
              label="Judge by"
              value={options.metric ?? 'step'}
              options={[
                ['step', 'wall time'],
                ['gpu', 'GPU time'],
              ]}
              onChange={(metric) => {
                diffOptions.value = { ...options, metric: metric as Diff['metric'] };
              }}
            />
          )}
          <button type="button" onClick={swapSides}>
            Swap before and after
          </button>
        </div>
      </header>
      {isRefused ? <Problem text={diff.message} /> : <Facts facts={diffFacts(diff)} />}
      {!isRefused && <Sentences items={diff.warnings.map(({ message }) => message)} />}
      <div class="halves">
        {[before, after].map((side, index) => (
          <SideSummary key={index} {...{ side, index, fullUs }} />
        ))}
      </div>
      {!isRefused && diff.lines.length > 0 && (
        <Section title="Faulty lines, in one launch">
          <Table rows={diff.lines} columns={LINE_CHANGE_COLUMNS} />
        </Section>
      )}
      {!isRefused && diff.builds.length > 0 && (
        <Section title="Compiled kernels">
          <Table rows={diff.builds} columns={BUILD_COLUMNS} />
        </Section>
      )}
      {!isRefused && diff.ops.length > 0 && <Ops diff={diff} />}
      {!isRefused && <SaveButtons downloads={downloadsOf(diff)} />}
    </main>
  );
}
