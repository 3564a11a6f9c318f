// What `record --allow-cpu` answers. Its trace has no GPU work to analyse, so the steps are the ones that were timed.
import { counted, duration } from '../core/format.ts';
import { largest, mean, smallest } from '../core/numbers.ts';
import { facts, type Terminal, wrapped } from '../report/terminal.ts';
import type { Report } from '../result/report.ts';
import type { Measured } from '../trial/protocol.ts';

const NOTE = 'The script used no GPU, so there are no kernels and no findings. Its set-up works under warpsight.';

/** Without the steps that saved or compiled, unless all did. */
function usualStepsUs({ stepsUs, compilingSteps, pausingSteps }: Measured): number[] {
  const usual = stepsUs.filter((_, index) => !compilingSteps.includes(index) && !pausingSteps.includes(index));
  return usual.length > 0 ? usual : stepsUs;
}

export function cpuReport(report: Report, measured: Measured): Report {
  const stepsUs = usualStepsUs(measured);
  const meanUs = mean(stepsUs);
  return {
    ...report,
    steps: { ...report.steps, count: stepsUs.length, marked: true, meanUs, unprofiledUs: meanUs },
    warnings: [{ code: 'no-gpu-events', message: NOTE }],
  };
}

export function cpuText(measured: Measured, ranks: number, screen: Terminal): string[] {
  const stepsUs = usualStepsUs(measured);
  const range = `${duration(smallest(stepsUs))} to ${duration(largest(stepsUs))}`;
  return [
    screen.style.bold(`A step takes ${duration(mean(stepsUs))} on the CPU.`),
    ...facts(
      [
        ['Steps', `${counted(stepsUs.length, 'step')} of ${range}`],
        ['Ranks', ranks > 1 && String(ranks)],
        ['Model', measured.facts.models.map(({ name }) => name).join(', ')],
      ],
      screen,
    ),
    ...wrapped(NOTE, screen),
  ];
}
