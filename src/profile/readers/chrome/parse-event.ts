// The fast path: one pass over an event's bytes, noting where the wanted values lie. It accepts all valid JSON,
// and also bare words, missing values, control bytes and unknown escapes. For the rest there is salvage-event.ts.
import { ARGUMENT_KEYS, EVENT_KEYS, type EventFields, Field, fieldsByKey } from './fields.ts';

export const INCOMPLETE = -1;
export const MALFORMED = -2;
const MAX_DEPTH = 64;

const LINE_FEED = 0x0a;
const SPACE = 0x20;
const QUOTE = 0x22;
export const COMMA = 0x2c;
const COLON = 0x3a;
const OPEN_BRACKET = 0x5b;
const BACKSLASH = 0x5c;
export const CLOSE_BRACKET = 0x5d;
export const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;

const KEY_SLOTS = 4096;
/** The hash's high bits pick the slot, since multiplying mixes those best. */
const firstSlot = (hash: number): number => (hash >>> 20) & (KEY_SLOTS - 1);
const ARGS = Field.args;
const PHASE = Field.phase;
const FLOW_START = 0x73; // s
const FLOW_END = 0x66; // f

const mixed = (hash: number, part: number): number => Math.imul((hash ^ (hash >>> 15)) + part, 0x2c1b3c6d);

/** A key is hashed by its whole words of four bytes, and then by the bytes that are left. */
function hashOf(key: string): number {
  const bytes = new TextEncoder().encode(key);
  const words = new DataView(bytes.buffer);
  let [hash, i] = [0, 0];
  for (; i + 4 <= bytes.length; i += 4) hash = mixed(hash, words.getInt32(i, true));
  return bytes.subarray(i).reduce(mixed, hash);
}

/** For each slot, a key's hash and its field plus one. */
function hashTable(fields: Map<string, number>): Int32Array {
  const table = new Int32Array(2 * KEY_SLOTS);
  for (const [key, field] of fields) {
    const hash = hashOf(key);
    let slot = firstSlot(hash);
    while (table[2 * slot + 1]) slot = (slot + 1) & (KEY_SLOTS - 1);
    table.set([hash, field + 1], 2 * slot);
  }
  return table;
}

const EVENT_TABLE = hashTable(fieldsByKey(EVENT_KEYS));
const ARGUMENT_TABLE = hashTable(fieldsByKey(ARGUMENT_KEYS));

function fieldOf(table: Int32Array, hash: number): number {
  let slot = firstSlot(hash);
  while (table[2 * slot + 1] !== 0 && table[2 * slot] !== hash) slot = (slot + 1) & (KEY_SLOTS - 1);
  return table[2 * slot + 1]! - 1;
}

export function skipSpace(bytes: Uint8Array, i: number, end: number): number {
  while (i < end && bytes[i]! <= SPACE) i++;
  return i;
}

/** From just inside a string to its closing quote; at least `end` where there is none. */
function closingQuote(bytes: Uint8Array, i: number, end: number): number {
  for (; i < end; i++) {
    const byte = bytes[i]!;
    if (byte === QUOTE) break;
    if (byte === BACKSLASH) i++;
  }
  return i;
}

/** Tests four bytes at once: XOR makes a matching byte zero, and subtracting 1 from a zero byte sets its top bit. */
function hasQuoteOrBackslash(word: number): boolean {
  const quotes = word ^ 0x22222222;
  const backslashes = word ^ 0x5c5c5c5c;
  return (
    (((((quotes - 0x01010101) | 0) & ~quotes) | (((backslashes - 0x01010101) | 0) & ~backslashes)) & 0x80808080) !== 0
  );
}

/** Passes over whole words with no quote or backslash in them. */
function skipPlainText(words: DataView, i: number, end: number): number {
  while (i + 4 <= end && !hasQuoteOrBackslash(words.getInt32(i, true))) i += 4;
  return i;
}

/** Passes over whole words of bytes from `-` to `|`, none of which ends a number. Any other byte sets a top bit here. */
function skipDigits(words: DataView, i: number, end: number): number {
  for (; i + 4 <= end; i += 4) {
    const word = words.getInt32(i, true);
    if ((((word - 0x2d2d2d2d) | 0 | ((word + 0x03030303) | 0)) & 0x80808080) !== 0) break;
  }
  return i;
}

