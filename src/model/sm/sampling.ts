// Keeps a simulation short. A long loop runs at two short lengths; their difference is the steady state's cost of a
// trip, and the rest follows in proportion. Full waves of blocks are treated the same way.
import { whole } from '../../core/format.ts';
import { InputError } from '../../core/input-error.ts';
import { sumBy } from '../../core/numbers.ts';
import { type Counters, emptyCounters } from './counters.ts';
import { partitionOf, runSm } from './engine.ts';
import type { Machine } from './machine.ts';
import { instructionCount, type Loop, type Program, type Trips } from './program.ts';
import { type Timeline, TimelineRecorder } from './timeline.ts';

/** Warp instructions over all runs of one simulation: the aim, and the most when even one trip is over it. */
const INSTRUCTION_BUDGET = 150_000;
const MAX_INSTRUCTIONS = 400_000;
const SAMPLE_TRIPS = [64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 1];
const TRIPS_PER_SAMPLE_WAVE = 16;

/** The whole is the sum of its samples, each times its weight. */
interface Sample {
  readonly trips: Trips;
  readonly blocks: number;
  readonly weight: number;
}

/** The two samples take `sample` and twice `sample` trips, so a loop up to three times as long runs whole. */
const shortened = (times: number, sample: number): number => (times > 3 * sample ? sample : times);

function loopSamples(loops: readonly Loop[], sampleTrips: number): Omit<Sample, 'blocks'>[] {
  const base: Trips = (loop) => shortened(loop.times, Math.max(sampleTrips, loop.leastTimes));
  const scale = (loop: Loop | null): number => (loop ? (scale(loop.outer) * loop.times) / base(loop) : 1);
  // Doubling a loop doubles those inside it too, so an inner loop only makes up what its outer one leaves.
  const doubled = loops
    .filter((loop) => base(loop) < loop.times)
    .map((loop) => ({
      trips: (each: Loop) => (each === loop ? 2 : 1) * base(each),
      weight: scale(loop) - scale(loop.outer),
    }));
  return [{ trips: base, weight: 1 - sumBy(doubled, ({ weight }) => weight) }, ...doubled];
}

/** Every sample keeps the partial last wave. */
function waveSamples(blocks: number, residentBlocks: number, sampleWaves: number): Omit<Sample, 'trips'>[] {
  const fullWaves = Math.floor(blocks / residentBlocks);
  if (shortened(fullWaves, sampleWaves) === fullWaves) return [{ blocks, weight: 1 }];
  const blocksIn = (waves: number): number => waves * residentBlocks + (blocks % residentBlocks);
  const scale = fullWaves / sampleWaves;
  return [
    { blocks: blocksIn(sampleWaves), weight: 2 - scale },
    { blocks: blocksIn(2 * sampleWaves), weight: scale - 1 },
  ];
}

function chooseSamples(program: Program, blocks: number, residentBlocks: number): Sample[] {
  let samples: Sample[] = [];
  let instructions = 0;
  for (const sampleTrips of SAMPLE_TRIPS) {
    const waves = waveSamples(blocks, residentBlocks, Math.ceil(sampleTrips / TRIPS_PER_SAMPLE_WAVE));
    const loops = loopSamples(program.loops, sampleTrips);
    samples = waves.flatMap((wave) => loops.map((loop) => ({ ...wave, ...loop, weight: wave.weight * loop.weight })));
    instructions = 0;
    for (const { trips, blocks } of samples) {
      instructions += blocks * sumBy(program.warps, (code) => instructionCount(code, trips));
      if (instructions > MAX_INSTRUCTIONS) break;
    }
    if (instructions <= INSTRUCTION_BUDGET) return samples;
  }
  if (instructions <= MAX_INSTRUCTIONS) return samples;
  throw new InputError(
    `even with its loops cut short the kernel takes over ${whole(MAX_INSTRUCTIONS)} warp instructions to simulate; ` +
      'turn large counts into loops, or use fewer different loops',
  );
}

export interface Estimate {
  readonly counters: Counters;
  readonly timeline: Timeline;
  readonly extrapolated: boolean;
}

/** What one SM counts while it runs `blocks`, `residentBlocks` at a time. */
export function estimateSm(program: Program, machine: Machine, blocks: number, residentBlocks: number): Estimate {
  const samples = chooseSamples(program, blocks, residentBlocks);
  const recorder = new TimelineRecorder(residentBlocks * program.warps.length);
  const total = emptyCounters();
  for (const [index, { weight, ...sample }] of samples.entries()) {
    const counters = runSm(program, machine, { ...sample, residentBlocks, timeline: index === 0 ? recorder : null });
    for (const [counter, value] of counters.entries()) total[counter]! += weight * value;
  }
  return {
    counters: total.map((value) => Math.max(0, value)),
    timeline: recorder.finish(partitionOf),
    extrapolated: samples.length > 1,
  };
}
