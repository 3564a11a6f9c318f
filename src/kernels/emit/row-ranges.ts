// Which kernel an emitted product runs for each number of rows. Rows in no range are left to PyTorch.
import type { Gpu } from '../../hardware/gpu.ts';
import { rankConfigs } from '../../model/gemm/own/choose.ts';
import type { KernelConfig } from '../../model/gemm/own/configs.ts';
import { isLayerConfig } from '../../model/gemm/own/layer.ts';
import { type FusedGemm, rowAxis } from '../../model/gemm/own/matmul.ts';
import { priceConfig } from '../../model/gemm/own/price.ts';
import { operandForm } from '../../model/gemm/own/relayout.ts';
import { misalignedAxes } from '../../model/gemm/problem.ts';

export interface ChosenKernel {
  readonly matmul: FusedGemm;
  /** For the product's own rows. Without one, those rows are planned like any others. */
  readonly config: KernelConfig | null;
}

export interface RowRange {
  readonly first: number;
  readonly last: number;
  readonly config: KernelConfig;
}

/** A kernel is chosen for the most rows of each step, and is no slower on fewer. */
// biome-ignore format: a list
const STEPS = [
  8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 448, 512, 640, 768, 1024, 1280, 1536, 2048,
  3072, 4096, 6144, 8192, 16384,
];
/** The last step's kernel also takes all rows up to here. */
const MOST_ROWS = 2 ** 20;
/** Each kernel takes seconds to build, so a neighbour's is used where it is predicted to lose less than this. */
const TOLERANCE = { share: 0.015, us: 0.2 };
const FEW_ROWS = 256;
const SHORT_US = 10;

/**
 * Where the planner's choice beat cuBLAS in nearly every timing on an H100. Elsewhere the two are level, since both
 * run at the tensor cores' rate.
 */
function isLikelyFaster(gpu: Gpu, matmul: FusedGemm, config: KernelConfig): boolean {
  if (gpu.architecture.family !== 'hopper' || matmul.dtype === 'fp32') return false;
  if (matmul.gated) return true;
  const needsCopy = (['a', 'b'] as const).some((operand) => operandForm(matmul, config, operand).copy);
  // A copy pays only where cuBLAS falls back to an old kernel, and many rows share its cost.
  if (misalignedAxes(matmul).length > 0) return !needsCopy || matmul[rowAxis(matmul)!] > FEW_ROWS;
  if (needsCopy) return false;
  const hasFewRows = rowAxis(matmul) === 'm' && matmul.m <= FEW_ROWS;
  return isLayerConfig(config) && (hasFewRows || priceConfig(gpu, matmul, config).us < SHORT_US);
}

export function rowRanges(gpu: Gpu, { matmul, config: own }: ChosenKernel): RowRange[] {
  const axis = rowAxis(matmul);
  const ownRows = matmul[axis ?? 'm'];
  if (!axis) return [{ first: ownRows, last: ownRows, config: own ?? rankConfigs(gpu, matmul)[0]! }];

  const steps = [...new Set(own ? [...STEPS, ownRows] : STEPS)].sort((a, b) => b - a);
  const ranges: RowRange[] = [];
  for (const [index, rows] of steps.entries()) {
    const product = { ...matmul, [axis]: rows };
    const isOwn = own && rows === ownRows;
    const best = isOwn ? own : rankConfigs(gpu, product)[0]!;
    if (!isOwn && !isLikelyFaster(gpu, product, best)) continue;
    const first = (steps[index + 1] ?? 0) + 1;
    const above = ranges[0]?.first === rows + 1 ? ranges[0] : null;
    const limitUs = (1 + TOLERANCE.share) * priceConfig(gpu, product, best).us + TOLERANCE.us;
    const isAsGood =
      above && (isOwn ? above.config.name === own.name : priceConfig(gpu, product, above.config).us <= limitUs);
    if (isAsGood) ranges[0] = { ...above, first };
    else ranges.unshift({ first, last: index === 0 ? Math.max(rows, MOST_ROWS) : rows, config: best });
  }
  return ranges;
}
