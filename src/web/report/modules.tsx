// The modules as a flame chart: each box is as wide as its time, and lies under the module that it is in.
import type { VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { duration, percent, printable } from '../../core/format.ts';
import { sumBy } from '../../core/numbers.ts';
import { modulePaths } from '../../report/detail-text.ts';
import {
  computeKernelUs,
  findingNumbers,
  MODULES_SHOWN,
  moduleColumns,
  moduleLabel,
  modulesToShow,
  moduleUs,
  outsideModulesSentence,
} from '../../report/modules-text.ts';
import type { Module, Report } from '../../result/report.ts';
import { Section, Table, widthOf } from '../parts/blocks.tsx';
import { hideTip, showTip } from '../parts/tip.tsx';
import { selectByPointer } from './attention.ts';

const ROW_PX = 22;
const NARROWEST_SHARE = 0.002;
const MOST_ROWS = 500;

/** A module and all that is inside it. */
function subtree(modules: readonly Module[], top: Module): Module[] {
  const first = modules.indexOf(top);
  const end = modules.findIndex(({ depth }, index) => index > first && depth <= top.depth);
  return modules.slice(first, end < 0 ? undefined : end);
}

function boxesOf(rows: readonly Module[]): { row: Module; level: number; left: number; width: number }[] {
  const topDepth = rows[0]!.depth;
  const wholeUs = sumBy(rows, (row) => (row.depth === topDepth ? moduleUs(row) : 0));
  const nextLeft = [0];
  const boxes = rows.map((row) => {
    const level = Math.max(0, Math.min(nextLeft.length - 1, row.depth - topDepth));
    const [left, width] = [nextLeft[level]!, moduleUs(row) / wholeUs];
    nextLeft.splice(level, Infinity, left + width, left);
    return { row, level, left, width };
  });
  return boxes.filter(({ width }) => width >= NARROWEST_SHARE);
}

const tipLines = (report: Report, row: Module): (string | null)[] => [
  moduleLabel(row),
  `${duration(moduleUs(row))} a step, ${percent(moduleUs(row) / computeKernelUs(report))} of kernel time`,
  row.backwardUs > 0 ? `forward ${duration(row.forwardUs)}, backward ${duration(row.backwardUs)}` : null,
  row.source,
  ...findingNumbers(report, row).map((number) => `${number}. ${report.findings[number - 1]!.title}`),
];

export function Modules({ report }: { report: Report }): VNode {
  // By its path, since a new setting makes the report and its rows anew.
  const [topPath, setTopPath] = useState<string | null>(null);
  const paths = useMemo(() => modulePaths(report).map((path, index) => `${index} ${path}`), [report]);
  const top = report.modules[paths.indexOf(topPath ?? '')];
  const setTop = (row: Module | null): void => setTopPath(row && paths[report.modules.indexOf(row)]!);
  const [showsAll, setShowsAll] = useState(false);
  const rows = top ? subtree(report.modules, top) : report.modules;
  const boxes = boxesOf(rows);
  const shown = modulesToShow({ ...report, modules: rows }, showsAll ? MOST_ROWS : MODULES_SHOWN);
  const name = {
    heading: 'module',
    cell: (row: Module) => '\u2003'.repeat(Math.max(0, row.depth - rows[0]!.depth)) + moduleLabel(row),
  };
  return (
    <Section
      title="Modules, per step"
      aside={
        <div class="tools">
          <button type="button" disabled={!top} onClick={() => setTop(null)}>
            Whole model
          </button>
          <button
            type="button"
            disabled={rows.length <= MODULES_SHOWN}
            aria-pressed={showsAll}
            onClick={() => setShowsAll(!showsAll)}
          >
            All {rows.length} rows
          </button>
        </div>
      }
    >
      <div class="flame" style={{ height: `${ROW_PX * (1 + Math.max(0, ...boxes.map(({ level }) => level)))}px` }}>
        {boxes.map(({ row, level, left, width }) => (
          <button
            type="button"
            key={report.modules.indexOf(row)}
            style={{
              top: `${level * ROW_PX}px`,
              left: widthOf(left),
              width: widthOf(width),
              '--forward': widthOf(row.forwardUs / moduleUs(row)),
            }}
            aria-label={printable(`${moduleLabel(row)}, ${duration(moduleUs(row))}`)}
            onClick={() => setTop(row === top ? null : row)}
            onPointerMove={({ clientX, clientY }) => showTip(tipLines(report, row), clientX, clientY)}
            onPointerLeave={hideTip}
          >
            {printable(moduleLabel(row))}
          </button>
        ))}
      </div>
      <p class="note">
        A box is as wide as its kernel time{report.steps.phases && ', and its right-hand shade is the backward pass'}.
        Click one to zoom in. {outsideModulesSentence(report)}
      </p>
      <Table
        rows={shown}
        columns={[name, ...moduleColumns(report)]}
        last={({ kernels: [kernel] }) => {
          const costliest = report.kernels[kernel ?? -1];
          return (
            <button type="button" class="link" hidden={!costliest} onClick={(event) => selectByPointer(kernel!, event)}>
              costliest kernel: {printable(costliest?.op ?? costliest?.shortName ?? '')}
            </button>
          );
        }}
      />
    </Section>
  );
}
