// Results are made in a hidden folder inside --out, and moved into place only when the command has succeeded.
import { existsSync } from 'node:fs';
import { lstat, mkdir, readdir, rename, rmdir } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { InputError } from '../../core/input-error.ts';
import { aboutFile } from '../../node/file-errors.ts';
import { Janitor, ownedFolder, sweep } from './scratch.ts';

const PARTIAL = '.warpsight-partial-';

export interface ResultsFolder {
  readonly out: string;
  readonly force: boolean;
  /** Whether a name in the folder is that of one of the command's results. */
  readonly isOutput: (name: string) => boolean;
}

export async function unusedFolder(): Promise<string> {
  for (let number = 1; ; number++) {
    const folder = `warpsight-${number}`;
    await sweep(folder, PARTIAL);
    if (!existsSync(folder)) return folder;
  }
}

async function requireRoom({ out, force, isOutput }: ResultsFolder): Promise<string[]> {
  const earlier = (await readdir(out)).filter(isOutput);
  if (earlier.length > 0 && !force)
    throw new InputError(`${out} already holds ${earlier[0]}; name another folder, or replace it with --force`);
  return earlier;
}

async function publish(staging: string, results: ResultsFolder): Promise<void> {
  const { out } = results;
  const [names, earlier] = [await readdir(staging), await requireRoom(results)];
  const replaced = join(staging, '.replaced');
  await mkdir(replaced);
  const setAside = (name: string) => rename(join(out, name), join(replaced, name));
  for (const name of names) {
    // One rename replaces a file, but not a folder.
    if (earlier.includes(name) && !(await lstat(join(out, name))).isFile()) await setAside(name);
    await rename(join(staging, name), join(out, name));
  }
  for (const name of earlier) if (!names.includes(name)) await setAside(name);
}

export async function withResults<Result>(
  results: ResultsFolder,
  work: (staging: string) => Promise<Result>,
): Promise<Result> {
  const { out } = results;
  const made = await aboutFile(out, () => mkdir(out, { recursive: true }));
  let janitor: Janitor | undefined;
  try {
    await requireRoom(results);
    const staging = await aboutFile(out, () => ownedFolder(out, PARTIAL));
    janitor = new Janitor([resolve(staging)], made && resolve(out));
    const result = await work(staging);
    await aboutFile(out, () => publish(staging, results));
    return result;
  } finally {
    await janitor?.dismiss();
    // This fails where there are results.
    if (made) await rmdir(out).catch(() => {});
  }
}
