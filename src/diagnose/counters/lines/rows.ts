// The lines that a report shows of a kernel: the costliest causes, and the listing around them.
import { groupBy } from '../../../core/collections.ts';
import type { SourcePlace } from '../../../profile/kernel-code.ts';
import { isPythonPath } from '../../../recognize/source.ts';
import type { Line, Listing } from '../../../result/lines-schema.ts';
import type { Fault } from '../fault.ts';
import { faultOfCause } from '../faults.ts';
import type { Readings } from '../readings.ts';
import type { CounterVerdict } from '../verdict.ts';
import type { Blame, Blamed } from './blame.ts';

/** The saving is a share here, since a trace that these are joined to has times of its own. */
export type LineRow = Omit<Line, 'savingUs'> & { readonly savingShare: number | null };

const MOST_FAULTY_LINES = 12;
const MOST_WORKING_LINES = 3;
/** A line is shown from this share of the load of its cause's costliest line, or of the line with most work. */
const LEAST_LOAD = { fault: 0.1, work: 0.3 };
const MOST_LISTED_LINES = 300;
const CONTEXT_LINES = 2;
const LONGEST_TEXT = 240;

function textAt({ file, line }: SourcePlace): string | null {
  const text = file.lines.get(line)?.trimEnd();
  return text && text.length > LONGEST_TEXT
    ? `${text.slice(0, LONGEST_TEXT - 1).replace(/\p{Surrogate}$/u, '')}…`
    : (text ?? null);
}

function rowOf(cost: Blamed, fault: Fault | null, savingShare: number | null): LineRow {
  const { at, cause, evidence, amount, unit } = cost;
  const usual = fault && ((isPythonPath(at.file.path) && fault.inTriton) || fault.experiment);
  return {
    file: at.file.path,
    line: at.line,
    text: textAt(at)?.trimStart() ?? null,
    cause,
    evidence,
    change: fault && (cost.change ?? usual),
    amount: Math.round(amount),
    unit,
    savingShare,
  };
}

const notable = (costs: readonly Blamed[], least = LEAST_LOAD.fault): Blamed[] =>
  costs.filter(({ load }) => load >= least * costs[0]!.load);

/**
 * The lines of the kernel's fault share its saving. Other faults follow with none, since they hide behind the first.
 * Where the counters show a kernel at a ceiling, no line is a fault, and its lines of most work are given instead.
 */
export function lineRows(blame: Blame, verdict: CounterVerdict | null, readings: Readings | null): LineRow[] {
  const main = verdict?.fault?.cause;
  const others = verdict && !verdict.fault ? [] : blame.materialFaults.filter((cause) => cause !== main);
  const mainLoad = main ? blame.loadOf(main) : 0;
  const faulty = [
    ...notable(main ? blame.costsOf(main) : []).map((cost) =>
      rowOf(cost, verdict!.fault, verdict!.savingShare && (verdict!.savingShare * cost.load) / mainLoad),
    ),
    ...others.flatMap((cause) =>
      notable(blame.costsOf(cause)).map((cost) => rowOf(cost, faultOfCause(cause, readings), null)),
    ),
  ];
  return faulty.length > 0
    ? faulty.slice(0, MOST_FAULTY_LINES)
    : notable(blame.work, LEAST_LOAD.work)
        .slice(0, MOST_WORKING_LINES)
        .map((cost) => rowOf(cost, null, null));
}

/** The lines that have instructions, with a few around each. Of a long kernel, the blamed and the busiest. */
export function listingOf({ lines, totals }: Blame, rows: readonly LineRow[]): Listing[] {
  const blamed = new Set(rows.map(({ file, line }) => `${line} ${file}`));
  const weighed = lines
    .filter((at) => textAt(at) !== null)
    .map((at) => ({
      at,
      isBlamed: blamed.has(`${at.line} ${at.file.path}`),
      instructionShare: at.totals.instructions / totals.instructions,
      sampleShare: totals.samples > 0 ? at.totals.samples / totals.samples : 0,
    }));
  const weightOf = ({ isBlamed, instructionShare, sampleShare }: (typeof weighed)[number]): number =>
    2 * Number(isBlamed) + instructionShare + sampleShare;
  const kept = weighed.sort((a, b) => weightOf(b) - weightOf(a)).slice(0, MOST_LISTED_LINES);
  return [...groupBy(kept, ({ at }) => at.file)].map(([file, own]) => {
    const byLine = new Map(own.map((each) => [each.at.line, each]));
    const [first, last] = [Math.min(...byLine.keys()), Math.max(...byLine.keys())];
    const around = own.flatMap(({ at }) =>
      Array.from({ length: 2 * CONTEXT_LINES + 1 }, (_, index) => at.line + index - CONTEXT_LINES),
    );
    const numbers = [...new Set(around)].filter((line) => line >= first && line <= last && file.lines.has(line));
    return {
      file: file.path,
      lines: numbers
        .sort((a, b) => a - b)
        .map((line) => ({
          line,
          text: textAt({ file, line })!,
          instructionShare: byLine.get(line)?.instructionShare ?? 0,
          sampleShare: byLine.get(line)?.sampleShare ?? 0,
        })),
    };
  });
}
