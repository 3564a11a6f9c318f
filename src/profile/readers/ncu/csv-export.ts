// Nsight Compute's CSV: the raw page (a row for each launch), the details page (a row for each metric or rule),
// and the GUI's export (a column for each launch, units in brackets). Host and process columns are never read.
import { type CsvTable, findTable } from '../../../core/csv.ts';
import { ProfileBuilder } from '../../builder.ts';
import type { Profile } from '../../profile.ts';
import { DEVICE_NAME } from './metrics.ts';
import { type NcuResult, ncuProfile, newResult, PrintedMetrics, parseExtent } from './results.ts';

const NAME_COLUMNS = ['kernel name', 'demangled name', 'function name'];

const splitUnit = (heading: string): [label: string, unit: string] => {
  const [, label, unit] = /^(.*?)\s*\[([^\]]*)\]$/.exec(heading) ?? [];
  return [label ?? heading, unit ?? ''];
};
const keyOf = (heading: string): string =>
  splitUnit(heading)[0]
    .toLowerCase()
    .replace(/[\s_]+/g, ' ');

type Lookup = (cells: readonly string[], ...names: string[]) => string | undefined;

function columnLookup(header: readonly string[]): Lookup {
  const keys = header.map(keyOf);
  const places = new Map(keys.map((key) => [key, keys.indexOf(key)]));
  return (cells, ...names) => names.map((name) => cells[places.get(name) ?? -1]).find(Boolean);
}

function resultOf(cells: readonly string[], cell: Lookup): NcuResult {
  const wholeNumber = (text = ''): number | null => (/^\d+$/.test(text) ? Number(text) : null);
  // A spreadsheet turns 9.0 into 9 or 9,0.
  const capability = Number(cell(cells, 'cc')?.replace(',', '.'));
  return {
    ...newResult(cell(cells, ...NAME_COLUMNS)!),
    grid: parseExtent(cell(cells, 'grid size')),
    block: parseExtent(cell(cells, 'block size')),
    device: wholeNumber(cell(cells, 'device')),
    deviceName: cell(cells, 'device name', keyOf(DEVICE_NAME)) ?? null,
    computeCapability: capability ? capability.toFixed(1) : null,
    launches: wholeNumber(cell(cells, 'invocations')?.replace(/\D/g, '')) ?? 1,
  };
}

function readDetails({ header, rows }: CsvTable, metrics: PrintedMetrics): NcuResult[] {
  const cell = columnLookup(header);
  const results: NcuResult[] = [];
  const open = new Map<string, { result: NcuResult; labels: Set<string> }>();
  for (const { cells } of rows) {
    const label = cell(cells, 'metric name');
    const rule = cell(cells, 'rule description');
    if (!cell(cells, ...NAME_COLUMNS) || !(label || rule)) continue;
    const key = ['id', 'process id', 'kernel name', 'grid size', 'block size', 'device']
      .map((name) => cell(cells, name))
      .join('\n');
    const unit = cell(cells, 'metric unit') ?? '';
    // Two runs in one file number their launches alike.
    if (!open.has(key) || (label === 'Duration' && open.get(key)!.labels.has(label))) {
      open.set(key, { result: resultOf(cells, cell), labels: new Set() });
      results.push(open.get(key)!.result);
    }
    const { result, labels } = open.get(key)!;
    if (label) metrics.add(result, label, unit, cell(cells, 'metric value', 'average') ?? '');
    labels.add(label ?? '');
    if (rule) result.ruleText += ` ${rule}`;
  }
  return results;
}

function readRaw({ header, rows }: CsvTable, metrics: PrintedMetrics, builder: ProfileBuilder): NcuResult[] {
  const cell = columnLookup(header);
  const columns = header.map(splitUnit);
  let units = columns.map(([, unit]) => unit);
  let cut = 0;
  const results = rows.flatMap(({ cells }) => {
    const isNamed = Boolean(cell(cells, ...NAME_COLUMNS));
    if (!isNamed && !cell(cells, 'id') && cells.length > header.length / 2) units = [...cells];
    // A line of program output has no cells to speak of, and a row cut short lacks its last.
    if (!isNamed || cells.length < 3) return [];
    if (cells.length < header.length) cut++;
    const result = resultOf(cells, cell);
    for (const [index, [label]] of columns
      .slice(0, cells.length < header.length ? cells.length - 1 : undefined)
      .entries())
      if (!parseExtent(cells[index])) metrics.add(result, label, units[index] ?? '', cells[index]!);
    return result;
  });
  builder.warnOf(cut, 'row', 'cut-short', 'with fewer cells than the header: the file may be cut short.');
  return results;
}

function transposed(text: string): CsvTable | null {
  if (!/^"?(Function|Demangled) Name"?[,;\t]/m.test(text)) return null;
  const table = findTable(text, (cells) => cells[0] === 'ID' && /^\d+$/.test(cells[1] ?? ''));
  if (!table) return null;
  const lines = [table.header, ...table.rows.map(({ cells }) => cells)];
  const column = (index: number): string[] => lines.map((cells) => cells[index] ?? '');
  return {
    header: column(0),
    rows: table.header.flatMap((id, index) => (index > 0 && id ? { line: 1, cells: column(index) } : [])),
  };
}

/** A row begins with its launch's number, and reaches at least to a metric's value or to the kernel's name. */
function endsInsideRow({ header, rows }: CsvTable): boolean {
  const keys = header.map(keyOf);
  const needed = keys.findLastIndex((key) => key === 'metric value' || NAME_COLUMNS.includes(key));
  const cells = rows.at(-1)?.cells ?? [];
  return keys[0] === 'id' && /^\d+$/.test(cells[0] ?? '') && cells.findLastIndex(Boolean) < needed;
}

export function readNcuCsv(text: string): Profile | null {
  if (!/(kernel|function|demangled)[ _]name/i.test(text)) return null;
  const isHeader = (cells: readonly string[]): boolean =>
    cells.some((heading) => NAME_COLUMNS.includes(keyOf(heading))) &&
    cells.some((heading) => keyOf(heading) === 'metric name' || /^\w+__\w+|^Duration \[/.test(heading));
  const table = transposed(text) ?? findTable(text, isHeader);
  if (!table) return null;
  const builder = new ProfileBuilder();
  const metrics = new PrintedMetrics();
  const results = table.header.map(keyOf).includes('metric name')
    ? readDetails(table, metrics)
    : readRaw(table, metrics, builder);
  if (table.endsInsideCell)
    builder.warn('cut-short', 'The file ends inside a cell, so it is cut short. Its last row was left out.');
  else if (endsInsideRow(table)) builder.warn('cut-short', 'The file ends inside a row, so it is cut short.');
  metrics.parse();
  return ncuProfile(builder, results);
}
