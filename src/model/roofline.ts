import type { Gpu, NumberType } from '../hardware/gpu.ts';
import { CALIBRATION } from './calibration.ts';

export interface Work {
  readonly flops: number;
  readonly numberType: NumberType;
  /** Whether its products add up in fp16 or are MXFP8, which some cards do at twice the rate. */
  readonly atFullRate?: boolean;
  /** The least traffic: every input read once and every output written once. */
  readonly bytes: number;
  /** The distinct bytes touched. Less than `bytes` for an update in place. */
  readonly footprintBytes: number;
  /** The part of `bytes` that cannot be in L2, since too much else has gone through it since its last use. */
  readonly uncachedBytes?: number;
}

export interface Floor {
  readonly us: number;
  readonly bound: 'compute' | 'memory-bandwidth' | 'cache-bandwidth';
}

export const transferUs = (bytes: number, gbPerSecond: number): number => bytes / gbPerSecond / 1e3;

/** A card without tensor cores for a type runs it on its fp32 units. */
export const peakTflops = (gpu: Gpu, numberType: NumberType, atFullRate = false): number =>
  (atFullRate ? gpu.fp16SumTflops?.[numberType] : undefined) ?? gpu.peakTflops[numberType] ?? gpu.peakTflops.fp32!;

export const arithmeticUs = (gpu: Gpu, flops: number, numberType: NumberType, atFullRate = false): number =>
  flops / peakTflops(gpu, numberType, atFullRate) / 1e6;

/** A bound that no kernel beats, not a time that one reaches. */
export function floorOf(gpu: Gpu, work: Work): Floor {
  const fitsL2 = work.footprintBytes <= gpu.l2Bytes;
  const memoryUs = transferUs(work.bytes, fitsL2 ? gpu.l2GbPerSecond : gpu.memoryGbPerSecond);
  const computeUs = arithmeticUs(gpu, work.flops, work.numberType, work.atFullRate);
  const uncachedUs = transferUs(work.uncachedBytes ?? 0, gpu.memoryGbPerSecond);
  if (uncachedUs > Math.max(computeUs, memoryUs)) return { us: uncachedUs, bound: 'memory-bandwidth' };
  if (computeUs >= memoryUs) return { us: computeUs, bound: 'compute' };
  return { us: memoryUs, bound: fitsL2 ? 'cache-bandwidth' : 'memory-bandwidth' };
}

/** What the work's bytes take through device memory at its peak, where the floor is below that by counting on L2. */
export function uncachedTransferUs(gpu: Gpu, work: Work): number | null {
  const memoryUs = transferUs(work.bytes, gpu.memoryGbPerSecond);
  const floor = floorOf(gpu, work);
  return floor.bound !== 'memory-bandwidth' && memoryUs > floor.us ? memoryUs : null;
}

/** A prediction: what a well-made kernel takes to stream this much through device memory. */
export const streamingUs = (gpu: Gpu, bytes: number): number =>
  CALIBRATION.kernelFixedUs.value +
  transferUs(bytes, gpu.measured?.copyGbPerSecond ?? CALIBRATION.streamingEfficiency.value * gpu.memoryGbPerSecond);
