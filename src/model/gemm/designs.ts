// The kinds of kernel that cuBLAS has, which of them can take a product, and the tiles that each comes in.
import { getOrCreate } from '../../core/collections.ts';
import { clamp, roundUp } from '../../core/numbers.ts';
import { type Architecture, MAX_REGISTERS_PER_THREAD, maxSharedBytesPerBlock } from '../../hardware/architectures.ts';
import { residentBlocks } from '../residency.ts';
import { type GemmProblem, type GemmType, INPUT_BYTES, problemAlignmentBytes, VECTOR_BYTES } from './problem.ts';

/**
 * tma: persistent and warp-specialised, with TMA and asynchronous matrix instructions. multistage: cp.async and mma.sync.
 * staged: loads pass through registers, two buffers deep. fma: no tensor cores.
 */
export type Design = 'tma' | 'multistage' | 'staged' | 'fma';

export interface Tile {
  readonly design: Design;
  readonly m: number;
  readonly n: number;
  readonly k: number;
  readonly stages: number;
  /** Whether the instruction's fixed 64 rows lie along N, which lets M be as small as 8. */
  readonly swapped: boolean;
  /** What one warp, or for tma one warpgroup, accumulates. */
  readonly warpM: number;
  readonly warpN: number;
  readonly threads: number;
  readonly registers: number;
  readonly sharedBytes: number;
  readonly resident: number;
  /** Operand bytes that the arithmetic reads from shared memory in one step along K. */
  readonly sharedReadBytes: number;
}

export interface TileChoice {
  readonly m: number;
  readonly n: number;
  readonly k?: number;
  readonly stages?: number;
}

const TMA_ROWS = 64;
const TMA_MAX_STAGES = 16;
const TMA_STORE_BYTES = 16 * 1024;
// The accumulators of two warpgroups. fp8 keeps a second set, into which it adds for accuracy.
const tmaMaxOutputs = (dtype: GemmType): number => (dtype === 'fp8' ? 20_480 : 40_960);

/** One side of a wgmma tile is a multiple of 64. cuBLAS has the other side in steps of this size. */
export const tmaSideStep = (side: number): number => (side > 96 ? 16 : 8);

const hasTma = ({ computeCapability }: Architecture): boolean =>
  Number(computeCapability) >= 9 && Number(computeCapability) < 12;

const isVector = ({ m, n }: GemmProblem): boolean => m === 1 || n === 1;

export function designsFor(architecture: Architecture, problem: GemmProblem): Design[] {
  const { dtype } = problem;
  const alignment = problemAlignmentBytes(problem);
  const onlyFma = dtype === 'fp32' || dtype === 'fp64';
  if (onlyFma || (isVector(problem) && (dtype === 'tf32' || alignment < VECTOR_BYTES))) return ['fma'];
  // cp.async moves 4 bytes or more.
  if (Number(architecture.computeCapability) < 8 || alignment < 4) return ['staged'];
  if (alignment < VECTOR_BYTES || !hasTma(architecture)) return ['multistage'];
  return dtype === 'tf32' ? ['tma', 'multistage'] : ['tma'];
}

function tmaTile(
  architecture: Architecture,
  dtype: GemmType,
  { m, n, k = 128 / INPUT_BYTES[dtype], stages }: TileChoice,
) {
  const swapped = m % TMA_ROWS !== 0;
  const [rows, columns] = swapped ? [n, m] : [m, n];
  const stageBytes = (m + n) * k * INPUT_BYTES[dtype];
  const depth =
    stages ??
    clamp(Math.floor((maxSharedBytesPerBlock(architecture) - TMA_STORE_BYTES) / stageBytes), 2, TMA_MAX_STAGES);
  const [groupRows, groupColumns] =
    rows % 128 === 0 ? [rows / 2, columns] : m * n > 16_384 ? [rows, columns / 2] : [rows, columns];
  return {
    k,
    stages: depth,
    swapped,
    warpM: swapped ? groupColumns : groupRows,
    warpN: swapped ? groupRows : groupColumns,
    threads: 384,
    // At launch. The producer then hands most of its share to the consumers.
    registers: m * n <= tmaMaxOutputs(dtype) ? 168 : MAX_REGISTERS_PER_THREAD + 1,
    sharedBytes: depth * stageBytes + TMA_STORE_BYTES,
    sharedReadBytes: (rows / TMA_ROWS) * (TMA_ROWS + columns) * k * INPUT_BYTES[dtype],
  };
}

