import type { Architecture } from './architectures.ts';

export const NUMBER_TYPES = ['fp64', 'fp32', 'tf32', 'bf16', 'fp16', 'fp8', 'int8', 'fp4'] as const;
export type NumberType = (typeof NUMBER_TYPES)[number];

/** Enough to place blocks on SMs. A card that is not in the catalogue still has this much. */
export interface SmArray {
  readonly architecture: Architecture;
  readonly smCount: number;
  /** SMs in each group that a cluster must fit into, where one card of this kind was measured. */
  readonly smsPerGpc?: readonly number[];
}

/** The cube on which `calibrate` times cuBLAS. */
export const CALIBRATION_SIDE = 4096;

/** What `warpsight calibrate` reached on one card. Predictions follow these; floors keep to the peaks. */
export interface Measured {
  readonly readGbPerSecond: number;
  /** Bytes read plus bytes written. */
  readonly copyGbPerSecond: number;
  readonly l2GbPerSecond: number;
  readonly sharedGbPerSecond: number;
  readonly sharedLatencyCycles: number;
  readonly l1LatencyCycles: number;
  readonly l2LatencyCycles: number;
  readonly memoryLatencyNs: number;
  /** An empty kernel inside a graph. */
  readonly launchUs: number;
  /** An empty kernel that the host launches and waits for. */
  readonly launchAndWaitUs: number;
  readonly burstTflops: Gpu['peakTflops'];
  readonly sustainedTflops: Gpu['peakTflops'];
}

export type Vendor = 'nvidia' | 'amd';

export interface Gpu extends SmArray {
  readonly vendor: Vendor;
  readonly id: string;
  readonly name: string;
  readonly boostMhz: number;
  readonly memoryGb: number;
  readonly memoryGbPerSecond: number;
  readonly l2Bytes: number;
  /** An upper bound, used for floors. */
  readonly l2GbPerSecond: number;
  /** One direction of the link to the host. */
  readonly hostLinkGbPerSecond: number;
  /** Dense, with fp32 accumulation. A type that the card lacks is absent. */
  readonly peakTflops: Readonly<Partial<Record<NumberType, number>>>;
  /** The higher peaks of products that add up in fp16, and of MXFP8, on the cards that halve their rate for fp32 sums. */
  readonly fp16SumTflops?: Gpu['peakTflops'];
  readonly measured?: Measured;
  /** Where the figures come from. */
  readonly origin: string;
}

/** An SM's port to L2 carries 64 bytes a clock, which bounds L2 bandwidth where no figure is published. */
export const l2PortGbPerSecond = (smCount: number, boostMhz: number): number => (64 * smCount * boostMhz) / 1000;
