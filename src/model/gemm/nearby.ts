// Sizes close to a product's that run clearly better: past an alignment cliff, or with whole waves.
import { maxBy } from '../../core/collections.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { predictGemmUs } from './predict.ts';
import type { GemmAxis, GemmProblem } from './problem.ts';

export interface NearbySize {
  readonly axis: GemmAxis;
  readonly size: number;
  readonly predictedUs: number;
  /** Its arithmetic rate over the product's own. */
  readonly rateRatio: number;
}

const REACH = 0.1;
// Smaller gains are within the planner's error.
const WORTHWHILE_RATIO = 1.07;

function candidates(size: number): number[] {
  const units = [8, 64, 128, 256];
  const sizes = units.flatMap((unit) =>
    [-3, -2, -1, 0, 1, 2, 3].map((offset) => (Math.round(size / unit) + offset) * unit),
  );
  return [...new Set(sizes)].filter(
    (other) => other > 0 && other !== size && Math.abs(other - size) <= Math.max(8, REACH * size),
  );
}

/** For each axis, the best smaller and the best larger size, where a nearer one counts for more. */
export function nearbySizes(gpu: Gpu, problem: GemmProblem): NearbySize[] {
  const ownUs = predictGemmUs(gpu, problem);
  const axes: GemmAxis[] = problem.groups ? ['n', 'k'] : ['m', 'n', 'k'];
  return axes.flatMap((axis) => {
    const own = problem[axis];
    const better = candidates(own)
      .map((size) => {
        const predictedUs = predictGemmUs(gpu, { ...problem, [axis]: size });
        return { axis, size, predictedUs, rateRatio: (size / own) * (ownUs / predictedUs) };
      })
      // A product that is bound by memory always does more rows in about the same time, so that is not worth
      // suggesting.
      .filter(({ rateRatio, predictedUs }) => rateRatio >= WORTHWHILE_RATIO && predictedUs < 0.97 * ownUs);
    const score = ({ size, rateRatio }: NearbySize): number => Math.log(rateRatio) - Math.abs(Math.log(size / own));
    return [better.filter(({ size }) => size < own), better.filter(({ size }) => size > own)].flatMap(
      (side) => maxBy(side, score) ?? [],
    );
  });
}
