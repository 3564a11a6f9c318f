// How many blocks one SM holds at once: the driver's arithmetic.
import { whole } from '../core/format.ts';
import { roundUp } from '../core/numbers.ts';
import {
  type Architecture,
  MAX_REGISTERS_PER_THREAD,
  MAX_THREADS_PER_BLOCK,
  maxSharedBytesPerBlock,
  PARTITIONS_PER_SM,
  REGISTER_UNIT,
  REGISTERS_PER_SM,
  WARP_THREADS,
} from '../hardware/architectures.ts';

export const LIMITERS = ['registers', 'shared-memory', 'warp-slots', 'block-slots', 'barriers'] as const;
export type Limiter = (typeof LIMITERS)[number];

export interface BlockResources {
  readonly threads: number;
  readonly registersPerThread: number;
  /** Static plus dynamic, without what the system reserves. */
  readonly sharedBytes: number;
  readonly barriers?: number;
  /** The kernel's preferred shared-memory carve-out, where it sets one. */
  readonly carveoutPercent?: number;
}

export const warpsIn = (threads: number): number => Math.ceil(threads / WARP_THREADS);

export const allocatedSharedBytes = (architecture: Architecture, sharedBytes: number): number =>
  roundUp(sharedBytes + architecture.reservedSharedBytes, architecture.sharedUnitBytes);

export const carveoutFor = (architecture: Architecture, bytes: number): number =>
  architecture.carveoutsBytes.find((size) => size >= bytes) ?? architecture.sharedBytesPerSm;

/** A preference is only a hint: the driver raises it until one block fits. */
export function availableSharedBytes(architecture: Architecture, block: BlockResources): number {
  const preferred = Math.floor(((block.carveoutPercent ?? 100) * architecture.sharedBytesPerSm) / 100);
  return carveoutFor(architecture, Math.max(preferred, allocatedSharedBytes(architecture, block.sharedBytes)));
}

/** A warp's registers come from one partition, so each partition's remainder is lost. */
function warpsByRegisters(registersPerThread: number): number {
  if (registersPerThread > MAX_REGISTERS_PER_THREAD) return 0;
  const perWarp = roundUp(registersPerThread * WARP_THREADS, REGISTER_UNIT);
  return PARTITIONS_PER_SM * Math.floor(REGISTERS_PER_SM / PARTITIONS_PER_SM / perWarp);
}

/** The blocks that each resource alone would allow; Infinity where the block uses none of it. */
export function blockLimits(architecture: Architecture, block: BlockResources): Record<Limiter, number> {
  const warps = warpsIn(block.threads);
  const shared = allocatedSharedBytes(architecture, block.sharedBytes);
  return {
    registers: Math.floor(warpsByRegisters(block.registersPerThread) / warps),
    'shared-memory': shared === 0 ? Infinity : Math.floor(availableSharedBytes(architecture, block) / shared),
    'warp-slots': block.threads > MAX_THREADS_PER_BLOCK ? 0 : Math.floor(architecture.maxWarpsPerSm / warps),
    'block-slots': architecture.maxBlocksPerSm,
    barriers: Math.floor((architecture.barriersPerSm ?? Infinity) / (block.barriers ?? 0)),
  };
}

export const residentBlocks = (architecture: Architecture, block: BlockResources): number =>
  Math.min(...Object.values(blockLimits(architecture, block)));

export function whyBlockCannotRun(architecture: Architecture, block: BlockResources): string[] {
  const { threads, registersPerThread: registers, sharedBytes } = block;
  const reasons: string[] = [];
  const registerThreads = warpsByRegisters(registers) * WARP_THREADS;
  const sharedLimit = maxSharedBytesPerBlock(architecture);
  if (threads > MAX_THREADS_PER_BLOCK)
    reasons.push(`a block has at most ${whole(MAX_THREADS_PER_BLOCK)} threads, not ${whole(threads)}`);
  if (registers > MAX_REGISTERS_PER_THREAD)
    reasons.push(`a thread has at most ${MAX_REGISTERS_PER_THREAD} registers, not ${whole(registers)}`);
  else if (Math.min(threads, MAX_THREADS_PER_BLOCK) > registerThreads)
    reasons.push(`at ${registers} registers each, an SM has registers for ${registerThreads} threads, not ${threads}`);
  if (sharedBytes > sharedLimit)
    reasons.push(`a block has at most ${whole(sharedLimit)} bytes of shared memory, not ${whole(sharedBytes)}`);
  return reasons;
}

/** The smallest cuts that fit one more block. */
export interface OneMoreBlock {
  /** Both must be made where both are given; null where that resource need not change or cannot help. */
  readonly registersPerThread: number | null;
  readonly sharedBytes: number | null;
  /** The alternative: the largest smaller block that adds resident warps, with the same registers a thread and shared memory. */
  readonly threadsPerBlock: number | null;
}

function largestPassing(least: number, most: number, passes: (value: number) => boolean): number | null {
  if (most < least || !passes(least)) return null;
  let [low, high] = [least, most];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (passes(middle)) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** The most registers and shared memory with which `wanted` blocks fit; null as in `OneMoreBlock`. */
export function cutsToFit(
  architecture: Architecture,
  block: BlockResources,
  wanted: number,
): Omit<OneMoreBlock, 'threadsPerBlock'> {
  const fits = (change: Partial<BlockResources>): boolean =>
    residentBlocks(architecture, { ...block, ...change }) >= wanted;
  const registers = largestPassing(1, block.registersPerThread, (n) => fits({ registersPerThread: n, sharedBytes: 0 }));
  const shared = largestPassing(0, block.sharedBytes, (n) => fits({ sharedBytes: n, registersPerThread: 1 }));
  return {
    registersPerThread: registers === block.registersPerThread ? null : registers,
    sharedBytes: shared === block.sharedBytes ? null : shared,
  };
}

/** More blocks of a smaller size can hold fewer warps in all, so the count of warps decides. */
function smallerBlockThreads(architecture: Architecture, block: BlockResources, residentWarps: number): number | null {
  for (let warps = Math.min(warpsIn(block.threads) - 1, architecture.maxWarpsPerSm); warps > 0; warps--) {
    const threads = warps * WARP_THREADS;
    if (warps * residentBlocks(architecture, { ...block, threads }) > residentWarps) return threads;
  }
  return null;
}

export function oneMoreBlock(architecture: Architecture, block: BlockResources): OneMoreBlock {
  const resident = residentBlocks(architecture, block);
  return {
    ...cutsToFit(architecture, block, resident + 1),
    threadsPerBlock: smallerBlockThreads(architecture, block, resident * warpsIn(block.threads)),
  };
}
