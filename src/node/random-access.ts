// Seeking in a file. A compressed one is first unpacked into a temporary file.
import { closeSync, createWriteStream, fstatSync, mkdtempSync, openSync, readSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import type { RandomAccess } from '../profile/readers/reader.ts';

export function openFile(path: string, afterClose: () => void = () => {}): RandomAccess {
  const descriptor = openSync(path, 'r');
  return {
    sizeBytes: fstatSync(descriptor).size,
    read: (into, offset) => readSync(descriptor, into, 0, into.length, offset),
    close() {
      closeSync(descriptor);
      afterClose();
    },
  };
}

export function temporaryFolder(): { path: string; remove(): void } {
  const path = mkdtempSync(join(tmpdir(), 'warpsight-'));
  return { path, remove: () => rmSync(path, { recursive: true, force: true }) };
}

export async function spool(chunks: AsyncIterable<Uint8Array>): Promise<RandomAccess> {
  const folder = temporaryFolder();
  try {
    await pipeline(chunks, createWriteStream(join(folder.path, 'unpacked')));
    return openFile(join(folder.path, 'unpacked'), folder.remove);
  } catch (error) {
    folder.remove();
    throw error;
  }
}
