// The files that some paths stand for, in an order that does not depend on the file system or the locale.
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { InputError } from '../core/input-error.ts';
import { aboutFile } from './file-errors.ts';

const MOST_FILES = 100_000;
/** JAX's traces lie at plugins/profile/DATE/. */
const MOST_DEPTH = 4;

/** Hidden files, and the pages and Markdown that an earlier run wrote there. */
const NEVER_A_PROFILE = /^\.|\.(html|md)$/;

const sortKey = (path: string): string => path.replace(/\d+/g, (number) => number.padStart(20, '0'));
export const byName = (a: string, b: string): number =>
  Number(sortKey(a) > sortKey(b)) - Number(sortKey(a) < sortKey(b));

async function collect(folder: string, depth: number, files: string[]): Promise<void> {
  for (const name of (await readdir(folder)).filter((each) => !NEVER_A_PROFILE.test(each)).sort(byName)) {
    const path = join(folder, name);
    const found = await stat(path).catch(() => null);
    // A broken link is kept, so that its rank is missed aloud.
    if (!found || found.isFile()) files.push(path);
    else if (found.isDirectory() && depth < MOST_DEPTH) await collect(path, depth + 1, files);
    if (files.length > MOST_FILES) throw new InputError(`it holds over ${MOST_FILES} files`);
  }
}

export async function filesOf(paths: readonly string[]): Promise<string[]> {
  if (paths.length === 0) throw new InputError('no file was given');
  const files: string[] = [];
  for (const path of paths)
    await aboutFile(path, async () => {
      if (!(await stat(path)).isDirectory()) return void files.push(path);
      const earlier = files.length;
      await collect(path, 1, files);
      if (files.length === earlier) throw new InputError('the folder holds no files');
    });
  return files;
}
