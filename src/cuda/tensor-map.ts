// Descriptors for Hopper's tensor memory accelerator (TMA).
import { driver } from './driver.ts';
import { addressOf } from './library.ts';

const MAP_BYTES = 128;
const UNSIGNED_TYPE_BY_BYTES: Readonly<Record<number, number>> = { 1: 0, 2: 1, 4: 2 };
const SWIZZLE_128_BYTES = 3;
const L2_PROMOTION_256_BYTES = 3;

export interface TiledMatrix {
  readonly address: bigint;
  readonly elementBytes: number;
  readonly rows: number;
  readonly columns: number;
  /** A box is this many rows of 128 bytes. Loads beyond the matrix give zeros, and stores are clipped. */
  readonly boxRows: number;
}

export function encodeTensorMap({ address, elementBytes, rows, columns, boxRows }: TiledMatrix): Uint8Array {
  const room = Buffer.alloc(2 * MAP_BYTES);
  const padding = Number(-addressOf(room) & BigInt(MAP_BYTES - 1));
  const map = room.subarray(padding, padding + MAP_BYTES);
  const sizes = BigUint64Array.from([columns, rows], BigInt);
  const strideBytes = BigUint64Array.from([columns * elementBytes], BigInt);
  const box = Uint32Array.of(128 / elementBytes, boxRows);
  const type = UNSIGNED_TYPE_BY_BYTES[elementBytes]!;
  driver(
    'cuTensorMapEncodeTiled',
    map,
    type,
    2,
    address,
    sizes,
    strideBytes,
    box,
    Uint32Array.of(1, 1),
    0,
    SWIZZLE_128_BYTES,
    L2_PROMOTION_256_BYTES,
    0,
  );
  return map;
}
