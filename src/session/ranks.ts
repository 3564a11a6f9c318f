// Several traces as the ranks of one job. Only a few reports wait at any time, so memory follows the readers.
import { listed } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { sum } from '../core/numbers.ts';
import { doubting } from '../core/warnings.ts';
import type { FixContext } from '../diagnose/advice/fix.ts';
import type { DiagnoseOptions } from '../diagnose/diagnose.ts';
import { isCutShort, JobMerger } from '../job/job-merger.ts';
import { predictJob } from '../job/job-prediction.ts';
import { predictRank } from '../predict/predict.ts';
import type { PredictionRequest } from '../predict/request.ts';
import type { Predictions, RankPrediction } from '../result/prediction.ts';
import type { Report } from '../result/report.ts';
import { about, type OnShare, type ReadFile, type SessionFile } from './files.ts';
import { isSaved, reportOn } from './inputs.ts';
import { namesBothSides } from './pair.ts';
import { reportWithShapes, type ShapeFiles } from './shapes.ts';

/**
 * `refusal`: the file is unusable, and the job goes on without it. `misfit`: an option does not fit the file, which
 * ends the analysis.
 */
export type RankOutcome =
  | { readonly report: Report; readonly predicted?: RankPrediction }
  | { readonly refusal: string }
  | { readonly misfit: string };

export interface RankSettings<File> {
  readonly options: DiagnoseOptions;
  readonly shapes: ShapeFiles<File>;
  readonly predict?: PredictionRequest;
}

export type RankReader<File> = (file: File, onShare: OnShare) => Promise<RankOutcome>;

export function rankReader<File extends SessionFile>(
  read: ReadFile<File>,
  { options, shapes, predict }: RankSettings<File>,
): RankReader<File> {
  return async (file, onShare) => {
    let isSoundRank = false;
    try {
      const input = await read(file, onShare);
      isSoundRank = !isCutShort(input) && (isSaved(input) ? input.hasTimeline : input.gpuEvents.count > 0);
      const heard: { replayed?: FixContext } = {};
      const onReplay = predict && ((replayed: FixContext): void => void Object.assign(heard, { replayed }));
      const makeReport = (shapes: DiagnoseOptions): Promise<Report> =>
        about(file.path, () => reportOn([input], { ...options, ...shapes, onReplay }));
      const report = await reportWithShapes([input], shapes, read, makeReport);
      return {
        report,
        predicted: predict && (await about(file.path, () => predictRank(report, heard.replayed ?? null, predict))),
      };
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      // If the file itself is sound, the error comes from an option. Leaving such a rank out could hide the straggler.
      return isSoundRank ? { misfit: error.message } : { refusal: error.message };
    }
  };
}

/**
 * Traces are ranks if they record their ranks or are named for them. Otherwise they must show it, by collectives and
 * steps of one length. Anything else would be averaged into a step that no run had.
 */
export function areUnrelated({ job }: Report): boolean {
  const unnumbered = job?.ranks.flatMap(({ fileName }) => (fileName === null ? [] : { path: fileName })) ?? [];
  return unnumbered.length > 0 && (job!.waitUs === null || namesBothSides(unnumbered));
}

const FILES_NAMED = 3;

function requireRelated(report: Report): Report {
  if (!areUnrelated(report)) return report;
  const names = report.job!.ranks.map(({ fileName, rank }) => fileName ?? `rank ${rank}`);
  const named = names.length > FILES_NAMED ? [...names.slice(0, FILES_NAMED), 'the rest'] : names;
  throw new InputError(
    `${listed(named)} are not ranks of one job: they record no rank, and nothing else shows that they ran together. Analyse one at a time, or compare two with \`warpsight diff\`. If they are ranks, name them rank-0, rank-1 and so on`,
  );
}

/** Each reader takes the next file as soon as its last is merged. */
export async function analyzeRanks<File extends SessionFile>(
  files: readonly File[],
  readers: readonly RankReader<File>[],
  onShare: OnShare,
): Promise<{ report: Report; predictions?: Predictions }> {
  const merger = new JobMerger();
  const predicted = new Map<string, RankPrediction>();
  const shares = new Map<number, number>();
  let merged = 0;
  let previousMerge = Promise.resolve();
  const queue = files.entries();
  async function work(read: RankReader<File>): Promise<void> {
    for (const [index, file] of queue) {
      const reading = read(file, (share) => onShare((merged + sum(shares.set(index, share).values())) / files.length));
      reading.catch(() => {});
      // Merging in the files' order makes the sums the same in every run.
      previousMerge = previousMerge.then(async () => {
        const outcome = await reading;
        if ('misfit' in outcome) throw new InputError(outcome.misfit);
        if ('refusal' in outcome) merger.leaveOut(outcome.refusal);
        else {
          merger.add(outcome.report, file.path);
          if (outcome.predicted) predicted.set(file.path, outcome.predicted);
        }
        shares.delete(index);
        merged++;
      });
      await previousMerge;
    }
  }
  await Promise.all(readers.map(work));
  const report = requireRelated(merger.finish());
  if (predicted.size === 0) return { report };
  const byRank = new Map([...merger.pathsByRank].map(([rank, path]) => [rank, predicted.get(path)!]));
  const { warnings, ...times } = report.job ? predictJob(report, byRank) : [...byRank.values()][0]!.predictions;
  return { report, predictions: { ...times, warnings: [...doubting(report.warnings, 'files'), ...warnings] } };
}
