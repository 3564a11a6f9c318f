// The .cu files, which ship beside the built code, and how they are compiled.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { compileCubin } from '../cuda/nvrtc.ts';

export const SOURCE_FOLDER = fileURLToPath(new URL('./cu', import.meta.url));

export interface KernelSource {
  readonly fileName: string;
  /** The kernel's compile-time parameters. */
  readonly defines: Readonly<Record<string, number>>;
}

/** wgmma exists only in Hopper's own target, sm_90a. */
export const targetFor = (computeCapability: string): string =>
  `sm_${computeCapability.replace('.', '')}${computeCapability === '9.0' ? 'a' : ''}`;

export const compilerFlags = ({ defines }: KernelSource): string[] => [
  '-std=c++17',
  ...Object.entries(defines).map(([name, value]) => `-D${name}=${value}`),
];

export function compile(kernel: KernelSource, computeCapability: string): Uint8Array {
  const read = (name: string): string => readFileSync(join(SOURCE_FOLDER, name), 'utf8');
  const headers = readdirSync(SOURCE_FOLDER).filter((name) => name.endsWith('.cuh'));
  return compileCubin({
    fileName: kernel.fileName,
    source: read(kernel.fileName),
    headers: Object.fromEntries(headers.map((name) => [name, read(name)])),
    flags: [`-arch=${targetFor(computeCapability)}`, ...compilerFlags(kernel)],
  });
}
