// What the files of one run are: a trace, a trace with its evidence, the ranks of a job, or a saved report.

import { unique } from '../core/collections.ts';
import { InputError } from '../core/input-error.ts';
import { sumBy } from '../core/numbers.ts';
import type { FixContext } from '../diagnose/advice/fix.ts';
import type { DiagnoseOptions, DiagnosisListener } from '../diagnose/diagnose.ts';
import type { Tracks } from '../diagnose/tables/tracks.ts';
import type { Gpu } from '../hardware/gpu.ts';
import { listGpus } from '../hardware/lookup.ts';
import { leftOutWarnings, noneUsable } from '../job/job-merger.ts';
import { predictSteps } from '../predict/predict.ts';
import type { PredictionRequest } from '../predict/request.ts';
import type { Predictions } from '../result/prediction.ts';
import type { Job, Report } from '../result/report.ts';
import { about, byPath, type OnShare, type ReadFile, readEach, type SessionFile } from './files.ts';
import { type Input, isTrace, reportOn, withWarnings } from './inputs.ts';
import { ranksInInput, readRank } from './one-rank.ts';
import { analyzeRanks, type RankReader, type RankSettings, rankReader } from './ranks.ts';
import { isCapture, reportWithShapes } from './shapes.ts';

/** A report with what else the page draws from. */
export interface Analysis {
  /** The names of its files. */
  readonly label: string;
  readonly report: Report;
  /** Null where the input has no events, as a saved report has none. */
  readonly tracks: Tracks | null;
  /** The card whose peaks were used. */
  readonly gpu: Gpu | null;
  /** Where they were asked for. */
  readonly predictions?: Predictions;
  /** For a written page of a job: some of its ranks, each analysed alone. */
  readonly ranks?: readonly (readonly [rank: number, Analysis])[];
}

export interface RunOptions extends Omit<DiagnoseOptions, 'onReplay'> {
  /** Other cards or batch sizes to predict the step for. */
  readonly predict?: PredictionRequest;
  /** One rank of a job, to be analysed alone. */
  readonly rank?: number;
}

export interface RunFiles<File> {
  readonly label: string;
  /** Folders and archives are already replaced by what they hold. */
  readonly files: readonly File[];
  /** The traces that the user named as a source of shapes. They replace any captures among the files. */
  readonly shapesFrom: readonly File[];
  /** Why some of what was given is not among the files. */
  readonly leftOut: readonly string[];
  readonly options: RunOptions;
}

/** What the command line and the page do in their own ways. */
export interface Platform<File> {
  readonly read: ReadFile<File>;
  /** By its first bytes. False where they cannot be looked at. */
  seemsTrace(file: File): Promise<boolean>;
  /** Readers that work at the same time. Without them, ranks are read in turn. */
  rankReaders?(settings: RankSettings<File>): RankReader<File>[];
  readonly onShare: OnShare;
  /** Only a page needs the timeline's events. */
  readonly keepsTracks: boolean;
}

async function holdsSeveralTraces<File>(files: readonly File[], { seemsTrace }: Platform<File>): Promise<boolean> {
  let traces = 0;
  for (const file of files.length > 1 ? files : []) if ((await seemsTrace(file)) && ++traces > 1) return true;
  return false;
}

