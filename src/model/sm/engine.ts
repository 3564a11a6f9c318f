// One SM, cycle by cycle. Each partition issues at most one instruction a cycle: from the warp that issued last if it
// can, or else from its oldest warp that can. Cycles in which nothing can issue are skipped.
import { PARTITIONS_PER_SM } from '../../hardware/architectures.ts';
import { type Counters, emptyCounters, PIPE, STALL, TOTAL } from './counters.ts';
import type { Instruction } from './instruction.ts';
import type { Machine } from './machine.ts';
import { MemorySystem } from './memory.ts';
import { type Program, type Trips, unrolled } from './program.ts';
import { StageRing } from './stage-ring.ts';
import type { TimelineRecorder } from './timeline.ts';
import { type Block, Warp } from './warp.ts';

export interface SmWork {
  readonly trips: Trips;
  readonly blocks: number;
  readonly residentBlocks: number;
  readonly timeline: TimelineRecorder | null;
}

class Partition {
  /** Oldest first. */
  readonly warps: Warp[] = [];
  /** By `PIPE`. */
  readonly pipeIdleAt = emptyCounters();
  lastIssued: Warp | null = null;
  wakeAt = Infinity;
}

export const partitionOf = (slot: number): number => slot % PARTITIONS_PER_SM;

class Sm {
  private readonly counters = emptyCounters();
  private readonly partitions = Array.from({ length: PARTITIONS_PER_SM }, () => new Partition());
  private readonly memory: MemorySystem;
  private readonly code: readonly Instruction[][];
  private blocksLeft: number;
  /** Partitions take turns to go first, or one would starve the rest of the load/store unit. */
  private firstPartition = 0;

  constructor(
    private readonly program: Program,
    private readonly machine: Machine,
    private readonly run: SmWork,
  ) {
    this.memory = new MemorySystem(machine, this.counters);
    this.code = program.warps.map((code) => unrolled(code, run.trips));
    this.blocksLeft = run.blocks;
  }

  runToEnd(): Counters {
    const { partitions, counters } = this;
    for (let slot = 0; slot < this.run.residentBlocks; slot++) this.startBlock(slot, 0);
    const lastCycle = this.runWarps();
    if (partitions.some(({ warps }) => warps.length > 0)) throw new Error('the simulated SM hung');
    counters[PIPE.issue] = counters[STALL.selected]!;
    counters[TOTAL.cycles] = Math.max(lastCycle + 1, this.memory.idleAt);
    return counters;
  }

  /** Returns the cycle of the last instruction. */
  private runWarps(): number {
    let lastCycle = 0;
    for (let now = 0; now < Infinity; now = this.runCycle(now)) lastCycle = now;
    return lastCycle;
  }

  /** Returns the next cycle in which a warp may issue. */
  private runCycle(now: number): number {
    const first = this.firstPartition;
    for (let turn = 0; turn < PARTITIONS_PER_SM; turn++) {
      const partition = this.partitions[(first + turn) % PARTITIONS_PER_SM]!;
      if (partition.wakeAt <= now) this.schedule(partition, now);
    }
    let cycle = Infinity;
    for (let index = 0; index < PARTITIONS_PER_SM; index++) cycle = Math.min(cycle, this.partitions[index]!.wakeAt);
    return cycle;
  }

  private startBlock(slot: number, at: number): void {
    if (this.blocksLeft === 0) return;
    this.blocksLeft--;
    const { ring, valueCount } = this.program;
    const warpsRunning = this.code.length;
    const block: Block = {
      slot,
      startedAt: at,
      warps: [],
      ring: ring && new StageRing(ring),
      warpsAtBarrier: 0,
      warpsRunning,
    };
    for (const [index, code] of this.code.entries()) {
      const warp = new Warp(slot * warpsRunning + index, block, code, valueCount, at);
      block.warps.push(warp);
      this.partitions[partitionOf(warp.slot)]!.warps.push(warp);
      this.wake(warp, at, STALL.wait);
    }
  }

  private wake(warp: Warp, earliest: number, stall: number): void {
    warp.prepare(earliest, stall);
    const partition = this.partitions[partitionOf(warp.slot)]!;
    partition.wakeAt = Math.min(partition.wakeAt, warp.readyAt);
  }

  private schedule(partition: Partition, now: number): void {
    const { warps, pipeIdleAt, lastIssued } = partition;
    pipeIdleAt[PIPE.loadStore] = this.memory.acceptsAt;
    let chosen: Warp | null = null;
    let eligible = 0;
    let wakeAt = Infinity;
    for (let index = 0; index < warps.length; index++) {
      const warp = warps[index]!;
      // Rounding down lets a pipe's fractions of a cycle add up.
      const issueAt = warp.readyAt > now ? warp.readyAt : Math.floor(pipeIdleAt[warp.next.pipe]!);
      if (issueAt > now) {
        if (issueAt < wakeAt) wakeAt = issueAt;
        continue;
      }
      eligible++;
      warp.passedOver++;
      if (this.run.timeline?.observer) warp.readyCycles.push(now);
      if (chosen === null || warp === lastIssued) chosen = warp;
    }
    partition.wakeAt = eligible > 1 ? now + 1 : wakeAt;
    if (chosen === null) return;
    partition.lastIssued = chosen;
    this.chargeWait(chosen, now);
    this.issue(chosen, partition, now);
  }

