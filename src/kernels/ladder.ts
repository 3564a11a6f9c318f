// One product through every kernel from naive to persistent: the model's side, and the measured one where there is a card.
import type { Gpu } from '../hardware/gpu.ts';
import { ladderRungs } from '../model/gemm/own/choose.ts';
import type { KernelCost } from '../model/gemm/own/families.ts';
import type { FusedGemm } from '../model/gemm/own/matmul.ts';
import { priceConfig } from '../model/gemm/own/price.ts';
import { predictGemmUs } from '../model/gemm/predict.ts';
import { gemmWork } from '../model/gemm/problem.ts';
import { modelLaunch } from '../model/launch.ts';
import { benchConfigs, type Timing, type Trial } from './bench.ts';
import type { Runner } from './runner.ts';

export interface LadderRung {
  readonly title: string;
  readonly source: string;
  readonly config: string;
  /** The compiler's where it was measured, else the configuration's estimate. */
  readonly registers: number;
  readonly sharedBytes: number;
  readonly occupancy: number;
  readonly model: Timing & { readonly ratio: number; readonly bytes: KernelCost['bytes'] };
  readonly measured: Trial | null;
}

export interface Ladder {
  readonly gpu: string;
  readonly product: FusedGemm;
  readonly cublas: { readonly modelUs: number; readonly measured: Timing | null };
  readonly rungs: readonly LadderRung[];
  /** The rungs whose instructions this card or type lacks. */
  readonly skipped: readonly string[];
}

export function ladder(gpu: Gpu, matmul: FusedGemm, runner: Runner | null): Ladder {
  const all = ladderRungs(gpu, matmul);
  const rungs = all.flatMap(({ title, config }) => (config ? { title, config } : []));
  const bench =
    runner &&
    benchConfigs(
      runner,
      matmul,
      rungs.map(({ config }) => config),
      { rounds: 3 },
    );
  const modelUs = predictGemmUs(gpu, matmul);
  return {
    gpu: gpu.name,
    product: matmul,
    cublas: { modelUs, measured: bench?.cublas ?? null },
    rungs: rungs.map(({ title, config }, index): LadderRung => {
      const measured = bench?.trials[index] ?? null;
      const { us, bytes } = priceConfig(gpu, matmul, config);
      const [registers, sharedBytes] = [measured?.registers ?? config.registers, config.sharedBytes];
      const { occupancy } = modelLaunch(gpu, { block: config.threads, registersPerThread: registers, sharedBytes });
      const model = { us, tflopPerSecond: gemmWork(matmul).flops / us / 1e6, ratio: modelUs / us, bytes };
      return {
        title,
        source: `gemm_${config.family}.cu`,
        config: config.name,
        registers,
        sharedBytes,
        occupancy,
        model,
        measured,
      };
    }),
    skipped: all.flatMap(({ title, config }) => (config ? [] : title)),
  };
}
