// A size just past a whole number of waves of tiles leaves SMs idle in the last wave.
import { groupBy, maxBy } from '../../../core/collections.ts';
import { dimensions, percent } from '../../../core/format.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { predictGemm, predictGemmUs } from '../../../model/gemm/predict.ts';
import { type GemmProblem, gemmWork, misalignedAxes } from '../../../model/gemm/problem.ts';
import { Change } from '../../replay/change.ts';
import { gpuUsOf } from '../../replay/workload.ts';
import { type Fix, type Found, perStep } from '../fix.ts';
import { describeProduct, forwardLayers, type GemmCall, productsIn, workOfProducts } from '../patterns/products.ts';

const SHORTEST_US = 15;
const NOTABLE_WASTE = 0.08;
/** The rate must rise by more than the planner's error for large products. */
const WORTHWHILE_RATE_GAIN = 0.06;
const MOST_SHRINK = 0.1;
const SHAPES_TRIED = 8;
/** Where the rows differ from step to step, no shape has this share, and no one size suits them all. */
const LEAST_SHAPE_SHARE = 0.01;

interface Waves {
  readonly tile: readonly [number, number];
  readonly tiles: number;
  /** The share of the card's tile slots, over all waves, that holds no output. */
  readonly waste: number;
}

/** From the tile in the kernel's name where it has one.  */
function wavesOf(gpu: Gpu, { op, gemm }: GemmCall): Waves {
  const main = maxBy(op.work, ({ durationUs }) => durationUs)!;
  const planned = predictGemm(gpu, gemm).schedule.tile;
  const tile = main.traits.tile ?? ([planned.m, planned.n] as const);
  const tiles = gemm.batch * Math.ceil(gemm.m / tile[0]) * Math.ceil(gemm.n / tile[1]);
  const slots = Math.ceil(tiles / gpu.smCount) * gpu.smCount;
  return { tile, tiles, waste: 1 - (gemm.batch * gemm.m * gemm.n) / (slots * tile[0] * tile[1]) };
}

interface Resize {
  readonly from: number;
  readonly to: number;
  readonly example: GemmCall;
  readonly products: readonly GemmCall[];
  readonly change: Change;
  /** The time saved beyond what doing less work explains. */
  readonly gainUs: number;
}

/** A layer's size recurs in its gradients and in the next layer, so all products that have it change. */
function resize(gpu: Gpu, all: readonly GemmCall[], example: GemmCall, from: number, to: number): Resize {
  const swap = (size: number): number => (size === from ? to : size);
  const resized = (gemm: GemmProblem): GemmProblem => ({ ...gemm, m: swap(gemm.m), n: swap(gemm.n), k: swap(gemm.k) });
  const products = all.filter(({ gemm }) => [gemm.m, gemm.n, gemm.k].includes(from));
  const change = new Change();
  let gainUs = 0;
  for (const { op, gemm } of products) {
    const workRatio = gemmWork(resized(gemm)).flops / gemmWork(gemm).flops;
    const sameRateUs = workRatio * gpuUsOf(op.work);
    // No more is promised than the waste that was seen.
    const newUs = Math.max(predictGemmUs(gpu, resized(gemm)), sameRateUs * (1 - wavesOf(gpu, { op, gemm }).waste));
    change.setTime(op.work, newUs);
    gainUs += sameRateUs - newUs;
  }
  return { from, to, example, products, change, gainUs };
}

function bestResize(gpu: Gpu, all: readonly GemmCall[]): Resize | undefined {
  const leastUs = LEAST_SHAPE_SHARE * gpuUsOf(workOfProducts(all));
  const shapes = [...groupBy(all, ({ gemm }) => describeProduct(gemm)).values()]
    .filter((same) => gpuUsOf(workOfProducts(same)) >= leastUs)
    .filter(([first]) => {
      const { sm, memoryUs } = predictGemm(gpu, first!.gemm);
      const isLong = gpuUsOf(first!.op.work) >= SHORTEST_US;
      return isLong && sm.loopUs > memoryUs && wavesOf(gpu, first!).waste >= NOTABLE_WASTE;
    })
    .sort((a, b) => gpuUsOf(workOfProducts(b)) - gpuUsOf(workOfProducts(a)))
    .slice(0, SHAPES_TRIED);
  const options = shapes.flatMap(([example]) =>
    [example!.gemm.n, example!.gemm.m].flatMap((from) =>
      Array.from({ length: 8 }, (_, below) => 64 * (Math.ceil(from / 64) - 1 - below))
        .filter((to) => to >= (1 - MOST_SHRINK) * from)
        .map((to) => resize(gpu, all, example!, from, to)),
    ),
  );
  const worthwhile = options.filter(
    ({ gainUs, products }) => gainUs >= WORTHWHILE_RATE_GAIN * gpuUsOf(workOfProducts(products)),
  );
  // Among near equals, the smallest cut to the model.
  return maxBy(worthwhile, ({ gainUs, from, to }) => gainUs * (to / from) ** 4);
}

interface Facts extends Found, Resize {
  readonly gpu: Gpu;
}

export const fitWaves: Fix<Facts> = {
  id: 'fit-waves',
  vendor: 'nvidia',
  detect(context) {
    const { gpu } = context;
    const candidates = productsIn(context).filter(
      ({ gemm }) => gemm.dtype !== 'fp32' && misalignedAxes(gemm).length === 0,
    );
    const best = gpu && bestResize(gpu, candidates);
    return best ? { ...best, gpu, touched: workOfProducts(best.products) } : null;
  },
  change: ({ change }) => change,
  spreads: () => ({ newTimeSpread: 0.03, savingSpread: 0.05 }),
  word({ gpu, from, to, example, gainUs, touched }) {
    const { tile, tiles, waste } = wavesOf(gpu, example);
    const share = gainUs / gpuUsOf(touched);
    return {
      title: `Change the size ${from} to ${to}, which fills whole waves`,
      evidence:
        `${describeProduct(example.gemm)} makes ${tiles} tiles of ${dimensions(tile)} for ${gpu.smCount} SMs, which wastes ${percent(waste)} of the card. ` +
        `Products with that size take ${perStep(touched)}; at ${to} they do ${percent(1 - to / from)} less work and run ${percent(share / (1 - share))} faster besides.`,
    };
  },
  recipes({ gpu, from, to, example: { gemm }, products }) {
    const isWidth = forwardLayers(products).some((layer) => layer.n === from || layer.k === from);
    return {
      pytorch: {
        code: [
          isWidth ? `# build the layers of width ${from} with ${to}` : `# choose batch size × sequence length = ${to}`,
          `# \`warpsight gemm plan ${gemm.m}x${gemm.n}x${gemm.k} --gpu ${gpu.id}\` shows other sizes`,
        ],
        catch: `${isWidth ? 'It is another model, so trained weights no longer fit' : 'Each step sees fewer samples'}. The size suits only this SM count.`,
      },
    };
  },
};
