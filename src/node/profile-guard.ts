// `analyze --csv rank-0.json rank-1.json` takes the first trace as the place to write. A profile may have cost hours.
import { stat } from 'node:fs/promises';
import { InputError } from '../core/input-error.ts';
import { decodeText } from '../core/text.ts';
import { packingOf } from '../profile/unpack.ts';
import { aboutFile } from './file-errors.ts';
import { readStored, seemsTrace } from './read-file.ts';
import { headOf } from './stored-file.ts';

const HEAD_BYTES = 1024;
/**
 * How `simulate --trace` and `--html` begin their files. They may be replaced, though a format's reader would accept
 * them.
 */
const OWN_OUTPUT = /^(\{"displayTimeUnit":"ns","otherData":\{"kernel"|<!doctype html>)/;

async function holdsProfile(path: string): Promise<boolean> {
  const head = headOf({ path }, HEAD_BYTES);
  const text = decodeText(head);
  if (OWN_OUTPUT.test(text)) return false;
  // Every output is plain text, so a packed or binary file is never an earlier one, even where it cannot be read.
  if (packingOf(head) || text.includes('\0') || (await seemsTrace({ path }))) return true;
  return readStored({ path }).then(
    () => true,
    () => false,
  );
}

/** Refuses to let an output replace a profile, a saved report or an archive. */
export function requireNoProfile(path: string): Promise<void> {
  return aboutFile(path, async () => {
    if ((await stat(path).catch(() => null))?.isFile() && (await holdsProfile(path)))
      throw new InputError('it holds a profile or other data, which no output replaces; name another file to write');
  });
}
