// A thread that reads, unpacks and scans a large trace, and hands over where each event's values lie.
import { once } from 'node:events';
import { parentPort } from 'node:worker_threads';
import { InputError } from '../core/input-error.ts';
import { readAs } from '../profile/read-profile.ts';
import { type EventFields, MOST_SAVED_INTEGERS } from '../profile/readers/chrome/fields.ts';
import { TraceScanner } from '../profile/readers/chrome/scanner.ts';
import { fileSource } from './file-source.ts';
import type { ScanOrder, ScanReply } from './scan-thread.ts';

const BATCHES_IN_FLIGHT = 4;

const [{ file, batchesUsed }] = (await once(parentPort!, 'message')) as [ScanOrder];
const reply = (message: ScanReply): void => parentPort!.postMessage(message);

/** These buffers are reused in rotation, since allocating one for each batch would take longer than the scan. */
const ring: SharedArrayBuffer[] = [];
let places = new Int32Array(2 ** 16);
let placeCount = 0;
let batchesSent = 0;
let share = 0;

function save(fields: EventFields): void {
  if (placeCount + MOST_SAVED_INTEGERS > places.length) {
    const grown = new Int32Array(2 * places.length);
    grown.set(places);
    places = grown;
  }
  placeCount = fields.save(places, placeCount);
}

function send(scanned: Uint8Array): void {
  Atomics.wait(batchesUsed, 0, batchesSent - BATCHES_IN_FLIGHT);
  const [slot, placeBytes] = [batchesSent++ % BATCHES_IN_FLIGHT, placeCount * places.BYTES_PER_ELEMENT];
  if ((ring[slot]?.byteLength ?? -1) < placeBytes + scanned.length)
    ring[slot] = new SharedArrayBuffer(2 * (placeBytes + scanned.length));
  const batch = {
    places: new Int32Array(ring[slot]!, 0, placeCount),
    bytes: new Uint8Array(ring[slot]!, placeBytes, scanned.length),
    share,
  };
  batch.places.set(places.subarray(0, placeCount));
  // `set` copies into shared memory word by word, which takes three times as long.
  Buffer.from(ring[slot]!, placeBytes, scanned.length).fill(scanned);
  placeCount = 0;
  reply(batch);
}

try {
  const scanner = new TraceScanner(save, send);
  const source = await fileSource(file, (read) => {
    share = read;
  });
  const reader = {
    push: (chunk: Uint8Array) => scanner.push(chunk),
    finish: () => ({ summary: scanner.finish(), warnings: [] }),
  };
  reply(await readAs(source, [{ accepts: () => true, createReader: () => reader }]));
} catch (error) {
  if (!(error instanceof InputError)) throw error;
  reply({ refusal: error.message });
}
