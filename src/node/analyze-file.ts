import { availableParallelism } from 'node:os';
import { basename, resolve } from 'node:path';
import { InputError, requireInteger } from '../core/input-error.ts';
import type { DiagnoseOptions } from '../diagnose/diagnose.ts';
import type { Gpu } from '../hardware/gpu.ts';
import { findGpu } from '../hardware/lookup.ts';
import type { Report } from '../result/report.ts';
import { type Analysis, analyzeRun, type Platform, type RunOptions, ranksForPage } from '../session/analysis.ts';
import { labelOf } from '../session/files.ts';
import { capturesBeside, filesOf } from './input-paths.ts';
import { RankThread } from './rank-thread.ts';
import { readStored, seemsTrace } from './read-file.ts';
import { STANDARD_INPUT } from './standard-input.ts';
import { Store, type StoredFile } from './stored-file.ts';

export interface AnalyzeOptions extends Omit<DiagnoseOptions, 'gpu' | 'shapesFrom' | 'onReplay'> {
  /** The card or its name, where the profile does not name one that the catalogue has. */
  readonly gpu?: Gpu | string;
  /** An eager run's or a capture's traces, which lend their ops and shapes to replayed CUDA graphs. */
  readonly shapesFrom?: string | readonly string[];
  /** One rank of a job, to be analysed alone. */
  readonly rank?: number;
  /** How many ranks are read at once. By default one for each core, up to four. */
  readonly jobs?: number;
  /** Hears how much of the input has been read, from 0 to 1. */
  readonly onProgress?: (share: number) => void;
}

const DEFAULT_JOBS = 4;
const MOST_JOBS = 256;

/** `files` are all the paths that were read, which no output may replace. */
export async function analyzePaths(
  paths: readonly string[],
  {
    jobs = Math.min(DEFAULT_JOBS, availableParallelism()),
    onProgress = () => {},
    gpu,
    shapesFrom = [],
    opensRanks = false,
    ...rest
  }: AnalyzeOptions & Pick<RunOptions, 'predict'> & { readonly opensRanks?: boolean },
  keepsTracks: boolean,
): Promise<Analysis & { readonly files: readonly string[] }> {
  requireInteger('the number of jobs', jobs, 1, MOST_JOBS);
  if (paths.length === 0) throw new InputError('no file was given');
  const options = { ...rest, gpu: typeof gpu === 'string' ? findGpu(gpu) : gpu };
  const label = labelOf(paths.map((path) => (path === '-' ? STANDARD_INPUT : basename(resolve(path)))));
  const store = new Store();
  let threads: RankThread[] = [];
  const platform: Platform<StoredFile> = {
    read: readStored,
    seemsTrace,
    rankReaders(settings) {
      threads = Array.from({ length: jobs }, () => new RankThread(settings));
      return threads.map(({ read }) => read);
    },
    onShare: onProgress,
    keepsTracks,
  };
  try {
    const given = await filesOf(paths, store);
    const shapeSources = await filesOf([shapesFrom].flat(), store);
    const files = [...given.files, ...(await capturesBeside(paths, given.files))];
    const leftOut = [...given.leftOut, ...shapeSources.leftOut];
    const run = { label, files, shapesFrom: shapeSources.files, leftOut, options };
    const analysis = await analyzeRun(run, platform);
    const { job } = analysis.report;
    return {
      ...analysis,
      ...(job && opensRanks && { ranks: await ranksForPage(job, run, platform) }),
      files: [...paths, shapesFrom, ...[...files, ...shapeSources.files].map(({ path }) => path)].flat(),
    };
  } finally {
    await Promise.all(threads.map((thread) => thread.close()));
    store.close();
  }
}

/**
 * Diagnoses a profile, or opens a saved report. Counter reports and compiler logs are joined to a trace. Several traces,
 * or a folder or archive of them, are merged as the ranks of one job. Rejects with an InputError where no file is usable.
 */
export const analyzeFile = async (
  pathOrPaths: string | readonly string[],
  options: AnalyzeOptions = {},
): Promise<Report> => (await analyzePaths([pathOrPaths].flat(), options, false)).report;
