// A kernel on a card: the busiest SM is simulated, and the rest of the card follows from its share of the grid.
import { clamp, sumBy } from '../../core/numbers.ts';
import { PARTITIONS_PER_SM } from '../../hardware/architectures.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { type SmTiming, TIMED_GPU_ID, timingOf } from '../../hardware/sm-timing.ts';
import { type Launch, modelLaunch } from '../launch.ts';
import { byName, PIPE, PIPES, type Pipe, STALL, STALL_REASONS, type StallReason, TOTAL } from './counters.ts';
import type { KernelDescription } from './kernel.ts';
import { checkedKernel } from './kernel-schema.ts';
import { machineFor, missingFeature } from './machine.ts';
import { compile } from './program.ts';
import { estimateSm } from './sampling.ts';
import type { Observer, Timeline } from './timeline.ts';

interface Subject {
  readonly kernel: string;
  readonly gpu: string;
  readonly launch: Launch;
}

export interface CompletedSimulation extends Subject {
  readonly cannotLaunch: null;
  readonly timeUs: number;
  /** Reads and writes at HBM. */
  readonly gbPerSecond: number;
  readonly l2GbPerSecond: number;
  readonly tflops: number;
  readonly clockMhz: number;
  /** Resident warps over the limit, on the busiest SM, averaged over time. */
  readonly achievedOccupancy: number;
  /** Of 32, averaged over the instructions issued. */
  readonly activeLanes: number;
  /** The share of the time that each is busy: on the busiest SM, and for `l2` and `hbm` on the card. */
  readonly pipes: Readonly<Record<Pipe, number>>;
  /** Shares of all warps' cycles. They add up to 1. */
  readonly stalls: Readonly<Record<StallReason, number>>;
  /** Whether loops or waves were cut short. The timeline is then that of the shortened kernel. */
  readonly extrapolated: boolean;
  readonly timeline: Timeline;
  readonly accuracy: string;
}

interface RefusedSimulation extends Subject {
  readonly cannotLaunch: string;
  readonly timeUs: null;
  readonly gbPerSecond: null;
  readonly tflops: null;
}

export type Simulation = CompletedSimulation | RefusedSimulation;

/** What a sweep, a fit or a playback changes. */
export interface Overrides {
  readonly residentBlocks?: number;
  readonly timing?: SmTiming;
  readonly observer?: Observer;
}

const unitsOf = (pipe: Pipe): number => (['loadStore', 'l2', 'hbm'].includes(pipe) ? 1 : PARTITIONS_PER_SM);

const accuracyOn = (gpu: Gpu): string =>
  gpu.id === TIMED_GPU_ID && gpu.smsPerGpc
    ? 'error was measured on this card, the H100 SXM, and on no other'
    : `error was measured only on the H100 SXM; this takes ${gpu.measured ? 'the calibration' : 'its latencies and the rates'} of the ${gpu.name}`;

/** The blocks of the SM that gets the most. Clusters may leave some SMs without any. */
export function busiestSm(gpu: Gpu, launch: Launch, blocks: number): { blocks: number; residentBlocks: number } {
  const slots = Math.ceil(launch.maxCooperativeBlocks / gpu.smCount);
  const onSm = Math.ceil((blocks * slots) / launch.maxCooperativeBlocks);
  return { blocks: onSm, residentBlocks: Math.min(slots, onSm) };
}

export function simulateChecked(gpu: Gpu, kernel: KernelDescription, overrides: Overrides = {}): Simulation {
  const launch = modelLaunch(gpu, {
    grid: kernel.blocks,
    block: kernel.threadsPerBlock,
    registersPerThread: kernel.registersPerThread,
    sharedBytes: kernel.sharedBytes ?? 0,
    clusterBlocks: kernel.clusterBlocks === 1 ? undefined : kernel.clusterBlocks,
  });
  const subject = { kernel: kernel.name, gpu: gpu.name, launch };
  const cannotLaunch = missingFeature(gpu, kernel) ?? launch.cannotLaunch;
  if (cannotLaunch !== null) return { ...subject, cannotLaunch, timeUs: null, gbPerSecond: null, tflops: null };

  const sm = busiestSm(gpu, launch, kernel.blocks);
  const { timing = timingOf(gpu), residentBlocks = sm.residentBlocks } = overrides;
  const busySms = kernel.blocks / sm.blocks;
  const machine = machineFor(gpu, kernel, { busySms, residentBlocks, carveoutBytes: launch.carveoutBytes }, timing);
  const { counters, timeline, extrapolated, residencyScale } = estimateSm(
    compile(kernel, machine),
    machine,
    sm.blocks,
    residentBlocks,
    overrides.observer,
  );

  const busyCycles = byName(PIPES, (pipe) => counters[PIPE[pipe]]! / unitsOf(pipe));
  // Busy time extrapolates exactly, so it bounds the error in the elapsed time from below.
  const cycles = Math.max(counters[TOTAL.cycles]!, ...Object.values(busyCycles));
  const timeUs = cycles / gpu.boostMhz + timing.launchUs;
  const perUs = (counter: number): number => (counters[counter]! * busySms) / timeUs;
  const warpCycles = sumBy(STALL_REASONS, (reason) => counters[STALL[reason]]!);
  const residentWarps = clamp(
    (residencyScale * warpCycles) / cycles,
    0,
    (residentBlocks * launch.residentWarps) / launch.residentBlocks,
  );
  return {
    ...subject,
    cannotLaunch,
    timeUs,
    gbPerSecond: perUs(TOTAL.hbmBytes) / 1e3,
    l2GbPerSecond: perUs(TOTAL.l2Bytes) / 1e3,
    tflops: perUs(TOTAL.flops) / 1e6,
    clockMhz: gpu.boostMhz,
    achievedOccupancy: residentWarps / gpu.architecture.maxWarpsPerSm,
    activeLanes: counters[TOTAL.activeLanes]! / counters[PIPE.issue]!,
    pipes: byName(PIPES, (pipe) => ((pipe === 'hbm' ? timing.hbmEfficiency : 1) * busyCycles[pipe]) / cycles),
    stalls: byName(STALL_REASONS, (reason) => counters[STALL[reason]]! / warpCycles),
    extrapolated,
    timeline,
    accuracy: accuracyOn(gpu),
  };
}

/** A bad description throws an `InputError`. A kernel that the card cannot run is an answer, with `cannotLaunch` set. */
export const simulate = (gpu: Gpu, kernel: KernelDescription): Simulation =>
  simulateChecked(gpu, checkedKernel(kernel));
