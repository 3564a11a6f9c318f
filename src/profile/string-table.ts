// Interns strings straight from a file's bytes, so that a name seen a million times is decoded once.
import { InputError } from '../core/input-error.ts';

const MOST_STRINGS = 4_000_000;
const MOST_TEXT_MIB = 512;

/** An entry of the hash table: the hash, the string's id plus one, and where its bytes lie in the pool. */
const HASH = 0;
const ID = 1;
const OFFSET = 2;
const LENGTH = 3;
const ENTRY = 4;

/**
 * Four bytes at a time, as in `sameBytes`: this is where a trace's long kernel names cost most. The last four may overlap
 * those before, which saves a loop over what is left.
 */
function hashOf(view: DataView, start: number, end: number): number {
  let hash = end - start;
  const last = end - 4;
  if (last < start) for (let i = start; i < end; i++) hash = (hash << 8) | view.getUint8(i);
  else {
    for (let i = start; i < last; i += 4) hash = Math.imul(hash ^ (hash >>> 15) ^ view.getInt32(i, true), 0x2c1b3c6d);
    hash ^= (hash >>> 15) ^ view.getInt32(last, true);
  }
  hash = Math.imul(hash, 0x2c1b3c6d);
  return hash ^ (hash >>> 15);
}

/** For texts of equal hash and length. Under four bytes, the hash tells them all apart. */
function sameBytes(a: DataView, startA: number, b: DataView, startB: number, length: number): boolean {
  const last = length - 4;
  for (let i = 0; i < last; i += 4) if (a.getInt32(startA + i, true) !== b.getInt32(startB + i, true)) return false;
  return last < 0 || a.getInt32(startA + last, true) === b.getInt32(startB + last, true);
}

export class StringTable {
  readonly strings: string[] = [];
  private readonly idsByText = new Map<string, number>();
  private entries = new Int32Array(1024 * ENTRY);
  private entryCount = 0;
  private pool = new DataView(new ArrayBuffer(2 ** 16));
  private poolBytes = 0;

  intern(text: string): number {
    let id = this.idsByText.get(text);
    if (id === undefined) {
      if (this.strings.length === MOST_STRINGS)
        throw new InputError(`it has over ${MOST_STRINGS / 1e6} million different names and shapes`);
      id = this.strings.push(text) - 1;
      this.idsByText.set(text, id);
    }
    return id;
  }

  internBytes(view: DataView, start: number, end: number, decode: (bytes: Uint8Array) => string): number {
    const { entries } = this;
    const hash = hashOf(view, start, end);
    const length = end - start;
    let at = (hash << 2) & (entries.length - 1);
    for (; entries[at + ID] !== 0; at = (at + ENTRY) & (entries.length - 1))
      if (
        entries[at + HASH] === hash &&
        entries[at + LENGTH] === length &&
        sameBytes(this.pool, entries[at + OFFSET]!, view, start, length)
      )
        return entries[at + ID]! - 1;
    const bytes = new Uint8Array(view.buffer, view.byteOffset + start, length);
    const id = this.intern(decode(bytes));
    entries.set([hash, id + 1, this.keep(bytes), length], at);
    if (2 * ENTRY * ++this.entryCount > entries.length) this.grow();
    return id;
  }

  /** Returns their offset in the pool. */
  private keep(bytes: Uint8Array): number {
    const offset = this.poolBytes;
    this.poolBytes += bytes.length;
    if (this.poolBytes > MOST_TEXT_MIB * 2 ** 20)
      throw new InputError(`its different names and shapes take over ${MOST_TEXT_MIB} MiB`);
    if (this.poolBytes > this.pool.byteLength) {
      const grown = new Uint8Array(2 * this.poolBytes);
      grown.set(new Uint8Array(this.pool.buffer, 0, offset));
      this.pool = new DataView(grown.buffer);
    }
    new Uint8Array(this.pool.buffer).set(bytes, offset);
    return offset;
  }

  private grow(): void {
    const old = this.entries;
    const entries = new Int32Array(4 * old.length);
    for (let from = 0; from < old.length; from += ENTRY) {
      if (old[from + ID] === 0) continue;
      let at = (old[from + HASH]! << 2) & (entries.length - 1);
      while (entries[at + ID] !== 0) at = (at + ENTRY) & (entries.length - 1);
      entries.set(old.subarray(from, from + ENTRY), at);
    }
    this.entries = entries;
  }
}
