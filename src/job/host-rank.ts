// A rank that works on the CPU has no steps in its own report, since those are a GPU's. In a job its host stands in.
import type { Report } from '../result/report.ts';
import { meanTimes } from '../result/step-times.ts';

export function withHostSteps(report: Report): Report {
  const hostSteps = report.skeleton?.hostSteps ?? [];
  if (hostSteps.length === 0) return report;
  const each = hostSteps.map((step) => ({
    ...step,
    copyUs: 0,
    idleUs: step.durationUs - step.computeUs - step.communicationUs,
  }));
  const mean = meanTimes(each);
  return {
    ...report,
    steps: { ...report.steps, count: each.length, meanUs: mean.durationUs, marked: true, mean, each },
    warnings: [
      {
        code: 'host-ranks',
        message: 'No GPU work was recorded, so compute is the time in ops on the CPU, and idle is all other code.',
      },
      ...report.warnings.filter(({ code }) => code !== 'no-gpu-events' && code !== 'unknown-gpu'),
    ],
  };
}
