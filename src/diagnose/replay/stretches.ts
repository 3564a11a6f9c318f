// The time in which at least one of some spans runs.
import { lastIndexAtOrBefore } from '../steps/launch-time.ts';
import type { Span } from './workload.ts';

export class Stretches {
  private readonly all: { startUs: number; endUs: number; earlierUs: number }[] = [];

  constructor(spans: readonly Span[]) {
    for (const { startUs, endUs } of spans.toSorted((a, b) => a.startUs - b.startUs)) {
      const last = this.all.at(-1);
      if (last && startUs <= last.endUs) last.endUs = Math.max(last.endUs, endUs);
      else this.all.push({ startUs, endUs, earlierUs: last ? last.earlierUs + last.endUs - last.startUs : 0 });
    }
  }

  private coveredByUs(timeUs: number): number {
    const stretch = this.all[lastIndexAtOrBefore(this.all.length, (index) => this.all[index]!.startUs, timeUs)];
    return stretch ? stretch.earlierUs + Math.min(timeUs, stretch.endUs) - stretch.startUs : 0;
  }

  coveredUs({ startUs, endUs }: Span): number {
    return this.coveredByUs(endUs) - this.coveredByUs(startUs);
  }

  uncoveredUs(span: Span): number {
    return Math.max(0, span.endUs - span.startUs - this.coveredUs(span));
  }

  /** The start and the end of each, for a picture. The shortest gaps are closed until few enough are left. */
  edgesUs(mostStretches: number): number[] {
    const gapsUs = this.all.slice(1).map(({ startUs }, index) => startUs - this.all[index]!.endUs);
    const closedUs = gapsUs.toSorted((a, b) => b - a)[mostStretches - 1] ?? 0;
    const inner = gapsUs.flatMap((us, index) =>
      us > closedUs ? [this.all[index]!.endUs, this.all[index + 1]!.startUs] : [],
    );
    return this.all.length > 0 ? [this.all[0]!.startUs, ...inner, this.all.at(-1)!.endUs] : [];
  }
}
