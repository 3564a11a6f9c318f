// The kernels timed on an H100 SXM in test/data, each with its description for the simulator.
import { readFileSync } from 'node:fs';
import { mapRecords } from '../../src/core/csv.ts';
import { findGpu } from '../../src/hardware/lookup.ts';
import type { KernelDescription, Step } from '../../src/model/sm/kernel.ts';
import { branch } from '../../src/model/sm/kernels/branch.ts';
import { naiveGemm, registerTiledGemm, tiledGemm } from '../../src/model/sm/kernels/gemm.ts';
import { add, copy, transpose } from '../../src/model/sm/kernels/streaming.ts';

export interface MeasuredKernel {
  readonly name: string;
  readonly kernel: KernelDescription;
  readonly timeUs: number;
}

export const H100 = findGpu('h100-sxm');

const table = (name: string): string => readFileSync(new URL(`../data/${name}`, import.meta.url), 'utf8');

export const MEASURED_COPIES: readonly MeasuredKernel[] = mapRecords(
  table('copy-bandwidth.csv'),
  { warps_per_sm: [], bytes_per_load: [], loads_in_flight: [], time_us: [] },
  ['warps_per_sm', 'time_us'],
  (row) => {
    const options = {
      warpsPerSm: row.integer('warps_per_sm')!,
      bytesPerLoad: row.integer('bytes_per_load')!,
      loadsInFlight: row.integer('loads_in_flight')!,
    };
    return { name: Object.values(options).join(), kernel: copy(H100, options), timeUs: Number(row.text('time_us')) };
  },
);

const withBody = (...body: Step[]): KernelDescription => ({ ...add(1, 1), body });

const wideAdd = (count: number): KernelDescription =>
  withBody(
    { op: 'int', count: 16, to: 'address' },
    { op: 'load', space: 'global', bytesPerLane: 16, count: 2 * count, uses: ['address'], to: 'inputs' },
    { op: 'add', count: 4 * count, uses: ['inputs'], to: 'sums' },
    { op: 'store', space: 'global', bytesPerLane: 16, count, uses: ['sums'] },
  );

/** Eight independent FMAs an iteration, unrolled eight times. */
const independentFmas = (iterations: number): KernelDescription =>
  withBody({
    op: 'loop',
    times: Math.round(iterations / 8),
    body: [
      { op: 'fma', count: 64 },
      { op: 'int', count: 3 },
    ],
  });

const DESCRIPTIONS: Readonly<Record<string, KernelDescription>> = {
  add_wide_low_occupancy: wideAdd(8),
  add_wide_high_occupancy: wideAdd(2),
  add_narrow_low_occupancy: add(2 ** 26, 1056),
  add_narrow_high_occupancy: add(2 ** 26, 2112),
  add_eight_blocks: add(2 ** 23, 8),
  add_full_grid: add(2 ** 23, 2112),
  transpose_uncoalesced: transpose('transpose', null),
  transpose_bank_conflicts: transpose('transpose', 32),
  transpose_padded: transpose('transpose', 33),
  branch_on_lane: branch('branch', 'lane'),
  branch_on_warp: branch('branch', 'warp'),
  gemm_naive: naiveGemm(),
  gemm_shared_tiles: tiledGemm(),
  gemm_register_tiles: registerTiledGemm('gemm', false),
  gemm_register_tiles_spilled: registerTiledGemm('gemm', true),
  fma_tail_wave: independentFmas(8192),
  fma_even_waves: independentFmas((8192 * 136) / 132),
};

/** Each takes its launch from the table. The atomic and fp64 kernels have no description: neither is modelled. */
export const MEASURED_KERNELS: readonly MeasuredKernel[] = mapRecords(
  table('counters.csv'),
  { kernel: [], time_us: [], blocks: [], threads: [], registers: [], shared_bytes: [] },
  ['kernel', 'time_us'],
  (row) => {
    const name = row.text('kernel')!;
    const description = DESCRIPTIONS[name];
    if (!description) return [];
    const kernel = {
      ...description,
      name,
      blocks: row.integer('blocks')!,
      threadsPerBlock: row.integer('threads')!,
      registersPerThread: row.integer('registers')!,
      sharedBytes: row.integer('shared_bytes')!,
    };
    return [{ name, kernel, timeUs: Number(row.text('time_us')) }];
  },
).flat();
