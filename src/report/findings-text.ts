import { maxBy } from '../core/collections.ts';
import { duration, listed, percent, printable } from '../core/format.ts';
import { sumBy } from '../core/numbers.ts';
import { castDoubtOn } from '../core/warnings.ts';
import type { Finding, Range, Report, Savings } from '../result/report.ts';
import { shownStepSaving, shownStepUs } from '../result/savings.ts';
import { limitText } from './limit-text.ts';
import { type Terminal, wrapped } from './terminal.ts';

/** Where the floors come to less than this share of the kernels' time, the report says that there is room. */
const NEAR_LIMIT_SHARE = 0.5;
/** A step's saving that is this many times the GPU's gets a sentence on where the rest comes from. */
const UNEXPLAINED_RATIO = 1.15;

const shownSavingUs = (savings: Savings): number => shownStepSaving(savings)?.expected ?? 0;
const gpuSavingUs = (savings: Savings): number => savings.gpuSavingUs?.expected ?? 0;

export function rangeText({ low, expected, high }: Range, per = ' a step'): string {
  const [from, to] = [duration(low), duration(high)];
  const unit = to.slice(to.indexOf(' '));
  return `${duration(expected)}${per} (${from.endsWith(unit) ? from.slice(0, -unit.length) : from} to ${to})`;
}

/** No change saves all of a step, so none is rounded to that. */
export const savedShareText = (share: number): string => (share >= 0.995 ? 'over 99%' : percent(share));

/** Without the profiler, where that is known or estimated. */
export function savingText(savings: Savings & Partial<Pick<Finding, 'perSample'>>, steps: Report['steps']): string {
  const [saving, stepUs] = [shownStepSaving(savings), shownStepUs(savings, steps)];
  if (!saving && savings.gpuSavingUs?.expected === 0) return 'saves no GPU time';
  if (!saving && savings.gpuSavingUs) return `saves ${rangeText(savings.gpuSavingUs, '')} of GPU time`;
  if (!saving || !stepUs) return 'saving not known';
  const share = saving.expected / stepUs;
  if (savings.perSample) return `saves ${percent(share)} of the time for each token or sample`;
  if (share >= 0.001) return `saves ${rangeText(saving)}, ${savedShareText(share)}`;
  const frees = gpuSavingUs(savings) > 0 ? `frees ${duration(gpuSavingUs(savings))} of GPU time, but ` : '';
  return (
    frees + (share < -0.005 ? `slows the step by ${duration(-saving.expected)} for now` : 'saves no wall time yet')
  );
}

/** What qualifies a finding's saving, as sentences. Those that only explain it come with `inFull`. */
export function qualifications(finding: Finding, { findings: all, job, steps }: Report, inFull = true): string[] {
  const { paysWith } = finding;
  const partner = 1 + all.findIndex(({ fix }) => fix === paysWith?.fix);
  const others = finding.overlaps
    .map((fix) => 1 + all.findIndex((other) => other.fix === fix))
    .sort((a, b) => a - b)
    .map(String);
  return [
    ...(finding.cappedBy && finding.gpuSavingUs
      ? [
          `${gpuSavingUs(finding) > 0 ? `It frees ${duration(gpuSavingUs(finding))} of GPU time, but the` : 'The'} step is capped by ${finding.cappedBy}.`,
        ]
      : []),
    ...(paysWith && partner > 0
      ? [
          `Make it together with ${partner}: the two save ${rangeText(paysWith.savingUs)}, ${savedShareText(paysWith.savingUs.expected / shownStepUs(finding, steps)!)}.`,
        ]
      : []),
    // A job's GPU saving is the average rank's, and its step saving the slowest's.
    ...(inFull &&
    !finding.perSample &&
    !job &&
    gpuSavingUs(finding) > 0 &&
    shownSavingUs(finding) > UNEXPLAINED_RATIO * gpuSavingUs(finding)
      ? [
          `Of the saving, ${duration(gpuSavingUs(finding))} is GPU time; the rest is host time, in which the GPU now idles.`,
        ]
      : []),
    ...(inFull && others.length > 0 ? [`Overlaps with ${listed(others)}.`] : []),
  ];
}

export function findingHeading(finding: Finding, index: number, { steps }: Report, screen: Terminal): string[] {
  const { style } = screen;
  const title = `${index + 1}. ${printable(finding.title)}`;
  const saving = savingText(finding, steps);
  const room = screen.columns - title.length - saving.length;
  return room >= 2
    ? [style.bold(title) + ' '.repeat(room) + style.green(saving)]
    : [style.bold(title), `   ${style.green(saving)}`];
}

