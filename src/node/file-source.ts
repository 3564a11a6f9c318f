// A file as a stream of chunks, unpacked where its content says that it is gzip or zstd. Pipes work too.
import { createReadStream, statSync } from 'node:fs';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { InputError } from '../core/input-error.ts';
import type { ByteSource, RandomAccess } from '../profile/readers/reader.ts';
import { loadDemangler } from './demangler.ts';
import { openFile, spool } from './random-access.ts';

// zlib is 2.5 times faster with chunks of this size than with its default.
const CHUNK_BYTES = 2 ** 20;
const ZSTD_PIECE_BYTES = 16 * 1024;

async function* gunzipped(compressed: AsyncIterable<Uint8Array>, problems: string[]): AsyncIterable<Uint8Array> {
  const gunzip = createGunzip({ chunkSize: CHUNK_BYTES });
  pipeline(Readable.from(compressed, { highWaterMark: 1 }), gunzip, () => {});
  try {
    yield* gunzip;
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    if (!code?.startsWith('Z_')) throw error;
    problems.push(code === 'Z_BUF_ERROR' ? 'its gzip stream is cut short' : `its gzip stream is damaged (${message})`);
    // A destroyed stream keeps what it had inflated but not yet handed over.
    for (let rest = gunzip.read(); rest; rest = gunzip.read()) yield rest;
  }
}

/** A .ncu-repz is a report in zstd. */
async function* unzstd(compressed: AsyncIterable<Uint8Array>, problems: string[]): AsyncIterable<Uint8Array> {
  const { Decompress } = await import('fzstd');
  const ready: Uint8Array[] = [];
  const decompress = new Decompress((chunk) => ready.push(chunk.slice()));
  const push = (chunk: Uint8Array, isLast: boolean): boolean => {
    try {
      decompress.push(chunk, isLast);
      return true;
    } catch (error) {
      problems.push(`its zstd stream is damaged or cut short (${(error as Error).message})`);
      return false;
    }
  };
  // Small pieces bound what one of them can unpack to.
  for await (const chunk of compressed)
    for (let start = 0; start < chunk.length; start += ZSTD_PIECE_BYTES) {
      const isSound = push(chunk.subarray(start, start + ZSTD_PIECE_BYTES), false);
      yield* ready.splice(0);
      if (!isSound) return;
    }
  push(new Uint8Array(0), true);
  yield* ready;
}

function unpackerFor(head: Uint8Array): typeof gunzipped | null {
  const magic = Buffer.from(head.subarray(0, 4)).toString('hex');
  return magic.startsWith('1f8b') ? gunzipped : magic === '28b52ffd' ? unzstd : null;
}

/** Gzip inside gzip is what a download or a second `gzip` makes of a trace that was already compressed. */
async function* unwrapped(
  bytes: AsyncIterable<Uint8Array>,
  problems: string[],
  layers: number,
): AsyncIterable<Uint8Array> {
  const iterator = bytes[Symbol.asyncIterator]();
  const first = await iterator.next();
  if (first.done) return;
  async function* whole(): AsyncIterable<Uint8Array> {
    yield first.value;
    yield* { [Symbol.asyncIterator]: () => iterator };
  }
  const unpack = layers > 0 ? unpackerFor(first.value) : null;
  yield* unpack ? unwrapped(unpack(whole(), problems), problems, layers - 1) : whole();
}

export function fileSource(path: string): ByteSource {
  const problems: string[] = [];
  const chunks = (): AsyncIterable<Uint8Array> =>
    unwrapped(createReadStream(path, { highWaterMark: CHUNK_BYTES }), problems, 2);
  async function randomAccess(): Promise<RandomAccess> {
    if (!statSync(path).isFile()) throw new InputError('a SQLite export cannot be read from a pipe; save it as a file');
    const file = openFile(path);
    const head = new Uint8Array(4);
    file.read(head, 0);
    if (!unpackerFor(head)) return file;
    file.close();
    return spool(chunks());
  }
  return { problems, chunks, randomAccess, demangler: loadDemangler };
}
