// One descriptor for each family of kernels: what it serves, its configurations, its cost and its launch. A family's
// source is kernels/cu/gemm_NAME.cu, and its entry there is gemm_NAME.
import { type Architecture, maxSharedBytesPerBlock } from '../../../hardware/architectures.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { INPUT_BYTES, VECTOR_BYTES } from '../problem.ts';
import type { Tiling } from '../tiling.ts';
import { type FamilyName, type KernelConfig, registerTiled, warpMma } from './configs.ts';
import { canStage, type LayerConfig, SLAB } from './layer.ts';
import { layerCost } from './layer-cost.ts';
import { generalConfigs, layerConfigs } from './layer-designs.ts';
import type { FusedGemm } from './matmul.ts';

export interface KernelCost {
  readonly us: number;
  /** The tiles that the busiest SM computes. */
  readonly rounds: number;
  readonly bytes: Tiling['bytes'];
}

/** A tensor map after those of A and B: of the up projection, of C with so many rows to a store, or left empty. */
export type FurtherMap = 'up' | { readonly storedRows: number } | null;

export interface Family<Config extends KernelConfig = KernelConfig> {
  /**
   * What it offers for a product: nothing where it does not serve it. Only the ladder runs a family without this.
   * A family that has thousands gives the best `count`.
   */
  configs?(gpu: Gpu, matmul: FusedGemm, count: number): readonly Config[];
  /** Its own model of its time, if that covers the product. Its configurations then come ranked by it. */
  readonly model?: {
    covers(gpu: Gpu, matmul: FusedGemm): boolean;
    cost(gpu: Gpu, matmul: FusedGemm, config: Config): KernelCost;
  };
  /** Passes through L1 for each multiply of a warp, where those bound it. */
  readonly passesPerMultiply?: number;
  /** Its tiles are in dynamic shared memory, unless this says otherwise. */
  readonly sharedMemory?: 'none' | 'static';
  /** Whether it may start before the kernel ahead of it ends. */
  readonly isDependent?: true;
  /** How many clusters run at once and share out the tiles. Null, or left out, where each tile gets a cluster. */
  persistentClusters?(config: Config): number | null;
  /** The source's parameters that depend on the product. */
  defines?(matmul: FusedGemm): Record<string, number>;
  /** Whether TMA fetches small pieces of an operand that is no long stream. */
  startsWithSmallFetches?(matmul: FusedGemm, config: Config): boolean;
  furtherMaps?(matmul: FusedGemm, config: Config): readonly FurtherMap[];
}

const STORED_ROWS = 16;

export const REGISTER_TILED: readonly KernelConfig[] = [
  registerTiled([128, 128], 16, 8),
  registerTiled([128, 128], 8, 8),
  registerTiled([64, 64], 4, 16),
];

export const pipelinedConfigs = (architecture: Architecture): KernelConfig[] =>
  [
    warpMma([128, 128], [64, 64], 3),
    warpMma([128, 256], [64, 64], 3),
    warpMma([128, 64], [64, 32], 4),
    warpMma([64, 64], [32, 32], 4),
  ].filter(({ sharedBytes }) => sharedBytes <= maxSharedBytesPerBlock(architecture));

export const hasWgmma = ({ architecture }: Gpu, { dtype }: FusedGemm): boolean =>
  architecture.family === 'hopper' && dtype !== 'fp32';

export const hasWarpMma = ({ architecture }: Gpu, { dtype }: FusedGemm): boolean =>
  dtype !== 'fp32' && Number(architecture.computeCapability) >= (dtype === 'fp8' ? 8.9 : 8);

/** TMA cannot describe other rows. */
const hasAlignedOutput = ({ n, outputType }: FusedGemm): boolean => (n * INPUT_BYTES[outputType]) % VECTOR_BYTES === 0;

const isOneMatrix = ({ batch, groups }: FusedGemm): boolean => batch === 1 && !groups;

/** Batches, groups, and large outputs that TMA cannot store from any tile, are left to the general designs. */
function takesAnyDesign(gpu: Gpu, matmul: FusedGemm): boolean {
  const { m, n } = matmul;
  const isSmall = m <= 64 || Math.ceil(m / 128) * Math.ceil(n / 64) <= gpu.smCount / 4;
  return isOneMatrix(matmul) && (canStage(matmul) || isSmall || Boolean(matmul.gated));
}

const layer: Family<LayerConfig> = {
  configs(gpu, matmul, count) {
    if (!hasWgmma(gpu, matmul)) return [];
    const fitted = takesAnyDesign(gpu, matmul) ? layerConfigs(gpu, matmul, count) : [];
    const general = matmul.gated ? [] : generalConfigs(gpu, matmul);
    return [...fitted, ...general.filter(({ name }) => !fitted.some((other) => other.name === name))];
  },
  model: { covers: takesAnyDesign, cost: layerCost },
  isDependent: true,
  persistentClusters: ({ design, slots }) => (design.persistent ? slots : null),
  defines: (matmul) => ({
    GATED: Number(Boolean(matmul.gated)),
    BATCHED: Number(matmul.batch > 1),
    GROUPED: Number(Boolean(matmul.groups)),
    ALIGNED_OUTPUT: Number(hasAlignedOutput(matmul)),
  }),
  startsWithSmallFetches: (matmul, { design }) => !design.staged || (isOneMatrix(matmul) && canStage(matmul)),
  furtherMaps: (matmul, { design: { staged, swapped } }) => [
    matmul.gated ? 'up' : null,
    staged && hasAlignedOutput(matmul) ? { storedRows: swapped ? SLAB : STORED_ROWS } : null,
  ],
};

/** Where several serve a product, the earlier one's configurations are preferred. */
export const FAMILIES: Readonly<Record<FamilyName, Family>> = {
  layer,
  wgmma: {},
  pipelined: {
    configs: (gpu, matmul) =>
      hasWarpMma(gpu, matmul) && !hasWgmma(gpu, matmul) ? pipelinedConfigs(gpu.architecture) : [],
  },
  mma: {},
  registers: { configs: (gpu, matmul) => (hasWarpMma(gpu, matmul) ? [] : REGISTER_TILED) },
  // It reads a word of B, and four of A in a broadcast that takes two passes.
  shared: { passesPerMultiply: 1.5, sharedMemory: 'static' },
  // It reads 2 lines of A and 16 of B.
  naive: { passesPerMultiply: 18, sharedMemory: 'none' },
};
