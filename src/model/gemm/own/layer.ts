// The configurations of gemm_layer, the Hopper kernel whose tile is cut to fit the product.
import { roundUp } from '../../../core/numbers.ts';
import { maxSharedBytesPerBlock } from '../../../hardware/architectures.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { activeClusters } from '../../clusters.ts';
import { INPUT_BYTES, VECTOR_BYTES } from '../problem.ts';
import { BARRIER_BYTES, type KernelConfig, type Pair, STEP_BYTES } from './configs.ts';
import type { FusedGemm } from './matmul.ts';

export interface LayerShape {
  /** Whether B, the weights, takes the tile's coarse side, which comes in slabs of 64. The other side is the fine one. */
  readonly swapped: boolean;
  readonly warpgroups: number;
  /** Of the output, for each warpgroup. */
  readonly slabs: number;
  readonly fine: number;
}

/** What can be chosen. Stages, registers and shared memory follow from it. */
export interface LayerDesign extends LayerShape {
  readonly splitK: number;
  readonly cluster: Pair;
  /** The blocks that fit an SM. With two, the next kernel's block can start beside this one's. */
  readonly resident: number;
  /** Steps along K in each stage. */
  readonly depth: number;
  /** Whether the tile leaves through shared memory and TMA, instead of straight from registers. */
  readonly staged: boolean;
  /** Whether a block takes several tiles, one after another. */
  readonly persistent: boolean;
}

/** What follows from a design. Thousands are priced for one product, and only the best few become configurations. */
export interface LayerFit {
  readonly design: LayerDesign;
  readonly tile: Pair;
  /** Of wgmma: of all instructions across the tile, and of the first. */
  readonly width: number;
  readonly firstWidth: number;
  /** The rows of A and of B that one step along K brings into a block. */
  readonly stepRows: Pair;
  readonly stages: number;
  readonly sharedBytes: number;
  /** Whether registers are left to hold one tile's output while the next is multiplied. */
  readonly deferred: boolean;
  /** The clusters that run at once on the card. */
  readonly slots: number;
}

export interface LayerConfig extends KernelConfig, LayerFit {
  readonly family: 'layer';
}

export const isLayerConfig = (config: KernelConfig): config is LayerConfig => config.family === 'layer';

export const SLAB = 64;
/** Of one wgmma. A wider tile takes two. */
export const MOST_WIDTH = 256;
export const MOST_FINE = 384;
const MOST_STAGES = 16;
const STAGING_BYTES = 16 * 1024;
const FRAGMENT_BYTES = 512;
/** As in the kernel: partial sums larger than this take the place of the stages. */
const MOST_SEPARATE_PARTIAL_BYTES = 17 * 1024;
/** What a consumer needs beside its sums. */
const WORKING_REGISTERS = 28;

/** For each consumer thread, by blocks on an SM and then warpgroups. */
const REGISTER_LIMITS = [
  [255, 232, 152],
  [168, 96, 0],
];

export const tileOfDesign = ({ swapped, warpgroups, slabs, fine }: LayerShape): Pair =>
  swapped ? [fine, SLAB * warpgroups * slabs] : [SLAB * warpgroups * slabs, fine];

export function tileCount({ m, n }: FusedGemm, tile: Pair, cluster: Pair): number {
  return Math.ceil(m / (tile[0] * cluster[0])) * Math.ceil(n / (tile[1] * cluster[1]));
}

export const stepCount = ({ k, dtype }: FusedGemm): number => Math.ceil((k * INPUT_BYTES[dtype]) / STEP_BYTES);

/** Whether the kernel sees K run across an operand's rows. Only 16-bit ones are read that way; others are copied first. */
export const isTurned = ({ layout, dtype }: FusedGemm, operand: 'a' | 'b'): boolean =>
  INPUT_BYTES[dtype] === 2 && (operand === 'a' ? layout[0] === 'T' : layout[1] === 'N');

/** TMA stores 16-bit rows that are whole 16 bytes. */
export const canStage = ({ n, outputType }: FusedGemm): boolean =>
  INPUT_BYTES[outputType] === 2 && (2 * n) % VECTOR_BYTES === 0;

