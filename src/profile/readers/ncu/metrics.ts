// Nsight Compute's metrics as Counters. Each goes by its raw name and by its label on the details page,
// and a few are only in the wording of a rule there.
import { sumBy } from '../../../core/numbers.ts';
import type { Counters, CounterValues } from '../../kernel-record.ts';

const ELAPSED = '.avg.pct_of_peak_sustained_elapsed';
const ACTIVE = '.avg.pct_of_peak_sustained_active';
const perCycle = (op: string): string => `smsp__sass_thread_inst_executed_op_${op}_pred_on.sum.per_cycle_elapsed`;

// biome-ignore format: a table
const PERCENTAGES = {
  smShare: [`sm__throughput${ELAPSED}`, 'Compute (SM) Throughput', 'Compute (SM)', 'SM'],
  memoryShare: [`gpu__compute_memory_throughput${ELAPSED}`, 'Memory Throughput', 'Memory'],
  memoryAccessShare: [`gpu__compute_memory_access_throughput${ELAPSED}`, 'Mem Busy'],
  memoryRequestShare: [`gpu__compute_memory_request_throughput${ELAPSED}`, 'Max Bandwidth'],
  dramShare: [`gpu__dram_throughput${ELAPSED}`, `dram__throughput${ELAPSED}`, 'DRAM Throughput', 'SOL DRAM'],
  l2Share: [`lts__throughput${ELAPSED}`, 'L2 Cache Throughput', 'SOL L2 Cache'],
  l1Share: [`l1tex__throughput${ACTIVE}`, 'L1/TEX Cache Throughput', 'SOL L1/TEX Cache'],
  issueShare: [`smsp__issue_active${ACTIVE}`, 'One or More Eligible'],
  aluShare: [`sm__pipe_alu_cycles_active${ACTIVE}`, `sm__inst_executed_pipe_alu${ACTIVE}`],
  fmaShare: [`sm__pipe_fma_cycles_active${ACTIVE}`, `sm__inst_executed_pipe_fma${ACTIVE}`],
  fp64Share: [`sm__pipe_fp64_cycles_active${ACTIVE}`, `sm__inst_executed_pipe_fp64${ACTIVE}`],
  tensorShare: [`sm__pipe_tensor_cycles_active${ACTIVE}`, `sm__pipe_tensor_cycles_active_v2${ACTIVE}`, `sm__pipe_tensor_op_hmma_cycles_active${ACTIVE}`, `sm__pipe_tensor_subpipe_hmma_cycles_active${ACTIVE}`],
  specialShare: [`sm__inst_executed_pipe_xu${ACTIVE}`],
  achievedOccupancy: [`sm__warps_active${ACTIVE}`, 'Achieved Occupancy'],
  atomicShare: ['lts__d_atomic_input_cycles_active.max.pct_of_peak_sustained_elapsed'],
  sharedAtomicShare: ['l1tex__data_pipe_lsu_wavefronts_mem_shared_op_atom.sum.pct_of_peak_sustained_elapsed'],
  l1HitRate: ['l1tex__t_sector_hit_rate.pct', 'L1/TEX Hit Rate'],
  l2HitRate: ['lts__t_sector_hit_rate.pct', 'L2 Hit Rate'],
} satisfies Partial<Record<keyof CounterValues, string[]>>;

/** On the details page this has the same label as a percentage; the unit tells them apart. */
export const DRAM_RATE = 'dram__bytes.sum.per_second';

