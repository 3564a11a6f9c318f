// Keeps a simulation short. A long loop runs at two short lengths; their difference is the steady state's cost of a
// trip, and the rest follows in proportion. Full waves of blocks are treated the same way.
import { whole } from '../../core/format.ts';
import { InputError } from '../../core/input-error.ts';
import { sumBy } from '../../core/numbers.ts';
import { type Counters, emptyCounters, TOTAL } from './counters.ts';
import { partitionOf, runSm } from './engine.ts';
import type { Machine } from './machine.ts';
import { instructionCount, type Loop, type Program, type Trips } from './program.ts';
import { type Observer, type Timeline, TimelineRecorder } from './timeline.ts';

/** Warp instructions over all runs of one simulation: the aim, and the most when even one trip is over it. */
const INSTRUCTION_BUDGET = 100_000;
const MAX_INSTRUCTIONS = 300_000;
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
  // Doubling an outer loop also doubles the loops inside it, so an inner loop's sample is weighted only by the trips
  // that are still missing.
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

/** Each wave on its own. That leaves out the overlap of one with the next, which long blocks hardly have. */
const separateWaves = (blocks: number, residentBlocks: number): Omit<Sample, 'trips'>[] =>
  [
    { blocks: residentBlocks, weight: Math.floor(blocks / residentBlocks) },
    { blocks: blocks % residentBlocks, weight: 1 },
  ].filter((wave) => wave.blocks > 0);

/** Ways to sample, best first. Short loops make noisy samples, so the overlap of waves is given up before they are. */
function* samplings(program: Program, blocks: number, residentBlocks: number): Generator<Sample[]> {
  const crossed = (waves: readonly Omit<Sample, 'trips'>[], sampleTrips: number): Sample[] =>
    waves.flatMap((wave) =>
      loopSamples(program.loops, sampleTrips).map((loop) => ({ ...wave, ...loop, weight: wave.weight * loop.weight })),
    );
  for (const waves of [4, 3, 2, 1])
    yield crossed(waveSamples(blocks, residentBlocks, waves), waves * TRIPS_PER_SAMPLE_WAVE);
  for (const trips of SAMPLE_TRIPS) yield crossed(separateWaves(blocks, residentBlocks), trips);
}

function chooseSamples(program: Program, blocks: number, residentBlocks: number): Sample[] {
  let samples: Sample[] = [];
  let instructions = 0;
  for (samples of samplings(program, blocks, residentBlocks)) {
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
  /** A factor on the counted occupancy, for the slots that a card would refill and a sampled wave leaves empty. */
  readonly residencyScale: number;
}

/** What one SM counts while it runs `blocks`, `residentBlocks` at a time. */
export function estimateSm(
  program: Program,
  machine: Machine,
  blocks: number,
  residentBlocks: number,
  observer?: Observer,
): Estimate {
  const samples = chooseSamples(program, blocks, residentBlocks);
  const recorder = new TimelineRecorder(residentBlocks * program.warps.length, observer);
  const total = emptyCounters();
  for (const [index, { trips, blocks, weight }] of samples.entries()) {
    const counters = runSm(program, machine, {
      trips,
      blocks,
      residentBlocks,
      timeline: index === 0 ? recorder : null,
    });
    for (const [counter, value] of counters.entries()) total[counter]! += weight * value;
  }
  // A wave that runs alone leaves the slots of its early blocks empty. On a card the next wave fills them at once.
  const wavesAlone = samples.every((sample) => sample.blocks <= residentBlocks)
    ? Math.ceil(blocks / residentBlocks)
    : 1;
  const filledShare = total[TOTAL.blockCycles]! / (total[TOTAL.cycles]! * residentBlocks);
  return {
    residencyScale: (1 - (1 - filledShare) / wavesAlone) / filledShare,
    counters: total.map((value) => Math.max(0, value)),
    timeline: recorder.finish(partitionOf),
    extrapolated: samples.length > 1 || samples[0]!.weight !== 1,
  };
}
