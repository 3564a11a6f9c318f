// Reports and diffs for a pull request. Text from a profile is escaped, so it cannot become markup, a link or a mention.
import { byteSize, duration, percent, printable } from '../core/format.ts';
import type { Diff } from '../diff/diff.ts';
import type { Predictions } from '../result/prediction.ts';
import type { Finding, Module, Report } from '../result/report.ts';
import { BUILD_COLUMNS, changedOps, diffFacts, diffHeadline, OP_COLUMNS, OPS_SHOWN } from './diff-text.ts';
import { combinedText, heldBackSentences, nothingToChange, qualifications, savingText } from './findings-text.ts';
import { GRAPHS_TITLE, graphsSentence, graphsToShow } from './graphs-text.ts';
import {
  COLLECTIVE_COLUMNS,
  collectivesToShow,
  jobSentences,
  RANK_COLUMNS,
  ranksLegend,
  ranksToShow,
  transferLegend,
} from './job-text.ts';
import { kernelColumns, occupancyLegend } from './kernels-text.ts';
import { firstLines, LINE_CHANGE_COLUMNS, LINE_COLUMNS } from './lines-text.ts';
import { memorySentences, memoryTitle, partLabel, partsToShow } from './memory-text.ts';
import { MODULES_SHOWN, moduleColumns, moduleLabel, modulesToShow } from './modules-text.ts';
import { pathSentences, pathTitle } from './path-text.ts';
import { predictionColumns, predictionRows, predictionSentences } from './prediction-text.ts';
import { headline, KERNELS_SHOWN, stepParts, stepSentences } from './report-text.ts';
import {
  classColumns,
  classesToShow,
  partsText,
  SETTINGS_LEAD,
  servingSentences,
  servingTitle,
} from './serving-text.ts';
import { type Column, clipped } from './terminal.ts';

const LONGEST_CELL = 120;

