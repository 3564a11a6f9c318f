// The kernels, products, copies and collectives of all ranks.
import { collectiveKey } from '../diagnose/attribution/communication.ts';
import type { Collective, Kernel, Report } from '../result/report.ts';
import { jobCollectives, shortestCalls } from './job-collectives.ts';
import type { Meetings } from './meetings.ts';
import { RowTotals } from './row-totals.ts';

type Tables = Pick<Report, 'kernels' | 'products' | 'transfers' | 'collectives'>;

function ratesTogether(a: Kernel, b: Kernel): Partial<Kernel> {
  const rate = (field: 'tflopPerSecond' | 'gbPerSecond'): number | null =>
    a[field] && b[field] && (a[field] * a.totalUs! + b[field] * b.totalUs!) / (a.totalUs! + b.totalUs!);
  return {
    tflopPerSecond: rate('tflopPerSecond'),
    gbPerSecond: rate('gbPerSecond'),
    noFloorReason: a.noFloorReason ?? b.noFloorReason,
  };
}

export class JobTables {
  private readonly kernels = new RowTotals<Kernel>({
    keyOf: ({ name, op, shapes, grid, block, registersPerThread, sharedBytes, product }) =>
      JSON.stringify([name, op, shapes, grid, block, registersPerThread, sharedBytes, product?.layout]),
    summed: ['launches', 'totalUs', 'floorUs', 'savingUs'],
    averaged: ['launchesPerStep', 'perStepUs'],
    join: ratesTogether,
  });
  private readonly products = new RowTotals<Report['products'][number]>({
    keyOf: ({ m, n, k, batch, dtype, layout, bias }) => String([m, n, k, batch, dtype, layout, bias]),
    summed: [],
    averaged: ['callsPerStep', 'perStepUs'],
  });
  private readonly transfers = new RowTotals<Report['transfers'][number]>({
    keyOf: ({ name }) => name,
    summed: ['count', 'totalUs', 'bytes'],
    averaged: ['perStepUs'],
  });
  private readonly collectives = new RowTotals<Collective>({
    keyOf: collectiveKey,
    summed: ['count', 'totalUs'],
    averaged: ['perStepUs', 'callsPerStep'],
    join: shortestCalls,
  });

  /** Returns a key for each of the report's kernels. */
  add(report: Report, rank: number): string[] {
    const isMain = ({ device }: { device: number }): boolean => device === report.device.index;
    this.products.add(report.products, rank);
    this.transfers.add(report.transfers, rank, isMain);
    this.collectives.add(report.collectives, rank, isMain);
    return this.kernels.add(report.kernels, rank, isMain);
  }

  finish(rankCount: number, meetings: Meetings | null): { tables: Tables; kernelKeys: string[] } {
    const costOf = ({ perStepUs }: { perStepUs: number | null }): number => perStepUs ?? 0;
    const kernels = this.kernels.finish(rankCount, costOf);
    const tables = {
      // A rank's own figure for a collective counts its wait as time to win.
      kernels: [...kernels.values()].map((kernel) =>
        kernel.kind === 'communication' ? { ...kernel, savingUs: null } : kernel,
      ),
      products: [...this.products.finish(rankCount, costOf).values()],
      transfers: [...this.transfers.finish(rankCount, costOf).values()],
      collectives: jobCollectives([...this.collectives.finish(rankCount, costOf).values()], meetings),
    };
    return { tables, kernelKeys: [...kernels.keys()] };
  }
}
