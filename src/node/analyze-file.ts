import { type DiagnoseOptions, diagnose } from '../diagnose/diagnose.ts';
import type { Report } from '../diagnose/report.ts';
import { readProfile } from '../profile/read-profile.ts';
import { aboutFile } from './file-errors.ts';
import { fileSource } from './file-source.ts';

/** Reads a profile, plain or gzipped, and diagnoses it. Rejects with an InputError where the file is unusable. */
export const analyzeFile = (path: string, options: DiagnoseOptions = {}): Promise<Report> =>
  aboutFile(path, async () => diagnose(await readProfile(fileSource(path)), options));
