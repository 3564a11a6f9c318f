// What each warp slot did at the start of a run, in a bounded number of spans.
import { STALL, STALL_REASONS, type StallReason } from './counters.ts';
import type { Instruction } from './instruction.ts';

export interface TimelineSpan {
  /** `selected` is a run of instructions, with the stalls between them that are too short to show. */
  readonly state: StallReason;
  readonly startCycle: number;
  readonly cycles: number;
}

export interface Timeline {
  readonly cycles: number;
  readonly warps: readonly { readonly partition: number; readonly spans: readonly TimelineSpan[] }[];
}

/** Sees every cycle of a run, with nothing merged. */
export interface Observer {
  state(slot: number, stall: number, startCycle: number, endCycle: number): void;
  /** `endCycle` is when its data lands, or its pipe is free again. */
  issued(slot: number, instruction: Instruction, cycle: number, endCycle: number): void;
}

const MAX_SPANS = 8192;
const SHORTEST_STALL_CYCLES = 8;

export class TimelineRecorder {
  private readonly slots: { state: number; start: number; end: number }[][];
  private readonly spansPerSlot: number;
  /** Where the first slot ran out of spans. Every slot is cut there, so that all show the same stretch. */
  private endCycle = Infinity;

  constructor(
    slotCount: number,
    readonly observer?: Observer,
  ) {
    this.slots = Array.from({ length: slotCount }, () => []);
    this.spansPerSlot = Math.floor(MAX_SPANS / slotCount);
  }

  record(slot: number, stall: number, start: number, end: number): void {
    this.observer?.state(slot, stall, start, end);
    if (start >= this.endCycle) return;
    const state = end - start < SHORTEST_STALL_CYCLES ? STALL.selected : stall;
    const spans = this.slots[slot]!;
    const last = spans.at(-1);
    if (last?.state === state && last.end === start) last.end = end;
    else if (spans.length < this.spansPerSlot) spans.push({ state, start, end });
    else this.endCycle = start;
  }

  finish(partitionOf: (slot: number) => number): Timeline {
    const cycles = Math.min(this.endCycle, Math.max(...this.slots.map((spans) => spans.at(-1)?.end ?? 0)));
    const warps = this.slots.map((spans, slot) => ({
      partition: partitionOf(slot),
      spans: spans
        .filter(({ start }) => start < cycles)
        .map(({ state, start, end }) => ({
          state: STALL_REASONS[state]!,
          startCycle: start,
          cycles: Math.min(end, cycles) - start,
        })),
    }));
    return { cycles, warps };
  }
}
