// The designs of gemm_layer that are worth pricing for a product. Kinds that never won in timings are left out.
import { unique } from '../../../core/collections.ts';
import { roundUp } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { activeClusters } from '../../clusters.ts';
import type { Pair } from './configs.ts';
import {
  canStage,
  configOfFit,
  fitOf,
  isTurned,
  type LayerConfig,
  type LayerDesign,
  type LayerFit,
  type LayerShape,
  layerConfig,
  MOST_FINE,
  MOST_WIDTH,
  SLAB,
  stepCount,
  tileCount,
  tileOfDesign,
} from './layer.ts';
import { layerCost } from './layer-cost.ts';
import type { FusedGemm } from './matmul.ts';

type Spread = Pick<LayerDesign, 'cluster' | 'splitK' | 'resident'> & { readonly slots: number };

// biome-ignore format: a list
const CLUSTERS: readonly Pair[] = [[1, 1], [2, 1], [1, 2], [2, 2], [4, 1], [1, 4], [2, 4], [4, 2], [1, 8], [8, 1]];
// biome-ignore format: a list
const GENERAL_CLUSTERS: readonly Pair[] = [[1, 2], [2, 1], [1, 1]];
const GENERAL_WIDTHS = [256, 192, 128, 64];
const SPLITS = [1, 2, 3, 4, 6, 8];
const MOST_CLUSTER_BLOCKS = 8;
/** Up to here a product streams its weights, and many waves of blocks that each take one tile do that well. */
const FEW_ROWS = 128;
/** The kernel finds a block's one tile with arithmetic that is exact up to here. */
const MOST_SINGLE_TILES = 2 ** 20;

/** For each number of tiles along a side, the narrowest that covers it. */
function fineSides(extent: number): number[] {
  const widths = Array.from({ length: MOST_FINE / 8 }, (_, index) => (index + 1) * 8);
  const narrowest = widths.map((width) => extent / Math.ceil(extent / width));
  return unique(narrowest.flatMap((width) => [roundUp(width, 8), roundUp(width, 16)]));
}

/** With both operands turned, only sides in steps of 64 load well, so even the largest tiles are worth having. */
const turnsBoth = (matmul: FusedGemm): boolean => isTurned(matmul, 'a') && isTurned(matmul, 'b');

function shapesFor(matmul: FusedGemm): LayerShape[] {
  const of = (swapped: boolean, warpgroups: number, slabs: number): LayerShape[] =>
    fineSides(swapped ? matmul.m : matmul.n)
      .filter((fine) => fine <= MOST_WIDTH || (warpgroups === 2 && fine % 16 === 0))
      .map((fine) => ({ swapped, warpgroups, slabs, fine }));
  return [
    ...[1, 2, 3].flatMap((warpgroups) => [...of(true, warpgroups, 1), ...of(false, warpgroups, 1)]),
    ...(matmul.m > SLAB ? of(true, 2, 2) : []),
    ...(turnsBoth(matmul) ? of(false, 2, 2) : []),
  ];
}

const spreadsOn = (gpu: Gpu): Spread[] =>
  CLUSTERS.flatMap((cluster) =>
    SPLITS.flatMap((splitK) => {
      const blocks = cluster[0] * cluster[1] * splitK;
      if (blocks > MOST_CLUSTER_BLOCKS) return [];
      // Two to an SM, clusters of three land unevenly.
      return (blocks === 3 ? [1] : [1, 2]).map((resident) => ({
        cluster,
        splitK,
        resident,
        slots: activeClusters(gpu, blocks, resident),
      }));
    }),
  );

type Ending = 'direct' | 'staged' | 'persistent';

