// Square matrix products, from one output a thread to a pipeline on tensor cores.
import type { KernelDescription, StageCopy, Step } from '../kernel.ts';

const FP32_SIDE = 2048;
const BF16_SIDE = 4096;
export const FP32_WORK = `${FP32_SIDE}³ in fp32`;
export const BF16_WORK = `${BF16_SIDE}³ in bf16`;

/** Each operand tile is read by `side / tile` blocks, and only the first has to go to HBM. */
const reuseHitRate = (side: number, tile: number): number => 1 - tile / side;

/** fp32, one output a thread in blocks of 32 × 8, both operands from global memory. */
export function naiveGemm(): KernelDescription {
  const count = 4;
  const read = { op: 'load', space: 'global', count, to: 'operands' } as const;
  return {
    name: 'gemm-naive',
    blocks: FP32_SIDE ** 2 / 256,
    threadsPerBlock: 256,
    registersPerThread: 32,
    body: [
      {
        op: 'loop',
        times: FP32_SIDE / count,
        body: [
          // A sector of A serves eight values of k, and a row of B the block's eight warps.
          { ...read, strideBytes: 0, l1HitRate: 7 / 8, l2HitRate: reuseHitRate(FP32_SIDE, 32) },
          { ...read, l1HitRate: 7 / 8, l2HitRate: reuseHitRate(FP32_SIDE, 8) },
          { op: 'int', count: 9 },
          { op: 'fma', count, uses: ['operands', 'sum'], to: 'sum' },
        ],
      },
      { op: 'store', space: 'global', uses: ['sum'] },
    ],
  };
}

/** One step along k: stage `loads` floats a thread in shared memory, then compute between two barriers. */
const stagedStep = (loads: number, tile: number, compute: readonly Step[]): Step[] => [
  { op: 'load', space: 'global', count: loads, l2HitRate: reuseHitRate(FP32_SIDE, tile), to: 'tile' },
  { op: 'store', space: 'shared', count: loads, uses: ['tile'] },
  { op: 'barrier' },
  ...compute,
  { op: 'barrier' },
];

/** fp32, one output a thread from 32 × 32 shared tiles. */
export function tiledGemm(): KernelDescription {
  const tile = 32;
  const compute: Step[] = [
    { op: 'load', space: 'shared', bytesPerLane: 16, strideBytes: 0, count: tile / 4, to: 'operands' },
    { op: 'load', space: 'shared', count: tile, to: 'operands' },
    { op: 'int', count: 11 },
    { op: 'fma', count: tile, uses: ['operands', 'sum'], to: 'sum' },
  ];
  return {
    name: 'gemm-tiled',
    blocks: (FP32_SIDE / tile) ** 2,
    threadsPerBlock: tile * tile,
    registersPerThread: 32,
    sharedBytes: 2 * 4 * tile * tile,
    body: [
      { op: 'loop', times: FP32_SIDE / tile, body: stagedStep(2, tile, compute) },
      { op: 'store', space: 'global', uses: ['sum'] },
    ],
  };
}

/** fp32, 8 × 8 outputs a thread. Held to 40 registers, it keeps nearly all of them in local memory. */
export function registerTiledGemm(name: string, spilled: boolean): KernelDescription {
  const [tile, tileK, outputs] = [128, 8, 64];
  const products: Step[] = spilled
    ? [
        { op: 'load', space: 'local', count: 29, to: 'sums' },
        { op: 'fma', count: outputs / 2, uses: ['operands', 'sums'], to: 'updated' },
        { op: 'store', space: 'local', count: 29, uses: ['updated'] },
      ]
    : [{ op: 'fma', count: outputs / 2, uses: ['operands'] }];
  const halfOfOneK: Step[] = [
    { op: 'load', space: 'shared', bytesPerLane: 16, strideBytes: 0, count: 3, to: 'operands' },
    { op: 'int', count: 8 },
    ...products,
  ];
  return {
    name,
    blocks: (FP32_SIDE / tile) ** 2,
    threadsPerBlock: tile ** 2 / outputs,
    registersPerThread: spilled ? 40 : 128,
    sharedBytes: 8320,
    localBytesPerThread: spilled ? 824 : 0,
    body: [
      {
        op: 'loop',
        times: FP32_SIDE / tileK,
        body: stagedStep(8, tile, [{ op: 'loop', times: 2 * tileK, body: halfOfOneK }]),
      },
      { op: 'store', space: 'global', count: outputs },
    ],
  };
}

const tileCopy = (engine: StageCopy['engine'], rows: number, tileK: number, otherRows: number): StageCopy => ({
  engine,
  bytes: 2 * rows * tileK,
  l2HitRate: reuseHitRate(BF16_SIDE, otherRows),
});

/** bf16, 128 × 128 × 32 tiles: four warps of 64 × 64 on `mma`, fed by `cp.async`. */
export function pipelinedGemm(stages: number): KernelDescription {
  const [tile, tileK] = [128, 32];
  const copy = tileCopy('cp.async', tile, tileK, tile);
  const sixteenOfK: Step[] = [
    { op: 'load', space: 'shared', bytesPerLane: 16, count: 8, to: 'fragments' },
    { op: 'mma', shape: [16, 8, 16], dtype: 'bf16', count: 32, uses: ['fragments'], to: 'sums' },
  ];
  return {
    name: 'gemm-pipelined',
    blocks: (BF16_SIDE / tile) ** 2,
    threadsPerBlock: 128,
    registersPerThread: 224,
    sharedBytes: stages * 2 * copy.bytes,
    body: [
      { op: 'pipeline', times: BF16_SIDE / tileK, stages, copies: [copy, copy], body: [...sixteenOfK, ...sixteenOfK] },
      { op: 'store', space: 'global', bytesPerLane: 16, count: 16, uses: ['sums'] },
    ],
  };
}

/** bf16, 128 × 256 × 64 tiles: a producer on TMA and two warpgroups on `wgmma`. A cluster shares the tile of B. */
export function tmaGemm(name: string, stages: number, clusterBlocks: number): KernelDescription {
  const [tileM, tileN, tileK, producerWarps] = [128, 256, 64, 4];
  const copies = [
    tileCopy('tma', tileM, tileK, tileN),
    { ...tileCopy('tma', tileN, tileK, tileM * clusterBlocks), multicast: clusterBlocks },
  ];
  const body: Step[] = [{ op: 'wgmma', shape: [64, tileN, 16], dtype: 'bf16', count: tileK / 16, to: 'sums' }];
  const epilogue: Step[] = [{ op: 'store', space: 'global', bytesPerLane: 16, count: 16, uses: ['sums'] }];
  return {
    name,
    blocks: BF16_SIDE ** 2 / (tileM * tileN),
    threadsPerBlock: 384,
    registersPerThread: 168,
    sharedBytes: stages * 2 * (tileM + tileN) * tileK,
    clusterBlocks,
    body: [
      { op: 'pipeline', times: BF16_SIDE / tileK, stages, producerWarps, copies, body },
      {
        op: 'branch',
        by: 'warp',
        arms: [
          { size: producerWarps, body: [] },
          { size: 8, body: epilogue },
        ],
      },
    ],
  };
}
