// How cuBLAS departs from the best tiling, on Hopper.
//
// The planner prices the fastest kernel that cuBLAS could pick, but cuBLAS picks by a heuristic with biases of its own:
// it seldom splits K in some layouts, and lacks small tiles for some types. A small network, fitted to what the
// planner misses, turns a product's features into one factor on its time. scripts/fit-gemm.ts writes its weights.
import { clamp } from '../../core/numbers.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { floorOf } from '../roofline.ts';
import type { Cost } from './cost.ts';
import weights from './cublas-correction.json' with { type: 'json' };
import { contiguousAxes, type GemmProblem, gemmWork, INPUT_BYTES } from './problem.ts';

/** One hidden layer. Each unit is a bias and a weight for each feature, then its weight in the output. */
export type CorrectionNetwork = readonly (readonly number[])[];

const FACTORS = { least: 0.7, most: 2 };
const MEASURED_TYPES: readonly string[] = ['bf16', 'fp16', 'fp8', 'tf32', 'fp32'];

/** From -1 at the least size that was measured to 1 at the most, so that nothing is extrapolated. */
const logScale = (value: number, least: number, most: number): number =>
  clamp((2 * Math.log(value / least)) / Math.log(most / least) - 1, -1, 1);

export function correctionFeatures({ smCount }: Gpu, problem: GemmProblem, best: Cost): number[] {
  const { m, n, k, batch, dtype, layout } = problem;
  const { sm, us, schedule } = best;
  const rowAlignments = contiguousAxes(layout).map((axis) => {
    const rowBytes = problem[axis] * INPUT_BYTES[dtype];
    return logScale(rowBytes & -rowBytes || 256, 2, 256);
  });
  const waves = (side: number): number => (batch * Math.ceil(m / side) * Math.ceil(n / side)) / smCount;
  const flags = [
    ...['fp8', 'tf32', 'fp32'].map((type) => dtype === type),
    ...['multistage', 'staged'].map((design) => schedule.tile.design === design),
    layout[0] === 'T',
    layout[1] === 'T',
    batch > 1,
    Math.min(m, n) === 1,
  ];
  return [
    ...flags.map(Number),
    ...rowAlignments,
    logScale(m, 1, 128),
    logScale(m, 128, 32_768),
    logScale(n, 32, 49_152),
    logScale(k, 32, 32_768),
    logScale(us, 2, 5000),
    logScale(schedule.splitK, 1, 16),
    ...[64, 128].flatMap((side) => [logScale(waves(side), 1 / 32, 32), waves(side) / Math.ceil(waves(side))]),
    (Math.min(m, 256) / 128 / Math.ceil(Math.min(m, 256) / 128)) ** 2,
    ...[sm.loopUs, sm.epilogueUs, best.memoryUs, best.l2Us].map((partUs) => (2 * partUs) / us - 1),
  ];
}

export function unitOutput(unit: readonly number[], features: readonly number[]): number {
  let input = unit[0]!;
  for (let index = 0; index < features.length; index++) input += unit[index + 1]! * features[index]!;
  return input / (1 + Math.exp(-input));
}

/** The measured cards are the H100 and the H200. Those with the same SMs and tensor cores get the same kernels. */
function wasMeasured({ architecture, peakTflops, smCount }: Gpu, { dtype, groups }: GemmProblem): boolean {
  const hasFullTensorCores = (peakTflops.bf16 ?? 0) > 5 * smCount;
  return architecture.family === 'hopper' && hasFullTensorCores && !groups && MEASURED_TYPES.includes(dtype);
}

/** What cuBLAS takes, over what the best tiling does. */
function correctionFactor(gpu: Gpu, problem: GemmProblem, best: Cost, network: CorrectionNetwork = weights): number {
  if (!wasMeasured(gpu, problem)) return 1;
  const features = correctionFeatures(gpu, problem, best);
  let logFactor = 0;
  for (const unit of network) logFactor += unit.at(-1)! * unitOutput(unit, features);
  // The launch still comes on top of the floor.
  const leastFactor = Math.min(1, (floorOf(gpu, gemmWork(problem)).us + best.fixedUs / 2) / best.us);
  return clamp(Math.exp(logFactor), Math.max(FACTORS.least, leastFactor), FACTORS.most);
}

/** Tilings of one product, the best first, at the times that cuBLAS takes. They keep their order. */
export function withCublasCorrection(
  gpu: Gpu,
  problem: GemmProblem,
  costs: readonly Cost[],
  network?: CorrectionNetwork,
): Cost[] {
  const factor = correctionFactor(gpu, problem, costs[0]!, network);
  return costs.map((cost) => ({ ...cost, us: factor * cost.us }));
}