// biome-ignore format: a table
const AMOUNTS = {
  elapsedCycles: ['gpc__cycles_elapsed.max', 'Elapsed Cycles'],
  activeCycles: ['sm__cycles_active.avg', 'SM Active Cycles'],
  threadsPerInstruction: ['smsp__thread_inst_executed_per_inst_executed.ratio', 'Avg. Active Threads Per Warp'],
  cyclesPerInstruction: ['smsp__average_warp_latency_per_inst_issued.ratio', 'Warp Cycles Per Issued Instruction'],
  instructions: ['smsp__inst_executed.sum', 'Executed Instructions'],
  branches: ['smsp__inst_executed_op_branch.sum', 'Branch Instructions'],
  spillRequests: ['derived__local_spilling_requests', 'Local Memory Spilling Requests'],
  localLoads: ['smsp__sass_inst_executed_op_local_ld.sum', 'smsp__inst_executed_op_local_ld.sum'],
  localStores: ['smsp__sass_inst_executed_op_local_st.sum', 'smsp__inst_executed_op_local_st.sum'],
  globalSectors: ['memory_l2_theoretical_sectors_global'],
  idealGlobalSectors: ['memory_l2_theoretical_sectors_global_ideal'],
  sharedWavefronts: ['memory_l1_wavefronts_shared'],
  idealSharedWavefronts: ['memory_l1_wavefronts_shared_ideal'],
  dramReadBytes: ['dram__bytes_read.sum', 'dram__bytes_op_read.sum'],
  dramWriteBytes: ['dram__bytes_write.sum', 'dram__bytes_op_write.sum'],
  dramBytesPerSecond: [DRAM_RATE],
  l2Sectors: ['lts__t_sectors.sum'],
  loadRequests: ['l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum'],
  loadSectors: ['l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum'],
  l1Sectors: ['l1tex__t_sectors.sum'],
  fmasPerCycle: [perCycle('ffma')],
  addsPerCycle: [perCycle('fadd')],
  multipliesPerCycle: [perCycle('fmul')],
} satisfies Partial<Record<keyof CounterValues, string[]>>;

export const LAUNCH_METRICS = {
  durationNs: ['gpu__time_duration.sum', 'Duration'],
  registers: ['launch__registers_per_thread', 'Registers Per Thread'],
  staticShared: ['launch__shared_mem_per_block_static', 'Static Shared Memory Per Block'],
  dynamicShared: ['launch__shared_mem_per_block_dynamic', 'Dynamic Shared Memory Per Block'],
  blocks: ['launch__grid_size', 'Grid Size'],
  threads: ['launch__block_size', 'Block Size'],
  smCount: ['device__attribute_multiprocessor_count', 'launch__sm_count', '# SMs'],
  waves: ['launch__waves_per_multiprocessor', 'Waves Per SM'],
  residentWarps: ['sm__maximum_warps_avg_per_active_cycle', 'Theoretical Active Warps per SM'],
  major: ['device__attribute_compute_capability_major'],
  minor: ['device__attribute_compute_capability_minor'],
  device: ['device__attribute_device_index'],
  clockKhz: ['device__attribute_clock_rate'],
  memoryClockKhz: ['device__attribute_memory_clock_rate'],
  memoryBusBits: ['device__attribute_global_memory_bus_width'],
  memoryBytes: ['device__attribute_total_memory'],
  l2Bytes: ['device__attribute_l2_cache_size'],
} as const;

/**
 * The tensor pipe's operations, by the type of its inputs. Chips split a type differently: by the type of the sums, by
 * sparsity, or together with other types. A part's name starts with the whole's, and both may be in one report.
 */
const TENSOR_OPERATIONS = /^sm__ops_path_tensor_src_(\w+)\.sum$/;

export const DEVICE_NAME = 'device__attribute_display_name';

const STALL = /^smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio$/;
const KNOWN = new Set([PERCENTAGES, AMOUNTS, LAUNCH_METRICS].flatMap((table) => Object.values(table).flat()));

/** A report holds over a thousand others for each launch. */
export const isWantedMetric = (name: string): boolean =>
  KNOWN.has(name) || STALL.test(name) || TENSOR_OPERATIONS.test(name);

export function firstOf(metrics: ReadonlyMap<string, number>, names: readonly string[]): number | undefined {
  return names.map((name) => metrics.get(name)).find((value) => Number.isFinite(value) && value! >= 0);
}

// biome-ignore format: a table
const STALL_WORDING: readonly [RegExp, string][] = [
  [/scoreboard dependency on a L1TEX/, 'long_scoreboard'], [/scoreboard dependency on a MIO/, 'short_scoreboard'],
  [/local and global \(LG\)|local\/global instruction queue/, 'lg_throttle'], [/MIO .{0,30}instruction queue/, 'mio_throttle'],
  [/CTA barrier/, 'barrier'], [/micro scheduler/, 'not_selected'], [/execution pipe/, 'math_pipe_throttle'],
  [/fixed latency/, 'wait'], [/after EXIT/, 'drain'], [/constant cache/, 'imc_miss'], [/fetch an instruction/, 'no_instruction'],
];

