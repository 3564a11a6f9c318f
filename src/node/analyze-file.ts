import { analyzeSource } from '../diagnose/analyze.ts';
import type { DiagnoseOptions } from '../diagnose/diagnose.ts';
import type { Report } from '../diagnose/report.ts';
import { aboutFile } from './file-errors.ts';
import { fileSource } from './file-source.ts';

/** Diagnoses a profile or opens a saved report, plain or gzipped. Rejects with an InputError where the file is unusable. */
export const analyzeFile = (path: string, options: DiagnoseOptions = {}): Promise<Report> =>
  aboutFile(path, () => analyzeSource(fileSource(path), options));
