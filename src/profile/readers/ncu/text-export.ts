// What `ncu` prints by default: a heading for each launch, then tables of metrics and the text of rules.
import { ProfileBuilder } from '../../builder.ts';
import type { Profile } from '../../profile.ts';
import { linesOf, ruledCells, ruledColumns } from '../text/ruled-table.ts';
import { DEVICE_NAME } from './metrics.ts';
import { type NcuResult, ncuProfile, newResult, PrintedMetrics, parseExtent } from './results.ts';

// Before 2022 a date stood where the grid and block do.
const HEADING_TAIL = /(?: (\([\d, ]+\))x(\([\d, ]+\))|, \d{4}-\w{3}-\d\d [\d:]+), ((?:Context|Device) \d+.*)$/;

function resultOfHeading(line: string): NcuResult | null {
  const match = line.includes(', Context ') || line.includes(', Device ') ? HEADING_TAIL.exec(line.trimEnd()) : null;
  if (!match) return null;
  const field = (name: string): string | undefined => new RegExp(`${name} ([\\d.]+)`).exec(match[3]!)?.[1];
  return {
    ...newResult(line.slice(0, match.index).trim()),
    grid: parseExtent(match[1]),
    block: parseExtent(match[2]),
    device: field('Device') ? Number(field('Device')) : null,
    computeCapability: field('CC') ?? null,
    launches: Number(field('Invocations') ?? 1),
  };
}

/** Whole output ends with a line break, or if pasted, with a table's closing rule or a sentence. Only ncu indents. */
function endsMidway(lines: readonly string[], isInTable: boolean): boolean {
  const last = lines.at(-1)!;
  if (/^ +-[- ]*$/.test(last)) return last.trimEnd() !== lines.slice(0, -1).findLast(ruledColumns)?.trimEnd();
  return last !== '' && (isInTable || (last.startsWith(' ') && !/\.\s*$/.test(last)));
}

export function readNcuText(text: string): Profile | null {
  if (!/, (Context \d+, Stream|Device \d+, CC) /.test(text)) return null;
  const builder = new ProfileBuilder();
  const metrics = new PrintedMetrics();
  const results: NcuResult[] = [];
  const lines = linesOf(text);
  let columns: number[] | null = null;
  for (const [index, line] of lines.entries()) {
    const started = resultOfHeading(line);
    if (started) results.push(started);
    const result = results.at(-1);
    const rule = ruledColumns(line);
    if (rule || started || /^\s*($|Section:|(OPT|INF|WRN|ERR) )/.test(line)) columns = rule;
    if (!result || rule || started) continue;
    if (!columns) result.ruleText += ` ${line}`;
    else if (index < lines.length - 1) {
      // A summary has minimum, maximum and average.
      const cells = ruledCells(line, columns);
      if (cells[0] === DEVICE_NAME) result.deviceName = cells.at(-1)!;
      metrics.add(result, cells[0]!, cells[1]!, cells.at(-1)!);
    }
  }
  if (endsMidway(lines, columns !== null))
    builder.warn('cut-short', 'The text ends inside a table or a line, so it is cut short.');
  metrics.parse();
  return results.length > 0 ? ncuProfile(builder, results) : null;
}
