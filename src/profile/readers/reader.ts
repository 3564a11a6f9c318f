import type { Profile } from '../profile.ts';

/** A file's content, already decompressed. */
export interface ByteSource {
  /** A chunk is valid only until the next is asked for. */
  chunks(): AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
  /** What went wrong below the format, such as damaged compression. Complete once the chunks have ended. */
  readonly problems?: readonly string[];
}

/** Takes chunks cut anywhere. Damage becomes warnings; an InputError means that nothing could be used. */
export interface Reader<Result = Profile> {
  push(chunk: Uint8Array): void;
  finish(): Result | Promise<Result>;
}

export interface Format<Result = Profile> {
  /** For the message about a file that no format accepts. */
  readonly description: string;
  /** Decides from the file's first bytes, one character to a byte. */
  accepts(head: string): boolean;
  createReader(): Reader<Result> | Promise<Reader<Result>>;
}