function endingsOf(matmul: FusedGemm, shape: LayerShape, spread: Spread, tiles: number): Ending[] {
  const { fine, swapped, warpgroups, slabs } = shape;
  const { cluster, splitK, resident, slots } = spread;
  // Over many tiles, or with both operands turned, a pair of blocks loses much by sharing the smaller operand.
  const [height, width] = tileOfDesign(shape);
  const excessOfB = width * (matmul.gated ? 2 : 1) - height;
  const sharesSmaller = cluster[0] * cluster[1] === 2 && (cluster[0] - cluster[1]) * excessOfB < 0;
  if (sharesSmaller && turnsBoth(matmul)) return [];
  const mostWaves = splitK > 1 ? 2 : matmul.m <= FEW_ROWS || !canStage(matmul) ? MOST_SINGLE_TILES / slots : 1;
  const canStoreDirectly = fine <= MOST_WIDTH && (swapped || fine % 16 === 0);
  const endings: Ending[] = tiles <= mostWaves * slots && canStoreDirectly ? ['direct'] : [];
  if (splitK > 1 || resident > 1 || fine < SLAB || !canStage(matmul)) return endings;
  if (tiles <= slots) return [...endings, 'staged'];
  const sharesWell = cluster[0] * cluster[1] <= 2 && !sharesSmaller;
  return sharesWell && warpgroups > 1 && (slabs === 1 || turnsBoth(matmul)) ? [...endings, 'persistent'] : endings;
}

function* layerFits(gpu: Gpu, matmul: FusedGemm): Generator<LayerFit> {
  const { m, n } = matmul;
  const [spreads, steps] = [spreadsOn(gpu), stepCount(matmul)];
  // Designs that leave most of the card idle are only for products too small to fill it.
  const leastShare = Math.min(0.4, tileCount(matmul, [SLAB, 2 * SLAB], [1, 1]) / gpu.smCount);
  for (const shape of shapesFor(matmul)) {
    const { swapped, warpgroups, slabs, fine } = shape;
    const tile = tileOfDesign(shape);
    for (const spread of spreads) {
      const { cluster, splitK, resident, slots } = spread;
      const tiles = tileCount(matmul, tile, cluster);
      const hasEmptyBlocks = (cluster[0] - 1) * tile[0] >= m || (cluster[1] - 1) * tile[1] >= n;
      // Two such blocks of one kernel may land on one SM, which then takes twice as long.
      const risksCrowding = resident > 1 && splitK === 1 && fine > 32 && resident * tiles <= slots;
      if (hasEmptyBlocks || risksCrowding || tiles * resident < leastShare * slots) continue;
      for (const ending of endingsOf(matmul, shape, spread, tiles)) {
        const [staged, persistent] = [ending !== 'direct', ending === 'persistent'];
        const deepest = Math.min(persistent || fine > 128 ? 1 : fine > 32 ? 2 : 4, steps / splitK);
        for (let depth = 1; depth <= deepest; depth *= 2) {
          const design = { swapped, warpgroups, slabs, fine, splitK, cluster, resident, depth, staged, persistent };
          const fit = fitOf(gpu, matmul, design, slots);
          if (fit) yield fit;
        }
      }
    }
  }
}

/** Persistent blocks with plain tiles. Only these take batches, groups, and large fp32 or unaligned outputs. */
export function generalConfigs(gpu: Gpu, matmul: FusedGemm): LayerConfig[] {
  const design = { swapped: false, warpgroups: 2, slabs: 1, splitK: 1, resident: 1, depth: 1 };
  return GENERAL_WIDTHS.flatMap((fine) =>
    GENERAL_CLUSTERS.flatMap(
      (cluster) => layerConfig(gpu, matmul, { ...design, fine, cluster, staged: true, persistent: true }) ?? [],
    ),
  );
}

/** The likely fastest first. */
export function layerConfigs(gpu: Gpu, matmul: FusedGemm, count: number): LayerConfig[] {
  return Array.from(layerFits(gpu, matmul), (fit) => ({ fit, us: layerCost(gpu, matmul, fit).us }))
    .sort((a, b) => a.us - b.us)
    .slice(0, count)
    .map(({ fit }) => configOfFit(fit));
}
