// What measured work would take on another card, or at another batch size.
//
// The measurement stays the anchor, and the model only says how it changes. A product changes as the planner's time
// for it does. Other work is split into what each launch costs, the time of its bytes in device memory, the time of its
// arithmetic on tensor cores, and a rest that the SMs spend on instructions and waiting. Each part then scales with the
// figure of the card that bounds it. Memory overlaps with the others, so the longer one mostly hides the shorter.

import { clamp, sumBy } from '../core/numbers.ts';
import type { Gpu, NumberType } from '../hardware/gpu.ts';
import { CALIBRATION } from './calibration.ts';
import { predictGemmUs } from './gemm/predict.ts';
import { type GemmAxis, type GemmProblem, type GemmType, gemmWork } from './gemm/problem.ts';
import type { OpCost } from './ops/op.ts';
import { arithmeticUs, peakTflops, streamingUs, transferUs } from './roofline.ts';

export interface TimedKernel {
  readonly us: number;
  readonly blocks: number | null;
}

export interface TimedWork {
  /** Of all its kernels. */
  readonly us: number;
  readonly kernels: readonly TimedKernel[];
}

/** How an op's work follows the batch. */
export interface Growth {
  /** The share of its bytes that are in proportion to the batch. All its arithmetic is, unless this is 0. */
  readonly share: number;
  /** For a product, the size that grows. */
  readonly axis?: GemmAxis | 'batch';
}

export interface Move {
  readonly from: Gpu;
  readonly to: Gpu;
  /** 2 for twice the batch. */
  readonly batchScale: number;
}

export type KernelLimit = 'compute' | 'memory-bandwidth' | 'overhead';

export interface Retimed {
  readonly us: number;
  /** What that time is spent on. They add up to 1. */
  readonly shares: Readonly<Partial<Record<KernelLimit, number>>>;
}

/** What a card that lacks a type computes in, best first. */
const STAND_INS: Readonly<Partial<Record<NumberType, readonly NumberType[]>>> = {
  fp4: ['fp8', 'bf16', 'fp16'],
  fp8: ['bf16', 'fp16'],
  int8: ['bf16', 'fp16'],
  bf16: ['fp16'],
};

export const typeOn = (gpu: Gpu, type: NumberType): NumberType =>
  [type, ...(STAND_INS[type] ?? [])].find((each) => gpu.peakTflops[each]) ?? 'fp32';

/** An op's input was mostly written just before it, so what fits in half of L2 is found there. */
function deviceMemoryUs(gpu: Gpu, { bytes, footprintBytes, uncachedBytes = 0 }: OpCost, growth: number): number {
  const missedShare = clamp((growth * footprintBytes) / gpu.l2Bytes, 0.5, 1) * 2 - 1;
  return streamingUs(gpu, Math.max(uncachedBytes, missedShare * growth * bytes)) - streamingUs(gpu, 0);
}

/**
 * How much longer the SMs take for `growth` times the work. More work mostly means more blocks, and those cost nothing
 * until they fill the card. A block with very many bytes loops over the batch instead, as a batch norm's does.
 */
function smSlowdown({ from, to }: Move, { kernels }: TimedWork, growth: number, loopedBytes = 0): number {
  const waves = ({ smCount }: Gpu, blocks: number): number => Math.max(1, blocks / smCount);
  const slowdown = (blocks: number | null): number => {
    if (blocks === null) return (growth * from.smCount) / to.smCount;
    const loops = loopedBytes / blocks > CALIBRATION.loopingBlockBytes.value;
    return (loops ? growth * waves(to, blocks) : waves(to, growth * blocks)) / waves(from, blocks);
  };
  const busyUs = ({ us }: TimedKernel): number => us - Math.min(us, CALIBRATION.rampUs.value);
  const mean = sumBy(kernels, (kernel) => busyUs(kernel) * slowdown(kernel.blocks)) / sumBy(kernels, busyUs) || 1;
  return (mean * from.boostMhz) / to.boostMhz;
}

interface Parts {
  readonly memoryUs: number;
  readonly tensorUs: number;
  readonly restUs: number;
}

const launchPartUs = ({ kernels }: TimedWork): number =>
  sumBy(kernels, ({ us }) => Math.min(us, CALIBRATION.rampUs.value));
/** What is left for the SMs, of a time in which memory is busy for `memoryUs`. */
const smPartUs = (busyUs: number, memoryUs: number): number =>
  (busyUs ** CALIBRATION.memoryOverlapExponent.value - memoryUs ** CALIBRATION.memoryOverlapExponent.value) **
  (1 / CALIBRATION.memoryOverlapExponent.value);

function joined(work: TimedWork, { from, to }: Move, { memoryUs, tensorUs, restUs }: Parts): Retimed {
  const fixedUs = (launchPartUs(work) * from.boostMhz) / to.boostMhz;
  const busyUs =
    (memoryUs ** CALIBRATION.memoryOverlapExponent.value +
      (tensorUs + restUs) ** CALIBRATION.memoryOverlapExponent.value) **
    (1 / CALIBRATION.memoryOverlapExponent.value);
  const us = fixedUs + busyUs;
  // Memory and the SMs overlap. All of the memory's time is charged to it, and the SMs get only the time beyond that.
  const memory = memoryUs / us || 0;
  const compute = ((busyUs - memoryUs) * tensorUs) / (tensorUs + restUs) / us || 0;
  return { us, shares: { 'memory-bandwidth': memory, compute, overhead: 1 - memory - compute } };
}

const withFullRates = new WeakMap<Gpu, Gpu>();

