// The matrix arithmetic of a step, as a rate and as model FLOPs utilisation (MFU).
import { maxBy } from '../../core/collections.ts';
import { percent } from '../../core/format.ts';
import { sumBy } from '../../core/numbers.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { arithmeticUs } from '../../model/roofline.ts';
import { isMatrixKind } from '../../recognize/kernel.ts';
import type { Report, StepTimes } from '../../result/report.ts';
import type { KernelGroup } from '../attribution/groups.ts';

type Rates = Pick<Report['steps'], 'tflopPerSecond' | 'modelFlopsUtilization' | 'utilizationNote'>;

/** A rate that left out more than these shares would mislead: of the known matrix work, and of all kernel time. */
const MOST_UNCOUNTED = { matrix: 0.1, unknown: 0.2 };

/** Generated kernels' names can fill several lines. */
const LONGEST_NAME = 48;

const timeOf = (groups: readonly KernelGroup[]): number => sumBy(groups, ({ usInSteps }) => usInSteps);

const withheld = (reason: string | null): Rates => ({
  tflopPerSecond: null,
  modelFlopsUtilization: null,
  utilizationNote: reason && `No TFLOP/s or model FLOPs utilisation is given, since ${reason}.`,
});

/** Why the counted products are not the whole of the step's, or null. */
function whatIsUncounted(groups: readonly KernelGroup[], countedUs: number): string | null {
  const uncosted = groups.filter(({ op }) => !op?.cost?.flops);
  const matrix = uncosted.filter(({ traits }) => isMatrixKind(traits.kind));
  // Someone's own kernel may fuse a product with the softmax or the norm that it is named after.
  const unknown = uncosted.filter(({ traits, op }) => !op?.cost && (traits.kind === 'other' || !traits.isLibrary));
  const named = (some: readonly KernelGroup[]): string =>
    `${percent(timeOf(some) / timeOf(groups))} of kernel time, most of all ${maxBy(some, ({ usInSteps }) => usInSteps)!.traits.shortName.slice(0, LONGEST_NAME)},`;
  if (timeOf(matrix) > MOST_UNCOUNTED.matrix * (countedUs + timeOf(matrix)))
    return `${named(matrix)} is matrix work of unknown size`;
  return timeOf(unknown) > MOST_UNCOUNTED.unknown * timeOf(groups) ? `${named(unknown)} may be matrix work` : null;
}

export function matrixRates(
  allGroups: readonly KernelGroup[],
  gpu: Gpu | null,
  { each, lacksKernels, isStartUp }: { each: readonly StepTimes[]; lacksKernels: boolean; isStartUp: boolean },
): Rates {
  const groups = allGroups.filter(({ usInSteps, isCommunication }) => usInSteps > 0 && !isCommunication);
  const counted = groups.filter(({ op }) => op?.cost?.flops);
  if (counted.length === 0) return withheld(null);
  if (isStartUp) return withheld('the profile is all start-up');
  const reason = lacksKernels ? 'kernels are missing' : whatIsUncounted(groups, timeOf(counted));
  if (reason) return withheld(reason);

  const wallUs = sumBy(each, ({ durationUs }) => durationUs);
  const flopsOf = ({ op, opCalls, usInSteps, recomputedUs, plausibleUs }: KernelGroup): number =>
    ((op!.cost!.modelFlops ?? op!.cost!.flops) * opCalls * (usInSteps - recomputedUs)) / plausibleUs;
  const peakUsOf = (card: Gpu, group: KernelGroup): number =>
    arithmeticUs(card, flopsOf(group), group.op!.cost!.numberType, group.op!.cost!.atFullRate);
  return {
    tflopPerSecond: sumBy(counted, flopsOf) / wallUs / 1e6,
    modelFlopsUtilization: gpu && sumBy(counted, (group) => peakUsOf(gpu, group)) / wallUs,
    utilizationNote: counted.some(({ recomputedUs }) => recomputedUs > 0)
      ? 'That leaves out the forward pass that checkpointing runs again.'
      : null,
  };
}
