// A file as a stream of chunks, unpacked where its content says that it is gzip or zstd. Pipes work too.
import { createReadStream, statSync } from 'node:fs';
import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { InputError } from '../core/input-error.ts';
import type { ByteSource, RandomAccess } from '../profile/readers/reader.ts';
import { packingOf, unwrapped } from '../profile/unpack.ts';
import { loadDemangler } from './demangler.ts';
import { openFile, spool } from './random-access.ts';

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

export function fileSource(path: string): ByteSource {
  const problems: string[] = [];
  const chunks = (): AsyncIterable<Uint8Array> =>
    unwrapped(createReadStream(path, { highWaterMark: CHUNK_BYTES }), problems, gunzipped);
  async function randomAccess(): Promise<RandomAccess> {
    if (!statSync(path).isFile()) throw new InputError('a SQLite export cannot be read from a pipe; save it as a file');
    const file = openFile(path);
    const head = new Uint8Array(4);
    file.read(head, 0);
    if (!packingOf(head)) return file;
    file.close();
    return spool(chunks());
  }
  return { problems, chunks, randomAccess, demangler: loadDemangler };
}
