// One verdict from a kernel's counters: a fault if it has one, else the ceiling that it is at.

import { maxBy } from '../../core/collections.ts';
import { counted, duration, listed, percent } from '../../core/format.ts';
import { CALIBRATION } from '../../model/calibration.ts';
import type { OccupancyAdvice } from '../../model/occupancy-verdict.ts';
import type { Bottleneck, Kernel } from '../../result/report.ts';
import { type Ceilings, type Fault, NEAR_CEILING } from './fault.ts';
import { FAULTS, faultOfCause } from './faults.ts';
import { isRegisterTiled } from './launch-faults.ts';
import type { Blame } from './lines/blame.ts';
import { type Readings, SECTOR_BYTES, SHORTEST_US } from './readings.ts';

export interface CounterVerdict {
  readonly fault: Fault | null;
  readonly bottleneck: Bottleneck;
  readonly reason: string;
  readonly experiment: string;
  readonly occupancy: OccupancyAdvice;
  /** 0 at a ceiling, and null where a change might help but none is known. */
  readonly savingShare: number | null;
  /** What would hold it back after the change. */
  readonly nextCeiling: string | null;
  /** Set where its lines show that it was written in Python, for which lines of CUDA are no help. */
  readonly isInPython?: boolean;
}

const SHORT_US = 2 * SHORTEST_US;
const MOSTLY_BUSY = 0.6;
/** Below this, device memory is the busiest unit but not shown to be at its ceiling. */
const SATURATED = 0.8;
/** A fault whose removal wins less is not the bottleneck. */
const LEAST_SAVING_SHARE = 0.05;
/** Where the totals show no fault, the lines must show one that accounts for this much of the time. */
const LEAST_LINE_LOAD = 0.25;

type Limit = Pick<CounterVerdict, 'bottleneck' | 'reason' | 'experiment' | 'savingShare'>;

function limitOf(r: Readings): Limit {
  const { sm, dram, cache, issue, tensor, busiest, counters, meanUs } = r;
  const at = (bottleneck: Bottleneck, reason: string, experiment: string, savingShare: number | null = 0): Limit => ({
    bottleneck,
    reason,
    experiment,
    savingShare,
  });
  if (counters.smShare === undefined && counters.dramShare === undefined)
    return at('unknown', 'no throughput was collected', 'Collect more metrics.', null);
  if (!r.knowsCeilings && busiest < MOSTLY_BUSY)
    return at('unknown', 'the throughput of some units was not collected', 'Collect SpeedOfLight.', null);
  if (meanUs < SHORT_US && busiest < MOSTLY_BUSY)
    return at(
      'launch-overhead',
      `at ${duration(meanUs)}, starting and draining take most of its time`,
      'Fuse it with a neighbour, or give it more work.',
      null,
    );
  // What device memory moves also passes through L2, which is then about as busy.
  if (dram >= NEAR_CEILING || (dram >= MOSTLY_BUSY && dram >= Math.max(sm, 0.9 * cache)))
    return at(
      'memory-bandwidth',
      `device memory is ${percent(dram)} busy`,
      dram < SATURATED && counters.loadRequests === undefined
        ? 'Move fewer bytes, or load wider. The .ncu-rep of --set full shows whether its loads are narrow; this file does not.'
        : 'Move fewer bytes: fuse it with a neighbour, or use a narrower type.',
      dram < SATURATED ? null : 0,
    );
  if (tensor >= MOSTLY_BUSY)
    return at(
      'compute',
      `the tensor pipe is ${percent(tensor)} busy`,
      tensor < SATURATED
        ? 'Overlap its loads and its other arithmetic with the products, do less work, or use a narrower type.'
        : 'Nothing in its scheduling is left: only less work, or a narrower type.',
      tensor < SATURATED ? null : 0,
    );
  // The SM's figure includes its load and store unit, so it rises with L1's.
  if (
    cache >= MOSTLY_BUSY &&
    cache >= (r.isDetailed ? Math.max(issue, 0.95 * sm) : 0.95 * sm) &&
    !(isRegisterTiled(r) && issue >= MOSTLY_BUSY)
  ) {
    const level = cache === counters.l2Share ? 'L2' : 'L1 and shared memory';
    return at(
      'cache-bandwidth',
      `${level} ${level === 'L2' ? 'is' : 'are'} ${percent(cache)} busy, and device memory only ${percent(dram)}`,
      'Use each loaded value more often: give a thread several outputs, and load wider.',
      null,
    );
  }
  const starvesTensor = tensor >= 0.08 && tensor < 0.6 * issue;
  if (issue >= 0.55 && (r.busiestPipe === 'alu' || starvesTensor))
    return at(
      'instruction-issue',
      `${percent(issue)} of the issue slots are used, mostly on addresses and other integer work${starvesTensor ? `, while the tensor pipe is ${percent(tensor)} busy` : ''}`,
      'Hoist index arithmetic out of the loop, load wider, and leave tile addressing to cp.async or TMA.',
      null,
    );
  if (sm >= MOSTLY_BUSY)
    return at(
      'compute',
      `the SM's busiest pipe is ${percent(sm)} busy`,
      'Do fewer instructions, or move the work to tensor cores.',
      sm < SATURATED ? null : 0,
    );
  const stall = r.mainStall;
  const waiting = stall ? `; warps spend ${percent(stall.share)} of their time on ${stall.reason}` : '';
  const { launch } = r;
  if (r.isDetailed && launch?.waves && Math.ceil(launch.blocksPerSm!) < launch.residentBlocks)
    return at(
      'latency',
      `no unit is over ${percent(busiest)} busy over the whole run, and the grid gives an SM at most ${counted(Math.ceil(launch.blocksPerSm!), 'block')} of the ${launch.residentBlocks} that fit${waiting}`,
      'Cut the work into more blocks: smaller tiles, a split of the sum, or several launches in one.',
      null,
    );
  return r.isDetailed
    ? at(
        'latency',
        `no unit is over ${percent(busiest)} busy over the whole run${waiting}`,
        'Give each warp more independent work between its waits: unroll, prefetch, and drop barriers.',
        null,
      )
    : at(
        'unknown',
        `no unit is over ${percent(busiest)} busy over the whole run, and the metrics that were collected do not show why`,
        `Collect ${listed(r.missingSections)}, or all with --set full.`,
        null,
      );
}

