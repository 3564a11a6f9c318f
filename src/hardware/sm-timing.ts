// How long things take inside an SM and on the way to memory. One set serves every kernel and every card; rates that
// differ between cards come from the card's own figures. Each value names its origin:
//   fitted     by scripts/fit-simulator.ts, to test/data/copy-bandwidth.csv (H100 SXM)
//   counters   read from Nsight Compute on the kernels of test/data/counters.csv (H100 SXM)
//   published  microbenchmarks of an H800 by Luo et al. (arXiv 2402.13499, 2501.12084), taken from a summary
//   guide      the CUDA programming guide
//   assumed    a plausible size that no measurement here pins down
import type { Family } from './architectures.ts';
import type { Gpu } from './gpu.ts';

export const SM_TIMING = {
  /** From an FP32 or integer instruction to one that uses its result. Published. */
  arithmeticLatencyCycles: 4,
  /** Assumed. */
  specialFunctionLatencyCycles: 18,
  /** From a matrix instruction leaving the tensor pipe to the use of its result. Assumed. */
  tensorLatencyCycles: 18,
  /** From a branch to the warp's next instruction. Assumed. */
  branchCycles: 8,
  /** From the last arrival at a barrier to the next instruction. Assumed. */
  barrierCycles: 20,
  /** From a block's end to the first instruction of the block that takes its place. Assumed. */
  blockStartCycles: 200,
  /** Counters: the least gap between a kernel's time by CUDA events and by the profiler. */
  launchUs: 3,

  /** Guide. */
  integerLanesPerPartition: 16,
  /** Guide. */
  specialFunctionLanesPerPartition: 4,

  /** One pass through the L1 and shared-memory array. Counters: kernels that it bounds keep it 87 to 91% busy. */
  wavefrontCycles: 1.12,
  /** What one pass can hand to a lane. Counters: a 16-byte broadcast takes two passes. */
  wavefrontBytesPerLane: 8,
  /** Work that the load/store unit queues before it refuses an instruction. Assumed. */
  loadStoreQueueCycles: 32,
  /** What L1 keeps at the largest shared-memory carve-out. Guide. */
  leastL1Bytes: 28 * 1024,
  /** Published. */
  sharedLatencyCycles: 29,
  /** Published. */
  l1LatencyCycles: 41,
  /** Published. */
  l2LatencyCycles: 263,
  /** To the shared memory of another SM in the cluster. Published. */
  clusterLatencyCycles: 180,
  /** Published: 3.27 TB/s over 114 SMs at 1,755 MHz. */
  clusterBytesPerCycle: 16,
  /** What a TMA copy takes beyond a plain load. Assumed. */
  tmaLatencyCycles: 170,

  /** L2's time for a written sector, in sector reads. Assumed. */
  l2WriteCost: 2,
  /** The same for a sector written in part. Counters: set from the uncoalesced transpose. */
  l2PartialWriteCost: 5,
  /** Work queued at L2 or HBM before the load/store unit stops. Counters: 96 KiB of loads an SM do not stop it. */
  memoryQueueCycles: 12_000,

  /** One line from an idle HBM. Fitted. */
  hbmLatencyNs: 365,
  /** A warp waits for the slowest of its lines: this much more for each doubling of their number. Fitted. */
  hbmSpreadNs: 20,
  /** The share of the bytes in flight that a request finds ahead of it at its channel, under light load. Fitted. */
  hbmContention: 0.5,
  /** The work in flight at which that share has risen half way to all of them. Fitted. */
  hbmCrowdingNs: 1200,
  /** Sustained bandwidth over the datasheet's, with reads and writes mixed. Fitted. */
  hbmEfficiency: 0.88,
};

export type SmTiming = Readonly<typeof SM_TIMING>;

/** A calibrated card's timings: those above, each scaled by what it measured over what the H100 SXM measured. */
export function timingOf({ measured, memoryGbPerSecond }: Gpu): SmTiming {
  if (!measured) return SM_TIMING;
  return {
    ...SM_TIMING,
    sharedLatencyCycles: Math.round((SM_TIMING.sharedLatencyCycles * measured.sharedLatencyCycles) / 23),
    l1LatencyCycles: Math.round((SM_TIMING.l1LatencyCycles * measured.l1LatencyCycles) / 32),
    l2LatencyCycles: Math.round((SM_TIMING.l2LatencyCycles * measured.l2LatencyCycles) / 276),
    hbmLatencyNs: (SM_TIMING.hbmLatencyNs * measured.memoryLatencyNs) / 344,
    hbmEfficiency: (SM_TIMING.hbmEfficiency * measured.copyGbPerSecond) / memoryGbPerSecond / 0.91,
  };
}

/** The share of the tensor peak that warp-level `mma` reaches where the peak needs larger instructions. Published. */
export const WARP_MMA_SHARE: Readonly<Partial<Record<Family, number>>> = { hopper: 0.63 };

export const SECTOR_BYTES = 32;
export const LINE_BYTES = 128;
export const SHARED_BANKS = 32;
export const BANK_BYTES = 4;

/** The one card on which the simulator's error was measured. */
export const TIMED_GPU_ID = 'h100-sxm';
