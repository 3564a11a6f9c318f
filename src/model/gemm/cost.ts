// The time of one tiling of one product. docs/planner.md explains each term.
import { clamp, roundUp, sumBy } from '../../core/numbers.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { activeClusters } from '../clusters.ts';
import { peakTflops } from '../roofline.ts';
import type { GemmConstants } from './constants.ts';
import type { Design, Tile } from './designs.ts';
import {
  contiguousAxes,
  type GemmProblem,
  gemmWork,
  INPUT_BYTES,
  OUTPUT_BYTES,
  problemAlignmentBytes,
  VECTOR_BYTES,
} from './problem.ts';

export interface TileSchedule {
  readonly tile: Tile;
  readonly splitK: number;
  /** Blocks of a cluster along M, which share tiles of B, and along N, which share tiles of A. */
  readonly clusterM: number;
  readonly clusterN: number;
}

/** The work of the busiest SM. */
export interface SmCost {
  /** Blocks that it runs in all, and at once. */
  readonly rounds: number;
  readonly together: number;
  readonly steps: number;
  /** One step along K, by each thing that can set its pace. */
  readonly mathCycles: number;
  readonly sharedCycles: number;
  readonly loadCycles: number;
  readonly latencyCycles: number;
  readonly loopUs: number;
  readonly epilogueUs: number;
}

export interface Cost {
  readonly schedule: TileSchedule;
  readonly us: number;
  readonly tiles: number;
  /** The SMs that its clusters can use. */
  readonly sms: number;
  readonly sm: SmCost;
  readonly l2Us: number;
  readonly memoryUs: number;
  readonly fixedUs: number;
  readonly reduceUs: number;
  readonly l2Bytes: number;
  readonly memoryBytes: number;
}

const LINE_BYTES = 128;
const PARTIAL_SUM_BYTES = 4;
/** What `torch._grouped_mm` adds on an H100: a kernel that writes the experts' descriptors, and switching among them. */
const GROUP_SETUP_US = 10;

const squared = (value: number): number => value * value;
const eighth = (value: number): number => squared(squared(squared(value)));

/** A maximum with rounded corners: limits that are close slow each other. */
function softMax(a: number, b: number, c: number, d: number): number {
  return Math.sqrt(Math.sqrt(Math.sqrt(eighth(a) + eighth(b) + eighth(c) + eighth(d))));
}

export class CostModel {
  private readonly inputBytes: number;
  private readonly narrowLoads: boolean;
  /** Multipliers on the time to load a byte of A and of B, and to store one of C. */
  private readonly penalties: readonly [number, number, number];
  private readonly flopsPerCycle: number;
  private readonly droop: number;
  private readonly leastBytes: number;
  private readonly outputBytes: number;
  private readonly usableSms: number[] = [];

  constructor(
    readonly gpu: Gpu,
    readonly problem: GemmProblem,
    private readonly constants: GemmConstants,
  ) {
    const { card } = constants;
    const { dtype, layout, m, n, batch } = problem;
    const work = gemmWork(problem);
    const peak = peakTflops(gpu, dtype);
    this.inputBytes = INPUT_BYTES[dtype];
    this.narrowLoads = problemAlignmentBytes(problem) < VECTOR_BYTES;
    this.penalties = contiguousAxes(layout).map((axis, operand) => {
      const rowBytes = problem[axis] * (operand === 2 ? OUTPUT_BYTES[dtype] : this.inputBytes);
      if (this.narrowLoads)
        return operand === 2 ? 1 + card.narrowStorePenalty : axis === 'k' ? 1 + card.narrowKMajorPenalty : 1;
      return rowBytes % LINE_BYTES === 0 || rowBytes < LINE_BYTES
        ? 1
        : 1 + (rowBytes % 32 ? card.straddle16 : card.straddle32);
    }) as [number, number, number];
    this.flopsPerCycle = (peak * 1e6) / (gpu.smCount * gpu.boostMhz);
    const busyUs = work.flops / peak / 1e6;
    this.droop = 1 + (card.droop * busyUs) / (busyUs + card.droopUs);
    this.leastBytes = work.bytes;
    this.outputBytes = batch * m * n * OUTPUT_BYTES[dtype];
  }

