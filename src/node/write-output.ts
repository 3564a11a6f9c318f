import { randomUUID } from 'node:crypto';
import { access, constants, realpath, rename, rm, stat, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { InputError } from '../core/input-error.ts';
import { aboutFile } from './file-errors.ts';
import { uninterrupted } from './interrupts.ts';

const statOrNull = (path: string) => stat(path, { bigint: true }).catch(() => null);

/** Refuses a path that is no place for a file, or is one of `inputs` under any name. Call it before long work. */
export function requireWritable(path: string, inputs: readonly string[]): Promise<void> {
  return aboutFile(path, async () => {
    const existing = await statOrNull(path);
    if (existing && !existing.isFile())
      throw new InputError(existing.isDirectory() ? 'it is a folder, not a file' : 'it is not a plain file');
    for (const input of await Promise.all(inputs.map(statOrNull)))
      if (existing && input?.dev === existing.dev && input.ino === existing.ino)
        throw new InputError('it is also an input; write to another file');
    await access(dirname(existing ? await realpath(path) : path), constants.W_OK);
  });
}

/** Writes a file whole or not at all, and never over one of `inputs`. */
export async function writeOutput(path: string, content: string, inputs: readonly string[]): Promise<void> {
  await requireWritable(path, inputs);
  return aboutFile(path, async () => {
    const existing = await statOrNull(path);
    // Renaming over a link would replace the link and leave its file stale.
    const target = existing ? await realpath(path) : path;
    const temporary = join(dirname(target), `.${basename(target).slice(0, 40)}.${randomUUID()}.tmp`);
    await uninterrupted(async () => {
      try {
        await writeFile(temporary, content, { flag: 'wx', mode: existing ? Number(existing.mode) & 0o777 : undefined });
        await rename(temporary, target);
      } finally {
        await rm(temporary, { force: true });
      }
    });
  });
}
