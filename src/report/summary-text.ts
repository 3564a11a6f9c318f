// The report on one screen: the step, what limits it, the best changes, and the command to run next.
import { counted, listed, printable } from '../core/format.ts';
import { sumBy } from '../core/numbers.ts';
import type { Warning } from '../core/warnings.ts';
import type { Finding, Report } from '../result/report.ts';
import {
  catchLines,
  combinedText,
  findingHeading,
  heldBackSentences,
  nothingToChange,
  qualifications,
} from './findings-text.ts';
import { graphsLines, graphsToShow } from './graphs-text.ts';
import { jobSentences } from './job-text.ts';
import { kernelFacts, kernelTable } from './kernels-text.ts';
import { firstLines, lineText } from './lines-text.ts';
import { loopSentences } from './loop-text.ts';
import { type Growth, largestPortions } from './portions.ts';
import { classesSentence, titleLines } from './report-text.ts';
import { servingLines } from './serving-text.ts';
import { doubtsOn, stepLimit } from './step-limit.ts';
import { facts, section, type Terminal, terminal, wrapped } from './terminal.ts';

const SCREEN = { lines: 45, columns: 120 };
const BEST = 3;
const FEW_LINES = 5;
const INDENT = '   ';

type Part =
  'findings' | 'evidence' | 'code' | 'doubts' | 'notes' | 'remarks' | 'server' | 'graphs' | 'lines' | 'kernels';
type Portions = Readonly<Record<Part, number>>;

/** Doubts come first, since they say how far the rest can be trusted. */
const GROWTH: Growth<Part> = [
  ['findings', BEST],
  ['doubts', 2],
  ['code', 1],
  ['evidence', 1],
  ['remarks', 3],
  ['server', 1],
  ['code', BEST],
  ['evidence', BEST],
  ['doubts', 4],
  ['lines', 2],
  ['graphs', 1],
  ['kernels', 5],
  ['notes', 2],
  ['server', 2],
  ['kernels', 25],
];

/** What the report was made from. */
export interface Source {
  readonly label: string;
  /** As a command would name them. */
  readonly files: string;
  /** The user's command, where `record` has just run it. */
  readonly script?: string;
}

