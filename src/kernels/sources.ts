// The .cu files, which ship beside the built code, and how they are compiled.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { compileCubin, compilerVersion } from '../cuda/nvrtc.ts';
import { cachedBytes } from '../node/cache.ts';

export const SOURCE_FOLDER = fileURLToPath(new URL('./cu', import.meta.url));

export interface KernelSource {
  readonly fileName: string;
  /** The kernel's compile-time parameters. */
  readonly defines: Readonly<Record<string, number | string>>;
}

export const readSource = (fileName: string): string => readFileSync(join(SOURCE_FOLDER, fileName), 'utf8');

/** wgmma exists only in Hopper's own target, sm_90a. */
export const targetFor = (computeCapability: string): string =>
  `sm_${computeCapability.replace('.', '')}${computeCapability === '9.0' ? 'a' : ''}`;

export const compilerFlags = ({ defines }: KernelSource): string[] => [
  '-std=c++17',
  ...Object.entries(defines).map(([name, value]) => `-D${name}=${value}`),
];

/** Machine code, from the disk cache where the same sources, flags and compiler have made it before. */
export function compile(kernel: KernelSource, computeCapability: string): Uint8Array {
  const source = readSource(kernel.fileName);
  const headers = source.includes('#include') ? readdirSync(SOURCE_FOLDER).filter((name) => name.endsWith('.cuh')) : [];
  const compilation = {
    fileName: kernel.fileName,
    source,
    headers: Object.fromEntries(headers.map((name) => [name, readSource(name)])),
    flags: [`-arch=${targetFor(computeCapability)}`, ...compilerFlags(kernel)],
  };
  return cachedBytes('kernels', JSON.stringify([compilerVersion(), compilation]), () => compileCubin(compilation));
}
