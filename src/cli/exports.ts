// The files that a command writes beside what it prints.
import { resolve } from 'node:path';
import { Option } from '@commander-js/extra-typings';
import { InputError } from '../core/input-error.ts';
import { requireNoProfile } from '../node/profile-guard.ts';
import { requireWritable, writeOutput } from '../node/write-output.ts';

export const htmlOption = () => new Option('--html <file>', 'also write a page that needs no network');
export const markdownOption = () =>
  new Option('--markdown <file>', 'also write Markdown for a pull request; - prints it instead');
export const csvOption = () => new Option('--csv <file>', 'also write the table as CSV; - prints it instead');
export const saveOption = () => new Option('--save <file>', 'also write the JSON, which analyze and diff read again');

const FORMATS = ['html', 'markdown', 'csv', 'save'] as const;
type Format = (typeof FORMATS)[number];
type Targets = Readonly<Partial<Record<Format, string>> & { json?: boolean }>;

/** Returns whether standard output is still free. */
export async function writeExports(
  targets: Targets,
  inputs: readonly string[],
  render: Partial<Record<Format, () => string | Promise<string>>>,
): Promise<boolean> {
  const wanted = FORMATS.filter((format) => targets[format] !== undefined);
  const places = [...wanted.map((format) => targets[format]!), ...(targets.json ? ['-'] : [])];
  if (new Set(places.map((place) => (place === '-' ? place : resolve(place)))).size < places.length)
    throw new InputError('two outputs cannot go to the same place');
  for (const place of places.filter((each) => each !== '-')) {
    await requireWritable(place, inputs);
    await requireNoProfile(place);
  }
  for (const format of wanted) {
    const content = await render[format]!();
    if (targets[format] === '-') process.stdout.write(content);
    else await writeOutput(targets[format]!, content, inputs);
  }
  return wanted.every((format) => targets[format] !== '-');
}
