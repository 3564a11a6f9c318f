// Turns a step into what the engine issues: the pipe that it takes, for how long, and the traffic that it makes.
import { getOrCreate } from '../../core/collections.ts';
import { WARP_THREADS } from '../../hardware/architectures.ts';
import { LINE_BYTES, SECTOR_BYTES, WARP_MMA_SHARE } from '../../hardware/sm-timing.ts';
import { bankPasses, distinctBytes, linesTouched, sectorsTouched } from './access-pattern.ts';
import { PIPE, STALL } from './counters.ts';
import { type AccessStep, type ArithmeticStep, type StageCopy, TENSOR_TYPE_BYTES, type TensorStep } from './kernel.ts';
import { type Machine, partitionFlopsPerCycle } from './machine.ts';

export type Kind =
  | 'math'
  | 'wgmma'
  | 'load'
  | 'store'
  | 'copy'
  | 'branch'
  | 'barrier'
  | 'acquire'
  | 'commit'
  | 'consume'
  | 'release'
  | 'exit';

/** What an instruction moves beyond its own SM. Bytes are averages over hits and misses. */
export interface Traffic {
  readonly lines: number;
  readonly l1MissRate: number;
  readonly hbmRate: number;
  readonly portBytes: number;
  readonly l2Bytes: number;
  readonly l2Cost: number;
  readonly hbmBytes: number;
  readonly clusterBytes: number;
}

export interface Instruction {
  readonly kind: Kind;
  readonly lanes: number;
  readonly flops: number;
  /** A `PIPE`; `issue` where it takes no other. */
  readonly pipe: number;
  readonly pipeCycles: number;
  readonly wavefronts: number;
  readonly latencyCycles: number;
  /** The `STALL` of a warp that finds the pipe full, and of one that waits for the result. */
  readonly pipeStall: number;
  readonly resultStall: number;
  readonly uses: readonly number[];
  /** -1 where nothing names the result. */
  readonly to: number;
  readonly traffic: Traffic | null;
}

// Every field is written out in one place, which keeps one object shape in the engine's loop.
export const instruction = (kind: Kind, given: Partial<Instruction> = {}): Instruction => ({
  kind,
  lanes: given.lanes ?? WARP_THREADS,
  flops: given.flops ?? 0,
  pipe: given.pipe ?? PIPE.issue,
  pipeCycles: given.pipeCycles ?? 0,
  wavefronts: given.wavefronts ?? 0,
  latencyCycles: given.latencyCycles ?? 0,
  pipeStall: given.pipeStall ?? STALL.math_pipe_throttle,
  resultStall: given.resultStall ?? STALL.wait,
  uses: given.uses ?? [],
  to: given.to ?? -1,
  traffic: given.traffic ?? null,
});

const traffic = (given: Partial<Traffic>): Traffic => ({
  lines: given.lines ?? 0,
  l1MissRate: given.l1MissRate ?? 0,
  hbmRate: given.hbmRate ?? 0,
  portBytes: given.portBytes ?? given.l2Bytes ?? 0,
  l2Bytes: given.l2Bytes ?? 0,
  l2Cost: given.l2Cost ?? 1,
  hbmBytes: given.hbmBytes ?? 0,
  clusterBytes: given.clusterBytes ?? 0,
});

function arithmetic({ op }: ArithmeticStep, lanes: number, { gpu, timing }: Machine): Partial<Instruction> {
  const latencyCycles = timing.arithmeticLatencyCycles;
  if (op === 'int')
    return { pipe: PIPE.integer, pipeCycles: WARP_THREADS / timing.integerLanesPerPartition, latencyCycles };
  if (op === 'sfu')
    return {
      pipe: PIPE.specialFunction,
      pipeCycles: WARP_THREADS / timing.specialFunctionLanesPerPartition,
      latencyCycles: timing.specialFunctionLatencyCycles,
      pipeStall: STALL.mio_throttle,
      resultStall: STALL.short_scoreboard,
    };
  const pipeCycles = (2 * WARP_THREADS) / partitionFlopsPerCycle(gpu, 'fp32');
  return { pipe: PIPE.fp32, pipeCycles, latencyCycles, flops: (op === 'fma' ? 2 : 1) * lanes };
}

const WARPS_PER_WGMMA = 4;

