// The files that some paths stand for. A folder or an archive stands for what it holds, and `-` for standard input.
import { readdir, stat } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { unique } from '../core/collections.ts';
import { InputError } from '../core/input-error.ts';
import { requireBearableSize } from '../profile/unpack.ts';
import { ARCHIVE_HEAD_BYTES, archiveKind, unpackArchive } from '../session/archive.ts';
import { byName, isNeverAProfile, MOST_FILES, MOST_FOLDER_DEPTH } from '../session/files.ts';
import { CAPTURE_FOLDERS } from '../session/shapes.ts';
import { aboutFile } from './file-errors.ts';
import { fileSource, unpackedHead } from './file-source.ts';
import { STANDARD_INPUT, standardInput } from './standard-input.ts';
import { type Store, type StoredFile, sizeOf } from './stored-file.ts';

interface Found {
  readonly files: StoredFile[];
  readonly leftOut: string[];
}

async function collect(folder: string, depth: number, files: StoredFile[] = []): Promise<StoredFile[]> {
  for (const name of (await readdir(folder)).filter((each) => !isNeverAProfile(each)).sort(byName)) {
    const path = join(folder, name);
    const found = await stat(path).catch(() => null);
    // A broken link stays in the list, so that reading it fails and the report names the missing rank.
    if (!found || found.isFile()) files.push({ path });
    else if (found.isDirectory() && depth < MOST_FOLDER_DEPTH) await collect(path, depth + 1, files);
    if (files.length > MOST_FILES) throw new InputError(`it holds over ${MOST_FILES} files`);
  }
  return files;
}

async function* limited(chunks: AsyncIterable<Uint8Array>): AsyncIterable<Uint8Array> {
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    requireBearableSize(bytes, bytes);
    yield chunk;
  }
}

async function filesAt(path: string, store: Store): Promise<Found> {
  if (path !== '-' && (await stat(path)).isDirectory()) {
    const files = await collect(path, 1);
    if (files.length === 0) throw new InputError('the folder holds no files');
    return { files, leftOut: [] };
  }
  // Standard input is stored first, since an archive or a SQLite export is not read in order.
  const file = path === '-' ? await store.keep(STANDARD_INPUT, limited(standardInput())) : { path };
  const sizeBytes = sizeOf(file) ?? 0;
  // A file that cannot be opened is refused when it is read, so that the others still count.
  const kind = sizeBytes > 0 && (await archiveKind(unpackedHead(file, ARCHIVE_HEAD_BYTES)).catch(() => null));
  if (!kind) return { files: [file], leftOut: [] };
  return unpackArchive({ path: file.path, kind, sizeBytes, source: await fileSource(file) }, store.keep);
}

export async function filesOf(paths: readonly string[], store: Store): Promise<Found> {
  const found: Found[] = [];
  for (const path of paths) found.push(await aboutFile(path, () => filesAt(path, store)));
  // Shell patterns that overlap can name a file twice, and it must count once.
  const byPlace = new Map(found.flatMap(({ files }) => files).map((file) => [file.part ?? resolve(file.path), file]));
  return { files: [...byPlace.values()], leftOut: found.flatMap(({ leftOut }) => leftOut) };
}

/** The captures that lie beside the files that were named one by one, and are not among the files yet. */
export async function capturesBeside(paths: readonly string[], files: readonly StoredFile[]): Promise<StoredFile[]> {
  const [named, known] = [new Set(paths), new Set(files.map(({ path }) => resolve(path)))];
  const folders = unique(files.filter(({ path, part }) => !part && named.has(path)).map(({ path }) => dirname(path)));
  const captures = await Promise.all(
    folders.flatMap((folder) =>
      CAPTURE_FOLDERS.map((name) => collect(join(folder, name), MOST_FOLDER_DEPTH).catch(() => [])),
    ),
  );
  return captures.flat().filter(({ path }) => !known.has(resolve(path)));
}
