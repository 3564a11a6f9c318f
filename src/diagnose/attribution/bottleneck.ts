// What limits a kernel, as far as its time, its op and its launch can show. Finer causes need counters.
import { counted, digits, duration, percent } from '../../core/format.ts';
import { product } from '../../core/numbers.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import type { Launch } from '../../model/launch.ts';
import {
  type Achieved,
  NEAR_BANDWIDTH_CEILING,
  NEAR_COMPUTE_CEILING,
  SMALL_GRID_SM_EFFICIENCY,
} from '../../model/occupancy-verdict.ts';
import { layoutConversion, namedCause, type Verdict, workingShare } from './causes.ts';
import type { KernelGroup } from './groups.ts';

export interface TimedKernel extends Achieved {
  readonly meanUs: number;
  readonly launch: Launch | null;
  readonly isCommunication: boolean;
  /** Whether its floor is below what device memory allows, since its data would fit in L2. */
  readonly floorCountsOnL2: boolean;
}

// An empty kernel takes 1 to 2 us, so below this most of the time is starting and draining.
const SHORT_KERNEL_US = 4;
const COSTLY_TAIL = 0.2;
// A kernel that reaches this share of a peak is taken to be bound by it, since no other cause could explain more of its
// time.
const MOSTLY_EXPLAINED = 0.45;
// Where arithmetic and traffic are about equal, neither hides the other well.
const BOTH_EXPLAIN = 0.65;

function bottleneckFromTiming(
  { meanUs, launch, isCommunication, bandwidthShare, computeShare, floorCountsOnL2 }: TimedKernel,
  profiler: string,
): Verdict {
  if (isCommunication)
    return { bottleneck: 'communication', reason: 'a collective: its time includes waiting for the other ranks' };
  const [bandwidth, compute] = [bandwidthShare ?? 0, computeShare ?? 0];
  // The floor uses L2's bandwidth and the rate uses device memory's. Unless the reason says so, the two seem to
  // contradict each other.
  const assumption = floorCountsOnL2
    ? ' if its data comes from device memory; the floor is lower because it takes the data to be in L2, where it would fit'
    : '';
  const nearestCeiling: Verdict =
    compute >= bandwidth
      ? { bottleneck: 'compute', reason: `it reaches ${percent(compute)} of peak arithmetic` }
      : bandwidth > 1
        ? {
            bottleneck: 'cache-bandwidth',
            reason: `it moves ${digits(bandwidth)} times what device memory can, so L2 serves it`,
          }
        : { bottleneck: 'memory-bandwidth', reason: `it reaches ${percent(bandwidth)} of peak bandwidth${assumption}` };

  if (compute >= NEAR_COMPUTE_CEILING || bandwidth >= NEAR_BANDWIDTH_CEILING) return nearestCeiling;
  if (meanUs < SHORT_KERNEL_US)
    return {
      bottleneck: 'launch-overhead',
      reason: `at ${duration(meanUs)} a launch, starting and draining take most of its time`,
    };
  if (launch?.grid && (launch.smEfficiency ?? 1) < SMALL_GRID_SM_EFFICIENCY)
    return {
      bottleneck: 'small-grid',
      reason: `with ${counted(product(launch.grid), 'block')}, ${launch.idleSms} SMs sit idle`,
    };
  if (launch?.lastWaveCost && launch.lastWaveCost.low >= COSTLY_TAIL)
    return {
      bottleneck: 'tail-wave',
      reason: `it takes ${digits(launch.waves!)} waves, and the partly filled last one costs ${percent(launch.lastWaveCost.low)} of its time`,
    };
  if (Math.max(compute, bandwidth) >= MOSTLY_EXPLAINED) return nearestCeiling;
  if (compute + bandwidth >= BOTH_EXPLAIN)
    return {
      bottleneck: nearestCeiling.bottleneck,
      reason: `it reaches ${percent(compute)} of peak arithmetic and ${percent(bandwidth)} of peak bandwidth, which together fill most of its time`,
    };
  return {
    bottleneck: 'unknown',
    reason:
      bandwidthShare === null
        ? 'its work is not known, and its launch shows no fault'
        : `its op reaches only ${percent(bandwidth)} of peak bandwidth${compute > 0 ? ` and ${percent(compute)} of peak arithmetic` : ''}; ${profiler} can show why`,
  };
}

export function bottleneckOf(group: KernelGroup, timed: TimedKernel, gpu: Gpu | null): Verdict {
  const converts = layoutConversion(group);
  if (converts) return converts;
  // An op's rate is over all its kernels, but those that convert its layout do none of its work.
  const working = workingShare(group);
  const verdict = bottleneckFromTiming(
    {
      ...timed,
      bandwidthShare: timed.bandwidthShare && timed.bandwidthShare / working,
      computeShare: timed.computeShare && timed.computeShare / working,
    },
    gpu?.vendor === 'amd' ? 'ROCm Compute Profiler' : 'Nsight Compute',
  );
  if (verdict.bottleneck === 'unknown' && group.op?.cost?.bytesAtMost)
    return { ...verdict, reason: 'the trace does not say how many experts it read, so its rate is only a lower bound' };
  if (verdict.bottleneck === 'unknown') {
    const { bytesAtMost, flopsAtMost } = group.op?.cost ?? {};
    return bytesAtMost || flopsAtMost
      ? {
          ...verdict,
          reason: 'only the least work of its op is known, so it may be nearer a ceiling than its rate shows',
        }
      : (namedCause(group, gpu) ?? verdict);
  }
  const isAboutRate = verdict.bottleneck === 'compute' || verdict.bottleneck.endsWith('bandwidth');
  return isAboutRate && working < 1
    ? { ...verdict, reason: `without the layout conversions around it, ${verdict.reason}` }
    : verdict;
}
