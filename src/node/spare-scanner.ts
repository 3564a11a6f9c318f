// Starts the threads that scan large traces. The command line starts the first before it loads the rest of itself,
// since each of the two takes a tenth of a second. So this file imports nothing of ours.
import { statSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { Worker } from 'node:worker_threads';

/** For a smaller file, starting the thread takes as long as it saves. */
export const LEAST_BYTES = { plain: 40e6, packed: 2e6 };

let spare: Worker | undefined;

const newScanner = (): Worker => new Worker(new URL('./scan-worker.js', import.meta.url), { execArgv: [] });

/** A guess from the name. A wrong one costs only time. */
function seemsLarge(path: string): boolean {
  try {
    return statSync(path).size >= (/\.(gz|zst)$/.test(path) ? LEAST_BYTES.packed : LEAST_BYTES.plain);
  } catch {
    return false;
  }
}

export function startScannerFor(paths: readonly string[]): void {
  if (availableParallelism() < 2 || !paths.some(seemsLarge)) return;
  spare = newScanner().on('error', () => {
    spare = undefined;
  });
  spare.unref();
}

/** A thread that waits for its `ScanOrder`. */
export function takeScanner(): Worker {
  const worker = spare ?? newScanner();
  spare = undefined;
  worker.ref();
  return worker;
}