const PIPES: Readonly<Record<string, keyof CounterValues>> = {
  ALU: 'aluShare',
  FMA: 'fmaShare',
  FP64: 'fp64Share',
  Tensor: 'tensorShare',
};

/** Rules are worded in English and their numbers have decimal points, in every locale. */
function fromRules(text: string): Counters {
  const numbers = (pattern: RegExp): (number | undefined)[] => pattern.exec(text)?.slice(1).map(Number) ?? [];
  const [extraSectors, globalSectors] = numbers(/(\d+) excessive sectors \(\d+% of the total (\d+)/);
  const [extraWavefronts, sharedWavefronts] = numbers(/(\d+) excessive wavefronts \(\d+% of the total (\d+)/);
  const [fp64Percent] = numbers(/([\d.]+)% of its (?:FP|fp)64 peak/);
  const [abovePercent] = numbers(/L2 Slices have a much higher.{0,120}?([\d.]+)% above/);
  const [, top, topPercent] = /(\w+)(?: \(\w+\))? is the highest-utilized pipeline \(([\d.]+)%/.exec(text) ?? [];
  const pipe = PIPES[top === 'Shared' ? (/dominated by its (\w+)/.exec(text)?.[1] ?? '') : (top ?? '')];
  const stalls = [...text.matchAll(/spends ([\d.]+) cycles being stalled (?=(.{0,110}))/g)].flatMap(
    ([, cycles, wording]) => {
      const reason = STALL_WORDING.find(([pattern]) => pattern.test(wording!))?.[1];
      return reason ? [[reason, Number(cycles)]] : [];
    },
  );
  return {
    ...(globalSectors && { globalSectors, idealGlobalSectors: globalSectors - extraSectors! }),
    ...(sharedWavefronts && { sharedWavefronts, idealSharedWavefronts: sharedWavefronts - extraWavefronts! }),
    ...(fp64Percent && { fp64Share: fp64Percent / 100 }),
    ...(abovePercent && { l2Imbalance: abovePercent / 100 }),
    ...(pipe && { [pipe]: Number(topPercent) / 100 }),
    stallCycles: Object.fromEntries(stalls),
  };
}

/** Integer operations are left out, since they are no FLOPs. */
function tensorFlopsIn(metrics: ReadonlyMap<string, number>): number | undefined {
  const counted = [...metrics].flatMap(([name, operations]) => {
    const type = TENSOR_OPERATIONS.exec(name)?.[1];
    return type && !type.startsWith('int') && operations >= 0 ? { type, operations } : [];
  });
  const isPart = (type: string): boolean =>
    counted.some((other) => type.startsWith(other.type) && /^_(dst|sparsity)_/.test(type.slice(other.type.length)));
  return counted.length > 0 ? sumBy(counted, ({ type, operations }) => (isPart(type) ? 0 : operations)) : undefined;
}

export function countersFrom(metrics: ReadonlyMap<string, number>, ruleText: string): Counters {
  const read = (table: Record<string, string[]>, scale: number): [string, number][] =>
    Object.entries(table).flatMap(([counter, names]) => {
      const value = firstOf(metrics, names);
      return value === undefined ? [] : [[counter, value * scale]];
    });
  const rules = fromRules(ruleText.replace(/\s+/g, ' '));
  const stalls = [...metrics].flatMap(([name, cycles]) =>
    STALL.test(name) && cycles > 0 ? [[STALL.exec(name)![1], cycles]] : [],
  );
  const tensorFlops = tensorFlopsIn(metrics);
  return {
    ...rules,
    ...(tensorFlops !== undefined && { tensorFlops }),
    ...Object.fromEntries([...read(PERCENTAGES, 0.01), ...read(AMOUNTS, 1)]),
    stallCycles: stalls.length > 0 ? Object.fromEntries(stalls) : rules.stallCycles,
  };
}
