// Checks some of our kernels on one product, then times those that are right against cuBLAS.
import type { KernelConfig } from '../model/gemm/own/configs.ts';
import { type FusedGemm, ungated } from '../model/gemm/own/matmul.ts';
import { gemmWork } from '../model/gemm/problem.ts';
import { fastestCublas } from './baseline.ts';
import { type Accuracy, isRight, Operands } from './operands.ts';
import type { Runner } from './runner.ts';
import { timeInBursts, timeUnderLoad } from './timing.ts';

export interface Timing {
  readonly us: number;
  readonly tflopPerSecond: number;
}

export interface Trial extends Accuracy {
  readonly config: string;
  readonly registers: number;
  /** Null for a wrong kernel, which is not timed. */
  readonly timing: Timing | null;
  /** cuBLAS's time over this one's. */
  readonly ratio: number | null;
}

export interface Bench {
  readonly device: string;
  readonly product: FusedGemm;
  readonly sustained: boolean;
  /** Null where cuBLAS cannot run the product. */
  readonly cublas: Timing | null;
  readonly trials: readonly Trial[];
}

export interface BenchOptions {
  /** Under seconds of load instead of in bursts. */
  readonly sustained?: boolean;
  readonly rounds?: number;
}

export function benchConfigs(
  runner: Runner,
  matmul: FusedGemm,
  configs: readonly KernelConfig[],
  options: BenchOptions = {},
): Bench {
  const { device } = runner;
  const { sustained = false, rounds = sustained ? 7 : 15 } = options;
  return device.scoped(() => {
    const operands = new Operands(runner, matmul, true);
    const checked = configs.map((config) => {
      const multiply = runner.prepare(matmul, config);
      return { config, multiply, accuracy: operands.check(multiply) };
    });
    const right = checked.filter(({ accuracy }) => isRight(accuracy));
    const baseline = fastestCublas(runner, matmul, operands);
    const rivals = [...right.map(({ multiply }) => operands.rotating(multiply)), ...(baseline ? [baseline] : [])];
    const timesUs = rivals.length > 0 ? (sustained ? timeUnderLoad : timeInBursts)(device, rivals, rounds) : [];

    const timingOf = (us: number | undefined): Timing | null =>
      us ? { us, tflopPerSecond: gemmWork(ungated(matmul)).flops / us / 1e6 } : null;
    const cublas = timingOf(timesUs[right.length]);
    const trials = checked.map((each): Trial => {
      const timing = timingOf(timesUs[right.indexOf(each)]);
      return {
        config: each.config.name,
        registers: each.multiply.registers,
        ...each.accuracy,
        timing,
        ratio: timing && cublas && cublas.us / timing.us,
      };
    });
    return { device: device.name, product: matmul, sustained, cublas, trials };
  });
}
