// Over the ranks of a job: the modules of the average rank, the memory of the fullest, and the critical path of the
// rank that has most of the job's.
import { addTo, getOrCreate, rankedKeys } from '../core/collections.ts';
import { peakBytesOf } from '../result/memory.ts';
import type { CriticalPath, Memory, ModelView, Module, Report } from '../result/report.ts';

interface Merged {
  /** Sums over the ranks. */
  totals: Module | null;
  /** The lowest rank that has it, and its row there. */
  place: readonly [rank: number, row: number];
  kernelKeys: readonly string[];
  readonly touchedUs: Map<string, number>;
  readonly children: Map<string, Merged>;
}

const SUMMED = ['forwardUs', 'backwardUs', 'ownUs', 'floorUs', 'flooredUs'] as const;

const newMerged = (): Merged => ({
  totals: null,
  place: [Infinity, 0],
  kernelKeys: [],
  touchedUs: new Map(),
  children: new Map(),
});

const waitingUs = ({ parts }: CriticalPath): number =>
  parts.find(({ part }) => part === 'communication')?.onPathUs ?? 0;

export class JobModelView {
  private readonly root = newMerged();
  private memory: Memory | null = null;
  private readonly paths: CriticalPath[] = [];
  private whyNoPath: string | null = null;
  private readonly reasons: Omit<Report['notRecorded'], 'criticalPath'> = { modules: null, memory: null };
  private ranks = 0;

  /** `kernelKeys` has a key for each of the report's kernels. */
  add({ modules, memory, criticalPath, notRecorded }: Report, rank: number, kernelKeys: readonly string[]): void {
    this.ranks++;
    this.reasons.modules ??= notRecorded.modules;
    this.reasons.memory ??= notRecorded.memory;
    const isFullest =
      memory && (!this.memory || (peakBytesOf(memory) - peakBytesOf(this.memory) || this.memory.rank! - rank) > 0);
    if (isFullest) this.memory = { ...memory, rank };
    if (!criticalPath) this.whyNoPath ??= notRecorded.criticalPath;
    else this.paths.push({ ...criticalPath, rank });
    const around = [this.root];
    for (const [index, row] of modules.entries()) {
      around.length = Math.min(around.length, row.depth + 1);
      const merged = getOrCreate(around.at(-1)!.children, row.name, newMerged);
      around.push(merged);
      const isLowest = rank < merged.place[0];
      const totals = { ...(isLowest ? row : merged.totals!) };
      for (const field of SUMMED) totals[field] = (merged.totals?.[field] ?? 0) + (row[field] ?? 0);
      merged.totals = totals;
      for (const { fix, touchedUs } of row.findings) addTo(merged.touchedUs, fix, touchedUs);
      if (!isLowest) continue;
      merged.place = [rank, index];
      merged.kernelKeys = row.kernels.flatMap((kernel) => kernelKeys[kernel] ?? []);
    }
  }

  /** `leadingRank` has most of the job's own critical path. Without that, the rank that waits least stands for it. */
  finish(placeOfKernel: ReadonlyMap<string, number>, leadingRank: number | undefined): ModelView {
    const paths = this.paths.toSorted((a, b) => waitingUs(a) - waitingUs(b) || a.rank! - b.rank!);
    const rowsInside = (parent: Merged): Module[] =>
      [...parent.children.values()]
        .sort((a, b) => a.place[0] - b.place[0] || a.place[1] - b.place[1])
        .flatMap((merged) => {
          const row = { ...merged.totals! };
          for (const field of SUMMED) row[field] = row[field]! / this.ranks;
          const { touchedUs } = merged;
          return [
            {
              ...row,
              floorUs: row.flooredUs > 0 ? row.floorUs : null,
              findings: rankedKeys(touchedUs).map((fix) => ({ fix, touchedUs: touchedUs.get(fix)! / this.ranks })),
              kernels: merged.kernelKeys.flatMap((key) => placeOfKernel.get(key) ?? []),
            },
            ...rowsInside(merged),
          ];
        });
    const { memory, reasons, whyNoPath } = this;
    const modules = rowsInside(this.root);
    return {
      modules,
      memory,
      notRecorded: {
        modules: modules.length > 0 ? null : reasons.modules,
        memory: memory ? null : reasons.memory,
        criticalPath: whyNoPath,
      },
      // A rank without one may be the one that the others wait for.
      criticalPath: whyNoPath ? null : (paths.find(({ rank }) => rank === leadingRank) ?? paths[0] ?? null),
    };
  }
}
