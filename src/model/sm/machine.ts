// One SM's view of a card during one launch: its rates, and its share of L2 and HBM.
import { PARTITIONS_PER_SM } from '../../hardware/architectures.ts';
import { type Gpu, l2PortGbPerSecond, type NumberType } from '../../hardware/gpu.ts';
import type { SmTiming } from '../../hardware/sm-timing.ts';
import { everyStep, type KernelDescription } from './kernel.ts';

export interface Machine {
  readonly gpu: Gpu;
  readonly timing: SmTiming;
  readonly portBytesPerCycle: number;
  readonly l2BytesPerCycle: number;
  readonly hbmBytesPerCycle: number;
  /** The hit rate of spills is the share of all resident threads' local memory that fits the cache. */
  readonly localL1HitRate: number;
  readonly localL2HitRate: number;
}

export interface Placement {
  /** The grid over the busiest SM's blocks: how many such SMs share the memory system. */
  readonly busySms: number;
  readonly residentBlocks: number;
  readonly carveoutBytes: number;
}

export function machineFor(gpu: Gpu, kernel: KernelDescription, placement: Placement, timing: SmTiming): Machine {
  const perCycle = (gbPerSecond: number): number => (gbPerSecond * 1000) / gpu.boostMhz;
  const { busySms, residentBlocks, carveoutBytes } = placement;
  const localBytes = (kernel.localBytesPerThread ?? 0) * kernel.threadsPerBlock * residentBlocks;
  const l1Bytes = gpu.architecture.sharedBytesPerSm + timing.leastL1Bytes - carveoutBytes;
  return {
    gpu,
    timing,
    portBytesPerCycle: perCycle(l2PortGbPerSecond(1, gpu.boostMhz)),
    l2BytesPerCycle: perCycle(gpu.l2GbPerSecond) / busySms,
    hbmBytesPerCycle: perCycle(gpu.memoryGbPerSecond * timing.hbmEfficiency) / busySms,
    localL1HitRate: Math.min(1, l1Bytes / localBytes),
    localL2HitRate: Math.min(1, gpu.l2Bytes / (localBytes * busySms)),
  };
}

export const partitionFlopsPerCycle = (gpu: Gpu, dtype: NumberType): number =>
  (gpu.peakTflops[dtype]! * 1e6) / (gpu.boostMhz * gpu.smCount * PARTITIONS_PER_SM);

/** The first thing that the kernel needs and the card lacks. */
export function missingFeature(gpu: Gpu, kernel: KernelDescription): string | null {
  const capability = Number(gpu.architecture.computeCapability);
  const lacks = (feature: string): string => `${gpu.name} has no ${feature}`;
  for (const { step } of everyStep(kernel.body)) {
    if ('dtype' in step && !gpu.peakTflops[step.dtype]) return lacks(`${step.dtype} tensor rate`);
    // On 10.x it stands for tcgen05, which also takes its operands from shared memory.
    if (step.op === 'wgmma' && (capability < 9 || capability >= 12)) return lacks('wgmma');
    if (step.op === 'pipeline')
      for (const { engine } of step.copies) if (capability < (engine === 'tma' ? 9 : 8)) return lacks(engine);
  }
  return null;
}
