// The whole report: what to change, where the step goes, the costliest kernels.
import { byteSize, counted, digits, duration, listed, percent, printable } from '../core/format.ts';
import { sumBy } from '../core/numbers.ts';
import { RECORDED_CARD_ID } from '../hardware/recorded-card.ts';
import type { Job, Report } from '../result/report.ts';
import { findingsText } from './findings-text.ts';
import { graphsLines } from './graphs-text.ts';
import {
  COLLECTIVE_COLUMNS,
  collectivesToShow,
  jobSentences,
  RANK_COLUMNS,
  ranksLegend,
  ranksToShow,
  transferLegend,
} from './job-text.ts';
import { kernelDetail, kernelTable } from './kernels-text.ts';
import { costliestLinesText } from './lines-text.ts';
import { loopSentences } from './loop-text.ts';
import { memoryLines } from './memory-text.ts';
import { moduleLines, notRecordedSentences, phaseSentence } from './modules-text.ts';
import { pathLines } from './path-text.ts';
import { servingLines } from './serving-text.ts';
import { clipped, ifKnown, section, type Terminal, table, wrapped } from './terminal.ts';

export const KERNELS_SHOWN = 12;
const BAR_WIDTH = 30;

export function headline({ device, steps, rank, job, hasTimeline, format, kernels }: Report): string {
  if (format === 'compiler-log')
    return `${counted(kernels.length, 'compiled function')}, ${kernels.filter(({ build }) => build?.spillBytes).length} known to spill`;
  const time = ifKnown(steps.meanUs, (us) =>
    hasTimeline
      ? `${counted(steps.count, steps.startUp?.isAll ? 'cold step' : 'step')} of ${duration(us)}`
      : `${duration(us)} in kernels`,
  );
  const unprofiled = ifKnown(
    steps.unprofiledUs ?? steps.likelyUnprofiledUs,
    (us) => `${steps.unprofiledUs ? '' : 'about '}${duration(us)} without the profiler, which the savings are for`,
  );
  return [
    device.name ??
      ifKnown(device.computeCapability, (capability) => `compute capability ${capability}`) ??
      'unknown GPU',
    job ? counted(job.ranks.length, 'rank') : ifKnown(rank, (index) => `rank ${index}`),
    time,
    unprofiled,
  ]
    .filter(Boolean)
    .join(' · ');
}

export function stepParts({ steps: { mean }, hasTimeline }: Report): [string, number][] {
  if (!mean || !hasTimeline) return [];
  return [
    ['compute', mean.computeUs],
    ['communication', mean.communicationUs],
    ['copies', mean.copyUs],
    ['idle', mean.idleUs],
  ];
}

export function classesSentence({ classes }: Report['steps']): string | null {
  if (classes.length < 2) return null;
  const parts = classes.map(
    ({ name, count, meanUs, mean }) =>
      `${count} of ${duration(meanUs)} (${name}; ${percent(mean.idleUs / meanUs)} idle)`,
  );
  return `The steps are not alike: ${listed(parts)}. All other figures are for the mean of them all.`;
}

export function stepSentences(report: Report): string[] {
  const { steps, floors, device } = report;
  const kernelUs = sumBy(steps.kernelUsByKind, ({ perStepUs }) => perStepUs);
  const kinds = steps.kernelUsByKind.filter(({ perStepUs }) => perStepUs >= 0.02 * kernelUs && perStepUs > 0);
  const waits = steps.idleUsByHostActivity.filter(({ perStepUs }) => perStepUs >= 0.05 * steps.meanUs!);
  const sentences = [
    ...loopSentences(steps),
    classesSentence(steps),
    steps.stalledUs! >= 0.05 * steps.meanUs! &&
      `For ${duration(steps.stalledUs!)} the GPU stands still with work already queued, which no faster host would cure. ` +
        (steps.graphLaunchesPerStep
          ? 'Profiling graphs can cause that, so compare with an unprofiled step.'
          : 'It may be running work that the profile lacks, such as that of another process.'),
    waits.length > 0 &&
      `In the long idle gaps the host is in ${listed(waits.map(({ activity, perStepUs }) => `${activity} (${duration(perStepUs)})`))}.`,
    kinds.length > 0 &&
      `Kernel time: ${kinds.map(({ kind, perStepUs }) => `${kind} ${percent(perStepUs / kernelUs)}`).join(', ')}.`,
    phaseSentence(report),
    ifKnown(
      steps.tflopPerSecond,
      (rate) =>
        `${digits(rate)} TFLOP/s over the step${ifKnown(steps.modelFlopsUtilization, (share) => `, ${percent(share)} model FLOPs utilisation`) ?? ''}.`,
    ),
    steps.utilizationNote,
    ifKnown(
      steps.peakAllocatedBytes,
      (bytes) =>
        `Peak memory ${byteSize(bytes)}${ifKnown(steps.peakReservedBytes, (reserved) => ` (${byteSize(reserved)} reserved)`) ?? ''}.`,
    ),
    ifKnown(
      floors.shareOfTime,
      (share) =>
        `${percent(floors.coverage!)} of compute time has a floor; the floors come to ${percent(share)} of it.`,
    ),
    floors.advice,
    floors.shareOfTime !== null &&
      ifKnown(
        device.peaksFrom,
        (origin) => `Peaks${device.gpu === RECORDED_CARD_ID ? '' : ` of ${device.gpu}`}: ${origin}.`,
      ),
    ...notRecordedSentences(report),
  ];
  return sentences.filter((sentence) => typeof sentence === 'string');
}