/** Null where the design does not fit an SM. */
export function fitOf({ architecture }: Gpu, matmul: FusedGemm, design: LayerDesign, slots: number): LayerFit | null {
  const { swapped, warpgroups, slabs, fine, splitK, resident, depth, staged, persistent } = design;
  const tile = tileOfDesign(design);
  const halves = matmul.gated ? 2 : 1;
  const width = swapped ? fine : fine * halves;
  const sums = (slabs * fine * halves) / 2;
  const spareRegisters = REGISTER_LIMITS[resident - 1]![warpgroups - 1]! - sums - WORKING_REGISTERS;
  const biasRegisters = staged && matmul.bias ? (swapped ? 8 : fine / 4) : 0;
  // ptxas fits each instruction within the registers that the block starts with, before setmaxnreg moves any.
  const widest = warpgroups === 3 ? 192 : matmul.gated ? MOST_WIDTH : MOST_FINE;
  if (width > widest || (swapped && halves * slabs > 2) || spareRegisters < biasRegisters) return null;

  // An operand that is not K-major comes 64 of m or n at a time.
  const rowsOfA = roundUp(tile[0], isTurned(matmul, 'a') ? SLAB : 1);
  const rowsOfB = roundUp(tile[1], isTurned(matmul, 'b') ? SLAB : 1) * halves;
  const stepBytes = (rowsOfA + rowsOfB) * STEP_BYTES;
  const fragments = (4 * warpgroups * slabs * fine) / 8;
  const partialBytes = splitK > 1 ? roundUp(fragments, splitK) * halves * FRAGMENT_BYTES : 0;
  const fixedBytes =
    (persistent ? warpgroups * STAGING_BYTES : 0) +
    (partialBytes > MOST_SEPARATE_PARTIAL_BYTES ? 0 : partialBytes) +
    (1 + 4 * warpgroups) * BARRIER_BYTES;
  const roomBytes = Math.min(
    maxSharedBytesPerBlock(architecture),
    architecture.sharedBytesPerSm / resident - architecture.reservedSharedBytes,
  );
  const eachBytes = depth * stepBytes + 2 * BARRIER_BYTES;
  const stages = Math.min(MOST_STAGES, Math.floor((roomBytes - fixedBytes) / eachBytes));
  const outputBytes =
    staged && !persistent ? (warpgroups * slabs * Math.ceil(fine / SLAB) * STAGING_BYTES) / 2 : partialBytes;
  if (stages < (depth > 1 && width <= 32 ? 2 : 3) || outputBytes > stages * depth * stepBytes) return null;
  const deferred = persistent && INPUT_BYTES[matmul.outputType] === 2 && spareRegisters >= sums / 2 + 12;
  const sharedBytes = stages * eachBytes + fixedBytes;
  // A second instruction starts on a whole run of 64 in an operand that is not K-major.
  const firstWidth = width > MOST_WIDTH ? roundUp(width / 2, isTurned(matmul, swapped ? 'a' : 'b') ? SLAB : 8) : width;
  return { design, tile, width, firstWidth, stepRows: [rowsOfA, rowsOfB], stages, sharedBytes, deferred, slots };
}

export function configOfFit(fit: LayerFit): LayerConfig {
  const { design, tile, width, firstWidth, stages, deferred } = fit;
  const { swapped, warpgroups, slabs, fine, splitK, cluster, resident, depth, staged, persistent } = design;
  const words = [
    `layer ${tile.join('x')}${swapped ? ' swapped' : ''}`,
    `warpgroups ${warpgroups}`,
    `stages ${stages}`,
    depth > 1 && `depth ${depth}`,
    cluster[0] * cluster[1] > 1 && `cluster ${cluster.join('x')}`,
    splitK > 1 && `split ${splitK}`,
    persistent ? 'persistent' : staged && 'staged',
  ];
  const movesRegisters = resident === 1 && warpgroups > 1;
  return {
    ...fit,
    name: words.filter(Boolean).join(', '),
    family: 'layer',
    arithmetic: 'tma',
    warpTile: swapped ? [fine, SLAB * slabs] : [SLAB * slabs, fine],
    cluster,
    splitK,
    threads: 128 * warpgroups + (movesRegisters ? 128 : 64),
    registers: movesRegisters ? (warpgroups === 2 ? 168 : 128) : (slabs * width) / 2 + 32,
    defines: {
      TILE_M: tile[0],
      TILE_N: tile[1],
      WGMMA_N: firstWidth,
      WGMMA_REST_N: width - firstWidth,
      SWAPPED: Number(swapped),
      WARPGROUPS: warpgroups,
      STAGES: stages,
      DEPTH: depth,
      SPLIT: splitK,
      CLUSTER_M: cluster[0],
      CLUSTER_N: cluster[1],
      PERSISTENT: Number(persistent),
      RESIDENT: resident,
      STAGED: Number(staged),
      DEFERRED: Number(deferred),
    },
  };
}

export function layerConfig(gpu: Gpu, matmul: FusedGemm, design: LayerDesign): LayerConfig | null {
  const { cluster, splitK, resident } = design;
  const fit = fitOf(gpu, matmul, design, activeClusters(gpu, cluster[0] * cluster[1] * splitK, resident));
  return fit && configOfFit(fit);
}
