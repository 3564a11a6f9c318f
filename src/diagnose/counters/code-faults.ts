// Faults in a kernel's code, which its lines can be blamed for.

import { digits, percent, whole } from '../../core/format.ts';
import { WARP_THREADS } from '../../hardware/architectures.ts';
import { CALIBRATION } from '../../model/calibration.ts';
import { type Fault, issue, issueWithout, memory, NEAR_CEILING, waitsOn } from './fault.ts';
import { type Readings, SECTOR_BYTES } from './readings.ts';

const BUSY = 0.5;
const WASTEFUL = 0.35;

export const atomics: Fault = {
  bottleneck: 'atomics',
  fix: 'reduce-atomics',
  cause: 'atomics',
  title: 'Reduce within the block before each atomic',
  experiment: 'Add up within the warp and the block, or into a private copy, and let one thread issue the atomic.',
  inTriton: 'Add up the block with tl.sum first, and issue one tl.atomic_add for it.',
  code: [
    'float total = cub::BlockReduce<float, THREADS>(storage).Sum(value);',
    'if (threadIdx.x == 0) atomicAdd(out, total);',
  ],
  catch: 'The order of a floating-point sum changes.',
  evidence({
    counters: { atomicShare, sharedAtomicShare = 0, cyclesPerInstruction = 0, l2Imbalance = 0 },
    busiest,
    dram,
    sm,
  }) {
    // Updates of one address keep its slice's unit only a third busy.
    if (atomicShare !== undefined && atomicShare >= 0.2 && atomicShare > 0.6 * Math.max(dram, sm))
      return `one L2 slice's atomic unit is ${percent(atomicShare)} busy while a warp waits ${digits(cyclesPerInstruction)} cycles an instruction`;
    if (sharedAtomicShare >= BUSY) return `atomics on shared memory take ${percent(sharedAtomicShare)} of its cycles`;
    return (
      atomicShare === undefined &&
      busiest < 0.2 &&
      cyclesPerInstruction > 1000 &&
      l2Imbalance > 0.5 &&
      `a warp waits ${digits(cyclesPerInstruction)} cycles an instruction on one L2 slice, the mark of atomics on a few addresses`
    );
  },
  ceilings: (r, blame) => ({
    ...memory(r.dram),
    ...issue(r.issue * (1 - (blame?.instructionShareOf('atomics') ?? 0)), CALIBRATION.reachOfMixedIssue.value),
  }),
};

const usesLocalMemory = ({ spillShare }: Readings): string | false =>
  spillShare >= 0.08 && `${percent(spillShare)} of its instructions load or store local memory`;

export const spills: Fault = {
  bottleneck: 'spills',
  fix: 'remove-spills',
  cause: 'local-memory',
  title: 'Keep the working set in registers',
  experiment: 'Lift the register cap, even at lower occupancy, and index local arrays only with constants.',
  inTriton: 'Use a smaller block or more warps, so that each thread holds fewer values.',
  code: ['__global__ void __launch_bounds__(THREADS, 1) kernel(...)  // and no -maxrregcount; check with -Xptxas -v'],
  catch: 'Fewer blocks are resident.',
  evidence: (r) => !r.spillsNothing && usesLocalMemory(r),
  ceilings: (r) => ({
    ...(r.counters.globalSectors === undefined ? {} : memory(r.dramFor(r.counters.globalSectors))),
    ...issue(r.issue * (1 - r.spillShare), CALIBRATION.reachOfMixedIssue.value),
  }),
};

export const localArray: Fault = {
  ...spills,
  fix: 'index-with-constants',
  title: "Keep a thread's array out of local memory",
  experiment:
    'No register spills, so an array is in local memory: index it only with constants, in unrolled loops, or work its values out where they are used.',
  code: ['#pragma unroll', 'for (int j = 0; j < N; j++) if (j == wanted) value = array[j];  // not array[wanted]'],
  catch: 'The array then takes registers. A large one is better off in shared memory.',
  evidence: (r) => r.spillsNothing && usesLocalMemory(r),
};

const convertsToDouble = ({ counters: { fp64Share = 0, specialShare }, sm, issue }: Readings): boolean =>
  fp64Share >= 0.04 &&
  (specialShare === undefined ? sm >= BUSY && sm > 1.5 * Math.max(issue, fp64Share) : specialShare >= BUSY);

