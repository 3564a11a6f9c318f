// Faults of a kernel's launch, which no line of it is to blame for.

import { counted, digits, percent } from '../../core/format.ts';
import { product } from '../../core/numbers.ts';
import { CALIBRATION } from '../../model/calibration.ts';
import { limiterWords, SMALL_GRID_SM_EFFICIENCY } from '../../model/occupancy-verdict.ts';
import { type Ceilings, type Fault, memory, NEAR_CEILING } from './fault.ts';
import type { Readings } from './readings.ts';

/** Another launch spreads the same work better, so every unit keeps its load. */
const everyUnit = (r: Readings): Ceilings => ({
  ...memory(r.dram),
  'the busiest pipe': Math.max(r.sm, r.issue) / CALIBRATION.reachOfPipe.value,
  'cache bandwidth': r.cache / CALIBRATION.reachOfPipe.value,
});

export const smallGrid: Fault = {
  bottleneck: 'small-grid',
  fix: 'enlarge-grid',
  title: 'Launch more blocks',
  experiment: 'Split the work over at least a few blocks for each SM, or batch several launches into one.',
  code: ['kernel<<<smCount * blocksPerSm, threads>>>(...);  // with a grid-stride loop'],
  catch: 'A reduction then needs a second pass or atomics.',
  evidence: ({ launch, dram }) =>
    launch?.grid &&
    launch.smEfficiency! < SMALL_GRID_SM_EFFICIENCY &&
    dram < NEAR_CEILING &&
    `with ${counted(product(launch.grid), 'block')}, ${launch.idleSms} SMs sit idle`,
  ceilings: (r) => ({
    ...everyUnit(r),
    latency: r.launch!.smEfficiency! * Math.min(1, (r.counters.achievedOccupancy ?? 1) / r.launch!.occupancy),
  }),
};

export const tailWave: Fault = {
  bottleneck: 'tail-wave',
  fix: 'even-waves',
  title: 'Make the grid a whole number of waves',
  experiment: 'Divide the same work over a multiple of the blocks that are resident at once.',
  code: [
    'cudaOccupancyMaxActiveBlocksPerMultiprocessor(&perSm, kernel, threads, sharedBytes);  // grid = perSm * smCount',
  ],
  catch: 'The work must divide evenly among the new blocks.',
  evidence: ({ launch, active, startShare, dram }) =>
    launch?.lastWaveCost &&
    launch.lastWaveCost.high >= 0.15 &&
    // SMs are also idle while a kernel starts and drains, which is much of a short one.
    active + startShare < 0.85 &&
    1 - active - startShare >= 0.5 * launch.lastWaveCost.low &&
    dram < NEAR_CEILING &&
    `it takes ${digits(launch.waves!)} waves, so the average SM has work for only ${percent(active)} of the time`,
  ceilings: (r) => ({
    ...everyUnit(r),
    'an even share of the work': Math.max(r.active + r.startShare, 1 - r.launch!.lastWaveCost!.high),
  }),
};

/** With this many registers and its arithmetic this busy, a kernel is tiling, and more warps would cost its reuse. */
export const isRegisterTiled = ({ launch, isMatrixKernel, tensor, sm }: Readings): boolean =>
  Boolean(
    launch &&
      launch.occupancy <= 0.5 &&
      (tensor >= 0.15 || ((isMatrixKernel || sm >= 0.4) && launch.registersPerThread >= 96)),
  );

export const lowOccupancy: Fault = {
  bottleneck: 'latency',
  fix: 'raise-occupancy',
  title: 'Keep more loads in flight',
  experiment: 'Fit more blocks on an SM, or give each thread several wide, independent loads.',
  code: ['// `warpsight occupancy` gives the cut that fits one more block'],
  catch: 'A cut in registers that causes spills loses more than it wins.',
  evidence(r) {
    const { launch } = r;
    if (!launch || launch.occupancy > 0.6 || !(launch.waves! > 1) || r.busiest >= 0.6 || isRegisterTiled(r))
      return null;
    const stall = r.mainStall;
    const waiting = stall ? `, ${percent(stall.share)} of the time on ${stall.reason}` : '';
    return `no unit is over ${percent(r.busiest)} busy over the whole run, and its few warps, held to ${percent(launch.occupancy)} occupancy by ${limiterWords(launch)}, wait${waiting}`;
  },
  ceilings: (r) => ({
    ...everyUnit(r),
    'latency at full occupancy': r.launch!.occupancy,
  }),
};
