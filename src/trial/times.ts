// Compares two runs of one script: is one faster, beyond the noise?
import { mean, sumBy } from '../core/numbers.ts';
import type { Measured } from './protocol.ts';

export type Timing = Pick<Measured, 'stepsUs' | 'compilingSteps' | 'pausingSteps' | 'pausesRepeat'>;

const BLOCKS = 5;
/** Student's t for five blocks, one-sided at 95%. */
const T_FACTOR = 2.13;
const STEPS_FOR_AN_OUTLIER = 15;
const LONE_STALL_FACTOR = 3;

/** All steps but those that some run lists, unless those are the rule. */
function stepsBeside(runs: readonly Timing[], listed: (run: Timing) => readonly number[]): number[] {
  const all = runs[0]!.stepsUs.map((_, index) => index);
  const others = all.filter((index) => runs.every((run) => !listed(run).includes(index)));
  return 2 * others.length >= all.length ? others : all;
}

/** Without the steps that saved, evaluated or compiled, and without each run's one slowest. */
function usualSteps(runs: readonly Timing[]): number[] {
  const usual = stepsBeside(runs, (run) => [...run.compilingSteps, ...run.pausingSteps]);
  if (usual.length < STEPS_FOR_AN_OUTLIER) return usual;
  const slowest = runs.map(({ stepsUs }) => usual.reduce((a, b) => (stepsUs[b]! > stepsUs[a]! ? b : a)));
  return usual.filter((index) => !slowest.includes(index));
}

const meanOf = ({ stepsUs }: Timing, indexes: readonly number[]): number =>
  mean(indexes.map((index) => stepsUs[index]!));

/** One step that stalls far longer than any other, as in a garbage collection after compiling, counts as a usual one. */
function withoutLoneStall(run: Timing): Timing {
  const steps = stepsBeside([run], () => [...run.compilingSteps, ...run.pausingSteps]);
  if (steps.length < STEPS_FOR_AN_OUTLIER) return run;
  const [slowest, ...others] = steps.sort((a, b) => run.stepsUs[b]! - run.stepsUs[a]!);
  const usualUs = meanOf(run, others);
  const isLone = run.stepsUs[slowest!]! - usualUs > LONE_STALL_FACTOR * (run.stepsUs[others[0]!]! - usualUs);
  return isLone ? { ...run, stepsUs: run.stepsUs.with(slowest!, usualUs) } : run;
}

/** What a stopwatch shows in a long run: checkpoints and evaluations that repeat count, and what happens once does not. */
export function stopwatchTimes(before: Timing, after: Timing): Pick<TimeComparison, 'beforeUs' | 'afterUs'> {
  const steps = stepsBeside([before, after], (run) => [
    ...run.compilingSteps,
    ...(before.pausesRepeat ? [] : run.pausingSteps),
  ]);
  return { beforeUs: meanOf(withoutLoneStall(before), steps), afterUs: meanOf(withoutLoneStall(after), steps) };
}

export interface TimeComparison {
  readonly beforeUs: number;
  readonly afterUs: number;
  /** The share of the time that is saved. */
  readonly gain: number;
  /** How large a gain the scatter of the steps could fake. */
  readonly noise: number;
}

/**
 * Both runs timed the same steps, on the same batches, so the steps are compared in pairs. Means are used, because a
 * loader that stalls every eighth step leaves the median unmoved. For the same reason the scatter is that of blocks of
 * consecutive steps.
 */
export function compareTimes(before: Timing, after: Timing): TimeComparison {
  const steps = usualSteps([before, after]);
  const [beforeUs, afterUs] = [meanOf(before, steps), meanOf(after, steps)];
  const count = Math.min(BLOCKS, steps.length);
  const gains = Array.from({ length: count }, (_, block) => {
    const indexes = steps.filter((_, place) => Math.floor((place * count) / steps.length) === block);
    return (meanOf(before, indexes) - meanOf(after, indexes)) / beforeUs;
  });
  const variance = sumBy(gains, (gain) => (gain - mean(gains)) ** 2) / Math.max(1, count - 1);
  return { beforeUs, afterUs, gain: 1 - afterUs / beforeUs, noise: T_FACTOR * Math.sqrt(variance / count) };
}
