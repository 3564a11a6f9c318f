// What cuBLAS will take for a product, with what kernel, and why.

import { listed, whole } from '../../core/format.ts';
import { InputError, requireInteger, requireOneOf } from '../../core/input-error.ts';
import { maxSharedBytesPerBlock, requireNvidia } from '../../hardware/architectures.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { type Floor, floorOf, uncachedTransferUs } from '../roofline.ts';
import { calibratedConstants } from './calibration.ts';
import { type MeasuredError, measuredError } from './constants.ts';
import { CostModel } from './cost.ts';
import { withCublasCorrection } from './cublas-correction.ts';
import { makeTile, misfit, type Tile, type TileChoice } from './designs.ts';
import {
  GEMM_TYPES,
  type GemmProblem,
  gemmWork,
  LAYOUTS,
  problemAlignmentBytes,
  productKind,
  requireGroups,
  VECTOR_BYTES,
} from './problem.ts';
import { reasonsFor, whyOwnSlower, whySlower } from './reasons.ts';
import { bestForTile, searchTilings } from './search.ts';
import { describeTiling, type GemmBound, type Tiling } from './tiling.ts';

export interface PlanRequest extends Pick<GemmProblem, 'm' | 'n' | 'k'>, Partial<Omit<GemmProblem, 'm' | 'n' | 'k'>> {
  /** A block tile of your own to price: M, N and maybe K. */
  readonly tile?: readonly number[];
  readonly stages?: number;
}

export type RivalTiling = Tiling & { readonly whySlower: string | null };

export interface Plan extends GemmProblem {
  readonly gpu: string;
  /** What cuBLAS takes, with its operands cold. */
  readonly predictedUs: number;
  readonly tflopPerSecond: number;
  readonly bound: GemmBound;
  readonly floorUs: number;
  readonly floorBound: Floor['bound'];
  /** What its bytes take through device memory at its peak. Null unless the floor is lower, by counting on L2. */
  readonly uncachedTransferUs: number | null;
  readonly tiling: Tiling;
  readonly reasons: readonly string[];
  readonly runnersUp: readonly RivalTiling[];
  /** The request's own tile or stages; null where it gave neither. */
  readonly ownTiling: RivalTiling | null;
  /** Null where none was measured on this card for this kind of product. */
  readonly measuredError: MeasuredError | null;
  readonly warnings: readonly string[];
}

const RUNNERS_UP = 3;
const MOST_SIZE = 2 ** 31 - 1;

function checkedProblem(
  gpu: Gpu,
  { m, n, k, batch = 1, dtype = 'bf16', layout = 'NT', groups }: PlanRequest,
): GemmProblem {
  for (const [name, size] of Object.entries({ M: m, N: n, K: k, batch })) requireInteger(name, size, 1, MOST_SIZE);
  requireOneOf('the type', dtype, GEMM_TYPES);
  requireOneOf('the layout', layout, LAYOUTS);
  if (!gpu.peakTflops[dtype])
    throw new InputError(
      `${gpu.name} has no ${dtype} peak; choose ${listed(
        GEMM_TYPES.filter((type) => gpu.peakTflops[type]),
        'or',
      )} as the dtype, or list ${dtype} under peakTflops in a GPU file if the card has it`,
    );
  if (!groups) return { m, n, k, batch, dtype, layout };
  requireGroups(groups, m, batch);
  return { m, n, k, batch, dtype, layout, groups };
}

