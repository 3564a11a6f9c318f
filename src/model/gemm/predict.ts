import { getOrCreate } from '../../core/collections.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { calibratedConstants } from './calibration.ts';
import { type Cost, CostModel } from './cost.ts';
import type { GemmProblem } from './problem.ts';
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
    () => searchTilings(new CostModel(gpu, problem, calibratedConstants(gpu, dtype)), 1)[0]!,
  );
}

export const predictGemmUs = (gpu: Gpu, problem: GemmProblem): number => predictGemm(gpu, problem).us;
