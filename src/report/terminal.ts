// Laying out text for a terminal. Every helper here makes its text printable, since most of it comes from a file.
import cliTruncate from 'cli-truncate';
import colors from 'picocolors';
import stringWidth from 'string-width';
import wrapAnsi from 'wrap-ansi';
import { maxBy } from '../core/collections.ts';
import { printable } from '../core/format.ts';

export interface Terminal {
  readonly columns: number;
  readonly style: ReturnType<typeof colors.createColors>;
}

export const terminal = (columns: number, colored: boolean): Terminal => ({
  columns,
  style: colors.createColors(colored),
});

const widthOf = (text: string): number => (/^[ -~×…·→]*$/.test(text) ? text.length : stringWidth(text));

/** A name can have megabytes, so it is cut roughly before it is measured. */
export function clipped(text: string, width: number): string {
  const clean = printable(text.slice(0, 16 * width));
  return widthOf(clean) <= width ? clean : cliTruncate(clean, width);
}

export function wrapped(
  text: string,
  { columns }: Terminal,
  firstPrefix = '',
  prefix = ' '.repeat(firstPrefix.length),
): string[] {
  const lines = wrapAnsi(printable(text), columns - prefix.length).split('\n');
  return lines.map((line, index) => (index === 0 ? firstPrefix : prefix) + line);
}

export interface Column<Row> {
  readonly heading: string;
  readonly cell: (row: Row) => string | null;
  readonly align?: 'right';
  /** What to sort by, where that is not the cell's text. */
  readonly value?: (row: Row) => number | null;
  /** Gives way when the table is too wide for the terminal. */
  readonly elastic?: boolean;
  /** Gives way too, but goes on in further lines and is never cut. For a reason or any other sentence. */
  readonly wraps?: boolean;
}

export const rightColumn = <Row>(heading: string, cell: Column<Row>['cell']): Column<Row> => ({
  heading,
  align: 'right',
  cell,
});

export const figureColumn = <Row>(
  heading: string,
  value: (row: Row) => number | null,
  format: (value: number) => string,
): Column<Row> => ({ ...rightColumn(heading, (row: Row) => ifKnown(value(row), format)), value });

const NARROWEST = { elastic: 12, wrapping: 24 };

/** An unknown cell shows as a dash. */
export function table<Row>(
  rows: readonly Row[],
  columns: readonly Column<Row>[],
  { columns: available, style }: Terminal,
): string[] {
  const cells = [
    columns.map(({ heading }) => heading),
    ...rows.map((row) => columns.map(({ cell, wraps }) => clipped(cell(row) ?? '-', wraps ? 2000 : 200))),
  ];
  const widths = columns.map((_, index) => cells.reduce((widest, row) => Math.max(widest, widthOf(row[index]!)), 0));
  const narrowest = columns.map(({ elastic, wraps }) =>
    wraps ? NARROWEST.wrapping : elastic ? NARROWEST.elastic : Infinity,
  );
  for (let excess = widths.reduce((total, width) => total + width + 2, 0) - available; excess > 0; excess--) {
    const widest = maxBy(
      [...widths.keys()].filter((index) => widths[index]! > narrowest[index]!),
      (index) => widths[index]!,
    );
    if (widest === undefined) break;
    widths[widest]!--;
  }
  return cells.flatMap((row, rowIndex) => {
    const cellLines = row.map((cell, index) =>
      columns[index]!.wraps
        ? wrapAnsi(cell, widths[index]!, { hard: true }).split('\n')
        : [clipped(cell, widths[index]!)],
    );
    return Array.from({ length: Math.max(...cellLines.map(({ length }) => length)) }, (_, lineIndex) => {
      const padded = cellLines.map(({ [lineIndex]: text = '' }, index) => {
        const padding = ' '.repeat(Math.max(0, widths[index]! - widthOf(text)));
        return columns[index]!.align ? padding + text : text + padding;
      });
      const line = `  ${padded.join('  ')}`.trimEnd();
      return rowIndex === 0 ? style.dim(line) : line;
    });
  });
}

export type Fact = readonly [label: string, value: string | null | false | undefined];

/** Labelled lines; those with no value are left out. */
export function facts(entries: readonly Fact[], screen: Terminal): string[] {
  const known = entries.filter(([, value]) => value);
  const width = Math.max(...known.map(([label]) => label.length));
  return known.flatMap(([label, value]) => wrapped(value as string, screen, `  ${label.padEnd(width)}  `));
}

export const section = (heading: string, lines: readonly string[], { style }: Terminal): string[] =>
  lines.length > 0 ? ['', style.bold(printable(heading)), ...lines] : [];

/** Formats a figure that may be unknown. */
export const ifKnown = <Value>(value: Value | null | undefined, format: (value: Value) => string): string | null =>
  value === null || value === undefined ? null : format(value);
