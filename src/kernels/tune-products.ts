// Tunes a profile's most promising products, and says which beat cuBLAS by enough to be worth an op.
import { sumBy } from '../core/numbers.ts';
import { rankConfigs } from '../model/gemm/own/choose.ts';
import type { FusedGemm } from '../model/gemm/own/matmul.ts';
import type { ChosenKernel } from './emit/row-ranges.ts';
import type { Runner } from './runner.ts';
import { type Tuning, tune } from './tuning.ts';

/** Timings repeat to 1 or 2%. */
const LEAST_RATIO = 1.03;

export interface TunedProduct extends Tuning {
  readonly callsPerStep: number;
  /** Against cuBLAS at its best. 0 where it does not win, and so is not emitted. */
  readonly wonUs: number;
}

export function tuneProducts(
  runner: Runner,
  products: readonly { matmul: FusedGemm; callsPerStep: number }[],
  progress: (matmul: FusedGemm) => void,
): { products: TunedProduct[]; wonUs: number; winners: ChosenKernel[] } {
  const tuned = products.map(({ matmul, callsPerStep }): TunedProduct => {
    progress(matmul);
    const tuning = tune(runner, matmul);
    const { winner, cublas } = tuning;
    const wonUs = (winner?.ratio ?? 0) >= LEAST_RATIO ? callsPerStep * (cublas!.us - winner!.timing!.us) : 0;
    return { ...tuning, callsPerStep, wonUs };
  });
  const winners = tuned
    .filter(({ wonUs }) => wonUs > 0)
    .map(({ product, winner }) => ({
      matmul: product,
      config: rankConfigs(runner.gpu, product).find(({ name }) => name === winner!.config)!,
    }));
  return { products: tuned, wonUs: sumBy(tuned, ({ wonUs }) => wonUs), winners };
}
