// Fits the planner's constants to a card that `warpsight calibrate` measured.
import { getOrCreate } from '../../core/collections.ts';
import { CALIBRATION_SIDE, type Gpu } from '../../hardware/gpu.ts';
import { constantsFor, type GemmConstants } from './constants.ts';
import { CostModel } from './cost.ts';
import { withCublasCorrection } from './cublas-correction.ts';
import type { GemmType } from './problem.ts';
import { searchTilings } from './search.ts';

const DESIGNS = ['tma', 'multistage', 'staged', 'fma'] as const;
const PASSES = 4;
const remembered = new WeakMap<Gpu, Map<GemmType, GemmConstants>>();

/** Memory streams at the measured rate, and the arithmetic is scaled until the measured cube is predicted exactly. */
export function calibratedConstants(gpu: Gpu, dtype: GemmType): GemmConstants {
  const { measured } = gpu;
  const fitted = constantsFor(gpu);
  if (!measured) return fitted;
  if (!remembered.has(gpu)) remembered.set(gpu, new Map());
  return getOrCreate(remembered.get(gpu)!, dtype, () => {
    const memoryEfficiency = measured.readGbPerSecond / gpu.memoryGbPerSecond;
    let constants = { ...fitted, card: { ...fitted.card, memoryEfficiency } };
    const tflops = measured.burstTflops[dtype];
    const cube = {
      m: CALIBRATION_SIDE,
      n: CALIBRATION_SIDE,
      k: CALIBRATION_SIDE,
      batch: 1,
      dtype,
      layout: 'NT',
    } as const;
    for (let pass = 0; tflops && pass < PASSES; pass++) {
      const speedUp =
        (withCublasCorrection(gpu, cube, searchTilings(new CostModel(gpu, cube, constants), 1))[0]!.us * tflops * 1e6) /
        (2 * CALIBRATION_SIDE ** 3);
      const scaled = DESIGNS.map((design) => [
        design,
        { ...constants[design], mathEfficiency: speedUp * constants[design].mathEfficiency },
      ]);
      constants = { ...constants, ...Object.fromEntries(scaled) };
    }
    return constants;
  });
}
