// Where each step's time goes. Overlapping work counts once: as compute, else as communication, else as copies.
import type { StepTimes } from '../../result/report.ts';
import type { Timeline } from './timeline.ts';
import type { Trace } from './trace.ts';

type Cut = Pick<Timeline, 'rows' | 'steps' | 'durationUs'>;

/** Adds up, for each step, the time in which at least one of the events that it is given runs. They come in order of start. */
class Coverage {
  readonly usByStep: Float64Array;
  private countedToUs = Number.NEGATIVE_INFINITY;
  private first = 0;

  constructor(private readonly steps: Timeline['steps']) {
    this.usByStep = new Float64Array(steps.length);
  }

  add(eventStartUs: number, endUs: number): void {
    const { steps } = this;
    const startUs = Math.max(this.countedToUs, eventStartUs);
    if (endUs <= startUs) return;
    this.countedToUs = endUs;
    while (this.first < steps.length && steps[this.first]!.endUs <= startUs) this.first++;
    for (let index = this.first; index < steps.length && steps[index]!.startUs < endUs; index++)
      this.usByStep[index]! += Math.min(endUs, steps[index]!.endUs) - Math.max(startUs, steps[index]!.startUs);
  }
}

/** By step: the time with compute, with that or communication, and with any event. */
function coveredUs(trace: Trace, { rows, steps, durationUs }: Cut): [Float64Array, Float64Array, Float64Array] {
  const [compute, kernels, busy] = [new Coverage(steps), new Coverage(steps), new Coverage(steps)];
  for (const row of rows) {
    const startUs = trace.profile.gpuEvents.startUs[row]!;
    const endUs = startUs + durationUs[row]!;
    busy.add(startUs, endUs);
    const communicates = trace.isCommunication(row);
    if (!communicates && !trace.runsCode(row)) continue;
    kernels.add(startUs, endUs);
    if (!communicates) compute.add(startUs, endUs);
  }
  return [compute.usByStep, kernels.usByStep, busy.usByStep];
}

export function stepTimes(trace: Trace, timeline: Cut): (StepTimes & { name: string })[] {
  const [compute, kernels, busy] = coveredUs(trace, timeline);
  return timeline.steps.map(({ name, startUs, endUs }, index) => ({
    name,
    durationUs: endUs - startUs,
    computeUs: compute[index]!,
    communicationUs: Math.max(0, kernels[index]! - compute[index]!),
    copyUs: Math.max(0, busy[index]! - kernels[index]!),
    idleUs: Math.max(0, endUs - startUs - busy[index]!),
  }));
}