function skipNested(bytes: Uint8Array, i: number, end: number): number {
  for (let depth = 0; i < end; i++) {
    const byte = bytes[i]!;
    if (byte === QUOTE) {
      // A stray quote would turn the rest of the file inside out, so check what follows each string.
      i = skipSpace(bytes, closingQuote(bytes, i + 1, end) + 1, end);
      if (i >= end) break;
      const next = bytes[i--];
      if (next !== COMMA && next !== CLOSE_BRACKET && next !== COLON && next !== CLOSE_BRACE) return MALFORMED;
    } else if (byte === OPEN_BRACKET || byte === OPEN_BRACE) {
      if (++depth > MAX_DEPTH) return MALFORMED;
    } else if ((byte === CLOSE_BRACKET || byte === CLOSE_BRACE) && --depth === 0) return i + 1;
  }
  return INCOMPLETE;
}

/** Tests four bytes at once for `{` and `}`, as above. `y` and DEL, which differ from them in the same two bits, pass too. */
function mayHaveBrace(word: number): boolean {
  const braces = (word | 0x06060606) ^ 0x7f7f7f7f;
  return (((braces - 0x01010101) | 0) & ~braces & 0x80808080) !== 0;
}

/**
 * A third of PyTorch's events are flows, which nothing reads. This gives the end of one without parsing it, or 0. It takes
 * the next brace for the end only where that opens a line, since no JSON string holds a line break.
 */
function endOfFlow(bytes: Uint8Array, words: DataView, i: number, end: number): number {
  while (i + 4 <= end && !mayHaveBrace(words.getInt32(i, true))) i += 4;
  while (i < end && bytes[i] !== CLOSE_BRACE && bytes[i] !== OPEN_BRACE) i++;
  if (i >= end || bytes[i] !== CLOSE_BRACE) return 0;
  let before = i - 1;
  while (bytes[before] === SPACE) before--;
  return bytes[before] === LINE_FEED ? i + 1 : 0;
}

function parseMembers(bytes: Uint8Array, i: number, end: number, table: Int32Array, fields: EventFields): number {
  const { words } = fields;
  for (i++; ; ) {
    i = skipSpace(bytes, i, end);
    if (i >= end) return INCOMPLETE;
    if (bytes[i] === CLOSE_BRACE) return i + 1;
    if (bytes[i] !== QUOTE) return MALFORMED;

    let hash = 0;
    for (i++; i + 4 <= end; i += 4) {
      const word = words.getInt32(i, true);
      if (hasQuoteOrBackslash(word)) break;
      hash = mixed(hash, word);
    }
    for (; i < end; i++) {
      const byte = bytes[i]!;
      if (byte === QUOTE) break;
      if (byte === BACKSLASH) i++;
      hash = mixed(hash, byte);
    }
    if (++i >= end) return INCOMPLETE;
    if (bytes[i] !== COLON) {
      i = skipSpace(bytes, i, end);
      if (i >= end) return INCOMPLETE;
      if (bytes[i] !== COLON) return MALFORMED;
    }
    i = skipSpace(bytes, i + 1, end);
    if (i >= end) return INCOMPLETE;

    const field = fieldOf(table, hash);
    const first = bytes[i]!;
    let start = i;
    let stop: number;
    if (first === QUOTE) {
      stop = closingQuote(bytes, skipPlainText(words, ++start, end), end);
      i = stop + 1;
    } else if (first === OPEN_BRACE || first === OPEN_BRACKET) {
      const isArguments = field === ARGS && first === OPEN_BRACE;
      i = stop = isArguments ? parseMembers(bytes, i, end, ARGUMENT_TABLE, fields) : skipNested(bytes, i, end);
      if (i < 0) return i;
    } else {
      for (i = skipDigits(words, i, end); i < end; i++) {
        const byte = bytes[i]!;
        if (byte === COMMA || byte <= SPACE || byte === CLOSE_BRACE || byte === QUOTE) break;
      }
      stop = i;
    }
    if (field >= 0) fields.set(field, start, stop);
    if (field === PHASE && (bytes[start] === FLOW_START || bytes[start] === FLOW_END)) {
      const flowEnd = endOfFlow(bytes, words, i, end);
      if (flowEnd > 0) return flowEnd;
    }

    i = skipSpace(bytes, i, end);
    if (i >= end) return INCOMPLETE;
    if (bytes[i] === COMMA) i++;
    else if (bytes[i] !== CLOSE_BRACE) return MALFORMED;
  }
}

/** Parses the object that opens at `start`. Returns the offset after it, INCOMPLETE or MALFORMED. */
export function parseEvent(bytes: Uint8Array, start: number, end: number, fields: EventFields): number {
  fields.clear(bytes);
  return parseMembers(bytes, start, end, EVENT_TABLE, fields);
}
