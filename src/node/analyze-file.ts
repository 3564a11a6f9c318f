import { InputError } from '../core/input-error.ts';
import { analyzeInputs, type Input, readInput } from '../diagnose/analyze.ts';
import type { DiagnoseOptions } from '../diagnose/diagnose.ts';
import type { Report } from '../diagnose/report.ts';
import { aboutFile } from './file-errors.ts';
import { fileSource } from './file-source.ts';
import { withReadablePath } from './nsys-report.ts';

/** Reads the files, and names them in whatever error `analyze` throws. */
export async function withInputs<Result>(
  paths: readonly string[],
  analyze: (inputs: Input[]) => Result,
): Promise<Result> {
  if (paths.length === 0) throw new InputError('no file was given');
  const inputs: Input[] = [];
  for (const path of paths)
    inputs.push(await aboutFile(path, () => withReadablePath(path, (readable) => readInput(fileSource(readable)))));
  return aboutFile(paths.join(', '), async () => analyze(inputs));
}

/**
 * Diagnoses a profile, or opens a saved report. Further paths are counter reports and compiler logs to join with it.
 * Rejects with an InputError where a file is unusable.
 */
export const analyzeFile = (pathOrPaths: string | readonly string[], options: DiagnoseOptions = {}): Promise<Report> =>
  withInputs([pathOrPaths].flat(), (inputs) => analyzeInputs(inputs, options));
