// For a large trace, another thread finds where each event lies while this one stores the events. The two take about
// equally long.
import { availableParallelism } from 'node:os';
import { isMainThread } from 'node:worker_threads';
import { InputError } from '../core/input-error.ts';
import { EventFields } from '../profile/readers/chrome/fields.ts';
import type { ByteSource, Scanned } from '../profile/readers/reader.ts';
import { packingOf } from '../profile/unpack.ts';
import { LEAST_BYTES, takeScanner } from './spare-scanner.ts';
import { headOf, type StoredFile, sizeOf } from './stored-file.ts';

export interface ScanOrder {
  readonly file: StoredFile;
  /** One shared counter, which holds the scanner back while the batches that it sent are in use. */
  readonly batchesUsed: Int32Array;
}

export type ScanReply =
  | { readonly bytes: Uint8Array; readonly places: Int32Array; readonly share: number }
  | Scanned
  | { readonly refusal: string };

/** Undefined where a thread would not pay. Ranks already have one each. */
export function threadedScan(file: StoredFile, onShare?: (share: number) => void): ByteSource['scanTrace'] {
  const size = sizeOf(file) ?? 0;
  if (!isMainThread || availableParallelism() < 2 || size < LEAST_BYTES.packed) return undefined;
  if (size < LEAST_BYTES.plain && !packingOf(headOf(file, 4))) return undefined;
  return (onEvent) => {
    const order: ScanOrder = { file, batchesUsed: new Int32Array(new SharedArrayBuffer(4)) };
    const worker = takeScanner();
    worker.postMessage(order);
    const fields = new EventFields();
    return new Promise<Scanned>((resolve, reject) => {
      function receive(reply: ScanReply): void {
        if ('refusal' in reply) throw new InputError(reply.refusal);
        if ('summary' in reply) resolve(reply);
        else {
          for (let at = 0; at < reply.places.length; onEvent(fields))
            at = fields.restore(reply.bytes, reply.places, at);
          Atomics.add(order.batchesUsed, 0, 1);
          Atomics.notify(order.batchesUsed, 0);
          onShare?.(reply.share);
        }
      }
      worker.on('error', reject).on('message', (reply: ScanReply) => {
        try {
          receive(reply);
        } catch (error) {
          reject(error);
        }
      });
    }).finally(() => void worker.removeAllListeners('message').terminate());
  };
}
