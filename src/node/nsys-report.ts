// Converts a .nsys-rep, where `nsys` is installed.
import { spawnSync } from 'node:child_process';
import { existsSync, openSync, statSync } from 'node:fs';
import { resolve } from 'node:path';
import { InputError } from '../core/input-error.ts';
import { isNsysReport, NSYS_MAGIC_BYTES, nsysAdvice } from '../profile/readers/nsys/report-file.ts';
import type { RandomAccess } from '../profile/readers/reader.ts';
import { uninterrupted } from './interrupts.ts';
import { headOf, namelessFile, seekIn } from './random-access.ts';

export const needsExport = (path: string): boolean =>
  statSync(path).isFile() && isNsysReport(headOf(path, NSYS_MAGIC_BYTES));

export function exportedAsSqlite(path: string): Promise<RandomAccess> {
  const convert = (exported: string): number => {
    const { error, status } = spawnSync('nsys', ['export', '--type', 'sqlite', '--output', exported, resolve(path)], {
      stdio: 'ignore',
    });
    if (status === 0 && existsSync(exported)) return openSync(exported, 'r');
    throw new InputError(nsysAdvice(path, error ? 'nsys is not on the PATH' : 'the nsys here could not export it'));
  };
  return uninterrupted(() => seekIn(namelessFile(convert)));
}