export const fp64: Fault = {
  bottleneck: 'fp64',
  fix: 'avoid-fp64',
  cause: 'fp64',
  title: 'Compute in fp32',
  experiment: 'Give every literal its f and call the float functions, then check that the fp64 pipe is idle.',
  inTriton: 'Convert the value with .to(tl.float32), and pass no float64 tensor.',
  code: ['v = v * 0.999f + 0.5f;  // not 0.999; and expf, not exp'],
  catch: 'Only where double precision was not meant.',
  evidence(r) {
    const share = r.counters.fp64Share ?? 0;
    if (convertsToDouble(r) && r.sm > r.cache)
      return `conversions to and from double keep the SM ${percent(r.sm)} busy, with the fp64 pipe at ${percent(share)}`;
    return share >= BUSY && share > r.dram && !r.isMatrixKernel && `the fp64 pipe is ${percent(share)} busy`;
  },
  ceilings(r, blame) {
    const usualShare = convertsToDouble(r) ? 1 - CALIBRATION.instructionsWithoutFp64.value : 0;
    return { ...memory(r.dram), ...issueWithout(r, blame?.instructionShareOf('fp64') ?? usualShare) };
  },
};

/** Where the caches serve the extra sectors and device memory is at its ceiling all the same, they cost nothing. */
const wastesOnlyCacheHits = (r: Readings): boolean =>
  r.dram >= NEAR_CEILING && r.cache <= r.dram + 0.1 && r.dramFor(r.counters.idealGlobalSectors) >= 0.85 * r.dram;

export const uncoalesced: Fault = {
  bottleneck: 'uncoalesced',
  fix: 'coalesce-access',
  cause: 'uncoalesced',
  title: 'Let neighbouring lanes touch neighbouring addresses',
  experiment: 'Make threadIdx.x run along the contiguous dimension, or turn the data round in shared memory.',
  inTriton:
    'Let tl.arange run along the contiguous dimension: take a 2-D block and turn it with tl.trans, or change the layout.',
  code: ['tile[threadIdx.y][threadIdx.x] = in[row * n + column];  // then read the tile by column'],
  catch: 'Truly scattered indices need sorting or another layout instead.',
  evidence: (r) =>
    r.wastedSectors >= WASTEFUL &&
    !wastesOnlyCacheHits(r) &&
    r.wastedSectors >= r.wastedWavefronts - 0.2 &&
    (Math.max(r.dram, r.cache) >= Math.max(BUSY, r.issue) || waitsOn(r, /lg_throttle|long_scoreboard/)) &&
    `${percent(r.wastedSectors)} of the sectors that it asks for would not be needed if its lanes' addresses were contiguous`,
  ceilings(r) {
    const dram = r.dramFor(r.counters.idealGlobalSectors);
    // L2 also carries what device memory moves, so its load falls with that.
    const cacheLeft = Math.min(1 - r.wastedSectors, r.dram > 0 ? dram / r.dram : 1);
    return {
      ...memory(dram),
      ...issue(r.issue, CALIBRATION.reachOfMixedIssue.value),
      'cache bandwidth': r.cache * cacheLeft,
    };
  },
};

export const bankConflicts: Fault = {
  bottleneck: 'bank-conflicts',
  fix: 'pad-shared-memory',
  cause: 'bank-conflicts',
  title: 'Spread shared-memory accesses over the banks',
  experiment: 'Pad each row of the tile by one access, or swizzle its columns.',
  inTriton: 'Triton lays out shared memory itself: try another block shape or num_warps, or drop a transposition.',
  code: ['__shared__ float tile[32][33];'],
  catch: 'Padding takes a little more shared memory, and can break 16-byte alignment.',
  evidence: (r) =>
    r.wastedWavefronts >= WASTEFUL &&
    ((r.counters.l1Share ?? 0) >= Math.max(BUSY, r.dram) || waitsOn(r, /mio_throttle|short_scoreboard/)) &&
    `its shared-memory accesses take ${digits(1 / (1 - r.wastedWavefronts))} times the passes that they need`,
  ceilings: (r) => ({
    ...memory(r.dram),
    ...issue(r.issue, CALIBRATION.reachOfMixedIssue.value),
    'shared-memory bandwidth':
      ((r.counters.l1Share ?? 0) * r.active * (1 - r.wastedWavefronts)) / CALIBRATION.reachOfPipe.value,
    'the tensor pipe': (r.tensor * r.active) / CALIBRATION.reachOfPipe.value,
  }),
};

