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
  /** Until this recorded time, the host's time is multiplied by these two. Starting them as NaN has V8 store doubles. */
  private paceEndsUs = -Infinity;
  private paceScale = Number.NaN;
  private paceShare = Number.NaN;

  constructor(
    cuts: readonly HostCut[],
    private recordedUs: number,
    private readonly scale: number,
    /** Each in order. The scale applies to neither, and only some cuts apply to the driver's. */
    spans: { readonly quiet: readonly Span[]; readonly driver: readonly Span[] },
    /** Multiplies what each cut keeps. */
    private readonly keptScale = 1,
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

  private elapsedUs(fromUs: number, toUs: number): number {
    let elapsedUs = 0;
    for (let nowUs = fromUs; nowUs < toUs; ) {
      if (nowUs >= this.paceEndsUs) this.findPace(nowUs);
      const untilUs = Math.min(toUs, this.paceEndsUs);
      elapsedUs += (untilUs - nowUs) * this.paceScale * this.paceShare;
      nowUs = untilUs;
    }
    return elapsedUs;
  }

  /** Where cuts overlap, the deepest holds. */
  private findPace(nowUs: number): void {
    const { cuts, active, quiet, driver } = this;
    while (this.next < cuts.length && cuts[this.next]!.startUs <= nowUs) active.push(cuts[this.next++]!);
    const isQuiet = quiet.holds(nowUs);
    const isDriver = driver.holds(nowUs);
    let endsUs = Math.min(quiet.untilUs, driver.untilUs, this.next < cuts.length ? cuts[this.next]!.startUs : Infinity);
    let keptShare = Infinity;
    let stillActive = 0;
    for (let index = 0; index < active.length; index++) {
      const cut = active[index]!;
      if (cut.endUs <= nowUs) continue;
      active[stillActive++] = cut;
      endsUs = Math.min(endsUs, cut.endUs);
      if (!isDriver || cut.reachesDriver) keptShare = Math.min(keptShare, cut.keptShare);
    }
    while (active.length > stillActive) active.pop();
    this.paceEndsUs = endsUs;
    this.paceScale = isQuiet || isDriver ? 1 : this.scale;
    this.paceShare = keptShare < Infinity ? keptShare * this.keptScale : 1;
  }
}
