// What warpsight keeps on disk between runs. Every file is written by rename, so processes may share the folder.
import { createHash, randomUUID } from 'node:crypto';
import { mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, join } from 'node:path';

const DIGEST_BYTES = 32;
const digestOf = (data: string | Uint8Array): Buffer => createHash('sha256').update(data).digest();

export function cachePath(section: string, key: string, extension: string): string {
  const { WARPSIGHT_CACHE, XDG_CACHE_HOME } = process.env;
  const folder = WARPSIGHT_CACHE || join(XDG_CACHE_HOME || join(homedir(), '.cache'), 'warpsight');
  return join(folder, section, `${digestOf(key).toString('hex').slice(0, 32)}.${extension}`);
}

export function readCacheFile(path: string): Buffer | null {
  try {
    return readFileSync(path);
  } catch {
    return null;
  }
}

/** Returns whether it could be written. */
export function writeCacheFile(path: string, content: string | Uint8Array): boolean {
  const temporary = `${path}.${randomUUID()}.tmp`;
  try {
    mkdirSync(dirname(path), { recursive: true });
    try {
      writeFileSync(temporary, content);
      renameSync(temporary, path);
    } finally {
      rmSync(temporary, { force: true });
    }
    return true;
  } catch {
    return false;
  }
}

/** A file that is damaged is made again, and a folder that cannot be written only costs time. */
export function cachedBytes(section: string, key: string, make: () => Uint8Array): Uint8Array {
  const path = cachePath(section, key, 'bin');
  const stored = readCacheFile(path);
  if (stored?.subarray(0, DIGEST_BYTES).equals(digestOf(stored.subarray(DIGEST_BYTES))))
    return stored.subarray(DIGEST_BYTES);
  const bytes = make();
  writeCacheFile(path, Buffer.concat([digestOf(bytes), bytes]));
  return bytes;
}
