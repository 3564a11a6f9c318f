// What a source without a timeline says about a kernel: a counter report, a summary table or a compiler log.
import type { KernelCode } from './kernel-code.ts';
import type { LaunchConfig } from './profile.ts';

/** Shares run from 0 to 1, of the unit's peak over the kernel's whole time unless named otherwise. Counts are for one launch. */
export interface CounterValues {
  smShare: number;
  /** The busiest of L1, L2 and device memory. */
  memoryShare: number;
  /** Its two halves, which a report may have without it: the caches' own work, and the traffic between the levels. */
  memoryAccessShare: number;
  memoryRequestShare: number;
  dramShare: number;
  l2Share: number;
  /** These are over the cycles in which an SM had work. */
  l1Share: number;
  issueShare: number;
  aluShare: number;
  fmaShare: number;
  fp64Share: number;
  tensorShare: number;
  /** Special functions and type conversions. */
  specialShare: number;
  achievedOccupancy: number;
  /** Of the busiest L2 slice's atomic unit. */
  atomicShare: number;
  sharedAtomicShare: number;
  /** How far the busiest L2 slice's active time is above the mean, as a share of its own. */
  l2Imbalance: number;
  elapsedCycles: number;
  activeCycles: number;
  threadsPerInstruction: number;
  cyclesPerInstruction: number;
  instructions: number;
  branches: number;
  spillRequests: number;
  localLoads: number;
  localStores: number;
  globalSectors: number;
  idealGlobalSectors: number;
  sharedWavefronts: number;
  idealSharedWavefronts: number;
  dramReadBytes: number;
  dramWriteBytes: number;
  dramBytesPerSecond: number;
  l2Sectors: number;
  l1Sectors: number;
  /** A warp's loads from global memory, and the sectors that they asked for. */
  loadRequests: number;
  loadSectors: number;
  l1HitRate: number;
  l2HitRate: number;
  /** Thread instructions for each elapsed cycle. */
  fmasPerCycle: number;
  addsPerCycle: number;
  multipliesPerCycle: number;
  tensorFlops: number;
}

export interface Counters extends Partial<Readonly<CounterValues>> {
  /** Cycles that a warp waits for each instruction, by Nsight Compute's name for the reason. */
  readonly stallCycles: Readonly<Record<string, number>>;
}

export interface BuildFacts {
  /** Such as `sm_90a`. */
  readonly target: string | null;
  readonly registersPerThread: number | null;
  readonly staticSharedBytes: number | null;
  readonly barriers: number | null;
  readonly stackBytes: number | null;
  /** Stores plus loads. Null where the source cannot tell spills from other stack use. */
  readonly spillBytes: number | null;
}

export interface KernelRecord {
  readonly name: string;
  readonly device: number;
  readonly config: LaunchConfig | null;
  readonly launches: number;
  readonly totalUs: number | null;
  readonly counters: Counters | null;
  readonly build: BuildFacts | null;
  /** Where the kernel was compiled with its lines, and the counts for each instruction were collected. */
  readonly code?: KernelCode;
}
