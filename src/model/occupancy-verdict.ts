// Would more resident warps make this kernel faster? Only where it is below every ceiling,
// waits on latency, and has the blocks to fill more slots.
import { counted, listed, percent } from '../core/format.ts';
import { product } from '../core/numbers.ts';
import type { Launch } from './launch.ts';

export const OCCUPANCY_VERDICTS = ['lever', 'sideshow', 'harm', 'unknown'] as const;
export type OccupancyVerdict = (typeof OCCUPANCY_VERDICTS)[number];

export interface Achieved {
  /** Shares of the datasheet's peaks; null where not known. */
  readonly bandwidthShare: number | null;
  readonly computeShare: number | null;
  /** A tiled matrix kernel, which spends registers and shared memory on reuse by design. */
  readonly tiled?: boolean;
}

export interface OccupancyAdvice {
  readonly verdict: OccupancyVerdict;
  readonly reason: string;
}

// Good code reaches about 90% of datasheet bandwidth and 70 to 80% of datasheet arithmetic.
export const NEAR_BANDWIDTH_CEILING = 0.7;
export const NEAR_COMPUTE_CEILING = 0.55;
export const SMALL_GRID_SM_EFFICIENCY = 0.75;
// Above this, the remaining slots could add a third more warps at most.
const AMPLE_OCCUPANCY = 0.75;

export const limiterWords = (launch: Launch): string =>
  listed(launch.limiters.map((limiter) => limiter.replace('-', ' ')));

export function adviseOnOccupancy(launch: Launch, { bandwidthShare, computeShare, tiled }: Achieved): OccupancyAdvice {
  if (launch.cannotLaunch) return { verdict: 'unknown', reason: 'the launch cannot run' };
  const sideshow = (reason: string): OccupancyAdvice => ({ verdict: 'sideshow', reason });
  const limiter = limiterWords(launch);
  const spendsOnReuse =
    launch.occupancy < AMPLE_OCCUPANCY &&
    launch.limiters.some((resource) => resource === 'registers' || resource === 'shared-memory');
  const price = launch.limiters.includes('registers')
    ? 'fewer registers would spill'
    : 'smaller tiles would lose reuse';

  if (launch.grid && launch.smEfficiency! < SMALL_GRID_SM_EFFICIENCY)
    return sideshow(
      `the grid is the problem: with ${counted(product(launch.grid), 'block')}, ${launch.idleSms} SMs sit idle; batch or split the work`,
    );
  if ((bandwidthShare ?? 0) >= Math.max(NEAR_BANDWIDTH_CEILING, computeShare ?? 0))
    return sideshow(
      bandwidthShare! > 1
        ? 'it already moves data faster than device memory can, so it is served from cache'
        : `at ${percent(bandwidthShare!)} of peak bandwidth, at most ${percent(1 - bandwidthShare!)} of its time is left`,
    );
  if ((computeShare ?? 0) >= NEAR_COMPUTE_CEILING) {
    const reached = `at ${percent(computeShare!)} of peak arithmetic`;
    return spendsOnReuse ? { verdict: 'harm', reason: `${reached}; ${price}` } : sideshow(`already ${reached}`);
  }
  if (tiled && spendsOnReuse)
    return { verdict: 'harm', reason: `a tiled matrix kernel hides latency with its own pipeline; ${price}` };
  if (launch.occupancy >= AMPLE_OCCUPANCY)
    return sideshow(`occupancy is already ${percent(launch.occupancy)}, so few slots are left to fill`);
  if (launch.waves !== null && launch.waves <= 1)
    return sideshow('the whole grid is already resident, so more slots would stay empty; launch more blocks');
  if (bandwidthShare === null && computeShare === null)
    return { verdict: 'unknown', reason: 'neither its bandwidth nor its arithmetic rate is known' };

  const shares = [
    ...(bandwidthShare === null ? [] : [`${percent(bandwidthShare)} of peak bandwidth`]),
    ...(computeShare === null ? [] : [`${percent(computeShare)} of peak arithmetic`]),
  ];
  return {
    verdict: 'lever',
    reason:
      `it reaches only ${listed(shares)} with occupancy held to ${percent(launch.occupancy)} by ${limiter}; ` +
      'if it waits on latency, and no other unit is saturated, more warps will help',
  };
}
