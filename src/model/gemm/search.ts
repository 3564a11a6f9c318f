// Tries every tile with every split and cluster that could suit it, and keeps the fastest few.
import { largest } from '../../core/numbers.ts';
import type { Cost, CostModel } from './cost.ts';
import { designsFor, libraryTiles, type Tile, tmaSideStep } from './designs.ts';

// biome-ignore format: a list
const CLUSTERS = [[2, 1], [1, 2], [2, 2], [4, 1], [1, 4], [4, 2], [2, 4]] as const;
const SPLITS = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128];
const FEWEST_STEPS_PER_SPLIT = 3;
const MOST_SPLIT_WAVES = 12;
const LARGEST_SPLIT_TMA_TILE = 128 * 128;

function mostSplits({ problem: { k, batch, groups, dtype }, gpu }: CostModel, tile: Tile, tiles: number): number {
  const isTma = tile.design === 'tma';
  if (batch > 1 || groups || (isTma && (dtype === 'tf32' || tile.m * tile.n > LARGEST_SPLIT_TMA_TILE))) return 1;
  return Math.max(
    1,
    Math.min(k / tile.k / FEWEST_STEPS_PER_SPLIT, ((isTma ? 1 : MOST_SPLIT_WAVES) * gpu.smCount) / tiles),
  );
}

/** Undefined where no schedule keeps an SM's own work within the budget. */
export function bestForTile(model: CostModel, tile: Tile, smBudgetUs = Infinity): Cost | undefined {
  const tiles = model.tilesOf(tile);
  const most = mostSplits(model, tile, tiles);
  let best: Cost | undefined;
  for (const splitK of SPLITS) {
    if (splitK > most) break;
    const sm = model.onBusiestSm(tile, splitK, Math.ceil((tiles * splitK) / model.gpu.smCount));
    if (sm.loopUs + sm.epilogueUs + model.reduceUs(tile.design, splitK) >= smBudgetUs) continue;
    let cost = model.price({ tile, splitK, clusterM: 1, clusterN: 1 });
    // Multicast saves only L2 traffic. Clusters of over 2 leave SMs unused, so they suit only a single wave.
    for (const [clusterM, clusterN] of tile.design === 'tma' ? CLUSTERS : []) {
      const blocks = clusterM * clusterN;
      if (cost.l2Us <= cost.memoryUs || (blocks > 2 && tiles * splitK > model.smsFor(blocks))) break;
      const clustered = model.price({ tile, splitK, clusterM, clusterN });
      if (clustered.us < cost.us) cost = clustered;
    }
    if (!best || cost.us < best.us) best = cost;
  }
  return best;
}

/** Whether the next smaller side would cover the matrix with as few tiles, and so with less padding. */
const isOversized = (size: number, side: number, unit: number): boolean =>
  side > unit && Math.ceil(size / side) === Math.ceil(size / (side - unit));

/** The best schedule of each of the `count` best tiles, the fastest first. */
export function searchTilings(model: CostModel, count: number): Cost[] {
  const { gpu, problem } = model;
  const rows = problem.groups ? largest(problem.groups) : problem.m;
  const best: Cost[] = [];
  for (const design of designsFor(gpu.architecture, problem)) {
    const inSteps = design === 'tma' && problem.dtype !== 'tf32';
    let smBudgetUs = Infinity;
    for (const tile of libraryTiles(gpu.architecture, design, problem)) {
      const unitM = tile.n % 64 ? 64 : tmaSideStep(tile.m);
      const unitN = tile.m % 64 ? 64 : tmaSideStep(tile.n);
      if (inSteps && (isOversized(rows, tile.m, unitM) || isOversized(problem.n, tile.n, unitN))) continue;
      const cost = bestForTile(model, tile, smBudgetUs);
      if (!cost || cost.us >= (best[count - 1]?.us ?? Infinity)) continue;
      best[Math.min(best.length, count - 1)] = cost;
      best.sort((a, b) => a.us - b.us);
      if (best.length === count) smBudgetUs = model.smBudgetUs(design, best.at(-1)!.us);
    }
  }
  return best;
}
