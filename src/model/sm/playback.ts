// The start of a simulation with every cycle kept, for stepping through.
import { PARTITIONS_PER_SM } from '../../hardware/architectures.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { PIPE, PIPES, STALL_REASONS, type StallReason } from './counters.ts';
import { partitionOf } from './engine.ts';
import type { Instruction } from './instruction.ts';
import type { KernelDescription } from './kernel.ts';
import { checkedKernel } from './kernel-schema.ts';
import { type Simulation, simulateChecked } from './simulate.ts';
import type { Observer } from './timeline.ts';

const MOST_CYCLES = 20_000;

export interface Issue {
  readonly slot: number;
  readonly name: string;
  readonly lanes: number;
}

function instructionName({ kind, pipe, traffic }: Instruction): string {
  if (kind === 'math') return pipe === PIPE.tensor ? 'mma' : PIPES[pipe - PIPE.issue]!;
  if (kind === 'load' || kind === 'store') return `${traffic ? 'global' : 'shared'} ${kind}`;
  if (kind === 'copy') return pipe === PIPE.loadStore ? 'cp.async' : 'TMA copy';
  return kind;
}

export class Playback implements Observer {
  cycles = 0;
  /** By cycle: the loads and copies from beyond the SM that have not landed, and the partitions whose pipe is busy. */
  readonly inFlight = new Uint16Array(MOST_CYCLES);
  readonly tensorBusy = new Uint8Array(MOST_CYCLES);
  readonly fp32Busy = new Uint8Array(MOST_CYCLES);
  /** By slot and cycle: a `STALL` plus 1, or 0 where the slot is empty. */
  private readonly states: Uint8Array[] = [];
  private readonly issues = new Map<number, Issue>();
  private readonly pipeIdleAt = new Map<number, number>();

  get slotCount(): number {
    return this.states.length;
  }

  stateAt(slot: number, cycle: number): StallReason | undefined {
    return STALL_REASONS[(this.states[slot]?.[cycle] ?? 0) - 1];
  }

  issueAt(partition: number, cycle: number): Issue | undefined {
    return this.issues.get(cycle * PARTITIONS_PER_SM + partition);
  }

  state(slot: number, stall: number, startCycle: number, endCycle: number): void {
    this.states[slot] ??= new Uint8Array(MOST_CYCLES);
    this.states[slot].fill(stall + 1, startCycle, endCycle);
    this.cycles = Math.min(MOST_CYCLES, Math.max(this.cycles, endCycle));
  }

  issued(slot: number, instruction: Instruction, cycle: number, endCycle: number): void {
    if (cycle >= MOST_CYCLES) return;
    const { kind, pipe, lanes, traffic } = instruction;
    const partition = partitionOf(slot);
    this.issues.set(cycle * PARTITIONS_PER_SM + partition, { slot, lanes, name: instructionName(instruction) });
    const count = (counts: Uint8Array | Uint16Array, from: number): void => {
      for (let each = Math.ceil(from); each < Math.min(MOST_CYCLES, endCycle); each++) counts[each]!++;
    };
    if (traffic && kind !== 'store') count(this.inFlight, cycle);
    if (pipe !== PIPE.tensor && pipe !== PIPE.fp32) return;
    const key = pipe * PARTITIONS_PER_SM + partition;
    count(pipe === PIPE.tensor ? this.tensorBusy : this.fp32Busy, Math.max(cycle, this.pipeIdleAt.get(key) ?? 0));
    this.pipeIdleAt.set(key, endCycle);
  }
}

export function playBack(gpu: Gpu, kernel: KernelDescription): { simulation: Simulation; playback: Playback } {
  const playback = new Playback();
  return { simulation: simulateChecked(gpu, checkedKernel(kernel), { observer: playback }), playback };
}