function stepLines(report: Report, screen: Terminal): string[] {
  const stepUs = report.steps.meanUs;
  if (!stepUs || !report.hasTimeline) return [];
  const bars = stepParts(report).map(([label, us]) =>
    `  ${label.padEnd(13)} ${duration(us).padStart(9)} ${percent(us / stepUs).padStart(5)}  ${'█'.repeat(Math.round((BAR_WIDTH * us) / stepUs))}`.trimEnd(),
  );
  return [...bars, ...wrapped(stepSentences(report).join(' '), screen, '  ')];
}

function rankLines(job: Job, report: Report, showAll: boolean, screen: Terminal): string[] {
  const shown = ranksToShow(job, showAll);
  const verdict = [...ranksLegend(report), ...jobSentences(job, report)].flatMap((sentence) =>
    wrapped(sentence, screen, '  '),
  );
  return section(
    `Ranks (${shown.length} of ${job.ranks.length})`,
    [...table(shown, RANK_COLUMNS, screen), ...verdict],
    screen,
  );
}

function collectiveLines(report: Report, showAll: boolean, screen: Terminal): string[] {
  const { collectives } = report;
  const shown = collectivesToShow(report, showAll);
  if (shown.length === 0) return [];
  const lines = [
    ...table(shown, COLLECTIVE_COLUMNS, screen),
    ...wrapped(transferLegend(report), screen, '  ').map(screen.style.dim),
  ];
  return section(`Collectives, per step (${shown.length} of ${collectives.length})`, lines, screen);
}

export function titleLines(report: Report, label: string, screen: Terminal): string[] {
  const [name, figures] = [clipped(label, screen.columns), headline(report)];
  return name.length + figures.length + 3 <= screen.columns
    ? [`${screen.style.bold(name)} · ${printable(figures)}`]
    : [screen.style.bold(name), ...wrapped(figures, screen)];
}

export function reportText(report: Report, label: string, showAll: boolean, screen: Terminal): string[] {
  const { kernels, warnings } = report;
  const shown = showAll ? kernels : kernels.slice(0, KERNELS_SHOWN);
  const hint = screen.style.dim(`  --kernel N shows one in full${showAll ? '' : ', and --all shows everything'}.`);
  return [
    ...titleLines(report, label, screen),
    ...section('What to change', report.steps.meanUs ? findingsText(report, screen) : [], screen),
    ...costliestLinesText(report, showAll, screen),
    ...(report.job ? rankLines(report.job, report, showAll, screen) : []),
    ...servingLines(report, showAll ? 'all' : 'usual', screen),
    ...graphsLines(report, screen),
    ...section(`Where a step goes${report.job ? ', on the average rank' : ''}`, stepLines(report, screen), screen),
    ...pathLines(report, showAll, screen),
    ...moduleLines(report, showAll, screen),
    ...memoryLines(report.memory, screen),
    ...collectiveLines(report, showAll, screen),
    ...section(
      `Kernels${report.hasTimeline ? ', per step' : ''} (${shown.length} of ${kernels.length})`,
      shown.length > 0 ? [...kernelTable(shown, screen), hint] : [],
      screen,
    ),
    ...(report.format === 'nsight-compute' && kernels.length === 1
      ? kernelDetail({ ...kernels[0]!, lines: null }, 1, screen, report.device.vendor)
      : []),
    ...section(
      'Notes',
      warnings.flatMap(({ message }) => wrapped(message, screen, '  - ')),
      screen,
    ),
  ];
}
