// Finds NVIDIA's shared libraries and binds their functions. koffi is optional, so it is loaded only here.
import { existsSync, readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import { delimiter, dirname, join } from 'node:path';
import type * as Koffi from 'koffi';
import { InputError } from '../core/input-error.ts';

/** There is no usable GPU, driver or library, or the GPU refused a request. */
export class GpuError extends InputError {}

/** There is no GPU at all, as opposed to one that cannot be used. */
export class NoGpuError extends GpuError {}

/** Handles and device addresses are bigints; host memory is a typed array. */
export type NativeArgument = number | bigint | string | readonly string[] | ArrayBufferView | null;
type NativeFunction = (...args: NativeArgument[]) => number | string;

function koffi(): typeof Koffi {
  try {
    return createRequire(import.meta.url)('koffi');
  } catch {
    throw new NoGpuError('GPU commands need the optional package koffi: run `npm install koffi`');
  }
}

const subfolders = (folder: string, pattern: RegExp): string[] =>
  existsSync(folder)
    ? readdirSync(folder)
        .filter((name) => pattern.test(name))
        .map((name) => join(folder, name))
    : [];

/** Many machines have these libraries only inside a Python environment, where PyTorch put them. */
function searchFolders(): string[] {
  const { CUDA_HOME, CUDA_PATH, VIRTUAL_ENV, CONDA_PREFIX, PATH = '' } = process.env;
  const prefixes = [
    CUDA_HOME,
    CUDA_PATH,
    VIRTUAL_ENV,
    CONDA_PREFIX,
    '/usr/local/cuda',
    ...PATH.split(delimiter).map(dirname),
  ];
  return [...new Set(prefixes)].flatMap((prefix) => {
    if (!prefix) return [];
    const wheels = subfolders(join(prefix, 'lib'), /^python3/).flatMap((python) =>
      subfolders(join(python, 'site-packages', 'nvidia'), /^(cu\d+|cublas|cuda_nvrtc)$/),
    );
    return [
      join(prefix, 'lib64'),
      join(prefix, 'lib'),
      join(prefix, 'bin'),
      ...wheels.map((wheel) => join(wheel, 'lib')),
    ];
  });
}

const C_TYPES: Readonly<Record<string, string>> = {
  i: 'int',
  u: 'unsigned int',
  h: 'uint64_t',
  p: 'void *',
  s: 'const char *',
  S: 'const char **',
};

export class NativeLibrary<Name extends string> {
  private readonly functions = new Map<Name, NativeFunction>();
  private readonly library: ReturnType<typeof Koffi.load>;

  /** A signature is one letter of C_TYPES for each parameter, then `>` and the result's where it is not an int. */
  constructor(
    fileNames: readonly string[],
    private readonly signatures: Readonly<Record<Name, string>>,
    whenMissing: GpuError,
  ) {
    const { load } = koffi();
    const candidates = fileNames.flatMap((name) => [
      name,
      ...searchFolders()
        .map((folder) => join(folder, name))
        .filter(existsSync),
    ]);
    for (const path of candidates) {
      try {
        this.library = load(path);
        return;
      } catch {
        // Try the next place.
      }
    }
    throw whenMissing;
  }

  call(name: Name, ...args: NativeArgument[]): number | string {
    if (!this.functions.has(name)) {
      const [parameters = '', result = 'i'] = this.signatures[name].split('>');
      try {
        this.functions.set(
          name,
          this.library.func(
            name,
            C_TYPES[result]!,
            [...parameters].map((letter) => C_TYPES[letter]!),
          ),
        );
      } catch {
        throw new GpuError(
          `${name} is missing: the NVIDIA driver or CUDA library is too old; CUDA 12.0 or later is needed`,
        );
      }
    }
    return this.functions.get(name)!(...args);
  }
}

export const addressOf = (buffer: Buffer): bigint => BigInt(koffi().address(buffer));

/** The handle that `fill` writes through a pointer. */
export function outHandle(fill: (out: BigUint64Array) => void): bigint {
  const out = new BigUint64Array(1);
  fill(out);
  return out[0]!;
}

export function outInteger(fill: (out: Int32Array) => void): number {
  const out = new Int32Array(1);
  fill(out);
  return out[0]!;
}

export const cString = (bytes: Buffer): string => bytes.toString('utf8').split('\0')[0]!;