export const catchLines = (text: string, screen: Terminal, indent: string): string[] =>
  wrapped(`Catch: ${text}`, screen, indent).map(screen.style.dim);

export function findingLines(finding: Finding, index: number, report: Report, screen: Terminal): string[] {
  const { style } = screen;
  const indent = '   ';
  return [
    ...findingHeading(finding, index, report, screen),
    ...wrapped([finding.evidence, ...qualifications(finding, report)].join(' '), screen, indent),
    ...(finding.sources.length > 0 ? wrapped(finding.sources.slice(0, 3).join('; '), screen, `${indent}At: `) : []),
    ...finding.code.map((line) => `${indent}  ${style.cyan(printable(line))}`),
    ...catchLines(finding.catch, screen, indent),
  ];
}

export function nothingToChange(report: Report): string {
  const { device, floors, steps, kernels, warnings, serving } = report;
  if (castDoubtOn(warnings, 'advice')) return 'No change is advised; see the notes.';
  if (report.heldBack.length > 0) return 'No change surely wins while the host is the limit.';
  if (kernels.some(({ savingUs }) => savingUs)) return 'Some kernels below can be faster, but none by 2% of a step.';
  if (kernels.length > 0 && kernels.every(({ counters }) => counters?.detailed))
    return 'The counters show no fault. Each kernel has its limit and its next experiment.';
  if (serving?.settings.length)
    return "No change could be priced from this trace. Some settings bear on the server's largest parts.";
  const idleShare = steps.mean ? steps.mean.idleUs / steps.mean.durationUs : 0;
  if (idleShare > 0.3)
    return `The GPU is idle for ${percent(idleShare)} of the time, for a cause that no known change removes.`;
  if (!device.gpu || (floors.coverage ?? 0) < 0.5)
    return 'No change was found, but the profile shows too little to rule one out.';
  if (floors.shareOfTime! < NEAR_LIMIT_SHARE)
    return `No known change wins over 2%, though there is room. ${limitText(report)} Hardware counters for the costliest kernels below can tell what holds them back.`;
  return `Nothing worth changing: no known change wins over 2%. ${limitText(report)}`;
}

export function combinedText({ combined, steps, findings }: Report): string | null {
  if (!combined) return null;
  const parts = findings.filter(({ perSample }) => !perSample);
  const exceedsParts = shownSavingUs(combined) > 1.02 * sumBy(parts, (part) => Math.max(0, shownSavingUs(part)));
  const best = maxBy(parts, shownSavingUs);
  const bestAlone = best && shownSavingUs(combined) < 0.95 * shownSavingUs(best) && shownSavingUs(best) > 0;
  return (
    `Together${parts.length < findings.length ? ', at the same batch size' : ''}, with nothing counted twice: ${savingText(combined, steps)}.` +
    (exceedsParts && shownSavingUs(combined) > 0
      ? ' That is more than their sum: one change lifts a limit that holds another back.'
      : '') +
    (bestAlone
      ? ` That is less than ${findings.indexOf(best) + 1} saves alone, since the others add work for the host.`
      : '')
  );
}

/** A sentence for each change that frees the GPU, and is not advised alone. */
export const heldBackSentences = ({ heldBack, findings, steps }: Report): string[] =>
  heldBack.flatMap((finding) => {
    const { title, paysWith } = finding;
    const share = (us: number): string => savedShareText(us / shownStepUs(finding, steps)!);
    const partner = 1 + findings.findIndex(({ fix }) => fix === paysWith?.fix);
    if (shownSavingUs(finding) > 0)
      return `${title}: this slows the profiled step, but may save ${share(shownSavingUs(finding))} of a real one. Pass --step-time to tell.`;
    return partner > 0
      ? `${title} only together with ${partner}: alone it slows the step, and the two save ${share(paysWith!.savingUs.expected)}.`
      : [];
  });

export function findingsText(report: Report, screen: Terminal): string[] {
  const { findings, combined } = report;
  const heldBack = heldBackSentences(report).flatMap((sentence) => wrapped(sentence, screen, ''));
  if (findings.length === 0) return [...wrapped(nothingToChange(report), screen, '  '), ...heldBack];
  return [
    ...findings.flatMap((finding, index) => findingLines(finding, index, report, screen)),
    ...(combined ? wrapped(combinedText(report)!, screen, '') : []),
    ...heldBack,
  ];
}
