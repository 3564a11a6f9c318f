// A priced schedule, spelled out for people and for JSON.
import type { Gpu } from '../../hardware/gpu.ts';
import { modelLaunch } from '../launch.ts';
import type { Limiter } from '../residency.ts';
import type { Cost } from './cost.ts';
import type { Design, Tile } from './designs.ts';
import { type GemmProblem, INPUT_BYTES } from './problem.ts';

export type GemmBound =
  'compute' | 'memory-bandwidth' | 'l2-bandwidth' | 'sm-loads' | 'shared-memory' | 'latency' | 'epilogue' | 'launch';

export interface Tiling {
  readonly predictedUs: number;
  /** The largest part of that time. */
  readonly bound: GemmBound;
  readonly design: Design;
  /** M, N, K. */
  readonly blockTile: readonly number[];
  /** M, N of what one warp, or for `tma` one warpgroup, accumulates. */
  readonly warpTile: readonly number[];
  readonly instruction: string;
  /** M, N of the output that one warp's or warpgroup's instruction adds to. Null without tensor cores. */
  readonly instructionTile: readonly number[] | null;
  readonly stages: number;
  /** Blocks along M and along N. */
  readonly cluster: readonly number[];
  readonly splitK: number;
  readonly swappedOperands: boolean;
  readonly epilogue: string;
  readonly threads: number;
  readonly registersPerThread: number;
  readonly sharedBytes: number;
  readonly residentBlocks: number;
  readonly occupancy: number;
  readonly limiters: readonly Limiter[];
  readonly tiles: number;
  readonly waves: number;
  /** The share of the tiles' arithmetic that lies beyond the matrices' edges. */
  readonly edgeWaste: number;
  /** The share of SM time that has no tile to work on. */
  readonly idleWaste: number;
  readonly bytes: { readonly memory: number; readonly l2: number; readonly shared: number };
  /** `mainLoop` plus `epilogue` overlaps with `memory` and `l2`; `launch` and `splitReduction` add to that. */
  readonly partsUs: Readonly<Record<'launch' | 'mainLoop' | 'epilogue' | 'memory' | 'l2' | 'splitReduction', number>>;
}

function boundOf({ sm, memoryUs, l2Us, fixedUs, reduceUs }: Cost): GemmBound {
  const stepCycles = Math.max(sm.mathCycles, sm.sharedCycles, sm.loadCycles, sm.latencyCycles);
  const inLoop: GemmBound =
    stepCycles === sm.mathCycles
      ? 'compute'
      : stepCycles === sm.loadCycles
        ? 'sm-loads'
        : stepCycles === sm.sharedCycles
          ? 'shared-memory'
          : 'latency';
  const parts: [GemmBound, number][] = [
    [sm.loopUs >= sm.epilogueUs ? inLoop : 'epilogue', sm.loopUs + sm.epilogueUs],
    ['memory-bandwidth', memoryUs],
    ['l2-bandwidth', l2Us],
    ['launch', fixedUs + reduceUs],
  ];
  return parts.reduce((a, b) => (b[1] > a[1] ? b : a))[0];
}

function instructionOf(
  { architecture }: Gpu,
  { dtype }: GemmProblem,
  tile: Tile,
): Pick<Tiling, 'instruction' | 'instructionTile'> {
  const shaped = (name: string, m: number, n: number, k: number) => ({
    instruction: `${name} m${m}n${n}k${k}`,
    instructionTile: tile.swapped ? [n, m] : [m, n],
  });
  const k = 32 / INPUT_BYTES[dtype];
  if (tile.design === 'fma') return { instruction: 'fma, one element a thread', instructionTile: null };
  if (tile.design === 'multistage') return shaped('mma.sync', 16, 8, k);
  if (tile.design === 'staged')
    return architecture.family === 'volta' ? shaped('mma.sync', 8, 8, 4) : shaped('mma.sync', 16, 8, k / 2);
  const columns = tile.swapped ? tile.warpM : tile.warpN;
  return shaped(architecture.family === 'hopper' ? 'wgmma' : 'tcgen05.mma', 64, Math.min(256, columns), k);
}

export function describeTiling(gpu: Gpu, problem: GemmProblem, cost: Cost): Tiling {
  const { schedule, sm, tiles } = cost;
  const { tile, splitK } = schedule;
  const { residentBlocks, occupancy, limiters } = modelLaunch(gpu, {
    block: tile.threads,
    registersPerThread: tile.registers,
    sharedBytes: tile.sharedBytes,
  });
  const steps = tiles * splitK * sm.steps;
  const store =
    tile.design === 'tma' ? 'through shared memory, stored by TMA' : 'through shared memory, stored by the warps';
  return {
    predictedUs: cost.us,
    bound: boundOf(cost),
    design: tile.design,
    blockTile: [tile.m, tile.n, tile.k],
    warpTile: [tile.warpM, tile.warpN],
    ...instructionOf(gpu, problem, tile),
    stages: tile.stages,
    cluster: [schedule.clusterM, schedule.clusterN],
    splitK,
    swappedOperands: tile.swapped,
    epilogue: splitK > 1 ? 'fp32 partial sums, which a second kernel adds' : store,
    threads: tile.threads,
    registersPerThread: tile.registers,
    sharedBytes: tile.sharedBytes,
    residentBlocks,
    occupancy,
    limiters,
    tiles,
    waves: (tiles * splitK) / (cost.sms * residentBlocks),
    edgeWaste: 1 - (problem.batch * problem.m * problem.n * problem.k) / (steps * tile.m * tile.n * tile.k),
    idleWaste: 1 - (tiles * splitK) / (sm.rounds * gpu.smCount),
    bytes: {
      memory: cost.memoryBytes,
      l2: cost.l2Bytes,
      shared: steps * (tile.sharedReadBytes + (tile.m + tile.n) * tile.k * INPUT_BYTES[problem.dtype]),
    },
    partsUs: {
      launch: cost.fixedUs,
      mainLoop: sm.loopUs,
      epilogue: sm.epilogueUs,
      memory: cost.memoryUs,
      l2: cost.l2Us,
      splitReduction: cost.reduceUs,
    },
  };
}
