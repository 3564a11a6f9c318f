import { groupBy } from '../../core/collections.ts';
import { NONE } from '../../profile/table.ts';
import { lastAtOrBefore } from '../steps/launch-time.ts';
import type { Trace } from '../steps/trace.ts';

export interface ThreadSpan {
  readonly thread: number;
  readonly startUs: number;
  readonly endUs: number;
}

export interface HostSpan extends ThreadSpan {
  readonly row: number;
}

export const hostSpan = (trace: Trace, row: number): HostSpan => ({
  row,
  thread: trace.profile.hostEvents.thread[row]!,
  startUs: trace.profile.hostEvents.startUs[row]!,
  endUs: trace.hostEndUs(row),
});

/** Spans whose ends were lost could nest without end. One deeper than this starts afresh. */
const MOST_DEPTH = 250;

/** One thread's spans by start. Their times are columns, since every launch of a trace is looked up in them. */
class ThreadSpans<Span extends ThreadSpan> {
  /** Indexes into `spans`, or NONE. */
  readonly parents: Int32Array;
  private readonly startsUs: Float64Array;
  private readonly endsUs: Float64Array;

  constructor(readonly spans: readonly Span[]) {
    this.startsUs = new Float64Array(spans.map(({ startUs }) => startUs));
    this.endsUs = new Float64Array(spans.map(({ endUs }) => endUs));
    this.parents = new Int32Array(spans.length);
    const depths = new Uint8Array(spans.length);
    for (let index = 0; index < spans.length; index++) {
      let parent = index > 0 && depths[index - 1]! < MOST_DEPTH ? index - 1 : NONE;
      while (parent !== NONE && this.endsUs[parent]! <= this.startsUs[index]!) parent = this.parents[parent]!;
      this.parents[index] = parent;
      depths[index] = parent === NONE ? 0 : depths[parent]! + 1;
    }
  }

  innermostAt(timeUs: number): Span | undefined {
    let index = lastAtOrBefore(this.startsUs, timeUs);
    while (index !== NONE && this.endsUs[index]! < timeUs) index = this.parents[index]!;
    return index === NONE ? undefined : this.spans[index];
  }
}

/** Answers what a host thread was inside at a time, for spans that nest as calls do. */
export class NestedSpans<Span extends ThreadSpan> {
  /** By start, each before those inside it. */
  readonly all: readonly Span[];
  private readonly byThread = new Map<number, ThreadSpans<Span>>();
  private readonly parents = new Map<Span, Span>();

  constructor(spans: readonly Span[]) {
    this.all = spans.toSorted((a, b) => a.startUs - b.startUs || b.endUs - a.endUs);
    for (const [thread, own] of groupBy(this.all, (span) => span.thread)) {
      const nested = new ThreadSpans(own);
      this.byThread.set(thread, nested);
      nested.parents.forEach((parent, index) => {
        if (parent !== NONE) this.parents.set(own[index]!, own[parent]!);
      });
    }
  }

  parentOf(span: Span): Span | undefined {
    return this.parents.get(span);
  }

  innermostAt(thread: number, timeUs: number): Span | undefined {
    return this.byThread.get(thread)?.innermostAt(timeUs);
  }
}
