// Checks our kernel, then times it against cuBLAS's fastest algorithm.
import { byteSize } from '../core/format.ts';
import { clamp } from '../core/numbers.ts';
import { cublasGemms, type GemmAddresses } from '../cuda/cublas.ts';
import { Device } from '../cuda/device.ts';
import { GpuError } from '../cuda/library.ts';
import {
  chooseConfig,
  type GemmShape,
  type HopperConfig,
  loadHopperGemm,
  requireSupportedShape,
} from './hopper-gemm.ts';
import { type Accuracy, Operands } from './operands.ts';
import { timeInTurn } from './timing.ts';

export interface Timing {
  readonly us: number;
  readonly tflopPerSecond: number;
}

export interface BenchResult extends GemmShape, Accuracy {
  readonly device: string;
  readonly config: HopperConfig;
  /** Null for a wrong kernel, which is not timed. */
  readonly timing: { readonly ours: Timing; readonly cublas: Timing; readonly ratio: number } | null;
}

const ROUNDS = { choosing: 3, measuring: 15 };
const MOST_OPERAND_SETS = 256;

export function benchGemm(shape: GemmShape): BenchResult {
  requireSupportedShape(shape);
  const { m, n, k } = shape;
  const device = new Device();
  try {
    const setBytes = 2 * (m * k + n * k + m * n);
    if (setBytes > device.memoryBytes)
      throw new GpuError(
        `the operands take ${byteSize(setBytes)}, and ${device.name} has ${byteSize(device.memoryBytes)}`,
      );
    const config = chooseConfig(shape, device.smCount);
    const ours = loadHopperGemm(device, shape, config);
    const operands = new Operands(device);
    // Enough sets that none is still in L2 when its turn comes again.
    const sets = Array.from({ length: clamp(Math.ceil((4 * device.l2Bytes) / setBytes), 1, MOST_OPERAND_SETS) }, () =>
      operands.random(shape),
    );
    const result = { ...shape, device: device.name, config, ...operands.check(shape, sets[0]!, ours) };
    if (result.wrongOutputs > 0) return { ...result, timing: null };

    const rotating = (multiply: (at: GemmAddresses) => void) => (index: number) => multiply(sets[index % sets.length]!);
    const algorithms = cublasGemms(device, shape);
    const trialsUs = timeInTurn(device, algorithms.map(rotating), ROUNDS.choosing);
    const fastest = algorithms[trialsUs.indexOf(Math.min(...trialsUs))]!;
    const [oursUs, cublasUs] = timeInTurn(device, [ours, fastest].map(rotating), ROUNDS.measuring) as [number, number];
    const timing = (us: number): Timing => ({ us, tflopPerSecond: (2 * m * n * k) / us / 1e6 });
    return { ...result, timing: { ours: timing(oursUs), cublas: timing(cublasUs), ratio: cublasUs / oursUs } };
  } finally {
    device.close();
  }
}
