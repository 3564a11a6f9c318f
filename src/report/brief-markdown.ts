// The brief form in words: Markdown, which reads well in a terminal, a prompt and a pull request alike.
import { counted, duration, listed, percent } from '../core/format.ts';
import type { Predictions } from '../result/prediction.ts';
import type { Finding, Kernel, Report } from '../result/report.ts';
import { fitted, leftOutOf, type Portions, shortName, shortText } from './brief.ts';
import { combinedText, nothingToChange, qualifications, savingText } from './findings-text.ts';
import { kernelColumns } from './kernels-text.ts';
import { bullets, document, escaped, fenced, markdownTable } from './markdown.ts';
import { predictionColumns, predictionRows } from './prediction-text.ts';
import { classesSentence, headline, stepParts } from './report-text.ts';
import { type Column, ifKnown } from './terminal.ts';

const PREDICTIONS_SHOWN = 8;

function findingBlocks(finding: Finding, index: number, report: Report, withRecipe: boolean): string[] {
  const { title, evidence, sources, code } = finding;
  const where = sources[0] ? [`At ${sources[0]}.`] : [];
  return [
    `**${index + 1}. ${escaped(shortText(title))}**: ${savingText(finding, report.steps)}`,
    escaped([evidence, ...qualifications(finding, report), ...where].map(shortText).join(' ')),
    ...(withRecipe ? [fenced(code), `Catch: ${escaped(finding.catch)}`] : []),
  ];
}

const briefColumns = (kernels: readonly Kernel[]): Column<Kernel>[] =>
  kernelColumns(kernels, false).map((column) => ({ ...column, cell: (row) => ifKnown(column.cell(row), shortName) }));

function leftOutSentence(report: Report, portions: Portions): string | null {
  const { findings, kernels, notes } = leftOutOf(report, portions);
  const counts = { finding: findings, kernel: kernels, note: notes };
  const parts = Object.entries(counts).flatMap(([noun, count]) => (count > 0 ? counted(count, noun) : []));
  if (portions.recipes < report.findings.length - findings) parts.unshift("some findings' lines");
  return parts.length > 0 ? `Left out: ${listed(parts)}. \`--finding N\` and \`--kernel N\` show one in full.` : null;
}

function briefBlocks(report: Report, label: string, portions: Portions): (string | null | false)[] {
  const { steps, findings } = report;
  const parts = stepParts(report).map(([part, us]) => `${part} ${duration(us)} (${percent(us / steps.meanUs!)})`);
  const [kernels, notes] = [report.kernels.slice(0, portions.kernels), report.warnings.slice(0, portions.notes)];
  return [
    `## ${escaped(`${shortName(label)} · ${shortText(headline(report))}`)}`,
    parts.length > 0 && `A step: ${parts.join(', ')}.`,
    ifKnown(classesSentence(steps), (sentence) => escaped(shortText(sentence))),
    findings.length === 0 && steps.meanUs !== null && escaped(nothingToChange(report)),
    ...findings
      .slice(0, portions.findings)
      .flatMap((finding, index) => findingBlocks(finding, index, report, index < portions.recipes)),
    combinedText(report),
    kernels.length > 0 && markdownTable(kernels, briefColumns(kernels)),
    bullets(notes.map(({ message }) => escaped(shortText(message)))),
    leftOutSentence(report, portions),
  ];
}

export function briefMarkdown(report: Report, label: string, predictions?: Predictions): string {
  const predicted =
    predictions &&
    markdownTable(predictionRows(predictions).slice(0, PREDICTIONS_SHOWN), predictionColumns(predictions));
  return fitted((portions) => document([...briefBlocks(report, label, portions), predicted ?? null]));
}
