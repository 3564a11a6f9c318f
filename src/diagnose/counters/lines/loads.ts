// How much of a kernel's time does one instruction, sector or pass take? That makes unlike causes comparable.
//
// A report measures how busy each unit was, and that is shared out over the unit's work. The source page's CSV has
// only counts, so typical rates stand in there, and the samples give the time: if one in 50 finds a warp issuing, a
// warp takes 50 cycles for an instruction.
import { clamp, sumBy } from '../../../core/numbers.ts';
import type { Readings } from '../readings.ts';
import type { ChargedLine, Totals } from './charge.ts';

/** For each unit of work, the share of the kernel's time that one such unit takes. */
export interface UnitLoads {
  readonly instruction: number;
  readonly sector: number;
  readonly wavefront: number;
  readonly special: number;
  readonly fp64: number;
  readonly fp64Conversion: number;
  readonly globalAtomic: number;
  readonly barrier: number;
  /** One sample of a waiting warp, as far as no busy unit accounts for the waiting. */
  readonly wait: number;
}

/** In cycles of one SM. A sector's cost is set between what it costs in L2 and in device memory. */
const CYCLES = {
  instruction: 0.25,
  sector: 1.5,
  sectorInL1: 0.25,
  wavefront: 1,
  special: 2,
  barrier: 8,
  /** From a data-centre card's to a consumer card's. */
  fp64: [0.5, 16],
  /** At worst, when every SM queues for one address. */
  globalAtomic: 450,
} as const;
const MOST_RESIDENT_WARPS = 64;

const per = (share: number, count: number): number => (count > 0 ? share / count : 0);
const sectorsOf = (totals: Totals): number => totals.sectors + totals.localSectors + totals.atomicSectors;
const waitsOf = (totals: Totals): number =>
  totals.loadWaits + totals.barrierWaits + totals.fenceWaits + totals.otherWaits;

interface Busy {
  /** The kernel's time in cycles, summed over the SMs. */
  readonly cycles: number;
  readonly memory: number;
  readonly shared: number;
  readonly fp64: number;
  readonly conversions: number;
  readonly busiest: number;
}

function measured(all: Totals, readings: Readings): Busy {
  const { counters, active } = readings;
  const l1 = (counters.l1Share ?? 0) * active;
  const sharedPart = per(all.wavefronts, all.wavefronts + CYCLES.sectorInL1 * sectorsOf(all));
  const conversionPart = per(all.fp64Conversions, all.fp64Conversions + all.specials);
  return {
    cycles: (CYCLES.instruction * all.instructions) / readings.issue,
    memory: Math.max(readings.dram, counters.l2Share ?? 0, l1 * (1 - sharedPart)),
    shared: l1 * sharedPart,
    fp64: (counters.fp64Share ?? 0) * active,
    conversions: (counters.specialShare ?? 0) * active * conversionPart,
    busiest: readings.busiest,
  };
}

function estimated(all: Totals, lines: readonly ChargedLine[]): Busy {
  const sampledCycles = (all.instructions * all.samples) / Math.max(1, all.issuingSamples) / MOST_RESIDENT_WARPS;
  // How slow fp64 is depends on the card, which the waiting at its lines tells.
  const fp64Waits = sumBy(lines, ({ totals }) => (totals.fp64 > 0 ? totals.otherWaits : 0));
  const conversions = CYCLES.special * all.fp64Conversions;
  const work = {
    issue: CYCLES.instruction * all.instructions,
    memory: CYCLES.sector * sectorsOf(all),
    shared: CYCLES.wavefront * all.wavefronts,
    special: CYCLES.special * all.specials + conversions,
    fp64: clamp(
      sampledCycles * per(fp64Waits, all.samples) - conversions,
      CYCLES.fp64[0] * all.fp64,
      CYCLES.fp64[1] * all.fp64,
    ),
  };
  const busiestCycles = Math.max(...Object.values(work));
  const cycles = Math.max(sampledCycles, busiestCycles);
  return {
    cycles,
    memory: work.memory / cycles,
    shared: work.shared / cycles,
    fp64: work.fp64 / cycles,
    conversions: conversions / cycles,
    busiest: busiestCycles / cycles,
  };
}

export function unitLoads(all: Totals, lines: readonly ChargedLine[], readings: Readings | null): UnitLoads {
  const busy = readings && readings.issue > 0 ? measured(all, readings) : estimated(all, lines);
  const idle = Math.max(0, 1 - busy.busiest);
  // Atomics on few addresses keep no unit busy as a whole, and everything else queues behind them.
  const atomicShare = readings?.counters.atomicShare;
  const atomics = Math.min(
    idle,
    (CYCLES.globalAtomic * all.globalAtomics) / busy.cycles,
    atomicShare === undefined ? 1 : 3 * atomicShare,
  );
  return {
    instruction: CYCLES.instruction / busy.cycles,
    sector: per(busy.memory, sectorsOf(all)),
    wavefront: per(busy.shared, all.wavefronts),
    special: CYCLES.special / busy.cycles,
    fp64: per(busy.fp64, all.fp64),
    fp64Conversion: per(busy.conversions, all.fp64Conversions),
    globalAtomic: per(atomics, all.globalAtomics),
    barrier: CYCLES.barrier / busy.cycles,
    wait: per(idle - atomics, waitsOf(all)),
  };
}
