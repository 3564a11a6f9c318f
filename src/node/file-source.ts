// A file as a stream of chunks, gunzipped where its content says so. Pipes work too: nothing seeks.
import { createReadStream } from 'node:fs';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import type { ByteSource } from '../profile/readers/reader.ts';

// zlib is 2.5 times faster with chunks of this size than with its default.
const CHUNK_BYTES = 2 ** 20;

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
  const isGzip = layers > 0 && first.value[0] === 0x1f && first.value[1] === 0x8b;
  yield* isGzip ? unwrapped(gunzipped(whole(), problems), problems, layers - 1) : whole();
}

export function fileSource(path: string): ByteSource {
  const problems: string[] = [];
  return { problems, chunks: () => unwrapped(createReadStream(path, { highWaterMark: CHUNK_BYTES }), problems, 2) };
}
