// The planner's cost model, applied to warpsight's own kernels.
import { roundUp, sumBy } from '../../../core/numbers.ts';
import { WARP_THREADS } from '../../../hardware/architectures.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { SM_TIMING } from '../../../hardware/sm-timing.ts';
import { residentBlocks } from '../../residency.ts';
import { streamingUs } from '../../roofline.ts';
import { calibratedConstants } from '../calibration.ts';
import { CostModel } from '../cost.ts';
import type { Tile } from '../designs.ts';
import { contiguousAxes, type GemmProblem, INPUT_BYTES, VECTOR_BYTES } from '../problem.ts';
import { describeTiling } from '../tiling.ts';
import { type KernelConfig, STEP_BYTES, usesTensorCores } from './configs.ts';
import { FAMILIES, type KernelCost } from './families.ts';
import type { FusedGemm } from './matmul.ts';
import { formBytes, operandForm } from './relayout.ts';

const readsShared = ({ family }: KernelConfig): boolean => FAMILIES[family].sharedMemory !== 'none';

function tileOf({ architecture }: Gpu, dtype: FusedGemm['dtype'], config: KernelConfig): Tile {
  const {
    tile: [m, n],
    warpTile: [warpM, warpN],
    threads,
    registers,
    sharedBytes,
  } = config;
  const design = config.arithmetic;
  const k = design === 'fma' ? (config.defines.TILE_K ?? 32) : STEP_BYTES / INPUT_BYTES[dtype];
  const rowsRead = ((m * n) / (warpM * warpN)) * (warpM + warpN);
  return {
    design,
    m,
    n,
    k,
    stages: config.stages,
    swapped: false,
    warpM,
    warpN,
    threads,
    registers,
    sharedBytes,
    resident: residentBlocks(architecture, { threads, registersPerThread: registers, sharedBytes }),
    sharedReadBytes: !readsShared(config) ? 0 : rowsRead * k * (design === 'fma' ? 4 : INPUT_BYTES[dtype]),
  };
}

/** What the kernel sees once its operands are copied. */
function kernelProblem(matmul: FusedGemm, config: KernelConfig): GemmProblem {
  const [a, b] = [operandForm(matmul, config, 'a'), operandForm(matmul, config, 'b')];
  const layout = `${a.kMajor ? 'N' : 'T'}${b.kMajor ? 'T' : 'N'}` as const;
  const unit = VECTOR_BYTES / INPUT_BYTES[matmul.dtype];
  const padded = contiguousAxes(layout).map((axis) => [
    axis,
    roundUp(matmul[axis], matmul[axis] % unit ? 8 * unit : 1),
  ]);
  return { ...matmul, ...Object.fromEntries(padded), layout, dtype: usesTensorCores(config) ? matmul.dtype : 'fp32' };
}

const copiesUs = (gpu: Gpu, matmul: FusedGemm, config: KernelConfig): number =>
  sumBy(['a', 'b'] as const, (operand) => {
    const form = operandForm(matmul, config, operand);
    return form.copy ? streamingUs(gpu, 2 * formBytes(form)) : 0;
  });

/** With the copies that its operands need. */
export function priceConfig(gpu: Gpu, matmul: FusedGemm, config: KernelConfig): KernelCost {
  const family = FAMILIES[config.family];
  if (family.model?.covers(gpu, matmul)) {
    const { us, rounds, bytes } = family.model.cost(gpu, matmul, config);
    return { us: us + copiesUs(gpu, matmul, config), rounds, bytes };
  }
  const problem = kernelProblem(matmul, config);
  const [clusterM, clusterN] = config.cluster;
  const schedule = { tile: tileOf(gpu, matmul.dtype, config), splitK: config.splitK, clusterM, clusterN };
  const cost = new CostModel(gpu, problem, calibratedConstants(gpu, problem.dtype)).price(schedule);
  const { bytes } = describeTiling(gpu, problem, cost);

  const passes = family.passesPerMultiply;
  const warpMultiplies = (cost.sm.rounds * config.tile[0] * config.tile[1] * problem.k) / WARP_THREADS;
  const kernelUs = passes
    ? cost.fixedUs + (warpMultiplies * passes * SM_TIMING.wavefrontCycles) / gpu.boostMhz
    : cost.us;
  // The fp32 kernels widen their operands only on the chip.
  const narrowing = INPUT_BYTES[matmul.dtype] / INPUT_BYTES[problem.dtype];
  return {
    us: kernelUs + copiesUs(gpu, matmul, config),
    rounds: cost.sm.rounds,
    bytes: {
      memory: narrowing * bytes.memory,
      l2: narrowing * bytes.l2,
      shared: readsShared(config) ? bytes.shared : 0,
    },
  };
}
