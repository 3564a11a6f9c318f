// Would more warps help? The same work at several numbers of resident warps.
import { unique } from '../../core/collections.ts';
import { counted, listed, percent, whole } from '../../core/format.ts';
import { InputError } from '../../core/input-error.ts';
import { product } from '../../core/numbers.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import type { Launch } from '../launch.ts';
import { cutsToFit, warpsIn } from '../residency.ts';
import { PIPES, type Pipe, STALL_REASONS, type StallReason } from './counters.ts';
import type { KernelDescription } from './kernel.ts';
import { busiestSm, type CompletedSimulation, type Simulation, simulateChecked } from './simulate.ts';

export interface SweepPoint {
  readonly warpsPerSm: number;
  readonly current: boolean;
  /** False where the kernel would first have to give up registers or shared memory. */
  readonly fits: boolean;
  readonly timeUs: number;
  readonly gbPerSecond: number;
  readonly tflops: number;
  readonly busiestPipe: Pipe;
  readonly busiestPipeUse: number;
  readonly mainStall: StallReason;
}

export interface Sweep {
  readonly kernel: string;
  readonly gpu: string;
  readonly points: readonly SweepPoint[];
  /** Counts only the points that fit. */
  readonly moreWarpsHelp: boolean;
  /** Counts all points, as if registers and shared memory could be cut at no cost. */
  readonly moreWarpsHelpIfTheyFit: boolean;
  readonly answer: string;
  readonly accuracy: string;
}

/** A smaller gain is within the simulator's error. */
const WORTHWHILE_GAIN = 0.1;
const NEARLY_BEST = 1.05;
const STEPS = [1, 2, 4, 8, 16, 32, 64];

function completed(simulation: Simulation): CompletedSimulation {
  if (simulation.cannotLaunch !== null) throw new InputError(`there is nothing to sweep: ${simulation.cannotLaunch}`);
  return simulation;
}

const largest = <Name extends string>(names: readonly Name[], shares: Readonly<Record<Name, number>>): Name =>
  names.reduce((best, name) => (shares[name] > shares[best] ? name : best));

function pointOf(simulation: CompletedSimulation, warpsPerSm: number, current: boolean, fits: boolean): SweepPoint {
  const { timeUs, gbPerSecond, tflops, pipes, stalls } = simulation;
  const busiestPipe = largest(PIPES, pipes);
  const mainStall = largest(STALL_REASONS, stalls);
  const busiestPipeUse = pipes[busiestPipe];
  return { warpsPerSm, current, fits, timeUs, gbPerSecond, tflops, busiestPipe, busiestPipeUse, mainStall };
}

/** What the kernel must get down to for an SM to hold this many of its warps. */
function needsOf({ architecture }: Gpu, launch: Launch, warpsPerSm: number): string {
  const block = { ...launch, threads: product(launch.block) };
  const cuts = cutsToFit(architecture, block, Math.ceil(warpsPerSm / warpsIn(block.threads)));
  const needs = [
    cuts.registersPerThread !== null &&
      `${cuts.registersPerThread} registers a thread (now ${launch.registersPerThread})`,
    cuts.sharedBytes !== null && `${whole(cuts.sharedBytes)} bytes of shared memory (now ${whole(launch.sharedBytes)})`,
  ].filter((need) => need !== false);
  return needs.length > 0 ? `at most ${listed(needs)}` : 'a different launch';
}

/** `noMore` says why no point has more warps than the current one. */
function judged(card: Gpu, asGiven: CompletedSimulation, points: SweepPoint[], noMore: string): Sweep {
  const { kernel, gpu, launch, accuracy } = asGiven;
  const now = points.find(({ current }) => current)!;
  const more = points.filter(({ warpsPerSm }) => warpsPerSm > now.warpsPerSm);
  const helping = more.filter(({ timeUs }) => timeUs <= (1 - WORTHWHILE_GAIN) * now.timeUs);
  const fitting = helping.filter(({ fits }) => fits);
  const bestUs = (among: readonly SweepPoint[]): number => Math.min(now.timeUs, ...among.map(({ timeUs }) => timeUs));
  const gainAt = (timeUs: number): string => percent(1 - timeUs / now.timeUs);
  const warps = counted(now.warpsPerSm, 'warp');
  let answer = `No: ${noMore}.`;
  if (fitting.length > 0) {
    const enough = fitting.find(({ timeUs }) => timeUs <= NEARLY_BEST * bestUs(fitting))!;
    answer = `Yes: going from ${warps} an SM to ${enough.warpsPerSm} takes ${gainAt(enough.timeUs)} off the time.`;
  } else if (helping[0])
    answer =
      `Not as it stands: ${helping[0].warpsPerSm} warps would take ${gainAt(helping[0].timeUs)} off the time, but do not fit on an SM. ` +
      `They need ${needsOf(card, launch, helping[0].warpsPerSm)}, and what that cut would cost is not simulated.`;
  else if (more.length > 0)
    answer =
      `No: more than ${warps} an SM would take at most ${gainAt(bestUs(more))} off the time; ` +
      `the busiest pipe, ${now.busiestPipe}, is at ${percent(now.busiestPipeUse)}.`;
  const [moreWarpsHelp, moreWarpsHelpIfTheyFit] = [fitting.length > 0, helping.length > 0];
  return { kernel, gpu, points, moreWarpsHelp, moreWarpsHelpIfTheyFit, answer, accuracy };
}

const stepsUpTo = (most: number, current: number): number[] =>
  unique([...STEPS.filter((step) => step < most), most, current]).sort((a, b) => a - b);

const SM_IS_FULL = 'the SM has no slots for another block';

/** Keeps the grid, and varies how many of its blocks an SM holds. */
export function sweepResidency(gpu: Gpu, kernel: KernelDescription): Sweep {
  const asGiven = completed(simulateChecked(gpu, kernel));
  const { blocks, residentBlocks: given } = busiestSm(gpu, asGiven.launch, kernel.blocks);
  const warps = warpsIn(kernel.threadsPerBlock);
  const slots = Math.min(gpu.architecture.maxBlocksPerSm, Math.floor(gpu.architecture.maxWarpsPerSm / warps));
  const points = stepsUpTo(Math.min(slots, blocks), given).map((residentBlocks) => {
    const simulation = residentBlocks === given ? asGiven : completed(simulateChecked(gpu, kernel, { residentBlocks }));
    return pointOf(simulation, residentBlocks * warps, residentBlocks === given, residentBlocks <= given);
  });
  const gridIsSmall = `the grid gives an SM at most ${counted(blocks, 'block')}, so only a larger grid can add warps`;
  return judged(gpu, asGiven, points, blocks < slots ? gridIsSmall : SM_IS_FULL);
}

/** For a kernel that spreads fixed work over as many warps as it is given. */
export function sweepGrid(gpu: Gpu, kernelWith: (warpsPerSm: number) => KernelDescription, given: number): Sweep {
  const asGiven = completed(simulateChecked(gpu, kernelWith(given)));
  const points = stepsUpTo(gpu.architecture.maxWarpsPerSm, given).flatMap((warps) => {
    const simulation = warps === given ? asGiven : simulateChecked(gpu, kernelWith(warps));
    if (simulation.cannotLaunch !== null) return [];
    return [pointOf(simulation, warps, warps === given, simulation.launch.residentWarps >= warps)];
  });
  return judged(gpu, asGiven, points, SM_IS_FULL);
}
