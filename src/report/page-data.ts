// What a written page holds, as bytes: the length of a JSON text, that text, then the typed arrays that it points to.
import { roundUp } from '../core/numbers.ts';
import type { DiffOptions } from '../diff/diff.ts';
import type { Optimization } from '../result/optimization.ts';
import type { Analysis } from '../session/analysis.ts';

export interface PageData {
  /** One, or a before and an after. */
  readonly analyses: readonly Analysis[];
  /** What `optimize` found, where the analyses are of its traces. */
  readonly optimization?: Optimization;
  readonly diffOptions?: DiffOptions;
}

/** The element that holds them, gzipped and in base64, so that no text from a profile is ever markup. */
export const DATA_ELEMENT_ID = 'data';

const ARRAY_TYPES = { Float64Array, Int32Array };
const ALIGNMENT_BYTES = 8;

interface ArrayPointer {
  readonly arrayType: keyof typeof ARRAY_TYPES;
  readonly offset: number;
  readonly length: number;
}

const arraysStart = (textBytes: number): number => roundUp(ALIGNMENT_BYTES + textBytes, ALIGNMENT_BYTES);

export function encodePageData(data: PageData): Uint8Array {
  const arrays: { offset: number; bytes: Uint8Array }[] = [];
  let end = 0;
  const json = JSON.stringify(data, (_, value: unknown) => {
    if (!(value instanceof Float64Array || value instanceof Int32Array)) return value;
    const offset = end;
    arrays.push({ offset, bytes: new Uint8Array(value.buffer, value.byteOffset, value.byteLength) });
    end += roundUp(value.byteLength, ALIGNMENT_BYTES);
    return {
      arrayType: value instanceof Int32Array ? 'Int32Array' : 'Float64Array',
      offset,
      length: value.length,
    } satisfies ArrayPointer;
  });
  const text = new TextEncoder().encode(json);
  const encoded = new Uint8Array(arraysStart(text.length) + end);
  new DataView(encoded.buffer).setUint32(0, text.length);
  encoded.set(text, ALIGNMENT_BYTES);
  for (const { offset, bytes } of arrays) encoded.set(bytes, arraysStart(text.length) + offset);
  return encoded;
}

export function decodePageData(encoded: ArrayBuffer): PageData {
  const textBytes = new DataView(encoded).getUint32(0);
  return JSON.parse(
    new TextDecoder().decode(new Uint8Array(encoded, ALIGNMENT_BYTES, textBytes)),
    (_, value: ArrayPointer | null) =>
      value?.arrayType
        ? new ARRAY_TYPES[value.arrayType](encoded, arraysStart(textBytes) + value.offset, value.length)
        : value,
  );
}
