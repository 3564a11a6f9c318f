// When the kernel for few rows suits a product, and in which configurations. Its time is the streaming of B, so the
// choice is about keeping loads in flight, and follows rules that were measured on an H100 instead of the tile model.
import { clamp } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { INPUT_BYTES } from '../problem.ts';
import { type KernelConfig, STEP_BYTES, skinny } from './configs.ts';
import type { Matmul } from './matmul.ts';

const MOST_TOKENS = 64;
const MOST_SPLIT = 8;
const LONG_K_STEPS = 32;

export function skinnyConfigs(
  { smCount, architecture }: Gpu,
  { m, n, k, batch, groups, dtype }: Matmul,
): KernelConfig[] {
  const steps = Math.ceil((k * INPUT_BYTES[dtype]) / STEP_BYTES);
  // With more rows it still wins where only splitting K can fill the card.
  const isDeep = steps >= LONG_K_STEPS && Math.ceil(m / 128) * Math.ceil(n / 64) <= smCount / 4;
  if (batch > 1 || groups || (m > MOST_TOKENS && !isDeep)) return [];

  const tokens = clamp(2 ** Math.ceil(Math.log2(m)), 8, MOST_TOKENS);
  const tilesOf = (width: number): number => Math.ceil(m / tokens) * Math.ceil(n / width);
  const width = tilesOf(64) > 2 * smCount ? 128 : 64;
  const tiles = tilesOf(width);
  // One block for each SM leaves room for the next kernel's. Where that idles too many SMs, some take two.
  const fitting = Math.floor(smCount / tiles);
  const split = clamp(fitting * tiles >= 0.9 * smCount ? fitting : Math.floor((1.5 * smCount) / tiles), 1, MOST_SPLIT);
  // Deep stages read longer runs of each row, but leave few stages where the tokens take half of each.
  const depth = split * tiles > smCount ? 2 : tokens <= 16 && width === 64 ? 4 : 1;

  const roomBytes = architecture.sharedBytesPerSm / 2 - architecture.reservedSharedBytes;
  const variant = (splitK: number, deep: number): KernelConfig =>
    skinny([tokens, width], clamp(splitK, 1, Math.min(MOST_SPLIT, Math.ceil(steps / deep))), roomBytes, deep);
  const other = depth === 2 ? 1 : 2;
  const configs = [variant(split, depth), variant(split + 1, 2), variant(split, other), variant(split - 1, 2)];
  return [...new Map(configs.map((config) => [config.name, config])).values()];
}
