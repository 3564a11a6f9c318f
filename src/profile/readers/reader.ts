import type { Demangler } from '../demangler.ts';
import type { Profile } from '../profile.ts';
import type { EventFields } from './chrome/fields.ts';
import type { ScanSummary } from './chrome/scanner.ts';

export const NOT_A_PROFILE =
  "it is not a PyTorch, JAX or TensorFlow trace, a table of PyTorch's profiler, an Nsight Compute or Nsight Systems export, a ptxas or cuobjdump log, or a saved report";

export interface RandomAccess {
  readonly sizeBytes: number;
  /** Returns how many bytes there were to read. */
  read(into: Uint8Array, offset: number): number;
  close(): void;
}

export interface Scanned extends Pick<Profile, 'warnings'> {
  readonly summary: ScanSummary;
}

/** A file's content, already decompressed, with what else a reader needs from the platform. */
export interface ByteSource {
  /** A chunk is valid only until the next is asked for. */
  chunks(): AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
  /** What went wrong below the format, such as damaged compression. Complete once the chunks have ended. */
  readonly problems?: readonly string[];
  randomAccess(): Promise<RandomAccess>;
  demangler(): Promise<Demangler>;
  /** SQLite's WebAssembly, where the library cannot load it from beside its own code. */
  readonly sqliteWasm?: Uint8Array;
  /** Reads a Chrome trace from its start in another thread, where the platform finds that worth it. */
  readonly scanTrace?: (onEvent: (fields: EventFields) => void) => Promise<Scanned>;
}

/** Takes chunks cut anywhere. Damage becomes warnings; an InputError means that nothing could be used. */
export interface Reader<Result = Profile> {
  push(chunk: Uint8Array): void;
  finish(): Result | Promise<Result>;
  /** Set where it reads the source by itself and wants no chunks. */
  readonly seeks?: true;
}

export interface Format<Result = Profile> {
  /** Decides from the file's first bytes, one character to a byte. */
  accepts(head: string): boolean;
  createReader(source: ByteSource): Reader<Result> | Promise<Reader<Result>>;
}
