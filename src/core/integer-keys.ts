// Numbers the different lists of 32-bit integers that it is shown, one part at a time. It stands in for a Map whose keys
// are the parts joined as text, which takes several times as long for each of a trace's launches.

/** An entry of the hash table: a list's number, a part, and the number of the list with that part added. */
const ENTRY = 3;
/** The number of the list with no parts, which also marks a free entry. */
const EMPTY = 0;

export class IntegerKeys {
  private entries = new Int32Array(1024 * ENTRY);
  private count = 0;

  of(a: number, b: number, c: number, d: number): number {
    return this.extend(this.extend(this.extend(this.extend(EMPTY, a), b), c), d);
  }

  /** The number of the list `key` with `part` added at its end. */
  extend(key: number, part: number): number {
    const at = this.placeOf(key, part);
    if (this.entries[at + 2] !== EMPTY) return this.entries[at + 2]!;
    this.entries.set([key, part, ++this.count], at);
    if (2 * ENTRY * this.count > this.entries.length) this.grow();
    return this.count;
  }

  private placeOf(key: number, part: number): number {
    const { entries } = this;
    const hash = Math.imul(Math.imul(key, 0x2c1b3c6d) ^ part, 0x297a2d39);
    const lastSlot = entries.length / ENTRY - 1;
    for (let slot = (hash ^ (hash >>> 15)) & lastSlot; ; slot = (slot + 1) & lastSlot) {
      const at = slot * ENTRY;
      if (entries[at + 2] === EMPTY || (entries[at] === key && entries[at + 1] === part)) return at;
    }
  }

  private grow(): void {
    const old = this.entries;
    this.entries = new Int32Array(4 * old.length);
    for (let at = 0; at < old.length; at += ENTRY)
      if (old[at + 2] !== EMPTY) this.entries.set(old.subarray(at, at + ENTRY), this.placeOf(old[at]!, old[at + 1]!));
  }
}
