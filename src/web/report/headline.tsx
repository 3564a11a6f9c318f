// The few figures that the report opens with. Each is the first line of a section below.
import type { VNode } from 'preact';
import { byteSize, counted, digits, duration, percent, printable } from '../../core/format.ts';
import { rangeText, savedShareText } from '../../report/findings-text.ts';
import { loopSentences } from '../../report/loop-text.ts';
import { doubtsOn, stepLimit } from '../../report/step-limit.ts';
import type { Finding, Report, Savings } from '../../result/report.ts';
import { busyUsOf, savingBasisUs, shownStepSaving } from '../../result/savings.ts';
import { type Figure, Figures } from '../parts/blocks.tsx';

function stepFigure({ steps, hasTimeline, kernels }: Report): Figure {
  const { meanUs, count, unprofiledUs, likelyUnprofiledUs } = steps;
  if (!hasTimeline) return ['In kernels', duration(meanUs!), counted(kernels.length, 'kernel')];
  if (steps.startUp?.isAll)
    return ['A cold step', duration(meanUs!), `with ${duration(busyUsOf(steps.mean!))} of work for the GPU`];
  const unprofiled = unprofiledUs ?? likelyUnprofiledUs;
  if (unprofiled === null) return ['A step', duration(meanUs!), count > 1 ? `the mean of ${count}` : null];
  const value = `${unprofiledUs === null ? '≈ ' : ''}${duration(unprofiled)}`;
  return ['A step', value, `without the profiler; ${duration(meanUs!)} with it`];
}

function savingFigure(label: string, savings: Savings & Partial<Finding>, { steps }: Report): Figure[] {
  const saving = shownStepSaving(savings) ?? savings.gpuSavingUs;
  if (!saving) return [];
  const share = savedShareText(Math.max(0, saving.expected) / savingBasisUs(savings, steps));
  if (savings.perSample) return [[label, share, 'of the time for each token or sample']];
  return [[label, share, rangeText(saving, shownStepSaving(savings) ? '' : ' of GPU time')]];
}

function figuresOf(report: Report): Figure[] {
  const { steps, findings, combined, floors } = report;
  const { modelFlopsUtilization: utilization, tflopPerSecond, peakAllocatedBytes } = steps;
  const isCorrected = (steps.unprofiledUs ?? steps.likelyUnprofiledUs) !== null;
  const limit = stepLimit(report);
  const figures: (Figure | false | null)[] = [
    stepFigure(report),
    limit && ['What limits it', limit.name, limit.sentence],
    ...(findings[0] ? savingFigure('The first change saves', findings[0], report) : []),
    ...(combined && !findings[0]?.perSample ? savingFigure('All changes save', combined, report) : []),
    findings.length === 0 &&
      floors.shareOfTime !== null && [
        'The kernels run at',
        percent(floors.shareOfTime),
        "of the speed that the card's peaks allow",
      ],
    utilization !== null && [
      'Model FLOPs',
      percent(utilization),
      `of the peak, at ${digits(tflopPerSecond!)} TFLOP/s${isCorrected ? ' under the profiler' : ''}`,
    ],
    peakAllocatedBytes !== null && ['Peak memory', byteSize(peakAllocatedBytes)],
  ];
  return figures.filter((figure) => figure !== null && figure !== false);
}

export function Headline({ report }: { report: Report }): VNode {
  return (
    <div class="headline">
      <Figures figures={figuresOf(report)} />
      {loopSentences(report.steps).length > 0 && <p class="note">{loopSentences(report.steps).join(' ')}</p>}
      {doubtsOn(report.warnings)
        .slice(0, 2)
        .map(({ message }) => (
          <p key={message} class="doubt">
            {printable(message)}
          </p>
        ))}
    </div>
  );
}
