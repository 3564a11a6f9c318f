// Counters in the terms that the causes are judged by. A counter that was not collected reads as 0 or as no excess,
// which is no evidence of a fault. It is no evidence of room either: see `knowsCeilings`.
import { maxBy } from '../../core/collections.ts';
import { sum, sumBy } from '../../core/numbers.ts';
import type { Launch } from '../../model/launch.ts';
import type { Counters, KernelRecord } from '../../profile/kernel-record.ts';

export const SECTOR_BYTES = 32;
const SECTORS_PER_LINE = 4;

/** Under Nsight Compute, with its caches flushed, even an empty kernel takes about this long. */
export const SHORTEST_US = 3;

/** The sections beyond the basic set that a verdict needs. Each is told by a counter that all its exports have. */
export const SECTIONS = [
  { name: 'SourceCounters', marks: ['globalSectors', 'branches'], shows: ['uncoalesced access', 'bank conflicts'] },
  { name: 'WarpStateStats', marks: ['cyclesPerInstruction'], shows: ['divergence', 'what warps wait for'] },
  { name: 'SchedulerStats', marks: ['issueShare'], shows: ['how full the issue slots are'] },
] as const;

/** The mean over some launches of one kernel. */
export function meanCounters(records: readonly KernelRecord[]): Counters | null {
  const all = records.flatMap(({ counters }) => counters ?? []);
  const averaged = (rows: readonly object[]): Record<string, number> => {
    const entries = rows.flatMap((row) => Object.entries(row)).filter(([, value]) => typeof value === 'number');
    return Object.fromEntries(
      [...new Set(entries.map(([name]) => name))].map((name) => {
        const values = entries.filter(([other]) => other === name);
        return [name, sumBy(values, ([, value]) => value) / values.length];
      }),
    );
  };
  return all.length === 0
    ? null
    : { ...averaged(all), stallCycles: averaged(all.map(({ stallCycles }) => stallCycles)) };
}

export class Readings {
  readonly sm: number;
  readonly dram: number;
  /** The busier of L1 and L2, over the whole time. */
  readonly cache: number;
  /** The share of the time in which the average SM had work. */
  readonly active: number;
  /** Issue slots used, over the whole time. */
  readonly issue: number;
  readonly tensor: number;
  readonly spillShare: number;
  /** The shares of global sectors and of shared-memory wavefronts that a perfect access pattern would not need. */
  readonly wastedSectors: number;
  readonly wastedWavefronts: number;
  readonly dramBytes: number | null;
  readonly missingSections: string[];

  constructor(
    readonly counters: Counters,
    readonly meanUs: number,
    readonly launch: Launch | null,
    readonly isMatrixKernel: boolean,
  ) {
    const { activeCycles, elapsedCycles, instructions, dramReadBytes, dramWriteBytes, dramBytesPerSecond } = counters;
    const wasted = (ideal?: number, total?: number): number => (total && ideal !== undefined ? 1 - ideal / total : 0);
    this.sm = counters.smShare ?? 0;
    this.dram = counters.dramShare ?? 0;
    this.active = activeCycles && elapsedCycles ? Math.min(1, activeCycles / elapsedCycles) : 1;
    this.cache = Math.max(counters.l2Share ?? 0, (counters.l1Share ?? 0) * this.active);
    this.issue = (counters.issueShare ?? 0) * this.active;
    this.tensor = counters.tensorShare ?? 0;
    const localAccesses = Math.max(
      counters.spillRequests ?? 0,
      (counters.localLoads ?? 0) + (counters.localStores ?? 0),
    );
    this.spillShare = instructions ? Math.min(1, localAccesses / instructions) : 0;

    this.wastedWavefronts = wasted(counters.idealSharedWavefronts, counters.sharedWavefronts);
    const fromRate = dramBytesPerSecond === undefined ? null : (dramBytesPerSecond * meanUs) / 1e6;
    this.dramBytes = dramReadBytes === undefined ? fromRate : dramReadBytes + (dramWriteBytes ?? 0);
    // Sector counts leave out TMA's copies. Where far more moved than they explain, they speak for only that part.
    const movedSectors = Math.max(counters.l2Sectors ?? 0, (this.dramBytes ?? 0) / SECTOR_BYTES);
    const countedShare = Math.min(1, (SECTORS_PER_LINE * (counters.globalSectors ?? 0)) / (movedSectors || 1));
    this.wastedSectors = countedShare * wasted(counters.idealGlobalSectors, counters.globalSectors);
    this.missingSections = SECTIONS.filter(({ marks }) => marks.every((mark) => counters[mark] === undefined)).map(
      ({ name }) => name,
    );
  }

  get isDetailed(): boolean {
    return this.missingSections.length === 0;
  }

  /** The share of the time that starting and draining take. */
  get startShare(): number {
    return SHORTEST_US / this.meanUs;
  }

  /** Nsight Compute counts register spills apart from 2025 on. Other use of local memory is an array or the stack. */
  get spillsNothing(): boolean {
    return this.counters.spillRequests === 0;
  }

  /** The busiest level of memory, by the totals over all of them. Undefined where none was collected. */
  get anyMemory(): number | undefined {
    const { memoryShare, memoryAccessShare, memoryRequestShare } = this.counters;
    const known = [memoryShare, memoryAccessShare, memoryRequestShare].filter((share) => share !== undefined);
    return known.length > 0 ? Math.max(...known) : undefined;
  }

  /** Whether both the SMs' load and the memory's were collected. Either could be what limits it after a change. */
  get knowsCeilings(): boolean {
    const { smShare, issueShare, dramShare, l2Share } = this.counters;
    return (smShare ?? issueShare) !== undefined && (dramShare ?? l2Share ?? this.anyMemory) !== undefined;
  }

  /** The load of the levels that no metric of their own speaks for. */
  get unsplitMemory(): number {
    return this.counters.l2Share === undefined ? (this.anyMemory ?? 0) : 0;
  }

  get busiest(): number {
    return Math.max(this.sm, this.issue, this.dram, this.cache, this.unsplitMemory);
  }

  get busiestPipe(): 'alu' | 'fma' | 'fp64' | 'tensor' | undefined {
    const known = (['alu', 'fma', 'fp64', 'tensor'] as const).filter((pipe) => this.counters[`${pipe}Share`]);
    return maxBy(known, (pipe) => this.counters[`${pipe}Share`]!);
  }

  /** The reason that warps wait for most. */
  get mainStall(): { reason: string; share: number } | undefined {
    return this.stalls.find(({ reason }) => reason !== 'selected');
  }

  /** Each reason's share of a warp's time, the largest first. */
  get stalls(): { reason: string; share: number }[] {
    const { stallCycles, cyclesPerInstruction = 0 } = this.counters;
    const totalCycles = Math.max(cyclesPerInstruction, sum(Object.values(stallCycles)));
    return Object.entries(stallCycles)
      .map(([reason, cycles]) => ({ reason, share: cycles / totalCycles }))
      .filter(({ share }) => share >= 0.02)
      .sort((a, b) => b.share - a.share);
  }

  /** Device memory's share once it moves no more than these sectors. */
  dramFor(sectors: number | undefined): number {
    return sectors === undefined || !this.dramBytes
      ? this.dram
      : this.dram * Math.min(1, (sectors * SECTOR_BYTES) / this.dramBytes);
  }
}