  smsFor(clusterBlocks: number): number {
    this.usableSms[clusterBlocks] ??=
      clusterBlocks === 1 ? this.gpu.smCount : clusterBlocks * activeClusters(this.gpu, clusterBlocks, 1);
    return this.usableSms[clusterBlocks]!;
  }

  tilesOf(tile: Tile, clusterM = 1, clusterN = 1): number {
    const { m, n, batch, groups } = this.problem;
    const down = groups
      ? sumBy(groups, (rows) => roundUp(Math.ceil(rows / tile.m), clusterM))
      : roundUp(Math.ceil(m / tile.m), clusterM);
    return batch * down * roundUp(Math.ceil(n / tile.n), clusterN);
  }

  private mathCycles({ design, m, n, k }: Tile): number {
    const { card } = this.constants;
    const { dtype, layout } = this.problem;
    const cycles = (2 * m * n * k) / this.flopsPerCycle / this.constants[design].mathEfficiency;
    if (design === 'fma') return cycles;
    if (design !== 'tma' || dtype !== 'tf32') return cycles * this.droop;
    // The transposition's work grows with the tile's edge, and the arithmetic with its area.
    const transposing = layout === 'NT' ? 0 : layout === 'TN' ? card.transposeBoth : card.transposeOne;
    return cycles * this.droop * (1 + (transposing * 64 * (m + n)) / (m * n));
  }

  /** Where neither operand stays in L2, each wave of tiles reads its patch's rows and columns again. */
  private memoryBytes(tile: Tile, tilesAtOnce: number): number {
    const { m, n, k, batch, groups } = this.problem;
    if (groups || Math.min(m, n) * k * this.inputBytes < this.gpu.l2Bytes / 3) return this.leastBytes;
    const area = Math.min(m * n, tilesAtOnce * tile.m * tile.n);
    const height = clamp(Math.sqrt(area), area / n, m);
    return this.outputBytes + ((batch * m * n) / area) * (height + area / height) * k * this.inputBytes;
  }

  private memoryUs(bytes: number): number {
    const { card } = this.constants;
    const overfetch = this.narrowLoads
      ? 1
      : 1 + card.overfetchShare * (Math.max(this.penalties[0], this.penalties[1]) - 1);

    return (overfetch * bytes) / (card.memoryEfficiency * this.gpu.memoryGbPerSecond * 1e3);
  }

  private fixedUs(design: Design): number {
    const { dtype, groups } = this.problem;
    const { card } = this.constants;
    const ofType = design !== 'tma' ? 0 : dtype === 'tf32' ? card.tf32FixedUs : dtype === 'fp8' ? card.fp8FixedUs : 0;
    return this.constants[design].fixedUs + ofType + (groups ? GROUP_SETUP_US : 0);
  }

  reduceUs(design: Design, splitK: number): number {
    if (splitK === 1) return 0;
    const bytes = (splitK * this.outputBytes * PARTIAL_SUM_BYTES) / OUTPUT_BYTES[this.problem.dtype];
    return (
      this.constants[design].reduceUs +
      bytes / (this.constants.card.partialSumEfficiency * this.gpu.l2GbPerSecond * 1e3)
    );
  }

  /**
   * An upper bound on one SM's work in any schedule that is faster than `totalUs`. The search skips schedules above it.
   */
  smBudgetUs(design: Design, totalUs: number): number {
    const { overlap } = this.constants[design];
    return (
      Math.max(0, Math.max(0, totalUs - this.fixedUs(design)) ** overlap - this.memoryUs(this.leastBytes) ** overlap) **
      (1 / overlap)
    );
  }