async function reportOnRun<File extends SessionFile>(
  { label, files: given, shapesFrom, options: { predict, rank, ...options } }: RunFiles<File>,
  platform: Platform<File>,
  { onReplay, ...listener }: DiagnosisListener & Pick<DiagnoseOptions, 'onReplay'>,
): Promise<{ report: Report; predictions?: Predictions }> {
  const { read, onShare } = platform;
  // Captures with nothing beside them are what the user wants analysed.
  const captures = given.every(isCapture) ? [] : given.filter(isCapture);
  const files = captures.length > 0 ? given.filter((file) => !isCapture(file)) : given;
  const wereNamed = shapesFrom.length > 0;
  const settings = { options, predict, shapes: { files: wereNamed ? shapesFrom : captures, wereNamed } };
  const reportAlone = (name: string, inputs: readonly Input[]): Promise<Report> =>
    reportWithShapes(inputs, settings.shapes, read, (shapes) =>
      about(name, () => reportOn(inputs, { ...options, ...shapes, onReplay }, listener)),
    );
  if (rank !== undefined) {
    const { file, input } = await about(label, () => readRank(rank, files, read));
    return { report: await reportAlone(file.path, [input]) };
  }
  if (await holdsSeveralTraces(files, platform))
    return analyzeRanks(
      files.toSorted(byPath),
      platform.rankReaders?.(settings) ?? [rankReader(read, settings)],
      onShare,
    );

  const { inputs: byFile, refusals } = await readEach(files, read, onShare);
  const inputs = [...byFile.values()];
  if (inputs.length === 0) throw noneUsable(refusals);
  onShare(1);
  // A pipe cannot be read twice, so what was read above is used again. That also spares a file of several ranks a
  // second reading.
  const inFile = inputs.length === 1 && options.device === undefined ? ranksInInput(inputs[0]!) : [];
  const [firstFile] = byFile.keys();
  const ranks = new Map<File, () => Input>(
    inFile.length > 0
      ? inFile.map((make, place) => [{ ...firstFile!, path: `${firstFile!.path} (process ${place})` }, make])
      : [...byFile].map(([file, input]) => [file, () => input]),
  );
  const reread: ReadFile<File> = async (file) => ranks.get(file)?.() ?? read(file);
  const made =
    inFile.length > 0 || inputs.filter(isTrace).length > 1
      ? await analyzeRanks([...ranks.keys()], [rankReader(reread, settings)], () => {})
      : { report: await reportAlone(files.length > 1 ? label : files[0]!.path, inputs) };
  return { ...made, report: withWarnings(made.report, leftOutWarnings(refusals)) };
}

export async function analyzeRun<File extends SessionFile>(
  run: RunFiles<File>,
  platform: Platform<File>,
): Promise<Analysis> {
  if (run.files.length === 0) throw noneUsable(run.leftOut);
  const heard: { tracks?: Tracks; gpu?: Gpu | null; replayed?: FixContext } = {};
  const { predict, ...options } = run.options;
  const onReplay = (replayed: FixContext): void => void Object.assign(heard, { replayed });
  const made = await reportOnRun(run, platform, {
    onReplay: predict && onReplay,
    onTracks: platform.keepsTracks ? (tracks) => Object.assign(heard, { tracks }) : undefined,
    onCard: (gpu) => Object.assign(heard, { gpu }),
  });
  const report = withWarnings(made.report, leftOutWarnings(run.leftOut));
  // A saved or merged report holds only its card's id.
  const listed = [options.gpu, ...listGpus()].find((each) => each?.id === report.device.gpu);
  const { tracks = null, gpu = listed ?? null, replayed = null } = heard;
  const predictions =
    made.predictions ?? (predict && (await about(run.label, () => predictSteps(report, replayed, predict))));
  return { label: run.label, report, tracks, gpu, predictions };
}

/** A written page cannot read files, so it holds this many ranks at most, or fewer where their timelines are long. */
const RANKS_IN_PAGE = { most: 16, events: 1_000_000 };

/** The ranks of a job that a written page can open: the latest first, with the middle and the earliest one to compare them with. */
export async function ranksForPage<File extends SessionFile>(
  job: Job,
  run: RunFiles<File>,
  platform: Platform<File>,
): Promise<Analysis['ranks']> {
  const byLateness = job.ranks.toSorted((a, b) => b.lateUs - a.lateUs).map(({ rank }) => rank);
  const wanted = unique([byLateness[0]!, byLateness[byLateness.length >> 1]!, byLateness.at(-1)!, ...byLateness]);
  const opened: [number, Analysis][] = [];
  let events = 0;
  for (const rank of wanted.slice(0, RANKS_IN_PAGE.most)) {
    const alone = { ...run, leftOut: [], options: { ...run.options, predict: undefined, rank } };
    // A pipe cannot be read again, and a merged report has no ranks.
    const analysis = await analyzeRun(alone, { ...platform, onShare() {} }).catch((error: unknown) => {
      if (!(error instanceof InputError)) throw error;
    });
    if (!analysis) break;
    opened.push([rank, { ...analysis, report: { ...analysis.report, skeleton: null } }]);
    events += sumBy(analysis.tracks?.lanes ?? [], ({ spans }) => spans.count);
    if (events > RANKS_IN_PAGE.events) break;
  }
  return opened;
}
