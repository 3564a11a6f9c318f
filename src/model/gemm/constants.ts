// The planner's fitted constants, and which set a card uses. scripts/fit-gemm.ts writes fitted.json.
import type { Gpu } from '../../hardware/gpu.ts';
import fitted from './fitted.json' with { type: 'json' };

/** What differs between kinds of kernel. */
export interface DesignConstants {
  /** Launch, the first loads and the drain. */
  readonly fixedUs: number;
  /** The share of the datasheet's peak that the main loop issues at, before the clock droops. */
  readonly mathEfficiency: number;
  /** What each step along K adds to its arithmetic: barriers and address updates. */
  readonly stepOverheadCycles: number;
  /** From asking for a stage to having it. */
  readonly loadLatencyCycles: number;

  readonly storeBytesPerCycle: number;
  /** The second kernel of a split-K, without its traffic. */
  readonly reduceUs: number;
  /** The exponent of the norm that joins the SM's time and the memory's: high where they overlap well. */
  readonly overlap: number;
}

export interface GemmConstants {
  readonly tma: DesignConstants;
  readonly multistage: DesignConstants;
  readonly staged: DesignConstants;
  readonly fma: DesignConstants;
  readonly card: {
    readonly memoryEfficiency: number;
    /** The share of the catalogue's L2 bound at which a split-K's partial sums are read. */
    readonly partialSumEfficiency: number;
    readonly smLoadBytesPerCycle: number;
    readonly sharedBytesPerCycle: number;
    /** How much slower tensor cores get as the card heats and lowers its clock, and after how long half of that is there. */
    readonly droop: number;
    readonly droopUs: number;
    /** Extra load time for rows aligned to only 16, or 32 to 64, bytes, which straddle sectors and lines. */
    readonly straddle16: number;
    readonly straddle32: number;
    /** The share of that which device memory pays too. */
    readonly overfetchShare: number;
    /** Rows that are not 16-byte aligned are loaded and stored a word or an element at a time. */
    readonly wordLoadsPerCycle: number;
    readonly elementLoadsPerCycle: number;
    readonly narrowKMajorPenalty: number;
    readonly narrowStorePenalty: number;

    readonly fp8FixedUs: number;
    readonly tf32FixedUs: number;
    /** wgmma takes tf32 only K-major: time per step, over the arithmetic, for transposing one operand and both. */
    readonly transposeOne: number;
    readonly transposeBoth: number;
    /** For kernels that are not persistent: the warps on an SM at which it reaches half its rate, and what a block costs to start. */
    readonly halfRateWarps: number;
    readonly blockStartCycles: number;
  };
}

export type ConstantSet = keyof typeof fitted.constants;

/** Cards with full-rate tensor cores on a graphics chip meet their power limit far below their peak, as the L40S does. */
export function constantSetFor({ architecture, peakTflops, smCount, boostMhz }: Gpu): ConstantSet {
  const capability = Number(architecture.computeCapability);
  if (capability === 9) return 'hopper';
  if (capability >= 10 && capability < 12) return 'blackwell';
  const flopsPerCycle = ((peakTflops.fp16 ?? 0) * 1e6) / (smCount * boostMhz);
  return architecture.maxWarpsPerSm < 64 && flopsPerCycle > 900 ? 'ada' : 'ampere';
}

export function constantsFor(gpu: Gpu): GemmConstants {
  const constants = fitted.constants[constantSetFor(gpu)];
  // Before Ampere the staged kernel is the tuned one, not a fallback.
  return Number(gpu.architecture.computeCapability) < 8 ? { ...constants, staged: constants.multistage } : constants;
}

export interface MeasuredError {
  /** Relative to the measured time, on shapes that the fit did not see. */
  readonly mean: number;
  readonly median: number;
  readonly shapes: number;
  /** Which products were measured. */
  readonly of: string;
}

/** For this kind of product where there are enough such measurements; null where this card has none. */
export function measuredError(gpu: Gpu, kind: string): MeasuredError | null {
  const errors: Readonly<Record<string, readonly MeasuredError[] | undefined>> = fitted.errors;
  return errors[gpu.id]?.find(({ of }) => of === kind) ?? null;
}
