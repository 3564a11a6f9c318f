// CSV as people and spreadsheets save it: any separator, lines above the header, blank rows, loose column names.
import Papa from 'papaparse';
import { listed } from './format.ts';
import { InputError } from './input-error.ts';
import { type Parser, parseCount, parsedAs } from './values.ts';

const SEPARATORS = [',', ';', '\t', '|'];

export interface CsvRow {
  /** Counted from 1, as an editor shows it. */
  readonly line: number;
  readonly cells: readonly string[];
}

export interface CsvTable {
  readonly header: readonly string[];
  readonly rows: readonly CsvRow[];
  /** Whether a last row, cut inside a quoted cell, was left out. */
  readonly endsInsideCell?: boolean;
}

const splitCells = (text: string, delimiter: string): string[][] =>
  Papa.parse<string[]>(text, { delimiter, newline: '\n' }).data.map((cells) => cells.map((cell) => cell.trim()));

/** The table under the first line that `isHeader` accepts, or null. */
export function findTable(text: string, isHeader: (cells: readonly string[]) => boolean): CsvTable | null {
  const lines = text.split(/\r*\n|\r/);
  for (const [index, line] of lines.entries()) {
    for (const separator of SEPARATORS) {
      const header = line.includes(separator) ? splitCells(line, separator)[0] : undefined;
      if (!header || !isHeader(header)) continue;
      // A program's output among the rows may hold a stray quote, which would swallow the rows after it.
      const body = lines.slice(index + 1).map((row) => (/^==\w+==|^```/.test(row) ? '' : row));
      const endsInsideCell =
        (body.findLast(Boolean)?.match(/"/g)?.length ?? 0) % 2 === 1 && body.join('').split('"').length % 2 === 0;
      const rows = splitCells(
        body.slice(0, endsInsideCell ? body.findLastIndex(Boolean) : undefined).join('\n'),
        separator,
      )
        .map((cells, row) => ({ line: index + row + 2, cells }))
        .filter(
          ({ cells }) => cells.some(Boolean) && !/^#( |$)/.test(cells[0] ?? '') && cells.join() !== header.join(),
        );
      return { header, rows, endsInsideCell };
    }
  }
  return null;
}

export interface CsvRecord<Column extends string> {
  /** Undefined for an empty cell or an absent column. */
  text(column: Column): string | undefined;
  integer(column: Column): number | undefined;
  value<Value>(column: Column, parse: Parser<Value>): Value | undefined;
}

const normalName = (name: string): string => name.toLowerCase().replace(/[^a-z0-9]/g, '');

const isTotal = ({ cells }: CsvRow): boolean => cells.some((cell) => /^total:?$/i.test(cell));

/**
 * Maps each row of a user's table. `columns` gives the other names that each column may have.
 * `onNote` hears of the columns and the rows labelled Total, which are not used.
 */
export function mapRecords<Column extends string, Result>(
  text: string,
  columns: Readonly<Record<Column, readonly string[]>>,
  required: readonly NoInfer<Column>[],
  convert: (record: CsvRecord<Column>) => Result,
  onNote: (note: string) => void = () => {},
): Result[] {
  const positions = (header: readonly string[], column: Column): number[] => {
    const names = [column, ...columns[column]].map(normalName);
    return header.flatMap((cell, index) => (names.includes(normalName(cell)) ? [index] : []));
  };
  const table = findTable(text, (cells) => required.every((column) => positions(cells, column).length > 0));
  if (!table) throw new InputError(`no header row names the columns ${listed(required)}`);
  if (table.endsInsideCell) throw new InputError('its last row has an unclosed quote');
  if (table.rows.length === 0) throw new InputError('there are no rows under the header');
  const places = new Map((Object.keys(columns) as Column[]).map((name) => [name, positions(table.header, name)]));
  for (const [column, found] of places)
    if (found.length > 1) throw new InputError(`the header names the column ${column} twice`);
  const used = [...places.values()].flat();
  const unused = table.header.filter((name, index) => name && !used.includes(index)).map((name) => `"${name}"`);
  if (unused.length > 0)
    onNote(
      `not used: the ${unused.length > 1 ? 'columns' : 'column'} ${listed(unused)}. A table may have ${listed([...places.keys()])}`,
    );
  const rows = table.rows.filter((row) => {
    if (!isTotal(row)) return true;
    onNote(`not used: line ${row.line}, a total (${row.cells.filter(Boolean).join(', ')})`);
    return false;
  });
  if (rows.length === 0) throw new InputError('there are only totals under the header');

  return rows.map(({ line, cells }) => {
    const cell = (column: Column): string | undefined => cells[places.get(column)?.[0] ?? -1] || undefined;
    const value: CsvRecord<Column>['value'] = (column, parse) =>
      cell(column) ? parsedAs(column, parse, cell(column)!) : undefined;
    try {
      if (cells.slice(table.header.length).some(Boolean))
        throw new InputError('more cells than the header has; quote values that hold a comma');
      const empty = required.find((column) => !cell(column));
      if (empty) throw new InputError(`${empty} is empty`);
      return convert({ text: cell, integer: (column) => value(column, parseCount), value });
    } catch (error) {
      throw error instanceof InputError ? new InputError(`line ${line}: ${error.message}`) : error;
    }
  });
}
