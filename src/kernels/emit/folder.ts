// Writes kernels, and the Python package that hands them to PyTorch, into a folder. A folder can take more kernels later.
import { readFileSync } from 'node:fs';
import { mkdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { InputError } from '../../core/input-error.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import type { KernelConfig } from '../../model/gemm/own/configs.ts';
import type { Matmul } from '../../model/gemm/own/matmul.ts';
import { aboutFile } from '../../node/file-errors.ts';
import { writeOutput } from '../../node/write-output.ts';
import { cudaFile } from './cuda-file.ts';

const PYTHON_FILES = ['__init__.py', 'kernels.py', 'check.py'];

export interface ChosenKernel {
  readonly matmul: Matmul;
  readonly config: KernelConfig;
}

/** Returns the files' names. A file that is there and differs may hold the user's edits, so it needs `force`. */
export async function emitFolder(
  folder: string,
  gpu: Gpu,
  kernels: readonly ChosenKernel[],
  force: boolean,
): Promise<string[]> {
  const files = [
    ...kernels.map(({ matmul, config }) => cudaFile(gpu, matmul, config)),
    ...PYTHON_FILES.map((name) => ({ name, text: readFileSync(new URL(`./python/${name}`, import.meta.url), 'utf8') })),
  ];
  for (const { name, text } of force ? [] : files)
    if ((await readFile(join(folder, name), 'utf8').catch(() => text)) !== text)
      throw new InputError(
        `${join(folder, name)} exists and differs; choose another folder, or pass --force to replace it`,
      );
  await aboutFile(folder, () => mkdir(folder, { recursive: true }));
  for (const { name, text } of files) await writeOutput(join(folder, name), text, []);
  return files.map(({ name }) => name);
}
