// A report in 5 KB, whatever the trace, for a prompt or a pull request. Parts are added in the order of their worth
// while they fit. Lines to paste are never cut, and never come without their catch.
import type { Brief, BriefKernel } from '../result/brief-schema.ts';
import type { Report } from '../result/report.ts';
import { shownStepSaving } from '../result/savings.ts';
import { nothingToChange, qualifications } from './findings-text.ts';
import { floorShare, opText } from './kernels-text.ts';
import { type Growth, largestPortions } from './portions.ts';
import { clipped } from './terminal.ts';

const MOST_BYTES = 5000;
const LONGEST_NAME = 70;
const LONGEST_SENTENCES = 360;
const MOST_CLASSES = 3;

/** How many of each are shown. `recipes` counts the findings that come with their lines. */
export type Portions = Readonly<Record<'findings' | 'recipes' | 'kernels' | 'notes', number>>;

/** Notes come early, since they say how far the rest can be trusted. */
const GROWTH: Growth<keyof Portions> = [
  ['findings', 2],
  ['notes', 2],
  ['kernels', 3],
  ['findings', 5],
  ['recipes', 1],
  ['notes', 4],
  ['findings', 12],
  ['kernels', 5],
  ['recipes', 12],
  ['notes', 12],
  ['kernels', 10],
];

/** The fullest text within the limit. */
export function fitted(render: (portions: Portions) => string): string {
  return render(largestPortions(GROWTH, (portions) => new TextEncoder().encode(render(portions)).length <= MOST_BYTES));
}

export const shortName = (text: string): string => clipped(text, LONGEST_NAME);
export const shortText = (text: string): string => clipped(text, LONGEST_SENTENCES);

export function briefKernel({ kernels }: Report, index: number): BriefKernel {
  const kernel = kernels[index]!;
  const op = opText(kernel);
  return {
    number: index + 1,
    name: shortName(kernel.shortName),
    op: op && shortName(op),
    perStepUs: kernel.perStepUs,
    launchesPerStep: kernel.launchesPerStep,
    floorShare: floorShare(kernel),
    bottleneck: kernel.bottleneck,
  };
}

function briefFinding(report: Report, index: number, withRecipe: boolean): Brief['findings'][number] {
  const finding = report.findings[index]!;
  const { fix, title, gpuSavingUs, perSample, action = null, evidence, sources, code } = finding;
  return {
    number: index + 1,
    fix,
    title: shortText(title),
    stepSavingUs: shownStepSaving(finding),
    gpuSavingUs,
    perSample,
    action,
    evidence: shortText(evidence),
    caveats: qualifications(finding, report).map(shortText),
    source: sources[0] ? shortText(sources[0]) : null,
    ...(withRecipe && { code, catch: finding.catch }),
  };
}

function briefStep({ steps, floors, hasTimeline }: Report): Brief['step'] {
  const { count, meanUs, unprofiledUs, likelyUnprofiledUs, mean, classes, modelFlopsUtilization, peakAllocatedBytes } =
    steps;
  const { durationUs: _, ...parts } = mean ?? { durationUs: 0 };
  return {
    count,
    meanUs,
    unprofiledUs,
    likelyUnprofiledUs,
    parts: hasTimeline && 'idleUs' in parts ? parts : null,
    classes: (classes.length > 1 ? classes : [])
      .slice(0, MOST_CLASSES)
      .map((each) => ({ name: shortName(each.name), count: each.count, meanUs: each.meanUs })),
    modelFlopsUtilization,
    peakAllocatedBytes,
    floorCoverage: floors.coverage,
  };
}

export function leftOutOf({ findings, kernels, warnings }: Report, portions: Portions): Brief['leftOut'] {
  return {
    findings: Math.max(0, findings.length - portions.findings),
    kernels: Math.max(0, kernels.length - portions.kernels),
    notes: Math.max(0, warnings.length - portions.notes),
  };
}

function briefOf(report: Report, portions: Portions): Brief {
  const { device, job, steps, findings, combined, kernels, warnings } = report;
  return {
    schemaVersion: 1,
    generator: 'warpsight',
    form: 'brief',
    device: device.name && shortName(device.name),
    ranks: job?.ranks.length ?? null,
    step: briefStep(report),
    findings: findings
      .slice(0, portions.findings)
      .map((_, index) => briefFinding(report, index, index < portions.recipes)),
    whyNoFindings: findings.length === 0 && steps.meanUs ? nothingToChange(report) : null,
    combinedStepSavingUs: combined && shownStepSaving(combined),
    kernels: kernels.slice(0, portions.kernels).map((_, index) => briefKernel(report, index)),
    notes: warnings.slice(0, portions.notes).map(({ message }) => shortText(message)),
    leftOut: leftOutOf(report, portions),
  };
}

const toFourDigits = (_: string, value: unknown): unknown =>
  typeof value === 'number' && !Number.isInteger(value) ? Number(value.toPrecision(4)) : value;

export const briefJson = (report: Report): string =>
  fitted((portions) => `${JSON.stringify(briefOf(report, portions), toFourDigits)}\n`);
