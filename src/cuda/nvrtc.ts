// Compiles CUDA C++ to machine code in this process.
import { cString, GpuError, type NativeArgument, NativeLibrary, outHandle } from './library.ts';

const SIGNATURES = {
  nvrtcGetErrorString: 'i>s',
  nvrtcVersion: 'pp',
  nvrtcGetNumSupportedArchs: 'p',
  nvrtcGetSupportedArchs: 'p',
  nvrtcCreateProgram: 'pssiSS',
  nvrtcDestroyProgram: 'p',
  nvrtcCompileProgram: 'hiS',
  nvrtcGetProgramLogSize: 'hp',
  nvrtcGetProgramLog: 'hp',
  nvrtcGetCUBINSize: 'hp',
  nvrtcGetCUBIN: 'hp',
};
type Name = keyof typeof SIGNATURES;

let library: NativeLibrary<Name> | undefined;

function loaded(): NativeLibrary<Name> {
  library ??= new NativeLibrary(
    ['libnvrtc.so.13', 'libnvrtc.so.12', 'nvrtc64_130_0.dll', 'nvrtc64_120_0.dll'],
    SIGNATURES,
    new GpuError(
      'NVRTC (libnvrtc, CUDA 12 or 13) was not found: set CUDA_HOME, or activate a Python environment that has PyTorch',
    ),
    /^libnvrtc-builtins\.so\.\d+\.\d+$/,
  );
  return library;
}

function nvrtc(name: Name, ...args: NativeArgument[]): void {
  const status = loaded().call(name, ...args);
  if (status !== 0) throw new GpuError(`${name} failed: ${loaded().call('nvrtcGetErrorString', status)}`);
}

function output(program: bigint, what: 'ProgramLog' | 'CUBIN'): Buffer {
  const bytes = Buffer.alloc(Number(outHandle((out) => nvrtc(`nvrtcGet${what}Size`, program, out))));
  nvrtc(`nvrtcGet${what}`, program, bytes);
  return bytes;
}

export function compilerVersion(): string {
  const [major, minor] = [new Int32Array(1), new Int32Array(1)];
  nvrtc('nvrtcVersion', major, minor);
  return `${major[0]}.${minor[0]}`;
}

function requireTarget(flags: readonly string[]): void {
  const wanted = Number(/-arch=sm_(\d+)/.exec(flags.join(' '))?.[1]);
  const count = new Int32Array(1);
  nvrtc('nvrtcGetNumSupportedArchs', count);
  const targets = new Int32Array(count[0]!);
  nvrtc('nvrtcGetSupportedArchs', targets);
  if (targets.includes(wanted)) return;
  const other = wanted < Math.min(...targets) ? 'an older' : 'a newer';
  throw new GpuError(
    `CUDA ${compilerVersion()} cannot compile for a card of compute capability ${(wanted / 10).toFixed(1)}; point CUDA_HOME at ${other} CUDA`,
  );
}

export interface Compilation {
  readonly fileName: string;
  readonly source: string;
  /** By the name under which they are included. */
  readonly headers: Readonly<Record<string, string>>;
  readonly flags: readonly string[];
}

/**
 * NVRTC swaps the handlers of these signals as it compiles, and puts them back without their flags. Node's own would
 * then raise its signal again and again. A listener that comes and goes leaves the system's default in its place.
 */
function dropNodesSignalHandlers(): void {
  const ignore = (): void => {};
  for (const signal of ['SIGINT', 'SIGTERM'] as const) process.on(signal, ignore).off(signal, ignore);
}

export function compileCubin({ fileName, source, headers, flags }: Compilation): Buffer {
  requireTarget(flags);
  dropNodesSignalHandlers();
  const names = Object.keys(headers);
  const program = outHandle((out) =>
    nvrtc('nvrtcCreateProgram', out, source, fileName, names.length, Object.values(headers), names),
  );
  try {
    if (loaded().call('nvrtcCompileProgram', program, flags.length, flags) !== 0)
      throw new GpuError(`${fileName} did not compile: ${cString(output(program, 'ProgramLog'))}`);
    return output(program, 'CUBIN');
  } finally {
    nvrtc('nvrtcDestroyProgram', BigUint64Array.of(program));
  }
}
