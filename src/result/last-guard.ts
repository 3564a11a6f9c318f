// The last look at a report before anyone sees it. A saving above the step, a floor above the time or a share above 1
// means that something was misread, so such a figure is withheld, and the report says which.
import { listed } from '../core/format.ts';
import type { Range, Report, Savings } from './report.ts';
import { mappedRange } from './savings.ts';

/** Sums of many times differ by rounding. */
const ROUNDING = 1.0001;

export function withoutImpossibleFigures(report: Report): Report {
  const withheld = new Set<string>();
  const atMost = (what: string, figure: number | null, most: number | null): number | null => {
    if (figure === null || most === null || figure <= most * ROUNDING)
      return figure && Math.min(figure, most ?? figure);
    withheld.add(what);
    return null;
  };
  const { steps, floors } = report;
  const within = (what: string, range: Range | null, mostUs: number | null): Range | null =>
    range && atMost(what, range.expected, mostUs) !== null
      ? mappedRange(range, (us) => Math.min(us, mostUs ?? us))
      : null;
  const possible = (what: string, savings: Savings): Savings => ({
    // Work on several streams at once can add up to more than the step.
    gpuSavingUs: within(what, savings.gpuSavingUs, Infinity),
    stepSavingUs: within(what, savings.stepSavingUs, steps.meanUs),
    unprofiledStepSavingUs: within(what, savings.unprofiledStepSavingUs, steps.unprofiledUs),
    likelyUnprofiledSavingUs: within(what, savings.likelyUnprofiledSavingUs, steps.likelyUnprofiledUs),
  });
  const utilization = atMost('model FLOPs utilisation', steps.modelFlopsUtilization, 1);
  const guarded: Report = {
    ...report,
    steps: { ...steps, modelFlopsUtilization: utilization },
    floors: {
      ...floors,
      coverage: atMost("the floors' coverage", floors.coverage, 1),
      shareOfTime: atMost("the floors' share", floors.shareOfTime, 1),
    },
    findings: report.findings.map((finding) => ({ ...finding, ...possible(`the saving of ${finding.fix}`, finding) })),
    combined: report.combined && { ...report.combined, ...possible('the combined saving', report.combined) },
    kernels: report.kernels.map((kernel) => {
      const floorUs = atMost("a kernel's floor", kernel.floorUs, kernel.totalUs);
      const savingUs = atMost("a kernel's saving", kernel.savingUs, kernel.totalUs);
      const isWithheld = floorUs === null && kernel.floorUs !== null;
      return { ...kernel, floorUs, savingUs, ...(isWithheld && { noFloorReason: 'it came out above the time' }) };
    }),
  };
  if (withheld.size === 0) return guarded;
  const message = `Withheld, since the figure came out above what is possible: ${listed([...withheld])}. Something in the profile was misread, so treat the rest with care.`;
  return { ...guarded, warnings: [...report.warnings, { code: 'impossible-figure', message }] };
}
