// A block's ring of pipeline stages: when each turn's stage is full, and when it is free again.
import type { Ring } from './program.ts';

/** Turns that each complete once a fixed number of warps have arrived. */
class Turns {
  private readonly arrivals: number[] = [];
  private readonly latest: number[] = [];

  constructor(private readonly warps: number) {}

  /** Returns whether this arrival completes the turn. */
  arrive(turn: number, at: number): boolean {
    this.latest[turn] = Math.max(this.latest[turn] ?? 0, at);
    this.arrivals[turn] = (this.arrivals[turn] ?? 0) + 1;
    return this.arrivals[turn] === this.warps;
  }

  /** Infinity while a warp has yet to arrive. */
  completeAt(turn: number): number {
    if (turn < 0) return 0;
    return this.arrivals[turn] === this.warps ? this.latest[turn]! : Infinity;
  }
}

export class StageRing {
  readonly filled: Turns;
  readonly released: Turns;

  constructor(private readonly ring: Ring) {
    this.filled = new Turns(ring.producers);
    this.released = new Turns(ring.consumers);
  }

  freeAt(turn: number): number {
    return this.released.completeAt(turn - this.ring.stages);
  }
}
