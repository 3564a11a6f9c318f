// A change to a workload, in the terms that the replay understands.
import { type GpuWork, gpuUsOf, type HostCall, type Span } from '../workload.ts';

/** Host time that shrinks evenly to a share of itself. */
export interface HostCut extends Span {
  readonly keptShare: number;
}

export class Change {
  /** New durations. 0 removes the launch. */
  readonly durationsUs = new Map<GpuWork, number>();
  readonly hostCuts: HostCut[] = [];
  /** Calls that no longer wait for the GPU. */
  readonly unblocked = new Set<HostCall>();
  /** Work that is launched as part of a graph, with shorter gaps. */
  readonly graphed = new Set<GpuWork>();

  /** Gives some launches a new total time, shared out as before. Never slower: nobody would keep such a change. */
  retime(work: readonly GpuWork[], totalUs: number): this {
    const scale = totalUs / gpuUsOf(work);
    if (scale < 1) for (const item of work) this.durationsUs.set(item, item.durationUs * scale);
    return this;
  }

  /** Replaces some launches by one, which takes the place of the last. */
  fuse(work: readonly GpuWork[], totalUs: number): this {
    for (const item of work) this.durationsUs.set(item, 0);
    if (work.length > 0) this.durationsUs.set(work.at(-1)!, Math.min(totalUs, gpuUsOf(work)));
    return this;
  }

  cutHost({ startUs, endUs }: Span, keptUs: number): this {
    if (endUs - startUs > keptUs) this.hostCuts.push({ startUs, endUs, keptShare: keptUs / (endUs - startUs) });
    return this;
  }

  /** Where changes meet, the better one stands alone, so no time is won twice. */
  static combining(changes: readonly Change[]): Change {
    const combined = new Change();
    for (const change of changes) {
      for (const [work, us] of change.durationsUs)
        combined.durationsUs.set(work, Math.min(us, combined.durationsUs.get(work) ?? us));
      for (const cut of change.hostCuts) combined.hostCuts.push(cut);
      for (const call of change.unblocked) combined.unblocked.add(call);
      for (const work of change.graphed) combined.graphed.add(work);
    }
    return combined;
  }
}
