import type { Gpu } from '../../hardware/gpu.ts';
import { arithmeticUs, streamingUs } from '../roofline.ts';
import { type GemmProblem, gemmWork } from './problem.ts';

const COMPUTE_EFFICIENCY = 0.75;

/** What cuBLAS takes for a product with aligned rows, from throughput alone. */
export function predictGemmUs(gpu: Gpu, problem: GemmProblem): number {
  const { flops, bytes, numberType } = gemmWork(problem);
  return Math.max(
    streamingUs(gpu, bytes),
    streamingUs(gpu, 0) + arithmeticUs(gpu, flops, numberType) / COMPUTE_EFFICIENCY,
  );
}
