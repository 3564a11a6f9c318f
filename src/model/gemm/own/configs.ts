// The configurations in which the kernels under kernels/cu come. families.ts has the rest of what a family is.

import { REGISTERS_PER_SM } from '../../../hardware/architectures.ts';
import type { Design } from '../designs.ts';

export type FamilyName = 'naive' | 'shared' | 'registers' | 'mma' | 'pipelined' | 'wgmma' | 'layer';
export type Pair = readonly [m: number, n: number];

export interface KernelConfig {
  /** Names it among the configurations of one product, in stored tuning results too. */
  readonly name: string;
  readonly family: FamilyName;
  /** How it multiplies and loads, in the planner's terms. */
  readonly arithmetic: Design;
  readonly tile: Pair;
  /** What one warp, or with wgmma one warpgroup, accumulates. */
  readonly warpTile: Pair;
  readonly stages: number;
  readonly cluster: Pair;
  readonly splitK: number;
  readonly threads: number;
  /** About what the compiler assigns. */
  readonly registers: number;
  readonly sharedBytes: number;
  /** The source's own compile-time parameters. */
  readonly defines: Readonly<Record<string, number>>;
}

type Parts = Pick<KernelConfig, 'arithmetic' | 'warpTile' | 'threads' | 'registers' | 'sharedBytes'> &
  Partial<KernelConfig>;

/** A step along K is this many bytes of each row, for every type, in all the tensor-core kernels. */
export const STEP_BYTES = 128;
export const BARRIER_BYTES = 8;

const stageBytes = ([m, n]: Pair): number => (m + n) * STEP_BYTES;

function config(family: FamilyName, tile: Pair, parts: Parts): KernelConfig {
  const { stages = 1, cluster = [1, 1] } = parts;
  const words = [
    `${family} ${tile.join('x')}`,
    stages > 1 && `stages ${stages}`,
    cluster[0] * cluster[1] > 1 && `cluster ${cluster.join('x')}`,
  ];
  return { name: words.filter(Boolean).join(', '), family, tile, stages, cluster, splitK: 1, defines: {}, ...parts };
}

export const NAIVE = config('naive', [16, 16], {
  arithmetic: 'fma',
  warpTile: [2, 16],
  threads: 256,
  registers: 32,
  sharedBytes: 0,
});

export const SHARED = config('shared', [32, 32], {
  arithmetic: 'fma',
  warpTile: [1, 32],
  threads: 1024,
  registers: 32,
  sharedBytes: 8320,
});

export function registerTiled(tile: Pair, threadRows: 4 | 8 | 16, depth: 8 | 16): KernelConfig {
  const threads = (tile[0] * tile[1]) / (8 * threadRows);
  const registers = threadRows === 16 ? 240 : 128;
  return config('registers', tile, {
    name: `registers ${tile.join('x')}x${depth}, ${threadRows}x8 a thread`,
    arithmetic: 'fma',
    warpTile: [4 * threadRows, 64],
    stages: 2,
    threads,
    registers,
    sharedBytes: 2 * depth * (tile[0] + tile[1] + 8) * 4,
    defines: {
      TILE_M: tile[0],
      TILE_N: tile[1],
      TILE_K: depth,
      THREAD_M: threadRows,
      RESIDENT: Math.floor(REGISTERS_PER_SM / registers / threads),
    },
  });
}

/** One stage is the kernel without cp.async. */
export function warpMma(tile: Pair, warpTile: Pair, stages: number): KernelConfig {
  const threads = (32 * tile[0] * tile[1]) / (warpTile[0] * warpTile[1]);
  const registers = stages === 1 || warpTile[0] === 32 ? 128 : warpTile[1] === 32 ? 168 : 248;
  return config(stages === 1 ? 'mma' : 'pipelined', tile, {
    arithmetic: 'multistage',
    warpTile,
    stages,
    threads,
    registers,
    sharedBytes: stages * stageBytes(tile),
    defines: {
      TILE_M: tile[0],
      TILE_N: tile[1],
      WARP_M: warpTile[0],
      WARP_N: warpTile[1],
      STAGES: stages,
      RESIDENT: Math.floor(REGISTERS_PER_SM / registers / threads),
    },
  });
}

export const PLAIN_WGMMA = config('wgmma', [128, 128], {
  arithmetic: 'tma',
  warpTile: [64, 128],
  stages: 3,
  threads: 256,
  registers: 90,
  sharedBytes: 3 * (stageBytes([128, 128]) + BARRIER_BYTES),
  defines: { TILE_N: 128, WGMMA_N: 128, STAGES: 3, RESIDENT: 2 },
});

export const usesTensorCores = ({ arithmetic }: KernelConfig): boolean => arithmetic !== 'fma';
