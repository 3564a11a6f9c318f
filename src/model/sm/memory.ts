// The way from one SM to its data: the load/store unit, the port, and the SM's share of L2 and HBM.
// Each is a queue, kept as the cycle at which it next falls idle.
import { type Counters, PIPE, TOTAL } from './counters.ts';
import type { Instruction, Traffic } from './instruction.ts';
import type { Machine } from './machine.ts';

const MOST_LINES_AWAITED = 32;

/** A zero that V8 stores as a float. A field that starts as an integer has the engine recompiled at its first fraction. */
export const ZERO: number = -0;

/** A warp's reads from HBM that have not yet come back. */
export interface PendingReads {
  lines: number;
  backAt: number;
}

export class MemorySystem {
  private loadStoreIdleAt = ZERO;
  private clusterIdleAt = ZERO;
  private portIdleAt = ZERO;
  private l2IdleAt = ZERO;
  private hbmIdleAt = ZERO;
  // Misses are not random. Each access adds its miss rate to a sum, and misses whenever that sum passes 1.
  private l1MissesDue = 0.5;
  private hbmReadsDue = 0.5;
  private readonly flightEnds = [ZERO];
  private readonly flightCycles = [ZERO];
  private oldestFlight = 0;
  private cyclesInFlight = ZERO;
  private readonly hbmLatencyCycles: number = ZERO;
  private readonly hbmSpreadCycles: number = ZERO;
  private readonly hbmCrowdingCycles: number = ZERO;

  constructor(
    private readonly machine: Machine,
    private readonly counters: Counters,
  ) {
    const cyclesPerNs = machine.gpu.boostMhz / 1000;
    this.hbmLatencyCycles = machine.timing.hbmLatencyNs * cyclesPerNs;
    this.hbmSpreadCycles = machine.timing.hbmSpreadNs * cyclesPerNs;
    this.hbmCrowdingCycles = machine.timing.hbmCrowdingNs * cyclesPerNs;
  }

  /** When the load/store unit has room for another instruction. */
  get acceptsAt(): number {
    return this.loadStoreIdleAt - this.machine.timing.loadStoreQueueCycles;
  }

  get idleAt(): number {
    return Math.max(this.loadStoreIdleAt, this.clusterIdleAt, this.portIdleAt, this.l2IdleAt, this.hbmIdleAt);
  }

  /** Takes passes through the L1 and shared-memory array, and returns when the last begins. */
  passThroughArray(wavefronts: number, now: number): number {
    const { wavefrontCycles } = this.machine.timing;
    this.loadStoreIdleAt = Math.max(this.loadStoreIdleAt, now) + wavefronts * wavefrontCycles;
    this.counters[PIPE.loadStore]! += wavefronts;
    return this.loadStoreIdleAt - wavefrontCycles;
  }

  /** Returns when a read's data is there, or when a store has left the SM. */
  access({ kind, wavefronts, latencyCycles, traffic }: Instruction, now: number, reads: PendingReads): number {
    const sentAt = wavefronts ? this.passThroughArray(wavefronts, now) : now;
    if (!traffic) return kind === 'store' ? sentAt : sentAt + latencyCycles;
    const { timing } = this.machine;
    if (traffic.clusterBytes) {
      const startAt = Math.max(this.clusterIdleAt, sentAt);
      this.clusterIdleAt = startAt + traffic.clusterBytes / timing.clusterBytesPerCycle;
      return kind === 'store' ? startAt : startAt + latencyCycles;
    }

    const l2At = this.passThroughL2(traffic, sentAt);
    const hbmAt = traffic.hbmBytes ? this.passThroughHbm(traffic, sentAt) : sentAt;
    if (wavefronts) {
      const backedUpTo = Math.max(this.portIdleAt, this.l2IdleAt, this.hbmIdleAt) - timing.memoryQueueCycles;
      this.loadStoreIdleAt = Math.max(this.loadStoreIdleAt, backedUpTo);
    }
    if (kind === 'store') return this.loadStoreIdleAt;

    const engineCycles = kind === 'copy' ? latencyCycles : 0;
    this.l1MissesDue += traffic.l1MissRate;
    this.hbmReadsDue += traffic.hbmRate;
    const missesL1 = this.l1MissesDue >= 1;
    if (missesL1) this.l1MissesDue--;
    if (this.hbmReadsDue < 1) return missesL1 ? l2At + timing.l2LatencyCycles + engineCycles : sentAt + latencyCycles;

    this.hbmReadsDue--;
    reads.lines = (reads.backAt > now ? reads.lines : 0) + traffic.lines;
    // Where a warp reads without a pause, its oldest lines have come back, so only the latest count as in flight.
    const lines = Math.min(reads.lines, Math.max(traffic.lines, MOST_LINES_AWAITED));
    const fromHbm = hbmAt + this.hbmLatencyCycles + this.hbmSpreadCycles * Math.log2(lines);
    reads.backAt = Math.max(fromHbm, l2At + timing.l2LatencyCycles);
    return reads.backAt + engineCycles;
  }

  private passThroughL2({ portBytes, l2Bytes, l2Cost }: Traffic, now: number): number {
    const l2Cycles = (l2Bytes * l2Cost) / this.machine.l2BytesPerCycle;
    this.portIdleAt = Math.max(this.portIdleAt, now) + portBytes / this.machine.portBytesPerCycle;
    this.l2IdleAt = Math.max(this.l2IdleAt, now) + l2Cycles;
    this.counters[PIPE.l2]! += l2Cycles;
    this.counters[TOTAL.l2Bytes]! += l2Bytes;
    return Math.max(this.portIdleAt, this.l2IdleAt);
  }

  /**
   * Requests queue at single channels long before HBM as a whole is saturated, so latency grows with the bytes in
   * flight.
   */
  private passThroughHbm({ hbmBytes }: Traffic, now: number): number {
    const { flightEnds, flightCycles } = this;
    while (this.oldestFlight < flightEnds.length && flightEnds[this.oldestFlight]! <= now)
      this.cyclesInFlight -= flightCycles[this.oldestFlight++]!;
    const cycles = hbmBytes / this.machine.hbmBytesPerCycle;
    this.hbmIdleAt = Math.max(this.hbmIdleAt, now) + cycles;
    this.cyclesInFlight += cycles;
    const { hbmContention } = this.machine.timing;
    const crowding = this.cyclesInFlight / (this.cyclesInFlight + this.hbmCrowdingCycles);
    const shareAhead = hbmContention + (1 - hbmContention) * crowding;
    const servedAt = Math.max(this.hbmIdleAt, now + shareAhead * this.cyclesInFlight);
    flightEnds.push(servedAt + this.hbmLatencyCycles);
    flightCycles.push(cycles);
    this.counters[PIPE.hbm]! += cycles;
    this.counters[TOTAL.hbmBytes]! += hbmBytes;
    return servedAt;
  }
}