function ownTile({ architecture }: Gpu, problem: GemmProblem, best: Tile, { tile: sizes, stages }: PlanRequest): Tile {
  if (sizes && (sizes.length < 2 || sizes.length > 3))
    throw new InputError('a tile has two or three sizes, such as 128x256x64');
  const [m, n, k] = sizes?.map((size) => requireInteger("a tile's size", size, 8, 1024)) ?? [best.m, best.n, best.k];
  const choice: TileChoice = {
    m: m!,
    n: n!,
    k,
    stages: stages === undefined ? undefined : requireInteger('stages', stages, 1, 64),
  };
  const fault = sizes && misfit(best.design, choice);
  if (fault) throw new InputError(fault);
  const tile = makeTile(architecture, best.design, problem.dtype, choice);
  if (tile.resident > 0) return tile;
  const limit = maxSharedBytesPerBlock(architecture);
  throw new InputError(
    tile.sharedBytes > limit
      ? `${tile.stages} stages of that tile need ${whole(tile.sharedBytes)} bytes of shared memory, and a block may have ${whole(limit)}`
      : `the ${whole(tile.m * tile.n)} accumulators of that tile do not fit in an SM's registers`,
  );
}

/** The user's tile gets the same correction as the winning tile, so that their times compare. */
function priceOwnTile(model: CostModel, tile: Tile, winner: Tiling, correctionFactor: number): RivalTiling {
  const { gpu, problem } = model;
  const priced = (each: Tile): Tiling => {
    const cost = bestForTile(model, each)!;
    return describeTiling(gpu, problem, { ...cost, us: correctionFactor * cost.us });
  };
  const shallower = Array.from({ length: tile.stages - 1 }, (_, index) =>
    makeTile(gpu.architecture, tile.design, problem.dtype, { m: tile.m, n: tile.n, k: tile.k, stages: index + 1 }),
  )
    .filter(({ resident }) => resident > tile.resident)
    .map(priced)
    .sort((a, b) => a.predictedUs - b.predictedUs);
  const own = priced(tile);
  return { ...own, whySlower: whyOwnSlower(own, shallower[0] ?? null, winner) };
}

function warningsFor(gpu: Gpu, problem: GemmProblem): string[] {
  const gigabytes = gemmWork(problem).bytes / 2 ** 30;
  const isNarrow = problem.dtype === 'fp8' || problem.dtype === 'int8';
  const warnings = [
    gigabytes > gpu.memoryGb && `The operands take ${whole(gigabytes)} GB, more than the card's ${gpu.memoryGb}.`,
    isNarrow &&
      (problem.layout !== 'NT' || problemAlignmentBytes(problem) < VECTOR_BYTES) &&
      `cuBLAS runs ${problem.dtype} only in the NT layout with rows of whole 16 bytes; transposing or padding is not counted here.`,
  ];
  return warnings.filter((warning) => warning !== false);
}

/** Needs no GPU. Throws an InputError for a product or tile that the card cannot have. */
export function planGemm(gpu: Gpu, request: PlanRequest): Plan {
  requireNvidia(gpu.architecture, "a product's tiling");
  const problem = checkedProblem(gpu, request);
  const model = new CostModel(gpu, problem, calibratedConstants(gpu, problem.dtype));
  const found = searchTilings(model, 1 + RUNNERS_UP);
  const [best, ...others] = withCublasCorrection(gpu, problem, found);
  const tiling = describeTiling(gpu, problem, best!);
  const rival = (cost: NonNullable<typeof best>): RivalTiling => {
    const described = describeTiling(gpu, problem, cost);
    return { ...described, whySlower: whySlower(described, tiling) };
  };
  const hasOwn = request.tile !== undefined || request.stages !== undefined;
  const work = gemmWork(problem);
  const floor = floorOf(gpu, work);
  return {
    ...problem,
    gpu: gpu.id,
    predictedUs: tiling.predictedUs,
    tflopPerSecond: work.flops / tiling.predictedUs / 1e6,
    bound: tiling.bound,
    floorUs: floor.us,
    floorBound: floor.bound,
    uncachedTransferUs: uncachedTransferUs(gpu, work),
    tiling,
    reasons: reasonsFor(gpu, problem, tiling),
    runnersUp: others.map(rival),
    ownTiling: hasOwn
      ? priceOwnTile(model, ownTile(gpu, problem, best!.schedule.tile, request), tiling, best!.us / found[0]!.us)
      : null,
    measuredError: measuredError(gpu, productKind(problem)),
    warnings: warningsFor(gpu, problem),
  };
}