function tensor({ op, shape: [m, n, k], dtype }: TensorStep, { gpu, timing }: Machine): Partial<Instruction> {
  const warps = op === 'wgmma' ? WARPS_PER_WGMMA : 1;
  const flops = (2 * m * n * k) / warps;
  const share = op === 'mma' ? (WARP_MMA_SHARE[gpu.architecture.family] ?? 1) : 1;
  const pipeCycles = flops / (share * partitionFlopsPerCycle(gpu, dtype));
  const product = { pipe: PIPE.tensor, pipeCycles, latencyCycles: pipeCycles + timing.tensorLatencyCycles, flops };
  if (op === 'mma') return product;
  const wavefronts = ((m + n) * k * TENSOR_TYPE_BYTES[dtype]) / LINE_BYTES / warps;
  return { ...product, wavefronts, pipeStall: STALL.gmma, resultStall: STALL.gmma };
}

function access(step: AccessStep, lanes: number, machine: Machine): Partial<Instruction> {
  const { timing } = machine;
  const { op, space, bytesPerLane = 4, strideBytes = bytesPerLane } = step;
  const pattern = { lanes, bytesPerLane, strideBytes };
  const leastPasses = bytesPerLane / timing.wavefrontBytesPerLane;
  if (space === 'shared' || space === 'cluster')
    return {
      pipe: PIPE.loadStore,
      wavefronts: Math.max(bankPasses(pattern), leastPasses),
      latencyCycles: space === 'shared' ? timing.sharedLatencyCycles : timing.clusterLatencyCycles,
      pipeStall: STALL.mio_throttle,
      resultStall: STALL.short_scoreboard,
      traffic: space === 'shared' ? null : traffic({ clusterBytes: distinctBytes(pattern) }),
    };

  const [l1HitRate = 0, l2HitRate = 0] =
    space === 'local' ? [machine.localL1HitRate, machine.localL2HitRate] : [step.l1HitRate, step.l2HitRate];
  const lines = linesTouched(pattern);
  const sectorBytes = sectorsTouched(pattern) * SECTOR_BYTES;
  const l1MissRate = op === 'store' ? 1 : 1 - l1HitRate;
  const hbmRate = l1MissRate * (1 - l2HitRate);
  const writeCost = distinctBytes(pattern) < sectorBytes ? timing.l2PartialWriteCost : timing.l2WriteCost;
  return {
    pipe: PIPE.loadStore,
    wavefronts: Math.max(lines, leastPasses),
    latencyCycles: timing.l1LatencyCycles,
    pipeStall: STALL.lg_throttle,
    resultStall: STALL.long_scoreboard,
    traffic: traffic({
      lines,
      l1MissRate,
      hbmRate,
      l2Bytes: sectorBytes * l1MissRate,
      l2Cost: op === 'store' ? writeCost : 1,
      // L2 merges partial writes before they leave it; a read fetches whole sectors.
      hbmBytes: hbmRate * (op === 'store' ? distinctBytes(pattern) : sectorBytes),
    }),
  };
}

/** `values` numbers the names of results, and grows as new ones appear. */
export function decode(
  step: ArithmeticStep | TensorStep | AccessStep,
  lanes: number,
  machine: Machine,
  values: Map<string, number>,
): Instruction {
  const numbered = (name: string): number => getOrCreate(values, name, () => values.size);
  const operands = { lanes, uses: step.uses?.map(numbered), to: step.to === undefined ? -1 : numbered(step.to) };
  if ('space' in step) return instruction(step.op, { ...operands, ...access(step, lanes, machine) });
  if ('shape' in step)
    return instruction(step.op === 'wgmma' ? 'wgmma' : 'math', { ...operands, ...tensor(step, machine) });
  return instruction('math', { ...operands, ...arithmetic(step, lanes, machine) });
}

/** One instruction that moves `bytes` of a stage. TMA goes round the load/store queue. */
export function decodeCopy(copy: StageCopy, bytes: number, { timing }: Machine): Instruction {
  const { engine, l2HitRate = 0, multicast = 1 } = copy;
  const lines = Math.ceil(bytes / LINE_BYTES);
  const fetchedBytes = bytes / multicast;
  const tmaCycles = timing.tmaLatencyCycles + (multicast > 1 ? timing.clusterLatencyCycles : 0);
  return instruction('copy', {
    ...(engine === 'tma'
      ? { lanes: 1, latencyCycles: tmaCycles }
      : { pipe: PIPE.loadStore, wavefronts: lines, pipeStall: STALL.lg_throttle }),
    traffic: traffic({
      lines,
      l1MissRate: 1,
      // A tile lands with its last line, so one miss among them is enough.
      hbmRate: engine === 'tma' ? 1 - l2HitRate ** lines : 1 - l2HitRate,
      portBytes: bytes,
      l2Bytes: fetchedBytes,
      hbmBytes: fetchedBytes * (1 - l2HitRate),
    }),
  });
}
