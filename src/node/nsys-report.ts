// A .nsys-rep has no public format. Only `nsys` itself can turn it into SQLite.
import { spawnSync } from 'node:child_process';
import { existsSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { InputError } from '../core/input-error.ts';
import { openFile, temporaryFolder } from './random-access.ts';

const MAGIC = 'NVIDIA Tegra Profiler Report';

const shellQuoted = (text: string): string => (/^[\w./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function isNsysReport(path: string): boolean {
  if (!statSync(path).isFile()) return false;
  const head = Buffer.alloc(MAGIC.length);
  const file = openFile(path);
  file.read(head, 0);
  file.close();
  return head.toString('latin1') === MAGIC;
}

/** Calls `use` with the path itself, or with that of a temporary export where it is a .nsys-rep. */
export async function withReadablePath<Result>(path: string, use: (path: string) => Promise<Result>): Promise<Result> {
  if (!isNsysReport(path)) return use(path);
  const folder = temporaryFolder();
  try {
    const exported = join(folder.path, 'export.sqlite');
    const { error, status } = spawnSync('nsys', ['export', '--type', 'sqlite', '--output', exported, resolve(path)], {
      stdio: 'ignore',
    });
    if (status === 0 && existsSync(exported)) return await use(exported);
    const cause = error ? 'nsys is not on the PATH' : 'the nsys here could not export it';
    const argument = shellQuoted(path.startsWith('-') ? `./${path}` : path);
    throw new InputError(
      `it is an Nsight Systems report, and ${cause}. Run \`nsys export --type sqlite ${argument}\` and pass the .sqlite file`,
    );
  } finally {
    folder.remove();
  }
}
