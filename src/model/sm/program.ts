// Compiles a kernel into each warp's own code: branches resolved, pipelines split into copying and computing.
import { getOrCreate } from '../../core/collections.ts';
import { sumBy } from '../../core/numbers.ts';
import { WARP_THREADS } from '../../hardware/architectures.ts';
import { warpsIn } from '../residency.ts';
import { decode, decodeCopy, type Instruction, instruction } from './instruction.ts';
import type { BranchStep, KernelDescription, PipelineStep, Step } from './kernel.ts';
import type { Machine } from './machine.ts';

/** Loops with the same trip count at the same place in the nesting are one `Loop`, and are shortened together. */
export interface Loop {
  readonly times: number;
  /** The fewest trips that reach a steady state. */
  readonly leastTimes: number;
  readonly outer: Loop | null;
}

export type Trips = (loop: Loop) => number;

type Code = readonly (Instruction | Repeat)[];

interface Repeat {
  readonly times: (trips: Trips) => number;
  readonly body: Code;
}

export interface Ring {
  readonly stages: number;
  readonly producers: number;
  readonly consumers: number;
}

export interface Program {
  /** One for each warp of a block. */
  readonly warps: readonly Code[];
  readonly loops: readonly Loop[];
  readonly valueCount: number;
  readonly ring: Ring | null;
}

interface Place {
  readonly warp: number;
  readonly lanes: number;
  readonly loop: Loop | null;
}

const CP_ASYNC_BYTES = 16 * WARP_THREADS;

const repeated = (count: number, one: Instruction): Repeat => ({ times: () => count, body: [one] });

class Compiler {
  readonly loops: Loop[] = [];
  readonly values = new Map<string, number>();
  ring: Ring | null = null;
  private readonly decoded = new Map<Step, Map<number, Instruction>>();

  constructor(
    private readonly machine: Machine,
    private readonly warpCount: number,
  ) {}

  compile(steps: readonly Step[], place: Place): Code {
    return steps.flatMap((step) => this.compileStep(step, place));
  }

  private compileStep(step: Step, place: Place): Code {
    const { timing } = this.machine;
    switch (step.op) {
      case 'barrier': {
        const latencyCycles = timing.barrierCycles + (step.scope === 'cluster' ? timing.clusterLatencyCycles : 0);
        return [instruction('barrier', { lanes: place.lanes, latencyCycles })];
      }
      case 'loop': {
        const loop = this.loopFor(step.times, 1, place.loop);
        const body = [...this.compile(step.body, { ...place, loop }), this.jump(place)];
        return [{ times: (trips) => trips(loop), body }];
      }
      case 'branch':
        return this.branch(step, place);
      case 'pipeline':
        return this.pipeline(step, place);
      default: {
        const byLanes = getOrCreate(this.decoded, step, () => new Map<number, Instruction>());
        const one = getOrCreate(byLanes, place.lanes, () => decode(step, place.lanes, this.machine, this.values));
        return [step.count ? repeated(step.count, one) : one];
      }
    }
  }

  private jump({ lanes }: Place): Instruction {
    return instruction('branch', { lanes, latencyCycles: this.machine.timing.branchCycles });
  }

  private loopFor(times: number, leastTimes: number, outer: Loop | null): Loop {
    const known = this.loops.find(
      (loop) => loop.times === times && loop.leastTimes === leastTimes && loop.outer === outer,
    );
    return known ?? this.loops[this.loops.push({ times, leastTimes, outer }) - 1]!;
  }

  private branch({ by, arms }: BranchStep, place: Place): Code {
    if (by === 'warp') {
      const armOfWarp = arms.flatMap(({ size, body }) => new Array<readonly Step[]>(size).fill(body));
      return [this.jump(place), ...this.compile(armOfWarp[place.warp % armOfWarp.length]!, place)];
    }
    let lanesLeft = place.lanes;
    return arms.flatMap(({ size, body }) => {
      const taken = { ...place, lanes: Math.min(size, lanesLeft) };
      lanesLeft -= taken.lanes;
      return taken.lanes ? [this.jump(taken), ...this.compile(body, taken)] : [];
    });
  }

  private pipeline({ times, stages, producerWarps = 0, copies, body }: PipelineStep, place: Place): Code {
    const producers = producerWarps || this.warpCount;
    this.ring = { stages, producers, consumers: this.warpCount - producerWarps };
    const loop = this.loopFor(times, stages + 1, place.loop);
    const { barrierCycles, clusterLatencyCycles } = this.machine.timing;
    // A multicast stage is free only once every block that it reaches has said so.
    const releaseCycles =
      barrierCycles + (copies.some(({ multicast = 1 }) => multicast > 1) ? clusterLatencyCycles : 0);
    const issued = copies.flatMap((copy): Code => {
      if (copy.engine === 'tma') return place.warp === 0 ? [decodeCopy(copy, copy.bytes, this.machine)] : [];
      const count = Math.ceil(copy.bytes / producers / CP_ASYNC_BYTES);
      return [repeated(count, decodeCopy(copy, copy.bytes / producers / count, this.machine))];
    });
    const fill = [instruction('acquire'), ...issued, instruction('commit')];
    if (place.warp < producerWarps) return [{ times: (trips) => trips(loop), body: [...fill, this.jump(place)] }];

    const compute = [
      instruction('consume'),
      ...this.compile(body, { ...place, loop }),
      instruction('release', { latencyCycles: releaseCycles }),
      this.jump(place),
    ];
    if (producerWarps) return [{ times: (trips) => trips(loop), body: compute }];
    const ahead = (trips: Trips): number => Math.min(stages - 1, trips(loop));
    return [
      { times: ahead, body: fill },
      { times: (trips) => trips(loop) - ahead(trips), body: [...fill, ...compute] },
      { times: ahead, body: compute },
    ];
  }
}

export function compile(kernel: KernelDescription, machine: Machine): Program {
  const warpCount = warpsIn(kernel.threadsPerBlock);
  const compiler = new Compiler(machine, warpCount);
  const warps = Array.from({ length: warpCount }, (_, warp) => {
    const lanes = Math.min(WARP_THREADS, kernel.threadsPerBlock - warp * WARP_THREADS);
    return [...compiler.compile(kernel.body, { warp, lanes, loop: null }), instruction('exit', { lanes })];
  });
  return { warps, loops: compiler.loops, valueCount: compiler.values.size, ring: compiler.ring };
}

export const instructionCount = (code: Code, trips: Trips): number =>
  sumBy(code, (part) => ('body' in part ? part.times(trips) * instructionCount(part.body, trips) : 1));

export function unrolled(code: Code, trips: Trips, into: Instruction[] = []): Instruction[] {
  for (const part of code) {
    if ('body' in part) for (let left = part.times(trips); left > 0; left--) unrolled(part.body, trips, into);
    else into.push(part);
  }
  return into;
}