  /** Gives every cycle since the warp's last instruction its reason. */
  private chargeWait(warp: Warp, now: number): void {
    const { counters } = this;
    const { idleSince, readyAt, stall, next, slot } = warp;
    const pipeFreeAt = now - (warp.passedOver - 1);
    counters[stall]! += readyAt - idleSince;
    counters[next.pipeStall]! += pipeFreeAt - readyAt;
    counters[STALL.not_selected]! += now - pipeFreeAt;
    counters[STALL.selected]!++;
    warp.passedOver = 0;
    warp.idleSince = now + 1;

    const { timeline } = this.run;
    if (timeline === null) return;
    if (readyAt > idleSince) timeline.record(slot, stall, idleSince, readyAt);
    if (pipeFreeAt > readyAt) timeline.record(slot, next.pipeStall, readyAt, pipeFreeAt);
    if (now > pipeFreeAt) timeline.record(slot, STALL.not_selected, pipeFreeAt, now);
    // The two waits above take turns as the pipe fills and drains. Spans sum each up; an observer needs every cycle.
    timeline.observer?.state(slot, next.pipeStall, readyAt, now);
    for (const cycle of warp.readyCycles.splice(0))
      timeline.observer?.state(slot, STALL.not_selected, cycle, cycle + 1);
    timeline.record(slot, STALL.selected, now, now + 1);
  }

  private issue(warp: Warp, partition: Partition, now: number): void {
    const issued = warp.next;
    const { kind, pipe, pipeCycles, latencyCycles } = issued;
    this.counters[TOTAL.activeLanes]! += issued.lanes;
    this.counters[TOTAL.flops]! += issued.flops;
    const observer = this.run.timeline?.observer;
    if (kind === 'exit') {
      observer?.issued(warp.slot, issued, now, now);
      this.retire(warp, partition, now);
      return;
    }
    warp.advance();
    if (pipe === PIPE.loadStore) this.firstPartition = partitionOf(warp.slot + 1);
    else if (pipeCycles > 0) {
      partition.pipeIdleAt[pipe] = Math.max(partition.pipeIdleAt[pipe]!, now) + pipeCycles;
      this.counters[pipe]! += pipeCycles;
    }
    let endsAt = pipeCycles > 0 ? partition.pipeIdleAt[pipe]! : now;
    if (kind === 'load' || kind === 'store' || kind === 'copy') endsAt = this.memory.access(issued, now, warp.reads);
    observer?.issued(warp.slot, issued, now, endsAt);
    switch (kind) {
      case 'math':
        warp.produce(issued, now + latencyCycles);
        break;
      case 'load':
      case 'store':
        warp.produce(issued, endsAt);
        break;
      case 'copy':
        warp.copiesLandAt = Math.max(warp.copiesLandAt, endsAt);
        break;
      case 'branch':
        this.wake(warp, now + latencyCycles, STALL.branch_resolving);
        return;
      case 'barrier':
        this.arriveAtBarrier(warp, now + latencyCycles);
        return;
      default:
        this.issueAsynchronous(warp, issued, now);
    }
    this.wake(warp, now + 1, STALL.wait);
  }

  private issueAsynchronous(warp: Warp, issued: Instruction, now: number): void {
    const { kind, latencyCycles } = issued;
    const { ring, warps } = warp.block;
    let turnCompleted = false;
    if (kind === 'wgmma') {
      warp.productsEndAt = Math.max(now + latencyCycles, this.memory.passThroughArray(issued.wavefronts, now));
      warp.produce(issued, warp.productsEndAt);
    } else if (kind === 'commit')
      turnCompleted = ring!.filled.arrive(warp.stagesFilled++, Math.ceil(Math.max(now + 1, warp.copiesLandAt)));
    else if (kind === 'release') {
      const freeAt = Math.max(now, warp.productsEndAt) + latencyCycles;
      turnCompleted = ring!.released.arrive(warp.stagesReleased++, Math.ceil(freeAt));
    }
    if (!turnCompleted) return;
    for (const other of warps) if (other.awaitsRing) this.wake(other, other.idleSince, STALL.wait);
  }

  private arriveAtBarrier(warp: Warp, releaseAt: number): void {
    const { block } = warp;
    warp.holdAtBarrier();
    if (++block.warpsAtBarrier < block.warps.length) return;
    block.warpsAtBarrier = 0;
    for (const waiting of block.warps) this.wake(waiting, releaseAt, STALL.barrier);
  }

  private retire(warp: Warp, { warps }: Partition, now: number): void {
    warps.splice(warps.indexOf(warp), 1);
    if (--warp.block.warpsRunning > 0) return;
    this.counters[TOTAL.blockCycles]! += now + 1 - warp.block.startedAt;
    this.startBlock(warp.block.slot, now + this.machine.timing.blockStartCycles);
  }
}

export const runSm = (program: Program, machine: Machine, run: SmWork): Counters =>
  new Sm(program, machine, run).runToEnd();
