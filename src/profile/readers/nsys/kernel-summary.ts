// The kernel summary of `nsys stats`, as CSV or as a table, alone or among other reports. It has no launch shapes or GPU.
import { maxBy } from '../../../core/collections.ts';
import { type CsvTable, findTable } from '../../../core/csv.ts';
import { InputError } from '../../../core/input-error.ts';
import { numberParserFor } from '../../../core/locale-numbers.ts';
import { sumBy } from '../../../core/numbers.ts';
import { ProfileBuilder } from '../../builder.ts';
import type { KernelRecord } from '../../kernel-record.ts';
import type { Profile } from '../../profile.ts';
import { linesOf, ruledCells, ruledColumns } from '../text/ruled-table.ts';
import { nanosecondsPer } from '../units.ts';

const COLUMNS = {
  total: /^total[ _]time/i,
  launches: /^instances$/i,
  name: /^(kernel[ _])?name$/i,
  percent: /^time[ _]?\(%\)$/i,
};

/** The other summaries count calls, or name ranges and operations. */
const isKernelHeader = (cells: readonly string[]): boolean =>
  [COLUMNS.total, COLUMNS.launches, COLUMNS.name].every((pattern) => cells.some((cell) => pattern.test(cell)));

function ruledTable(text: string): CsvTable | null {
  const lines = linesOf(text);
  for (const [index, line] of lines.entries()) {
    const columns = ruledColumns(line);
    const header = columns && ruledCells(lines[index - 1] ?? '', columns);
    if (!header || !isKernelHeader(header)) continue;
    // Blank lines may stand among the rows, each of which begins with its share.
    const end = lines.findIndex((row, at) => at > index && lines[at - 1]!.trim() === '' && /^\s*[^\s\d]/.test(row));
    return {
      header,
      rows: lines
        .slice(index + 1, end < 0 ? undefined : end)
        .map((row, at) => ({ line: index + at + 2, cells: ruledCells(row, columns) })),
    };
  }
  return null;
}

/** The largest row's share implies a total, to within the share's rounding. */
function lacksRows(records: readonly KernelRecord[], percents: readonly number[]): boolean {
  const place = maxBy(records.keys(), (index) => records[index]!.totalUs!)!;
  const rounding = percents.every(Number.isInteger) ? 1 : 0.1;
  return (100 * records[place]!.totalUs!) / sumBy(records, ({ totalUs }) => totalUs!) > percents[place]! + rounding;
}

export function readKernelSummary(text: string): Profile | null {
  const table = /total[ _]time/i.test(text) ? (ruledTable(text) ?? findTable(text, isKernelHeader)) : null;
  if (!table) return null;
  const at = (column: keyof typeof COLUMNS): number => table.header.findIndex((cell) => COLUMNS[column].test(cell));
  const unitNs = nanosecondsPer(/\((.*)\)/.exec(table.header[at('total')]!)?.[1] ?? 'ns');
  if (Number.isNaN(unitNs)) throw new InputError(`the unit of "${table.header[at('total')]}" is not known`);
  const nextReport = table.rows.findIndex(
    ({ cells }) => /^(Processing|Generating|\*\*)/.test(cells[0]!) || cells.some((cell) => COLUMNS.total.test(cell)),
  );
  const rows = table.rows
    .slice(0, nextReport < 0 ? undefined : nextReport)
    .filter(({ cells }) => cells.filter(Boolean).length > 1);
  const parse = numberParserFor(rows.flatMap(({ cells }) => cells));

  const records = rows.map(({ line, cells }): KernelRecord => {
    const [total, launches, name] = [
      parse(cells[at('total')] ?? ''),
      parse(cells[at('launches')] ?? ''),
      cells[at('name')],
    ];
    if (!(total >= 0 && Number.isInteger(launches) && launches > 0 && name))
      throw new InputError(`line ${line} lacks a kernel's total time, instances or name`);
    return { name, device: 0, config: null, launches, totalUs: (total * unitNs) / 1000, counters: null, build: null };
  });
  if (records.length === 0) throw new InputError('its kernel summary has no rows');
  const builder = new ProfileBuilder();
  const percents = rows.map(({ cells }) => parse(cells[at('percent')] ?? ''));
  if (table.endsInsideCell || lacksRows(records, percents))
    builder.warn('cut-short', 'The summary is incomplete: its shares do not add up to 100%.');
  return builder.finish({ format: 'nsight-systems-summary', vendor: 'nvidia', records });
}
