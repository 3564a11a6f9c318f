// The products on which the kernels' speed is judged, and the ratios to cuBLAS that they must reach on an H100.
import { mean } from '../core/numbers.ts';
import { parseShape } from '../core/values.ts';
import { rankConfigs } from '../model/gemm/own/choose.ts';
import { checkedMatmul, type FusedGemmRequest, withGradients } from '../model/gemm/own/matmul.ts';
import type { Layout } from '../model/gemm/problem.ts';
import { type Bench, benchConfigs } from './bench.ts';
import type { Runner } from './runner.ts';

interface Goal {
  readonly title: string;
  readonly products: readonly FusedGemmRequest[];
  readonly sustained?: boolean;
  /** For the geometric mean of the ratios, and for each one. */
  readonly leastMean?: number;
  readonly leastEach?: number;
}

export interface GoalResult extends Omit<Goal, 'products'> {
  readonly benches: readonly Bench[];
  /** Null where a kernel was wrong or cuBLAS could not run a product. */
  readonly meanRatio: number | null;
  readonly worstRatio: number | null;
  readonly holds: boolean;
}

const cube = (side: number): FusedGemmRequest => ({ m: side, n: side, k: side });
const CUBES = [2048, 4096, 8192].map(cube);
// biome-ignore format: a list
const LLAMA = [[2048, 2048], [8192, 2048], [2048, 8192]].flatMap(([n, k]) => withGradients(checkedMatmul({ m: 8192, n: n!, k: k! })));
// biome-ignore format: a list
const DECODE = [1, 16, 64].flatMap((m) => [[2048, 2048], [4096, 4096], [6144, 4096], [4096, 14336], [28672, 4096]].map(([n, k]) => ({ m, n: n!, k: k! })));
const VOCABULARY = withGradients(checkedMatmul({ m: 4096, n: 50257, k: 768 }));

const shapes = (layout: Layout, list: string): FusedGemmRequest[] =>
  list.split(/\s+/).map((shape) => ({ ...parseShape(shape), layout }));

// Layers of public models, at 2 to 6,000 tokens, and some of their gradients.
const LAYERS = [
  ...shapes(
    'NT',
    `2x1024x3072 2x2304x2304 8x3072x3072 8x3840x1280 8x4096x1024 8x9216x3072 24x4096x2304 48x3072x768 48x3072x1024
    48x3456x1152 80x5120x1280 100x3072x768 100x3072x1024 128x1024x3072 160x1152x4608 160x1600x1600
    160x9216x3072 200x3584x18944 200x8192x8192 256x3584x3584 320x4608x1152 384x3584x18944 384x6400x1600
    640x4608x3584 777x1280x1280 777x1280x8192 777x4096x14336 1000x3072x8192 1280x4608x1152 1280x14336x4096
    3152x2304x768 6000x8192x3584 6000x18944x3584`,
  ),
  ...shapes('NN', '777x1024x3072 3152x3584x18944'),
  ...shapes('TN', '3584x8192x4096 4096x4096x777 4608x3584x3152 14336x4096x1280 18944x3584x1280'),
];
const GATED = shapes('NT', '8192x8192x2048 4096x14336x4096 4096x3072x1024 256x14336x4096 16x14336x4096');

// The products under load come last, since they heat the card.
export const GOALS: Readonly<Record<string, Goal>> = {
  layers: { title: "Public models' layers", products: LAYERS, leastMean: 1, leastEach: 0.88 },
  gated: {
    title: "SwiGLU, against cuBLAS's two products alone",
    products: GATED.map((product) => ({ ...product, gated: true })),
    leastMean: 0.98,
  },
  bf16: { title: 'bf16 cubes and Llama-1B products', products: [...CUBES, ...LLAMA], leastMean: 0.98, leastEach: 0.92 },
  fused: {
    title: 'Bias and GELU fused',
    products: [{ m: 8192, n: 8192, k: 2048, bias: true, activation: 'gelu' }],
    leastEach: 1,
  },
  types: {
    title: 'fp16, tf32 and fp8',
    products: (['fp16', 'tf32', 'fp8'] as const).map((dtype) => ({ ...cube(4096), dtype })),
    leastEach: 0.92,
  },
  fp32: { title: 'fp32', products: [{ ...cube(4096), dtype: 'fp32' }], leastEach: 0.85 },
  decode: { title: 'Decode', products: DECODE, leastMean: 1.06, leastEach: 0.97 },
  misaligned: { title: 'Misaligned forward', products: VOCABULARY.slice(0, 1), leastEach: 4 },
  gradients: { title: 'Misaligned gradients', products: VOCABULARY.slice(1), leastEach: 2 },
  sustained: { title: 'bf16 cubes under load', products: CUBES, sustained: true, leastEach: 0.95 },
};

/** With the planner's choice, so that earlier tuning does not change the result. */
export function measureGoal(runner: Runner, { products, ...goal }: Goal): GoalResult {
  const benches = products
    .map(checkedMatmul)
    .map((matmul) => benchConfigs(runner, matmul, rankConfigs(runner.gpu, matmul).slice(0, 1), goal));
  const ratios = benches.flatMap(({ trials }) => trials[0]!.ratio ?? []);
  if (ratios.length < benches.length) return { ...goal, benches, meanRatio: null, worstRatio: null, holds: false };
  const [meanRatio, worstRatio] = [Math.exp(mean(ratios.map(Math.log))), Math.min(...ratios)];
  return {
    ...goal,
    benches,
    meanRatio,
    worstRatio,
    holds: meanRatio >= (goal.leastMean ?? 0) && worstRatio >= (goal.leastEach ?? 0),
  };
}
