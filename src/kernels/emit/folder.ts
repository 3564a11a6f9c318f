// Writes kernels, and the Python package that hands them to PyTorch, into a folder. A folder can take more kernels later.
import { readFileSync } from 'node:fs';
import { mkdir, readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { InputError } from '../../core/input-error.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { aboutFile } from '../../node/file-errors.ts';
import { writeOutput } from '../../node/write-output.ts';
import { cudaFile, PLAN_MARK } from './cuda-file.ts';
import type { ChosenKernel } from './row-ranges.ts';

// The build puts the decode loop's compiler.py and driver.py beside the others.
// biome-ignore format: a list
const PYTHON_FILES = ['__init__.py', 'kernels.py', 'compiler.py', 'driver.py', 'launcher.py', 'ops.py', 'direct.py', 'mlps.py', 'check.py'];

async function mayHoldEdits(path: string, text: string): Promise<boolean> {
  // A checkout on Windows may have changed the line ends.
  const there = (await readFile(path, 'utf8').catch(() => text)).replaceAll('\r\n', '\n');
  return there !== text;
}

/** Today's Python cannot launch a kernel whose file lists no launches, so it must not replace the Python that can. */
async function requireReadableKernels(folder: string): Promise<void> {
  for (const name of await readdir(folder).catch(() => [])) {
    const text = name.endsWith('.cu') ? await readFile(join(folder, name), 'utf8') : '';
    if (/^.?\/\/ warpsight: /.test(text) && !text.includes(PLAN_MARK))
      throw new InputError(`${folder} is from an earlier release, and works as it is; emit into a new folder`);
  }
}

/** Returns the files' names. A file that is there and differs may hold the user's edits, so it needs `force`. */
export async function emitFolder(
  folder: string,
  gpu: Gpu,
  kernels: readonly ChosenKernel[],
  force: boolean,
): Promise<string[]> {
  const files = [
    ...kernels.map((kernel) => cudaFile(gpu, kernel)),
    ...PYTHON_FILES.map((name) => ({ name, text: readFileSync(new URL(`./python/${name}`, import.meta.url), 'utf8') })),
  ];
  await requireReadableKernels(folder);
  for (const { name, text } of force ? [] : files)
    if (await mayHoldEdits(join(folder, name), text))
      throw new InputError(
        `${join(folder, name)} exists and differs; choose another folder, or pass --force to replace it`,
      );
  await aboutFile(folder, () => mkdir(folder, { recursive: true }));
  for (const { name, text } of files) await writeOutput(join(folder, name), text, []);
  return files.map(({ name }) => name);
}