/** The planner takes every sum to be in fp32, so it is given a card whose peaks are those for fp16 sums. */
function asPlanned(gpu: Gpu, { atFullRate }: OpCost): Gpu {
  if (!atFullRate || !gpu.fp16SumTflops) return gpu;
  if (!withFullRates.has(gpu))
    withFullRates.set(gpu, { ...gpu, peakTflops: { ...gpu.peakTflops, ...gpu.fp16SumTflops } });
  return withFullRates.get(gpu)!;
}

function retimeProduct(work: TimedWork, cost: OpCost, gemm: GemmProblem, { axis }: Growth, move: Move): Retimed {
  const [from, to] = [asPlanned(move.from, cost), asPlanned(move.to, cost)];
  const grown: GemmProblem = {
    ...gemm,
    dtype: typeOn(to, gemm.dtype) as GemmType,
    ...(axis && { [axis]: Math.max(1, Math.round(move.batchScale * gemm[axis])) }),
  };
  const { flops, bytes } = gemmWork(grown);
  const computeUs = arithmeticUs(to, flops, grown.dtype);
  const us = Math.max(computeUs, (work.us * predictGemmUs(to, grown)) / predictGemmUs(from, gemm));
  const memoryUs = transferUs(bytes, to.memoryGbPerSecond);
  const isFarFromBoth = Math.max(computeUs, memoryUs) < us / 4;
  return { us, shares: { [isFarFromBoth ? 'overhead' : computeUs > memoryUs ? 'compute' : 'memory-bandwidth']: 1 } };
}

/** For work whose bytes and arithmetic are known. */
export function retime(work: TimedWork, cost: OpCost, growth: Growth, move: Move): Retimed {
  if (cost.gemm) return retimeProduct(work, cost, cost.gemm, growth, move);
  const { from, to, batchScale } = move;
  const byteGrowth = 1 + growth.share * (batchScale - 1);
  const flopGrowth = growth.share > 0 ? batchScale : 1;
  const busyUs = work.us - launchPartUs(work);

  const expectedMemoryUs = deviceMemoryUs(from, cost, 1);
  // Work that ran faster than its bytes allow moves fewer bytes than its shapes say, and will do so on the other card
  // too.
  const movedShare = Math.min(1, busyUs / expectedMemoryUs || 1);
  const smUs = smPartUs(busyUs, Math.min(busyUs, expectedMemoryUs));
  const idealTensorUs = (gpu: Gpu): number =>
    arithmeticUs(gpu, cost.flops, typeOn(gpu, cost.numberType), cost.atFullRate);
  const tensorUs = Math.min(smUs, idealTensorUs(from) / CALIBRATION.busyTensorEfficiency.value);
  const hasBlocksForEachSample = cost.kind === 'attention' || cost.kind === 'indexing';
  const parts = {
    memoryUs: movedShare * deviceMemoryUs(to, cost, byteGrowth),
    tensorUs: (flopGrowth * tensorUs * idealTensorUs(to)) / idealTensorUs(from) || 0,
    restUs: (smUs - tensorUs) * smSlowdown(move, work, byteGrowth, hasBlocksForEachSample ? 0 : cost.bytes),
  };
  const retimed = joined(work, move, parts);
  // Arithmetic that memory hid still takes its time on a card with a lower peak.
  const floorUs = flopGrowth * idealTensorUs(to) * Math.min(1, work.us / idealTensorUs(from) || 1);
  return floorUs > retimed.us ? { us: floorUs, shares: { compute: 1 } } : retimed;
}

/** What a kernel's kind says of the figure that bounds it. A product that `decodes` has few rows for its weights. */
export type Leaning = 'streams' | 'decodes' | 'multiplies' | 'unknown';

const MEMORY_SHARES: Readonly<Record<Leaning, number>> = { streams: 0.8, decodes: 0.95, multiplies: 0.6, unknown: 0.5 };

export interface Scaled extends Retimed {
  /**
   * The ends of the range: as if the work were bound by the card's figure that improves most, or by the one that
   * improves least.
   */
  readonly leastUs: number;
  readonly mostUs: number;
}

/** For work of which only the time is known. `numberType` is that of its products, if it has any. */
export function scaleBlindly(
  work: TimedWork,
  leaning: Leaning,
  numberType: NumberType,
  growth: Growth,
  move: Move,
): Scaled {
  const { from, to, batchScale } = move;
  const busyUs = work.us - launchPartUs(work);
  const workGrowth = 1 + growth.share * (batchScale - 1);
  const memorySlowdown = streamingUs(to, 2 ** 40) / streamingUs(from, 2 ** 40);
  const tensorSlowdown = peakTflops(from, typeOn(from, numberType)) / peakTflops(to, typeOn(to, numberType));
  const multiplies = leaning === 'multiplies' || leaning === 'decodes';
  const withMemoryShare = (share: number): Retimed => {
    const smUs = smPartUs(busyUs, share * busyUs);
    return joined(work, move, {
      memoryUs: share * busyUs * workGrowth * memorySlowdown,
      tensorUs: multiplies ? smUs * workGrowth * tensorSlowdown : 0,
      restUs: multiplies ? 0 : smUs * smSlowdown(move, work, workGrowth),
    });
  };
  const expected = withMemoryShare(MEMORY_SHARES[leaning]);
  const endsUs = [withMemoryShare(0).us, expected.us, withMemoryShare(1).us];
  return { ...expected, leastUs: Math.min(...endsUs), mostUs: Math.max(...endsUs) };
}
