import { getOrCreate } from '../../core/collections.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { arithmeticUs, streamingUs } from '../roofline.ts';
import { calibratedConstants } from './calibration.ts';
import { type Cost, CostModel } from './cost.ts';
import { withCublasCorrection } from './cublas-correction.ts';
import { type GemmProblem, gemmWork } from './problem.ts';
import { searchTilings } from './search.ts';

const MOST_REMEMBERED = 10_000;
const remembered = new WeakMap<Gpu, Map<string, Cost>>();

/** The planner's choice, without the explanation. A trace asks about the same few products many times. */
export function predictGemm(gpu: Gpu, problem: GemmProblem): Cost {
  if (!remembered.has(gpu) || remembered.get(gpu)!.size > MOST_REMEMBERED) remembered.set(gpu, new Map());
  const { m, n, k, batch, dtype, layout, groups } = problem;
  return getOrCreate(
    remembered.get(gpu)!,
    `${m} ${n} ${k} ${batch} ${dtype} ${layout} ${groups}`,
    () =>
      withCublasCorrection(
        gpu,
        problem,
        searchTilings(new CostModel(gpu, problem, calibratedConstants(gpu, dtype)), 1),
      )[0]!,
  );
}

/** Not measured here. Published timings of large products on an MI300X reach 50 to 60% of its peak. */
const AMD_SHARE_OF_PEAK = 0.55;

/** The planner knows only cuBLAS's kernels, so on AMD's cards this is a plain roofline. */
export function predictGemmUs(gpu: Gpu, problem: GemmProblem): number {
  if (gpu.vendor !== 'amd') return predictGemm(gpu, problem).us;
  const { flops, bytes } = gemmWork(problem);
  return Math.max(
    streamingUs(gpu, bytes),
    streamingUs(gpu, 0) + arithmeticUs(gpu, flops, problem.dtype) / AMD_SHARE_OF_PEAK,
  );
}
