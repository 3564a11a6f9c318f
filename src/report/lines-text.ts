// A kernel's costliest source lines, as a compiler prints its messages, so that an editor can jump to them.
import { counted, duration, percent, printable } from '../core/format.ts';
import type { LineChange } from '../diff/match-lines.ts';
import type { Line } from '../result/lines-schema.ts';
import type { Kernel, Report } from '../result/report.ts';
import { type Column, clipped, section, type Terminal, wrapped } from './terminal.ts';

const KERNELS_SHOWN = 10;
const LINES_SHOWN = 2;

export const placeText = ({ file, line }: Pick<Line, 'file' | 'line'>): string => `${file}:${line}`;

export const shortPlaceText = ({ file, line }: Pick<Line, 'file' | 'line'>): string =>
  `${file.split(/[/\\]/).at(-1)}:${line}`;

export const causeText = ({ cause }: Pick<Line, 'cause'>): string => cause.replace('-', ' ');

export const lineSavingText = ({ savingUs }: Line, { totalUs, perStepUs }: Kernel): string | null =>
  savingUs && totalUs
    ? `saves ${duration((savingUs * (perStepUs ?? totalUs)) / totalUs)}, ${percent(savingUs / totalUs)} of the kernel`
    : null;

/** The evidence and the change, as sentences. */
export function lineSentences({ evidence, change, savingUs }: Line, { totalUs }: Kernel): string {
  const advice =
    change && savingUs === null && totalUs !== null ? `It hides behind the kernel's main fault. ${change}` : change;
  return `${evidence.charAt(0).toUpperCase()}${evidence.slice(1)}. ${advice ?? 'No change here is known to win time.'}`;
}

export function lineText(line: Line, kernel: Kernel, screen: Terminal): string[] {
  const { style } = screen;
  const saving = lineSavingText(line, kernel);
  const gutter = `  ${String(line.line).padStart(4)} | `;
  const about = `: ${causeText(line)} in ${clipped(kernel.shortName, 40)}`;
  return [
    style.bold(printable(placeText(line))) + about + (saving ? `: ${style.green(saving)}` : ''),
    ...(line.text ? [style.dim(gutter) + style.cyan(clipped(line.text, screen.columns - gutter.length))] : []),
    ...wrapped(lineSentences(line, kernel), screen, ' '.repeat(gutter.length)),
  ];
}

export const kernelLinesText = (kernel: Kernel, screen: Terminal): string[] =>
  section(
    'Its costliest lines',
    (kernel.lines ?? []).flatMap((line) => lineText(line, kernel, screen)),
    screen,
  );

/** The kernels with a faulty line come first. */
export const kernelsWithLines = ({ kernels }: Report): Kernel[] =>
  kernels
    .filter(({ lines }) => lines?.length)
    .sort((a, b) => Number(b.lines![0]!.change !== null) - Number(a.lines![0]!.change !== null));

interface KernelLine {
  readonly kernel: Kernel;
  readonly line: Line;
}

/** The first line or two of the first kernels. */
export const firstLines = (report: Report): KernelLine[] =>
  kernelsWithLines(report)
    .slice(0, KERNELS_SHOWN)
    .flatMap((kernel) =>
      kernel.lines!.slice(0, kernel.lines![0]!.change ? LINES_SHOWN : 1).map((line) => ({ kernel, line })),
    );

export function costliestLinesText(report: Report, showAll: boolean, screen: Terminal): string[] {
  const all = kernelsWithLines(report).flatMap((kernel) => kernel.lines!.map((line) => ({ kernel, line })));
  const shown = showAll ? all : firstLines(report);
  return section(
    `Costliest lines (${shown.length} of ${all.length})`,
    shown.flatMap(({ kernel, line }) => lineText(line, kernel, screen)),
    screen,
  );
}

export const LINE_COLUMNS: readonly Column<KernelLine>[] = [
  { heading: 'line', cell: ({ line }) => shortPlaceText(line) },
  { heading: 'kernel', cell: ({ kernel }) => kernel.shortName },
  { heading: 'cause', cell: ({ line }) => causeText(line) },
  { heading: 'a change', cell: ({ line, kernel }) => lineSavingText(line, kernel) },
  { heading: 'text', elastic: true, cell: ({ line }) => line.text },
];

const amountText = (amount: number, { unit }: LineChange): string => counted(amount, unit, unit);

export const LINE_CHANGE_COLUMNS: readonly Column<LineChange>[] = [
  { heading: 'status', cell: ({ status }) => status },
  { heading: 'line', cell: shortPlaceText },
  { heading: 'cause', cell: causeText },
  { heading: 'before', align: 'right', cell: (change) => (change.before ? amountText(change.before, change) : null) },
  { heading: 'after', align: 'right', cell: (change) => (change.after ? amountText(change.after, change) : null) },
  { heading: 'kernel', cell: ({ kernel }) => clipped(kernel, 20) },
  { heading: 'text', elastic: true, cell: ({ text }) => text },
];
