// A dropped file as a stream of chunks, unpacked where its content says so.
import sqliteWasm from '@sqlite.org/sqlite-wasm/sqlite3.wasm';
import * as demanglerGlue from 'gecko-profiler-demangle/index_bg.js';
import demanglerWasm from 'gecko-profiler-demangle/index_bg.wasm';
import { getOrCreate } from '../../core/collections.ts';
import { type Demangler, linkDemangler } from '../../profile/demangler.ts';
import type { ByteSource, RandomAccess } from '../../profile/readers/reader.ts';
import { packingOf, unwrapped } from '../../profile/unpack.ts';

const CHUNK_BYTES = 2 ** 20;
/** A stream that fails drops what it had unpacked of its last piece, so pieces are small. */
const GZIP_PIECE_BYTES = 16 * 1024;
/** A read of a blob costs far more than SQLite's 4 KiB pages do, so pages are fetched in runs. */
const RUN_BYTES = 2 ** 20;
const MOST_RUNS = 64;

// Otherwise SQLite looks for the browser's storage, and logs that a file has none.
Object.assign(globalThis, {
  sqlite3ApiConfig: {
    disable: { vfs: { kvvfs: true, opfs: true, 'opfs-vfs': true, 'opfs-sahpool': true, 'opfs-wl': true } },
  },
});

async function* gunzipped(compressed: AsyncIterable<Uint8Array>, problems: string[]): AsyncIterable<Uint8Array> {
  const { readable, writable } = new DecompressionStream('gzip');
  const [reader, writer] = [readable.getReader(), writable.getWriter()];
  async function feed(): Promise<void> {
    for await (const chunk of compressed)
      for (let start = 0; start < chunk.length; start += GZIP_PIECE_BYTES)
        await writer.write(chunk.slice(start, start + GZIP_PIECE_BYTES));
    await writer.close();
  }
  feed().catch((error) => writer.abort(error).catch(() => {}));
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    problems.push('its gzip stream is cut short, damaged or in several parts');
  }
}

function seekIn(blob: Blob): RandomAccess {
  const runs = new Map<number, Uint8Array>();
  const runAt = (start: number): Uint8Array =>
    getOrCreate(
      runs,
      start,
      () => new Uint8Array(new FileReaderSync().readAsArrayBuffer(blob.slice(start, start + RUN_BYTES))),
    );
  return {
    sizeBytes: blob.size,
    read(into, offset) {
      if (runs.size > MOST_RUNS) runs.clear();
      let done = 0;
      while (done < into.length && offset + done < blob.size) {
        const within = (offset + done) % RUN_BYTES;
        const part = runAt(offset + done - within).subarray(within, within + into.length - done);
        into.set(part, done);
        done += part.length;
      }
      return done;
    },
    close: () => runs.clear(),
  };
}

let linking: Promise<Demangler> | undefined;

/** The glue remembers one instance's memory, so there may be no second. */
function demangler(): Promise<Demangler> {
  linking ??= linkDemangler(demanglerGlue, demanglerWasm);
  return linking;
}

export const bytesOf = async (blob: Blob): Promise<Uint8Array> => new Uint8Array(await blob.arrayBuffer());

export function blobSource(blob: Blob, onRead: (bytes: number) => void): ByteSource {
  const problems: string[] = [];
  async function* stored(): AsyncIterable<Uint8Array> {
    for (let start = 0; start < blob.size; start += CHUNK_BYTES) {
      onRead(start);
      yield await bytesOf(blob.slice(start, start + CHUNK_BYTES));
    }
  }
  const chunks = (): AsyncIterable<Uint8Array> => unwrapped(stored(), problems, gunzipped);
  async function randomAccess(): Promise<RandomAccess> {
    if (!packingOf(await bytesOf(blob.slice(0, 4)))) return seekIn(blob);
    const parts: Uint8Array<ArrayBuffer>[] = [];
    for await (const chunk of chunks()) parts.push(chunk.slice());
    return seekIn(new Blob(parts));
  }
  return { problems, chunks, randomAccess, sqliteWasm, demangler };
}
