// How long a stretch of the host's recorded time takes once parts of it are cut.
import type { HostCut } from './change.ts';
import type { Span } from './workload.ts';

/** Walks along spans that are in order, and never back. */
class SpanCursor {
  private next = 0;
  /** When what `holds` last said changes. */
  untilUs = Infinity;

  constructor(private readonly spans: readonly Span[]) {}

  holds(nowUs: number): boolean {
    while (this.next < this.spans.length && this.spans[this.next]!.endUs <= nowUs) this.next++;
    const span = this.spans[this.next];
    const isInside = span !== undefined && span.startUs <= nowUs;
    this.untilUs = span ? (isInside ? span.endUs : span.startUs) : Infinity;
    return isInside;
  }
}

/** The replayed host's time. */
export class HostClock {
  nowUs = 0;
  /** The part of that outside waits. */
  workedUs = 0;
  /** If set, it gets a recorded time and its replayed time at each end of every stretch of work. */
  log?: (readonly [recordedUs: number, replayedUs: number])[];
  private readonly cuts: HostCut[];
  private next = 0;
  private readonly quiet: SpanCursor;
  private readonly driver: SpanCursor;
  private readonly active: HostCut[] = [];

  constructor(
    cuts: readonly HostCut[],
    private recordedUs: number,
    private readonly scale: number,
    /** Each in order. The scale applies to neither, and only some cuts apply to the driver's. */
    spans: { readonly quiet: readonly Span[]; readonly driver: readonly Span[] },
  ) {
    this.quiet = new SpanCursor(spans.quiet);
    this.driver = new SpanCursor(spans.driver);
    this.cuts = cuts.toSorted((a, b) => a.startUs - b.startUs);
  }

  /** Does the host's work up to a recorded time. */
  advanceTo(recordedUs: number): void {
    const elapsedUs = this.elapsedUs(this.recordedUs, recordedUs);
    this.log?.push([this.recordedUs, this.nowUs]);
    this.nowUs += elapsedUs;
    this.workedUs += elapsedUs;
    this.skipTo(recordedUs);
    this.log?.push([this.recordedUs, this.nowUs]);
  }

  skipTo(recordedUs: number): void {
    this.recordedUs = Math.max(this.recordedUs, recordedUs);
  }

  /** Where cuts overlap, the deepest holds. */
  private elapsedUs(fromUs: number, toUs: number): number {
    let elapsedUs = 0;
    for (let nowUs = fromUs; nowUs < toUs; ) {
      while (this.next < this.cuts.length && this.cuts[this.next]!.startUs <= nowUs)
        this.active.push(this.cuts[this.next++]!);
      let untilUs = this.next < this.cuts.length ? Math.min(toUs, this.cuts[this.next]!.startUs) : toUs;
      const [isQuiet, isDriver] = [this.quiet.holds(nowUs), this.driver.holds(nowUs)];
      let keptShare = Infinity;
      for (let index = this.active.length - 1; index >= 0; index--) {
        const cut = this.active[index]!;
        if (cut.endUs <= nowUs) this.active.splice(index, 1);
        else {
          untilUs = Math.min(untilUs, cut.endUs);
          if (!isDriver || cut.reachesDriver) keptShare = Math.min(keptShare, cut.keptShare);
        }
      }
      untilUs = Math.min(untilUs, this.quiet.untilUs, this.driver.untilUs);
      elapsedUs += (untilUs - nowUs) * (isQuiet || isDriver ? 1 : this.scale) * (keptShare < Infinity ? keptShare : 1);
      nowUs = untilUs;
    }
    return elapsedUs;
  }
}