/** An empty HTML comment keeps GitHub from turning addresses, @names and #numbers into links. */
export const escaped = (text: string): string =>
  printable(text)
    .replace(/[\\`*_[\]<>|~&$]/g, '\\$&')
    .replace(/[@#](?=\w)|:(?=\/\/)|\bwww(?=\.)/g, '$&<!-- -->');

export function markdownTable<Row>(rows: readonly Row[], columns: readonly Column<Row>[]): string {
  const line = (cells: readonly string[]): string => `| ${cells.join(' | ')} |`;
  return [
    line(columns.map(({ heading }) => heading)),
    line(columns.map(({ align }) => (align ? '--:' : '---'))),
    ...rows.map((row) => line(columns.map(({ cell }) => escaped(clipped(cell(row)?.trim() ?? '-', LONGEST_CELL))))),
  ].join('\n');
}

export const bullets = (lines: readonly string[]): string => lines.map((line) => `- ${line}`).join('\n');
export const fenced = (lines: readonly string[]): string =>
  lines.length > 0 ? ['```', ...lines.map((line) => printable(line).replaceAll('`', "'")), '```'].join('\n') : '';
export const document = (blocks: readonly (string | null | false)[]): string =>
  `${blocks.filter(Boolean).join('\n\n')}\n`;
const notes = ({ warnings }: Report | Diff | Predictions): string[] =>
  warnings.length > 0 ? ['### Notes', bullets(warnings.map(({ message }) => escaped(message)))] : [];

function findingBlocks(finding: Finding, index: number, report: Report): string[] {
  return [
    `**${index + 1}. ${escaped(finding.title)}**: ${savingText(finding, report.steps)}`,
    escaped([finding.evidence, ...qualifications(finding, report)].join(' ')),
    ...(finding.sources.length > 0 ? [`At: ${escaped(finding.sources.join('; '))}`] : []),
    fenced(finding.code),
    `Catch: ${escaped(finding.catch)}`,
  ];
}

function servingBlocks(report: Report): string[] {
  const [{ serving }, graphs] = [report, graphsToShow(report)];
  const inGraphs = graphs ? [`### ${GRAPHS_TITLE}`, escaped(graphsSentence(graphs)), fenced(graphs.howToRecord)] : [];
  if (!serving) return inGraphs;
  const shown = classesToShow(serving, false);
  const settings = serving.settings.map(({ reason, flags }) => escaped(`${reason} ${flags.join(', ')}`));
  return [
    `### ${servingTitle(serving, report)}`,
    markdownTable(shown, [...classColumns(shown), { heading: 'parts', cell: partsText }]),
    ...servingSentences(serving, report).map(escaped),
    ...(settings.length > 0 ? [SETTINGS_LEAD, bullets(settings)] : []),
    ...inGraphs,
  ];
}

function modelBlocks(report: Report): string[] {
  const { criticalPath: path, modules, memory } = report;
  // A cell loses the spaces at its start.
  const name: Column<Module> = { heading: 'module', cell: (row) => '· '.repeat(row.depth) + moduleLabel(row) };
  const parts = memory && partsToShow(memory).map(({ name: part, bytes }) => `${partLabel(part)} ${byteSize(bytes)}`);
  return [
    ...(path ? [`### ${pathTitle(path)}`, escaped(pathSentences(path).join(' '))] : []),
    ...(modules.length > 0
      ? ['### Modules', markdownTable(modulesToShow(report, MODULES_SHOWN), [name, ...moduleColumns(report)])]
      : []),
    ...(memory
      ? [`### ${memoryTitle(memory)}`, bullets([parts!.join(', '), ...memorySentences(memory).map(escaped)])]
      : []),
  ];
}

export function reportMarkdown(report: Report, label: string): string {
  const { findings, kernels, steps, job, collectives } = report;
  const parts = stepParts(report).map(([part, us]) => `${part} ${duration(us)} (${percent(us / steps.meanUs!)})`);
  const lines = firstLines(report);
  const advice =
    findings.length > 0
      ? findings.flatMap((finding, index) => findingBlocks(finding, index, report))
      : [escaped(nothingToChange(report))];
  return document([
    `## ${escaped(`${label} · ${headline(report)}`)}`,
    ...(steps.meanUs
      ? ['### What to change', ...advice, combinedText(report), ...heldBackSentences(report).map(escaped)]
      : []),
    ...(lines.length > 0 ? ['### Costliest lines', markdownTable(lines, LINE_COLUMNS)] : []),
    ...(job
      ? [
          '### Ranks',
          markdownTable(ranksToShow(job, false), RANK_COLUMNS),
          ...ranksLegend(report),
          ...jobSentences(job, report).map(escaped),
        ]
      : []),
    ...servingBlocks(report),
    ...(parts.length > 0
      ? ['### Where a step goes', bullets([parts.join(', '), ...stepSentences(report).map(escaped)])]
      : []),
    ...modelBlocks(report),
    ...(collectives.length > 0
      ? ['### Collectives', markdownTable(collectivesToShow(report, false), COLLECTIVE_COLUMNS), transferLegend(report)]
      : []),
    ...(kernels.length > 0
      ? [
          '### Kernels',
          markdownTable(kernels.slice(0, KERNELS_SHOWN), kernelColumns(kernels, true)),
          occupancyLegend(kernels.slice(0, KERNELS_SHOWN)),
        ]
      : []),
    ...notes(report),
  ]);
}

export function diffMarkdown(diff: Diff): string {
  const shown = changedOps(diff).slice(0, OPS_SHOWN);
  return document([
    `## ${diffHeadline(diff)}`,
    bullets(diffFacts(diff).flatMap(([label, value]) => (value ? `**${label}:** ${escaped(value)}` : []))),
    diff.builds.length > 0 && markdownTable(diff.builds, BUILD_COLUMNS),
    diff.lines.length > 0 && markdownTable(diff.lines, LINE_CHANGE_COLUMNS),
    shown.length > 0 && markdownTable(shown, OP_COLUMNS),
    ...notes(diff),
  ]);
}

export const predictionMarkdown = (predictions: Predictions, label: string): string =>
  document([
    `## ${escaped(label)}, recorded on the ${escaped(predictions.recorded.gpuName)}`,
    markdownTable(predictionRows(predictions), predictionColumns(predictions)),
    escaped(predictionSentences(predictions).join(' ')),
    ...notes(predictions),
  ]);
