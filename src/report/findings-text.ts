import { duration, listed, percent, printable } from '../core/format.ts';
import type { Finding, Range, Report, Savings } from '../diagnose/report.ts';
import { type Terminal, wrapped } from './terminal.ts';

const FINDINGS_IN_FULL = 3;

export function rangeText({ low, expected, high }: Range): string {
  const [from, to] = [duration(low), duration(high)];
  const unit = to.slice(to.indexOf(' '));
  return `${duration(expected)} a step (${from.endsWith(unit) ? from.slice(0, -unit.length) : from} to ${to})`;
}

export function savingText({ stepSavingUs }: Savings, stepUs: number | null): string {
  if (!stepSavingUs || !stepUs) return 'saving not known';
  const share = stepSavingUs.expected / stepUs;
  return share < 0.001 ? 'saves no wall time yet' : `saves ${rangeText(stepSavingUs)}, ${percent(share)}`;
}

/** What qualifies a finding's saving, as sentences. */
export function qualifications(finding: Finding, all: readonly Finding[]): string[] {
  const others = finding.overlaps.map((fix) => String(1 + all.findIndex((other) => other.fix === fix)));
  return [
    ...(finding.cappedBy && finding.gpuSavingUs
      ? [
          `It frees ${duration(finding.gpuSavingUs.expected)} of GPU time, but the step is capped by ${finding.cappedBy}.`,
        ]
      : []),
    ...(others.length > 0 ? [`Overlaps with ${listed(others)}.`] : []),
  ];
}

function findingLines(finding: Finding, index: number, report: Report, inFull: boolean, screen: Terminal): string[] {
  const { style } = screen;
  const indent = '   ';
  const title = `${index + 1}. ${printable(finding.title)}`;
  const saving = savingText(finding, report.steps.meanUs);
  const room = screen.columns - title.length - saving.length;
  const heading =
    room >= 2
      ? [style.bold(title) + ' '.repeat(room) + style.green(saving)]
      : [style.bold(title), indent + style.green(saving)];
  if (!inFull) return heading;
  return [
    ...heading,
    ...wrapped([finding.evidence, ...qualifications(finding, report.findings)].join(' '), screen, indent),
    ...(finding.sources.length > 0 ? wrapped(finding.sources.slice(0, 3).join('; '), screen, `${indent}At: `) : []),
    ...finding.code.map((line) => `${indent}  ${style.cyan(printable(line))}`),
    ...wrapped(`Catch: ${finding.catch}`, screen, indent).map(style.dim),
  ];
}

export function nothingToChange({ device, floors }: Report): string {
  if (!device.gpu || (floors.coverage ?? 0) < 0.5)
    return 'No change was found, but the profile shows too little to rule one out; see the notes.';
  return `Nothing worth changing: no known change wins over 2%. The kernels' floors are ${percent(floors.shareOfTime!)} of their time.`;
}

export function findingsText(report: Report, showAll: boolean, screen: Terminal): string[] {
  const { findings, combined } = report;
  if (findings.length === 0) return wrapped(nothingToChange(report), screen, '  ');
  return [
    ...findings.flatMap((finding, index) =>
      findingLines(finding, index, report, showAll || index < FINDINGS_IN_FULL, screen),
    ),
    ...(combined ? [`Together, with nothing counted twice: ${savingText(combined, report.steps.meanUs)}.`] : []),
  ];
}