function occupancyAdvice(r: Readings, bottleneck: Bottleneck, fault: Fault | null): OccupancyAdvice {
  if (fault?.fix === 'raise-occupancy')
    return { verdict: 'lever', reason: 'it is below every ceiling, and has the blocks to fill more slots' };
  if (fault?.fix === 'remove-spills') return { verdict: 'harm', reason: 'it already has too few registers' };
  if (bottleneck === 'unknown' || !r.launch)
    return { verdict: 'unknown', reason: 'the counters that were collected do not say' };
  if (bottleneck !== 'small-grid' && isRegisterTiled(r))
    return { verdict: 'harm', reason: 'its registers and shared memory buy its reuse' };
  const full =
    r.launch.waves! <= 1 ? 'the whole grid is already resident' : `occupancy is already ${percent(r.launch.occupancy)}`;
  return { verdict: 'sideshow', reason: bottleneck === 'latency' ? full : 'more warps would meet the same limit' };
}

/** What bounds every saving, whatever the fault's own model says. */
const commonCeilings = (fault: Fault, readings: Readings): Ceilings => ({
  'its launch': readings.startShare,
  ...(!fault.cause && { 'the busiest level of memory': readings.unsplitMemory / CALIBRATION.reachOfPipe.value }),
});

function verdictFor(fault: Fault, reason: string, readings: Readings, blame: Blame | null): CounterVerdict {
  const [nextCeiling, leftShare] = maxBy(
    Object.entries({ ...fault.ceilings(readings, blame), ...commonCeilings(fault, readings) }),
    ([, share]) => share,
  )!;
  // A fault in the code loads the caches itself, so only the levels behind them can say what is left without it.
  const { dramShare, l2Share } = readings.counters;
  const isPriced = readings.knowsCeilings && (!fault.cause || (dramShare ?? l2Share) !== undefined);
  // Narrow loads can hold back a kernel that memory already bounds in the main.
  const bottleneck =
    fault.bottleneck === 'latency' && readings.dram >= NEAR_CEILING ? 'memory-bandwidth' : fault.bottleneck;
  return {
    fault,
    bottleneck,
    reason,
    experiment: fault.experiment,
    nextCeiling: isPriced ? nextCeiling : null,
    savingShare: isPriced ? Math.max(0, 1 - leftShare) : null,
    occupancy: occupancyAdvice(readings, bottleneck, fault),
  };
}