function changeLines(finding: Finding, index: number, report: Report, portions: Portions, screen: Terminal): string[] {
  const { evidence, sources, code } = finding;
  const { style } = screen;
  const showsCode = index < portions.code && (index === 0 || code.length <= FEW_LINES);
  const why = [evidence, ...(sources[0] ? [`At ${sources[0]}.`] : [])];
  return [
    ...findingHeading(finding, index, report, screen),
    // What qualifies a saving is never left out.
    ...wrapped(
      [...(index < portions.evidence ? why : []), ...qualifications(finding, report, false)].join(' '),
      screen,
      INDENT,
    ).filter((line) => line.trim()),
    ...(showsCode ? code.map((line) => `${INDENT}  ${style.cyan(printable(line))}`) : []),
    ...(showsCode && code.some((line) => /#.*\bcatch\b/.test(line)) ? catchLines(finding.catch, screen, INDENT) : []),
    ...(!showsCode && code.length > 0
      ? [style.dim(`${INDENT}--finding ${index + 1} has its ${counted(code.length, 'line')}.`)]
      : []),
  ];
}

function changesLines(report: Report, portions: Portions, screen: Terminal): string[] {
  const { findings, steps } = report;
  if (!steps.meanUs) return [];
  const heldBack = heldBackSentences(report).slice(0, portions.remarks);
  if (findings.length === 0) return wrapped([nothingToChange(report), ...heldBack].join(' '), screen, '  ');
  const shown = findings.slice(0, portions.findings);
  const more =
    findings.length > shown.length && `${counted(findings.length - shown.length, 'more change')} in --details.`;
  return [
    ...shown.flatMap((finding, index) => changeLines(finding, index, report, portions, screen)),
    ...wrapped([more, combinedText(report)].filter(Boolean).join(' '), screen).filter(Boolean),
    ...heldBack.flatMap((sentence) => wrapped(sentence, screen)),
  ];
}

function limitLines(report: Report, { remarks }: Portions, screen: Terminal): string[] {
  const limit = stepLimit(report);
  if (!limit) return [];
  const { job, steps, serving } = report;
  const others = [
    ...loopSentences(steps),
    ...(job ? jobSentences(job, report) : []),
    !serving && classesSentence(steps),
  ].filter(Boolean);
  const text = [`${limit.name}. ${limit.sentence}`, ...others.slice(0, remarks)].join(' ');
  return section('What limits it', wrapped(text, screen, '  '), screen);
}

/** Kernels are the answer only where no change to a script is. */
function kernelLines(report: Report, portions: Portions, screen: Terminal): string[] {
  const { kernels, findings, hasTimeline, serving, format, device } = report;
  if (portions.kernels === 0 || (hasTimeline && (findings.length > 0 || serving))) return [];
  if (format === 'nsight-compute' && kernels.length === 1) {
    const known = kernelFacts(kernels[0]!, device.vendor).filter(([label]) => label !== 'Name');
    return section(`Kernel 1: ${kernels[0]!.shortName.slice(0, 100)}`, facts(known, screen), screen);
  }
  const shown = kernels.slice(0, hasTimeline || findings.length > 0 ? Math.min(5, portions.kernels) : portions.kernels);
  const heading = `Kernels${hasTimeline ? ', per step' : ''} (${shown.length} of ${kernels.length})`;
  return section(heading, shown.length > 0 ? kernelTable(shown, screen) : [], screen);
}

function notesShown({ warnings }: Report, portions: Portions): Warning[] {
  const doubts = doubtsOn(warnings);
  const others = warnings.filter((warning) => !doubts.includes(warning));
  return [...doubts.slice(0, portions.doubts), ...others.slice(0, portions.notes)];
}

/** The one command, and what it is for. */
function nextStep(report: Report, { files, script }: Source): [command: string, purpose: string] {
  const { findings, format, serving, floors, kernels } = report;
  const isScript = format === 'pytorch' && !serving;
  const automatic = findings.slice(0, BEST).flatMap(({ action }, index) => (action ? String(index + 1) : []));
  if (isScript && findings[0]?.action)
    return [
      `optimize -- ${script ?? 'python train.py'}`,
      `It tries ${listed(automatic)} on your unedited script, and keeps what is faster and gives the same numbers.`,
    ];
  if (findings.length > 0)
    return [`analyze ${files} --finding 1`, 'It shows the first change in full, with its catch.'];
  if (isScript && !script && (floors.coverage ?? 0) < 0.5)
    return ['record -- python train.py', `It records your unedited script, with all that an analysis needs.`];
  if (serving || kernels.length === 0) return [`analyze ${files} --details`, 'It shows all that the profile holds.'];
  return [`analyze ${files} --kernel 1`, 'It shows the first kernel in full.'];
}

function nextLines(report: Report, source: Source, hiddenNotes: number, screen: Terminal): string[] {
  const [command, purpose] = nextStep(report, source);
  const rest = [
    report.findings.length > 0 && "each change's catch",
    'the tables',
    hiddenNotes > 0 && counted(hiddenNotes, 'more note'),
  ];
  const more = `analyze --details adds ${listed(rest.filter((each) => each !== false))}; --html report.html writes a page.`;
  return section(
    'Next',
    [
      `  ${screen.style.cyan(printable(`warpsight ${command}`))}`,
      ...wrapped(purpose, screen, '  '),
      ...wrapped(more, screen, '  ').map(screen.style.dim),
    ],
    screen,
  );
}

function summaryLines(report: Report, source: Source, portions: Portions, screen: Terminal): string[] {
  const lacksShapes = portions.graphs > 0 && graphsToShow(report)?.noShapesReason;
  const notes = notesShown(report, portions);
  const lines = firstLines(report).slice(0, portions.lines);
  return [
    ...titleLines(report, source.label, screen),
    ...limitLines(report, portions, screen),
    ...section('What to change', changesLines(report, portions, screen), screen),
    ...section(
      'Costliest lines',
      lines.flatMap(({ kernel, line }) => lineText(line, kernel, screen)),
      screen,
    ),
    ...(portions.server > 0 ? servingLines(report, portions.server > 1 ? 'usual' : 'least', screen) : []),
    ...(lacksShapes ? graphsLines(report, screen) : []),
    ...kernelLines(report, portions, screen),
    ...section(
      'Notes',
      notes.flatMap(({ message }) => wrapped(message, screen, '  - ')),
      screen,
    ),
    ...nextLines(report, source, report.warnings.length - notes.length, screen),
  ];
}

/** What is shown does not depend on the terminal's width, so that two people who run one command see the same. */
export function summaryText(report: Report, source: Source, screen: Terminal): string[] {
  const plain = terminal(SCREEN.columns, false);
  const rowsOf = (line: string): number => Math.max(1, Math.ceil(line.length / SCREEN.columns));
  const fits = (portions: Portions): boolean =>
    sumBy(summaryLines(report, source, portions, plain), rowsOf) <= SCREEN.lines;
  return summaryLines(report, source, largestPortions(GROWTH, fits), screen);
}
