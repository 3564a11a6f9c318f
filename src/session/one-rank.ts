// The ranks that a file holds, and one rank out of a job's files.
import { InputError } from '../core/input-error.ts';
import { rankInName } from '../job/job-merger.ts';
import { ranksIn } from '../job/ranks-in-file.ts';
import { byPath, nameOf, type ReadFile, type SessionFile } from './files.ts';
import { type Input, isSaved, isTrace } from './inputs.ts';

/** Empty unless it holds several. */
export const ranksInInput = (input: Input): (() => Input)[] =>
  isSaved(input) || !isTrace(input) ? [] : ranksIn(input);

/** Reads the likeliest files first, and only until the rank is found. Files are numbered as a merged report has them. */
export async function readRank<File extends SessionFile>(
  rank: number,
  files: readonly File[],
  read: ReadFile<File>,
): Promise<{ file: File; input: Input }> {
  const numbered = files
    .toSorted(byPath)
    .map((file, place) => ({ file, place, guess: rankInName(nameOf(file)) ?? place }));
  let refusal = '';
  for (const { file, guess } of numbered.sort((a, b) => Math.abs(a.guess - rank) - Math.abs(b.guess - rank))) {
    const input = await read(file).catch((error: unknown) => {
      if (!(error instanceof InputError)) throw error;
      refusal ||= `; ${error.message}`;
    });
    if (!input || !isTrace(input)) continue;
    if (isSaved(input) && input.job) {
      refusal ||= `; ${file.path} is a merged report, which does not hold its ranks' own`;
      continue;
    }
    const parts = files.length === 1 ? ranksInInput(input) : [];
    for (const make of parts.length > 0 ? parts : [() => input]) {
      const part = make();
      if ((part.rank ?? guess) === rank) return { file, input: part };
    }
  }
  throw new InputError(`no file holds rank ${rank}${refusal}`);
}