export const divergence: Fault = {
  bottleneck: 'divergence',
  fix: 'remove-divergence',
  cause: 'divergence',
  title: "Keep a warp's lanes on one path",
  experiment: 'Branch on the warp instead of the lane, sort the work by path, or use whole warps in a block.',
  inTriton: 'Use a block with at least as many values as the program has threads, or fewer warps.',
  code: ['if ((threadIdx.x / 32) % 2) ...  // not threadIdx.x % 2'],
  catch: 'The work must be regrouped so that a warp holds only one kind.',
  evidence: ({ counters: { threadsPerInstruction = WARP_THREADS }, issue, sm, dram }) =>
    threadsPerInstruction <= 0.75 * WARP_THREADS &&
    Math.max(issue, sm) >= Math.max(0.4, dram) &&
    `only ${digits(threadsPerInstruction)} of a warp's 32 lanes are active in the average instruction`,
  ceilings: (r, blame) => ({
    ...memory(r.dram),
    'instruction issue': blame
      ? 1 - blame.instructionShareOf('divergence')
      : r.counters.threadsPerInstruction! / WARP_THREADS,
  }),
};

/** Only the counts for each instruction show this one, so the totals give no evidence. */
export const slowInstructions: Fault = {
  bottleneck: 'instruction-issue',
  fix: 'use-fast-math',
  cause: 'slow-instructions',
  title: 'Replace slow divisions and exact math functions',
  experiment: 'Use an approximate form of the function, or move it out of the loop.',
  code: [],
  catch: 'The fast forms of functions lose a few bits, and more for large arguments. Compare the results.',
  evidence: () => null,
  ceilings: (r, blame) => ({
    ...memory(r.dram),
    ...issueWithout(r, blame!.instructionShareOf('slow-instructions')),
    'the special-function unit': blame!.specialLoad / CALIBRATION.reachOfPipe.value,
  }),
};

const WIDEST_LOAD_BYTES = 16 * WARP_THREADS;
/** A load comes with about two instructions that work out its address. */
const INSTRUCTIONS_PER_LOAD = 3;

const bytesPerLoad = ({ counters: { loadSectors = 0, loadRequests = 0 } }: Readings): number =>
  (SECTOR_BYTES * loadSectors) / loadRequests;

/** Memory's bandwidth is the bytes in flight over its latency, so where warps only wait, wider loads raise it in step. */
export const narrowLoads: Fault = {
  bottleneck: 'latency',
  fix: 'widen-loads',
  cause: 'narrow-loads',
  title: 'Load 16 bytes a thread at a time',
  experiment:
    'Give each thread neighbouring values and load them as one float4 or uint4, or several loads before the first use.',
  inTriton:
    'Give each thread more neighbouring values: a larger block or fewer warps, with tl.multiple_of on the offsets.',
  code: ['float4 v = reinterpret_cast<const float4*>(in)[i];'],
  catch: 'Addresses must be 16-byte aligned, and the last few values need a loop of their own.',
  evidence(r) {
    const bytes = bytesPerLoad(r);
    const streams = r.dram >= Math.max(0.3, r.sm, 0.75 * r.cache) && r.wastedSectors < WASTEFUL;
    return (
      streams &&
      bytes > SECTOR_BYTES &&
      bytes <= 0.3 * WIDEST_LOAD_BYTES &&
      waitsOn(r, /long_scoreboard/) &&
      r.dram / CALIBRATION.reachOfWideLoads.value + r.startShare <= 0.9 &&
      `a warp's load fetches ${whole(bytes)} bytes where it could fetch ${WIDEST_LOAD_BYTES}, so too few are in flight: warps wait for memory ${percent(r.stalls[0]!.share)} of the time, and it is only ${percent(r.dram)} busy`
    );
  },
  ceilings(r) {
    const left = bytesPerLoad(r) / WIDEST_LOAD_BYTES;
    const { loadRequests = 0, instructions = Infinity } = r.counters;
    return {
      'memory bandwidth': r.dram / CALIBRATION.reachOfWideLoads.value + r.startShare,
      ...issueWithout(r, Math.min(0.5, ((1 - left) * INSTRUCTIONS_PER_LOAD * loadRequests) / instructions)),
      'the bytes in flight': left,
    };
  },
};
