// Reads and diagnoses dropped files, off the page's thread. It answers one request.
import { unique } from '../../core/collections.ts';
import { InputError } from '../../core/input-error.ts';
import { decodeText } from '../../core/text.ts';
import { type Analysis, analyzeRun } from '../../session/analysis.ts';
import { arrange, type Group } from '../../session/arrange.ts';
import { about, byPath, labelOf, partsOf } from '../../session/files.ts';
import { isOptimizeResult, parseOptimization, runsBeside } from '../../session/optimized.ts';
import { type RankReader, type RankSettings, rankReader } from '../../session/ranks.ts';
import { isCapture } from '../../session/shapes.ts';
import { bytesOf } from './blob-bytes.ts';
import type { Outcome, PageFile, Reply, Request, RunInputs, RunResult } from './messages.ts';
import { readPageFile, seemsSavedReport, seemsTrace, unpacked } from './page-files.ts';

const reply = (message: Reply, transfer: Transferable[] = []): void => postMessage(message, { transfer });

/** A folder or an archive goes by its own name, unless one file was taken from it. */
const labelFor = (files: readonly PageFile[]): string =>
  files.length === 1 ? files[0]!.path : labelOf(unique(files.map(({ path }) => partsOf(path)[0]!)));

/** A rank that is too large for the browser costs only itself, as it does in a thread of the command line. */
function rankReaders(settings: RankSettings<PageFile>): RankReader<PageFile>[] {
  const read = rankReader(readPageFile, settings);
  return [
    (file, onShare) =>
      read(file, onShare).catch(({ message }: Error) => ({
        refusal: `${file.path}: its analysis failed (${message})`,
      })),
  ];
}

function analyze(run: RunInputs): Promise<Analysis> {
  const label = labelFor(run.files);
  const onShare = (share: number): void =>
    reply({ progress: share < 1 ? { task: `Reading ${label}`, share } : { task: 'Diagnosing', share: null } });
  return analyzeRun({ ...run, label }, { read: readPageFile, seemsTrace, rankReaders, onShare, keepsTracks: true });
}

async function kindOf(files: readonly PageFile[]): Promise<Pick<RunResult, 'isSaved' | 'dated'>> {
  const traces: PageFile[] = [];
  for (const file of files) if (!isCapture(file) && (await seemsTrace(file))) traces.push(file);
  return {
    isSaved: traces.length > 0 && (await seemsSavedReport(traces[0]!)),
    dated: traces.length > 0 ? traces : files,
  };
}

async function resultOf(run: RunInputs): Promise<RunResult> {
  const [{ files, leftOut: lost }, shapeSources] = [await unpacked(run.files), await unpacked(run.shapesFrom)];
  const [leftOut, kind] = [[...run.leftOut, ...lost], await kindOf(files)];
  const analysis = await analyze({
    files,
    leftOut: [...leftOut, ...shapeSources.leftOut],
    shapesFrom: shapeSources.files,
    options: kind.isSaved ? { rank: run.options.rank } : run.options,
  });
  return { files, leftOut, shapesFrom: run.shapesFrom, analysis, ...kind };
}

async function optimizedRuns(result: PageFile, files: readonly PageFile[]): Promise<RunResult[]> {
  const optimization = await about(result.path, async () => parseOptimization(decodeText(await bytesOf(result.blob))));
  const runs: RunResult[] = [];
  for (const own of runsBeside(result, files))
    runs.push({ ...(await resultOf({ files: own, leftOut: [], shapesFrom: [], options: {} })), optimization });
  if (runs.length === 0) throw new InputError(`${result.path}: it needs its traces; open its whole folder`);
  return runs;
}

async function openedRuns(opened: Group<PageFile>): Promise<Outcome> {
  const result = opened.files.find(isOptimizeResult);
  if (result) return { results: await optimizedRuns(result, opened.files), notice: null };
  const results: RunResult[] = [];
  for (const side of await arrange(opened, seemsTrace, (run) => analyze({ ...run, options: {} })))
    results.push({ ...side, ...(await kindOf(side.files)) });
  const placed = new Set(results.flatMap(({ files, shapesFrom }) => [...files, ...shapesFrom]));
  const unplaced = opened.files.filter((file) => !placed.has(file)).map(({ path }) => path);
  const notice = `Left out ${labelOf(unplaced)}, which could be of either run. Open a run's report, and add it there.`;
  return { results, notice: unplaced.length > 0 ? notice : null };
}

async function outcomeOf(request: Request): Promise<Outcome> {
  if ('opened' in request) return openedRuns(await unpacked(request.opened.toSorted(byPath)));
  const results: RunResult[] = [];
  for (const run of request.runs) results.push(await resultOf(run));
  return { results, notice: null };
}

async function answer(request: Request): Promise<void> {
  const { results, notice } = await outcomeOf(request);
  const columns = results
    .flatMap(({ analysis }) => analysis.tracks?.lanes ?? [])
    .flatMap(({ spans }) => Object.values(spans));
  reply(
    { results, notice },
    columns.flatMap((column) => (typeof column === 'number' ? [] : column.buffer)),
  );
}

addEventListener('message', ({ data }: MessageEvent<Request>) =>
  answer(data).catch((error: Error) =>
    reply({ error: error instanceof InputError ? error.message : `The analysis failed: ${error.message}` }),
  ),
);
