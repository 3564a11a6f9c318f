// A change to a workload, in the terms that the replay understands.
import { type GpuWork, gpuUsOf, type HostCall, type Span } from './workload.ts';

/** Host time that shrinks, or grows, evenly to a share of itself. */
export interface HostCut extends Span {
  readonly keptShare: number;
  /** Set where it also applies to allocating and planning, which other cuts leave as they are. */
  readonly reachesDriver: boolean;
}

export class Change {
  /** Work that needs no launch of its own any more: it is gone, or a part of its neighbour. */
  readonly merged = new Set<GpuWork>();
  readonly durationsUs = new Map<GpuWork, number>();
  readonly hostCuts: HostCut[] = [];
  /** Calls that no longer wait for the GPU. */
  readonly unblocked = new Set<HostCall>();
  /** Work that is launched as part of a graph, with shorter gaps. */
  readonly graphed = new Set<GpuWork>();

  /** How many of today's steps the changed step does the work of. */
  workScale = 1;

  /** Gives some launches a new total time, shared out as before. */
  setTime(work: readonly GpuWork[], totalUs: number): this {
    const scale = totalUs / gpuUsOf(work);
    if (Number.isFinite(scale)) for (const item of work) this.durationsUs.set(item, item.durationUs * scale);
    return this;
  }

  /** The same, but only where that is faster: nobody would keep such a change otherwise. */
  retime(work: readonly GpuWork[], totalUs: number): this {
    return totalUs < gpuUsOf(work) ? this.setTime(work, totalUs) : this;
  }

  remove(work: readonly GpuWork[]): this {
    for (const item of work) this.merged.add(item);
    return this.setTime(work, 0);
  }

  /** Replaces some launches by one. Its time stays shared among them, which is what lets changes combine. */
  fuse(work: readonly GpuWork[], totalUs: number): this {
    for (const item of work.slice(0, -1)) this.merged.add(item);
    return this.retime(work, totalUs);
  }

  cutHost({ startUs, endUs }: Span, keptUs: number): this {
    if (endUs - startUs > keptUs)
      this.hostCuts.push({ startUs, endUs, keptShare: keptUs / (endUs - startUs), reachesDriver: false });
    return this;
  }

  /** Makes the host's time in a span a share of what it was, which may be more than 1. */
  scaleHost({ startUs, endUs }: Span, keptShare: number): this {
    if (endUs > startUs) this.hostCuts.push({ startUs, endUs, keptShare, reachesDriver: false });
    return this;
  }

  /** Shrinks a span in which the host allocates, frees or plans. */
  dropDriverWork({ startUs, endUs }: Span, keptShare = 0): this {
    this.hostCuts.push({ startUs, endUs, keptShare, reachesDriver: true });
    return this;
  }

  /** Spreads more host time over a span. */
  addHost(span: Span, addedUs: number): this {
    return this.scaleHost(span, 1 + addedUs / (span.endUs - span.startUs));
  }

  /** Where changes meet, the better one stands alone, so no time is won twice. */
  static combining(changes: readonly Change[]): Change {
    const combined = new Change();
    for (const change of changes) {
      for (const [work, us] of change.durationsUs)
        combined.durationsUs.set(work, Math.min(us, combined.durationsUs.get(work) ?? us));
      for (const cut of change.hostCuts) combined.hostCuts.push(cut);
      for (const work of change.merged) combined.merged.add(work);
      for (const call of change.unblocked) combined.unblocked.add(call);
      for (const work of change.graphed) combined.graphed.add(work);
    }
    return combined;
  }
}