  onBusiestSm(tile: Tile, splitK: number, rounds: number): SmCost {
    const { problem, inputBytes, penalties } = this;
    const { card } = this.constants;
    const design = this.constants[tile.design];
    const isPersistent = tile.design === 'tma';
    const together = Math.min(tile.resident, rounds);
    const steps = Math.ceil(Math.ceil(problem.k / tile.k) / splitK);

    const starved = isPersistent ? 1 : 1 + (32 * card.halfRateWarps) / (together * tile.threads);
    const mathCycles = this.mathCycles(tile) * starved + design.stepOverheadCycles;
    const sharedCycles = tile.sharedReadBytes / card.sharedBytesPerCycle;
    const narrowRate = tile.design === 'staged' ? inputBytes * card.elementLoadsPerCycle : 4 * card.wordLoadsPerCycle;
    const loadRate = this.narrowLoads && tile.design !== 'fma' ? narrowRate : card.smLoadBytesPerCycle;
    // Rows beyond the matrix's edge still take their load instructions and their place in a stage.
    const loadCycles = ((tile.m * penalties[0] + tile.n * penalties[1]) * tile.k * inputBytes) / loadRate;
    const latencyCycles = design.loadLatencyCycles / (Math.max(0.5, tile.stages - 1) * together);
    const loopUs = (rounds * steps * softMax(mathCycles, sharedCycles, loadCycles, latencyCycles)) / this.gpu.boostMhz;

    // Blocks that share an SM hide each other's start and stores.
    const storedBytes =
      Math.min(tile.m, problem.m) *
      Math.min(tile.n, problem.n) *
      (splitK > 1 ? PARTIAL_SUM_BYTES : OUTPUT_BYTES[problem.dtype]);
    const tileCycles =
      (isPersistent ? 0 : card.blockStartCycles) + (storedBytes * penalties[2]) / design.storeBytesPerCycle;
    const epilogueUs = ((rounds / together) * tileCycles) / this.gpu.boostMhz;
    return { rounds, together, steps, mathCycles, sharedCycles, loadCycles, latencyCycles, loopUs, epilogueUs };
  }

  price(schedule: TileSchedule): Cost {
    const { tile, splitK, clusterM, clusterN } = schedule;
    const { gpu, problem, penalties, outputBytes } = this;
    const tiles = this.tilesOf(tile, clusterM, clusterN);
    const sms = this.smsFor(clusterM * clusterN);
    const sm = this.onBusiestSm(tile, splitK, Math.ceil((tiles * splitK) / sms));

    const bytesPerRow = tiles * problem.k * this.inputBytes;
    const bytesA = (bytesPerRow * Math.min(tile.m, problem.m)) / clusterN;
    const bytesB = (bytesPerRow * Math.min(tile.n, problem.n)) / clusterM;
    const l2Bytes = bytesA + bytesB + outputBytes;
    const straddledBytes = bytesA * penalties[0] + bytesB * penalties[1] + outputBytes * penalties[2];
    const l2Us = straddledBytes / (gpu.l2GbPerSecond * 1e3);
    const memoryBytes = Math.max(this.leastBytes, this.memoryBytes(tile, sms * sm.together));
    const memoryUs = this.memoryUs(memoryBytes);

    const [fixedUs, reduceUs] = [this.fixedUs(tile.design), this.reduceUs(tile.design, splitK)];
    const { overlap } = this.constants[tile.design];
    const busyUs = ((sm.loopUs + sm.epilogueUs) ** overlap + Math.max(l2Us, memoryUs) ** overlap) ** (1 / overlap);
    return {
      schedule,
      us: fixedUs + busyUs + reduceUs,
      tiles,
      sms,
      sm,
      l2Us,
      memoryUs,
      fixedUs,
      reduceUs,
      l2Bytes,
      memoryBytes,
    };
  }
}
