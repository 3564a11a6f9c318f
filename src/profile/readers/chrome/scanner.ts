// Splits a Chrome trace (`{"traceEvents": [...]}` or a bare array) into events as its chunks arrive.
// Memory is one chunk plus one event, whatever the file's size. No library's parser will do, since real traces are often
// invalid JSON and too long for a string. `JSON.parse` is the oracle in the tests.
import { InputError } from '../../../core/input-error.ts';
import { EventFields, Field, PHASE_SPAN } from './fields.ts';
import { CLOSE_BRACKET, COMMA, INCOMPLETE, MALFORMED, OPEN_BRACE, parseEvent, skipSpace } from './parse-event.ts';
import { byteText, findNextEvent, salvageEvent } from './salvage-event.ts';

/** The most that one event, or the text before or after the events, may take. */
const MAX_PIECE_BYTES = 32 * 2 ** 20;

const LIST_START = /^[^{[]{0,64}\[|"traceEvents"\s*:\s*\[/;
const LAST_EVENT_END = /\}\s*(?=\]\s*(?:,\s*"[^"]*"\s*:|\}?\s*$))/;

export interface ScanSummary {
  /** The JSON before and after the list of events. */
  readonly surroundingText: string;
  readonly events: number;
  /** Stretches in which no event could be made out. */
  readonly lostEvents: number;
  /** Events that were not valid JSON, and were read by their keys. */
  readonly salvagedEvents: number;
  readonly cutShort: boolean;
}

export class TraceScanner {
  private buffer = new Uint8Array(0);
  private length = 0;
  /** Waiting until an unfinished piece has doubled keeps the rescans linear, however small the chunks. */
  private retryAtLength = 0;
  private place: 'before' | 'events' | 'after' = 'before';
  private textBefore = '';
  private events = 0;
  private lostEvents = 0;
  private salvagedEvents = 0;
  private readonly fields = new EventFields();

  /** `onScanned` gets the bytes that the events since its last call lie in, before they are overwritten. */
  constructor(
    private readonly onEvent: (fields: EventFields) => void,
    private readonly onScanned?: (bytes: Uint8Array) => void,
  ) {}

  push(chunk: Uint8Array): void {
    if (this.length + chunk.length > this.buffer.length) {
      const grown = new Uint8Array(2 * (this.length + chunk.length));
      grown.set(this.buffer.subarray(0, this.length));
      this.buffer = grown;
    }
    this.buffer.set(chunk, this.length);
    this.length += chunk.length;
    if (this.length >= this.retryAtLength || this.length > MAX_PIECE_BYTES) this.scan(false);
  }

  finish(): ScanSummary {
    this.scan(true);
    if (this.place === 'before') throw new InputError('it is JSON, but not a profile: there is no "traceEvents" list');
    const textAfter = this.place === 'after' ? new TextDecoder().decode(this.buffer.subarray(0, this.length)) : '';
    const { events, lostEvents, salvagedEvents } = this;
    return {
      surroundingText: this.textBefore + textAfter,
      events,
      lostEvents,
      salvagedEvents,
      cutShort: this.place === 'events',
    };
  }

  private scan(atEnd: boolean): void {
    let offset = this.place === 'before' ? this.findList() : 0;
    if (this.place === 'events') offset = this.scanEvents(offset, atEnd);
    this.onScanned?.(this.buffer.subarray(0, offset));
    this.buffer.copyWithin(0, offset, this.length);
    this.length -= offset;
    this.retryAtLength = 2 * this.length;
    if (this.length <= MAX_PIECE_BYTES) return;
    const piece = {
      before: 'no "traceEvents" list starts',
      events: 'no event ends',
      after: 'the text after the events does not end',
    };
    throw new InputError(`${piece[this.place]} within ${MAX_PIECE_BYTES / 2 ** 20} MiB`);
  }

  private findList(): number {
    const match = LIST_START.exec(byteText(this.buffer.subarray(0, this.length)));
    if (!match) return 0;
    this.textBefore = new TextDecoder().decode(this.buffer.subarray(0, match.index));
    this.place = 'events';
    return match.index + match[0].length;
  }

  /** Returns the offset of the first byte that is not yet used. */
  private scanEvents(offset: number, atEnd: boolean): number {
    const { buffer, length, fields } = this;
    for (;;) {
      offset = skipSpace(buffer, offset, length);
      if (offset === length) return offset;
      if (buffer[offset] === COMMA) {
        offset++;
        continue;
      }
      if (buffer[offset] === CLOSE_BRACKET) {
        this.place = 'after';
        return offset + 1;
      }
      let next = buffer[offset] === OPEN_BRACE ? this.parseWholeEvent(offset, atEnd) : MALFORMED;
      if (next === INCOMPLETE && !atEnd) return offset;
      if (next < 0) {
        next = findNextEvent(buffer, offset, length);
        if (next < 0 && atEnd) next = this.findLastEventEnd(offset);
        if (next < 0) return offset;
        salvageEvent(buffer, offset, next, fields);
        if (fields.has(Field.phase)) this.salvagedEvents++;
        else this.lostEvents++;
      }
      // Left unused, it is refused like one that has not ended yet.
      if (next - offset > MAX_PIECE_BYTES) return offset;
      if (fields.has(Field.phase)) {
        this.events++;
        this.onEvent(fields);
      }
      offset = next;
    }
  }

  /** A brace inside an unescaped string can close an event early; what follows gives that away. */
  private parseWholeEvent(offset: number, atEnd: boolean): number {
    const eventEnd = parseEvent(this.buffer, offset, this.length, this.fields);
    if (eventEnd < 0) return eventEnd;
    const next = skipSpace(this.buffer, eventEnd, this.length);
    if (next === this.length) return atEnd ? next : INCOMPLETE;
    const byte = this.buffer[next];
    if (byte !== COMMA && byte !== CLOSE_BRACKET && byte !== OPEN_BRACE) return MALFORMED;
    const lacksTime = this.fields.firstByte(Field.phase) === PHASE_SPAN && !this.fields.has(Field.duration);
    return lacksTime ? MALFORMED : next;
  }

  private findLastEventEnd(offset: number): number {
    const match = LAST_EVENT_END.exec(byteText(this.buffer.subarray(offset, this.length)));
    return match ? offset + match.index + match[0].length : -1;
  }
}
