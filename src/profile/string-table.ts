// Interns strings straight from a file's bytes, so that a name seen a million times is decoded once.

export class StringTable {
  readonly strings: string[] = [];
  private readonly idsByText = new Map<string, number>();
  private readonly spellings: { readonly bytes: Uint8Array; readonly hash: number; readonly id: number }[] = [];
  /** Open addressing: an index into `spellings` plus one. */
  private slots = new Int32Array(1024);

  intern(text: string): number {
    let id = this.idsByText.get(text);
    if (id === undefined) {
      id = this.strings.push(text) - 1;
      this.idsByText.set(text, id);
    }
    return id;
  }

  internBytes(bytes: Uint8Array, start: number, end: number, decode: (bytes: Uint8Array) => string): number {
    let hash = 0x811c9dc5 | 0;
    for (let i = start; i < end; i++) hash = Math.imul(hash ^ bytes[i]!, 0x01000193);
    const mask = this.slots.length - 1;
    let slot = (hash ^ (hash >>> 15)) & mask;
    for (; this.slots[slot] !== 0; slot = (slot + 1) & mask) {
      const known = this.spellings[this.slots[slot]! - 1]!;
      if (known.hash === hash && sameBytes(known.bytes, bytes, start, end)) return known.id;
    }
    const copy = new Uint8Array(bytes.subarray(start, end));
    const id = this.intern(decode(copy));
    this.slots[slot] = this.spellings.push({ bytes: copy, hash, id });
    if (2 * this.spellings.length > this.slots.length) this.grow();
    return id;
  }

  private grow(): void {
    this.slots = new Int32Array(4 * this.slots.length);
    const mask = this.slots.length - 1;
    this.spellings.forEach(({ hash }, index) => {
      let slot = (hash ^ (hash >>> 15)) & mask;
      while (this.slots[slot] !== 0) slot = (slot + 1) & mask;
      this.slots[slot] = index + 1;
    });
  }
}

function sameBytes(known: Uint8Array, bytes: Uint8Array, start: number, end: number): boolean {
  if (known.length !== end - start) return false;
  for (let i = 0; i < known.length; i++) if (known[i] !== bytes[start + i]) return false;
  return true;
}
