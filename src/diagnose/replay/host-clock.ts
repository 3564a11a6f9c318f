// How long a stretch of the host's recorded time takes once parts of it are cut.
import type { HostCut } from './change.ts';

export class HostClock {
  private readonly cuts: HostCut[];
  private next = 0;
  private active: HostCut[] = [];

  constructor(cuts: readonly HostCut[]) {
    this.cuts = cuts.toSorted((a, b) => a.startUs - b.startUs);
  }

  /** Stretches must be asked for in time order. Where cuts overlap, the deepest holds. */
  elapsedUs(fromUs: number, toUs: number): number {
    let elapsedUs = 0;
    for (let nowUs = fromUs; nowUs < toUs; ) {
      while (this.next < this.cuts.length && this.cuts[this.next]!.startUs <= nowUs)
        this.active.push(this.cuts[this.next++]!);
      if (this.active.length > 0) this.active = this.active.filter(({ endUs }) => endUs > nowUs);
      let untilUs = Math.min(toUs, this.cuts[this.next]?.startUs ?? Infinity);
      let keptShare = this.active.length > 0 ? Infinity : 1;
      for (const cut of this.active) {
        untilUs = Math.min(untilUs, cut.endUs);
        keptShare = Math.min(keptShare, cut.keptShare);
      }
      elapsedUs += (untilUs - nowUs) * keptShare;
      nowUs = untilUs;
    }
    return elapsedUs;
  }
}