function warpTile(design: Design, dtype: GemmType, choice: TileChoice) {
  const { m, n, k = design === 'fma' ? 8 : 64 / Math.min(2, INPUT_BYTES[dtype]) } = choice;
  const stages = choice.stages ?? (design === 'staged' ? 2 : m * n <= 8192 && design !== 'fma' ? 6 : 3);
  const warps = m * n > 16_384 ? 8 : m * n > 1024 ? 4 : 2;
  const warpsAlongM = clamp(2 ** Math.round(Math.log2((warps * m) / n) / 2), 1, warps);
  const [warpM, warpN] = [m / warpsAlongM, n / (warps / warpsAlongM)];
  const accumulators = (warpM * warpN) / 32;
  return {
    k,
    stages,
    swapped: false,
    warpM,
    warpN,
    threads: 32 * warps,
    // cuBLAS's kernels take about 96 registers for 32 accumulators, and 230 for 128.
    registers: roundUp(50 + 1.4 * accumulators, 2),
    sharedBytes: (design === 'staged' ? stages - 1 : stages) * (m + n) * k * INPUT_BYTES[dtype],
    sharedReadBytes: warps * (warpM + warpN) * k * INPUT_BYTES[dtype],
  };
}

export function makeTile(architecture: Architecture, design: Design, dtype: GemmType, choice: TileChoice): Tile {
  const tile = design === 'tma' ? tmaTile(architecture, dtype, choice) : warpTile(design, dtype, choice);
  const resident = residentBlocks(architecture, {
    threads: tile.threads,
    registersPerThread: tile.registers,
    sharedBytes: tile.sharedBytes,
  });
  return { design, m: choice.m, n: choice.n, ...tile, resident };
}

/** Why this design cannot have a tile of these sizes, or null. */
export function misfit(design: Design, { m, n, k }: TileChoice): string | null {
  if (m % 8 || n % 8 || (k ?? 8) % 8) return "a tile's sizes must be multiples of 8";
  return design === 'tma' && m % TMA_ROWS && n % TMA_ROWS
    ? `one side of a wgmma tile must be a multiple of ${TMA_ROWS}`
    : null;
}

type Sizes = readonly (readonly [number, number])[];

const bothWays = (sizes: Sizes): TileChoice[] =>
  sizes.flatMap(([m, n]) =>
    m === n
      ? [{ m, n }]
      : [
          { m, n },
          { m: n, n: m },
        ],
  );

// biome-ignore format: a list
const COMMON_SIZES: Sizes = [[256, 128], [128, 128], [256, 64], [128, 64], [64, 64]];

function librarySizes(design: Design, problem: GemmProblem): TileChoice[] {
  const { dtype } = problem;
  if (design === 'fma' && isVector(problem))
    return bothWays([[1, 8]]).map((sizes) => ({ ...sizes, k: 512, stages: 1 }));
  if (design === 'fma') return bothWays([...COMMON_SIZES, [128, 32], [64, 32], [32, 32]]);
  if (design === 'multistage') return bothWays(COMMON_SIZES);
  if (design === 'staged')
    return bothWays([
      [256, 128],
      [128, 128],
      [64, 64],
      [32, 32],
    ]);
  if (dtype === 'tf32') return bothWays(COMMON_SIZES);
  const sizes: [number, number][] = [];
  for (let rows = TMA_ROWS; rows <= 512; rows += TMA_ROWS)
    for (let columns = 8; columns <= 256 && rows * columns <= tmaMaxOutputs(dtype); columns += tmaSideStep(columns + 1))
      if (columns % TMA_ROWS || columns <= rows) sizes.push([rows, columns]);
  return bothWays(sizes).sort((a, b) => b.m * b.n - a.m * a.n);
}

const libraries = new Map<string, Tile[]>();

/** The largest first. */
export const libraryTiles = (architecture: Architecture, design: Design, problem: GemmProblem): readonly Tile[] =>
  getOrCreate(libraries, `${architecture.computeCapability} ${design} ${problem.dtype} ${isVector(problem)}`, () =>
    librarySizes(design, problem)
      .map((choice) => makeTile(architecture, design, problem.dtype, choice))
      .filter(({ resident }) => resident > 0),
  );
