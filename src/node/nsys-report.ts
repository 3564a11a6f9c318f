// Converts a .nsys-rep, where `nsys` is installed.
import { spawnSync } from 'node:child_process';
import { existsSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { InputError } from '../core/input-error.ts';
import { isNsysReport, NSYS_MAGIC_BYTES, nsysAdvice } from '../profile/readers/nsys/report-file.ts';
import { openFile, temporaryFolder } from './random-access.ts';

function needsExport(path: string): boolean {
  if (!statSync(path).isFile()) return false;
  const head = Buffer.alloc(NSYS_MAGIC_BYTES);
  const file = openFile(path);
  file.read(head, 0);
  file.close();
  return isNsysReport(head);
}

/** Calls `use` with the path itself, or with that of a temporary export where it is a .nsys-rep. */
export async function withReadablePath<Result>(path: string, use: (path: string) => Promise<Result>): Promise<Result> {
  if (!needsExport(path)) return use(path);
  const folder = temporaryFolder();
  try {
    const exported = join(folder.path, 'export.sqlite');
    const { error, status } = spawnSync('nsys', ['export', '--type', 'sqlite', '--output', exported, resolve(path)], {
      stdio: 'ignore',
    });
    if (status === 0 && existsSync(exported)) return await use(exported);
    const cause = error ? 'nsys is not on the PATH' : 'the nsys here could not export it';
    throw new InputError(nsysAdvice(path, cause));
  } finally {
    folder.remove();
  }
}
