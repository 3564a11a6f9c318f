// Picks a reader by the file's content, never by its name.
import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js';
import { InputError } from '../core/input-error.ts';
import { concatBytes } from '../core/text.ts';
import type { Profile } from './profile.ts';
import { type ByteSource, type Format, NOT_A_PROFILE, type Reader } from './readers/reader.ts';

const HEAD_BYTES = 64 * 1024;

const ARCHIVES: readonly [RegExp, string][] = [
  [/^PK..[\s\S]{26}/, 'a zip archive or a workbook'],
  [/^[\s\S]{257}ustar/, 'a tar archive'],
  [/^ý7zXZ/, 'compressed with xz'],
  [/^BZh\d/, 'compressed with bzip2'],
];

function refuse(head: string): never {
  if (head.trim() === '') throw new InputError('it is empty');
  const archive = ARCHIVES.find(([magic]) => magic.test(head));
  if (archive) throw new InputError(`it is ${archive[1]}; unpack it, or save it as CSV`);
  if (head.startsWith('version https://git-lfs')) throw new InputError('it is a Git LFS pointer; run `git lfs pull`');
  throw new InputError(NOT_A_PROFILE);
}

/** Readers see UTF-8 with no byte-order mark, however the text was saved. */
async function openReader<Result>(
  head: Uint8Array,
  formats: readonly Format<Result>[],
  source: ByteSource,
): Promise<Reader<Result>> {
  const marked = getBOMEncoding(head);
  const decoder = marked && new TextDecoder(marked);
  const asUtf8 = (chunk: Uint8Array): Uint8Array =>
    decoder ? new TextEncoder().encode(decoder.decode(chunk, { stream: true })) : chunk;
  const start = asUtf8(head);
  const headText = new TextDecoder('latin1').decode(start.subarray(0, HEAD_BYTES));
  const reader = await (formats.find((format) => format.accepts(headText)) ?? refuse(headText)).createReader(source);
  reader.push(start);
  return { ...reader, push: (chunk) => reader.push(asUtf8(chunk)) };
}

/** Reads with the first of `formats` that accepts the content. */
export async function readAs<Result extends Pick<Profile, 'warnings'>>(
  source: ByteSource,
  formats: readonly Format<Result>[],
): Promise<Result> {
  let head: Uint8Array = new Uint8Array(0);
  let reader: Reader<Result> | undefined;
  for await (const chunk of source.chunks()) {
    if (reader) reader.push(chunk);
    else head = concatBytes([head, chunk]);
    if (!reader && head.length >= HEAD_BYTES) reader = await openReader(head, formats, source);
    if (reader?.seeks) break;
  }
  const problems = source.problems ?? [];
  if (head.length === 0 && problems[0]) throw new InputError(problems[0]);
  const profile = await (reader ?? (await openReader(head, formats, source))).finish();
  const damage = problems.map((problem) => ({
    code: 'damaged-file' as const,
    message: `The file was not read whole: ${problem}.`,
  }));
  return { ...profile, warnings: [...damage, ...profile.warnings] };
}
