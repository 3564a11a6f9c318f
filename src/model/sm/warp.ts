// A resident warp: where it is in its code, and what its next instruction waits for.
import { STALL } from './counters.ts';
import type { Instruction } from './instruction.ts';
import { type PendingReads, ZERO } from './memory.ts';
import type { StageRing } from './stage-ring.ts';

export interface Block {
  readonly slot: number;
  readonly startedAt: number;
  readonly warps: Warp[];
  readonly ring: StageRing | null;
  warpsAtBarrier: number;
  warpsRunning: number;
}

export class Warp {
  next: Instruction;
  /** The first cycle that is not yet charged to a state. */
  idleSince = ZERO;
  /** When `next` has all that it needs but a pipe; Infinity while that depends on other warps. */
  readyAt = Infinity;
  stall: number = STALL.wait;
  /** Cycles since `readyAt` in which the scheduler chose another warp. */
  passedOver = 0;
  /** Which cycles those were. Kept only while a playback observes the run. */
  readonly readyCycles: number[] = [];
  copiesLandAt = ZERO;
  productsEndAt = ZERO;
  allDoneAt = ZERO;
  stagesFilled = 0;
  stagesReleased = 0;
  readonly reads: PendingReads = { lines: 0, backAt: ZERO };
  private atBarrier = false;
  private position = 0;
  private readonly valueAt: number[];
  private readonly valueStall: number[];

  constructor(
    readonly slot: number,
    readonly block: Block,
    private readonly code: readonly Instruction[],
    valueCount: number,
    startAt: number,
  ) {
    this.next = code[0]!;
    this.idleSince = startAt;
    this.valueAt = new Array<number>(valueCount).fill(ZERO);
    this.valueStall = new Array<number>(valueCount).fill(0);
  }

  produce({ to, resultStall }: Instruction, at: number): void {
    const cycle = Math.ceil(at);
    if (cycle > this.allDoneAt) this.allDoneAt = cycle;
    if (to < 0 || cycle < this.valueAt[to]!) return;
    this.valueAt[to] = cycle;
    this.valueStall[to] = resultStall;
  }

  advance(): void {
    this.next = this.code[++this.position]!;
  }

  holdAtBarrier(): void {
    this.atBarrier = true;
    this.readyAt = Infinity;
  }

  get awaitsRing(): boolean {
    return this.readyAt === Infinity && !this.atBarrier;
  }

  /** Works out when `next` is ready, given that it cannot be before `earliest`, for the reason `stall`. */
  prepare(earliest: number, stall: number): void {
    this.atBarrier = false;
    this.readyAt = earliest;
    this.stall = stall;
    const { kind, uses } = this.next;
    for (let index = 0; index < uses.length; index++) {
      const value = uses[index]!;
      this.waitUntil(this.valueAt[value]!, this.valueStall[value]!);
    }
    if (kind === 'exit') this.waitUntil(this.allDoneAt, this.productsEndAt > earliest ? STALL.gmma : STALL.drain);
    else if (kind === 'acquire') this.waitUntil(this.block.ring!.freeAt(this.stagesFilled), STALL.barrier);
    else if (kind === 'consume')
      this.waitUntil(this.block.ring!.filled.completeAt(this.stagesReleased), STALL.long_scoreboard);
  }

  private waitUntil(cycle: number, stall: number): void {
    if (cycle <= this.readyAt) return;
    this.readyAt = cycle;
    this.stall = stall;
  }
}
