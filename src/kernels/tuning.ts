// Times the planner's best few configurations on the card, and remembers the winner for that card and product.
import { maxBy } from '../core/collections.ts';
import type { Gpu } from '../hardware/gpu.ts';
import { rankConfigs } from '../model/gemm/own/choose.ts';
import type { KernelConfig } from '../model/gemm/own/configs.ts';
import { type FusedGemm, matmulName } from '../model/gemm/own/matmul.ts';
import { cachePath, readCacheFile, writeCacheFile } from '../node/cache.ts';
import { type Bench, benchConfigs, type Trial } from './bench.ts';
import type { Runner } from './runner.ts';

const CANDIDATES = 12;

export interface Tuning extends Bench {
  /** Null where no candidate was right. */
  readonly winner: Trial | null;
  /** Null where it could not be written. */
  readonly storedAt: string | null;
}

const storePath = ({ name, smCount }: Gpu, matmul: FusedGemm): string =>
  cachePath('tuning', `${name}, ${smCount} SMs, ${matmulName(matmul)}`, 'json');

/** Up to 0.1, the layer kernel's general designs were a kernel of their own. */
const upgradedName = (name: string): string =>
  name.replace(/^hopper (\d+x\d+)(.*)/, 'layer $1, warpgroups 2$2, persistent');

function storedName(path: string): string | null {
  try {
    return upgradedName(JSON.parse(String(readCacheFile(path))).config);
  } catch {
    return null;
  }
}

/** The remembered winner, or else the planner's choice. A stored name only ever selects among the valid ones. */
export function configFor(gpu: Gpu, matmul: FusedGemm): KernelConfig {
  const stored = storedName(storePath(gpu, matmul));
  // The winner may since have fallen far down the planner's list.
  const ranked = rankConfigs(gpu, matmul, stored ? Infinity : 1);
  return ranked.find(({ name }) => name === stored) ?? ranked[0]!;
}

export function tune(runner: Runner, matmul: FusedGemm): Tuning {
  const bench = benchConfigs(runner, matmul, rankConfigs(runner.gpu, matmul).slice(0, CANDIDATES), { rounds: 9 });
  const winner =
    maxBy(
      bench.trials.filter(({ timing }) => timing),
      ({ timing }) => -timing!.us,
    ) ?? null;
  if (!winner) return { ...bench, winner, storedAt: null };
  const path = storePath(runner.gpu, matmul);
  const record = {
    formatVersion: 1,
    device: bench.device,
    product: matmulName(matmul),
    config: winner.config,
    us: winner.timing!.us,
  };
  return { ...bench, winner, storedAt: writeCacheFile(path, `${JSON.stringify(record)}\n`) ? path : null };
}
