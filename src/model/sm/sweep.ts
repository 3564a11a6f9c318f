// Would more warps help? The same work at several numbers of resident warps.
import { unique } from '../../core/collections.ts';
import { counted, listed, percent } from '../../core/format.ts';
import { InputError } from '../../core/input-error.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { warpsIn } from '../residency.ts';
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
  readonly moreWarpsHelp: boolean;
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

/** `noMore` says why no point has more warps than the current one. */
function judged({ kernel, gpu, launch, accuracy }: CompletedSimulation, points: SweepPoint[], noMore: string): Sweep {
  const now = points.find(({ current }) => current)!;
  const more = points.filter(({ warpsPerSm }) => warpsPerSm > now.warpsPerSm);
  const bestUs = Math.min(now.timeUs, ...more.map(({ timeUs }) => timeUs));
  const gainAt = (timeUs: number): string => percent(1 - timeUs / now.timeUs);
  const moreWarpsHelp = bestUs <= (1 - WORTHWHILE_GAIN) * now.timeUs;
  const warps = counted(now.warpsPerSm, 'warp');
  let answer = `No: ${noMore}.`;
  if (moreWarpsHelp) {
    const enough = more.find(({ timeUs }) => timeUs <= NEARLY_BEST * bestUs)!;
    const cost = enough.fits ? '' : `, if the limit set by ${listed(launch.limiters)} can be lifted at no cost`;
    answer = `Yes: going from ${warps} an SM to ${enough.warpsPerSm} takes ${gainAt(enough.timeUs)} off the time${cost}.`;
  } else if (more.length > 0)
    answer =
      `No: more than ${warps} an SM would take at most ${gainAt(bestUs)} off the time; ` +
      `the busiest pipe, ${now.busiestPipe}, is at ${percent(now.busiestPipeUse)}.`;
  return { kernel, gpu, points, moreWarpsHelp, answer, accuracy };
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
  return judged(asGiven, points, blocks < slots ? gridIsSmall : SM_IS_FULL);
}

/** For a kernel that spreads fixed work over as many warps as it is given. */
export function sweepGrid(gpu: Gpu, kernelWith: (warpsPerSm: number) => KernelDescription, given: number): Sweep {
  const asGiven = completed(simulateChecked(gpu, kernelWith(given)));
  const points = stepsUpTo(gpu.architecture.maxWarpsPerSm, given).flatMap((warps) => {
    const simulation = warps === given ? asGiven : simulateChecked(gpu, kernelWith(warps));
    if (simulation.cannotLaunch !== null) return [];
    return [pointOf(simulation, warps, warps === given, simulation.launch.residentWarps >= warps)];
  });
  return judged(asGiven, points, SM_IS_FULL);
}