/**
 * The first fault that the totals show. The lines see more, where they are known: they overrule a fault that none of
 * them has, such as the divergence of an atomic's retries, and they show faults that stay below the totals' thresholds.
 */
function faultVerdict(readings: Readings, blame: Blame | null): CounterVerdict | undefined {
  const inTotals = FAULTS.flatMap((fault) => {
    const reason = fault.evidence(readings);
    return reason && !(blame && fault.cause && blame.loadOf(fault.cause) === 0)
      ? verdictFor(fault, reason, readings, blame)
      : [];
  }).find(({ savingShare, fault }) => (savingShare === null ? fault!.cause : savingShare >= LEAST_SAVING_SHARE));
  const inLines = (readings.isDetailed && blame ? blame.materialFaults : [])
    .filter((cause) => blame!.loadOf(cause) >= LEAST_LINE_LOAD)
    .map((cause) => verdictFor(faultOfCause(cause, readings), blame!.evidenceOf(cause), readings, blame))
    .find(({ savingShare }) => savingShare! >= 3 * LEAST_SAVING_SHARE);
  if (!inTotals || !inLines || !inTotals.fault!.cause) return inTotals ?? inLines;
  const loadOf = ({ fault }: CounterVerdict): number => blame!.loadOf(fault!.cause!);
  return loadOf(inLines) > 2 * loadOf(inTotals) && inLines.savingShare! > inTotals.savingShare! ? inLines : inTotals;
}

export function judge(readings: Readings, blame: Blame | null = null): CounterVerdict {
  const faulty = readings.meanUs >= SHORT_US && faultVerdict(readings, blame);
  if (faulty) return faulty;
  const limit = limitOf(readings);
  return { ...limit, fault: null, nextCeiling: null, occupancy: occupancyAdvice(readings, limit.bottleneck, null) };
}

function flopsOf({ counters }: Readings): number | null {
  const { fmasPerCycle, addsPerCycle = 0, multipliesPerCycle = 0, tensorFlops = 0, elapsedCycles } = counters;
  // A busy tensor pipe whose operations were not counted would make any figure far too low.
  if (fmasPerCycle === undefined || !elapsedCycles || (tensorFlops === 0 && (counters.tensorShare ?? 0) > 0.08))
    return null;
  return tensorFlops + (2 * fmasPerCycle + addsPerCycle + multipliesPerCycle) * elapsedCycles;
}

export function counterSummary(readings: Readings, verdict: CounterVerdict): NonNullable<Kernel['counters']> {
  const { counters, dramBytes } = readings;
  const bytesOf = (sectors?: number): number | null => (sectors === undefined ? null : sectors * SECTOR_BYTES);
  return {
    meanUs: readings.meanUs,
    detailed: readings.isDetailed,
    missingSections: readings.missingSections,
    busy: {
      sm: counters.smShare ?? null,
      issue: counters.issueShare ?? null,
      tensor: counters.tensorShare ?? null,
      l1: counters.l1Share ?? null,
      l2: counters.l2Share ?? null,
      memory: counters.dramShare ?? null,
    },
    bytes: {
      l1: bytesOf(counters.l1Sectors ?? counters.globalSectors),
      l2: bytesOf(counters.l2Sectors),
      memory: dramBytes,
    },
    hitRates: { l1: counters.l1HitRate ?? null, l2: counters.l2HitRate ?? null },
    flops: flopsOf(readings),
    achievedOccupancy: counters.achievedOccupancy ?? null,
    stalls: readings.stalls,
    nextExperiment: verdict.experiment,
    nextCeiling: verdict.nextCeiling,
  };
}
