// A replayed CUDA graph records no ops. They are taken from another trace: an eager run's, or that of the graph's
// capture.
import { InputError } from '../core/input-error.ts';
import { smallest } from '../core/numbers.ts';
import { launchesGraphs } from '../diagnose/attribution/graphs/replays.ts';
import type { DiagnoseOptions } from '../diagnose/diagnose.ts';
import { leftOutWarnings, rankInName } from '../job/job-merger.ts';
import type { Profile } from '../profile/profile.ts';
import type { Report } from '../result/report.ts';
import { nameOf, partsOf, type ReadFile, readEach, type SessionFile } from './files.ts';
import { type Input, isSaved, withWarnings } from './inputs.ts';

/** Where vLLM and SGLang write the traces of their captures, beside those of the running server. */
export const CAPTURE_FOLDERS = ['capture_traces', 'graph_capture_profile'];

export const isCapture = ({ path }: SessionFile): boolean => CAPTURE_FOLDERS.includes(partsOf(path).at(-2) ?? '');

export interface ShapeFiles<File> {
  readonly files: readonly File[];
  /** Files that the user named must work. Those that were only found are left out with a warning. */
  readonly wereNamed: boolean;
}

/** Every rank writes captures of its own. Where this one's are missing, the lowest rank's stand in. */
function filesForRank<File extends SessionFile>(files: readonly File[], rank: number | null): File[] {
  const ranks = files.map((file) => rankInName(nameOf(file)));
  const wanted = rank !== null && ranks.includes(rank) ? rank : smallest(ranks.flatMap((each) => each ?? []));
  return files.filter((_, index) => ranks[index] === null || ranks[index] === wanted);
}

/** Makes the report on `inputs`, with ops and shapes from the given files. */
export async function reportWithShapes<File extends SessionFile>(
  inputs: readonly Input[],
  { files, wereNamed }: ShapeFiles<File>,
  read: ReadFile<File>,
  makeReport: (shapes: Pick<DiagnoseOptions, 'shapesFrom'>) => Promise<Report>,
): Promise<Report> {
  const lead = inputs.find((input) => !isSaved(input) && input.format === 'pytorch');
  const replaysGraphs = lead && !isSaved(lead) && launchesGraphs(lead);
  if (files.length === 0 || (!replaysGraphs && !wereNamed)) return makeReport({});
  async function readTrace(file: File): Promise<Input> {
    const input = await read(file);
    if (!isSaved(input) && input.format === 'pytorch') return input;
    throw new InputError(`${file.path}: it is not a PyTorch trace, so it has no shapes to give`);
  }
  const { inputs: traces, refusals } = await readEach(filesForRank(files, lead?.rank ?? null), readTrace);
  if (wereNamed && traces.size === 0) throw new InputError(refusals[0]!);
  const shapesFrom = traces.size > 0 ? ([...traces.values()] as Profile[]) : undefined;
  try {
    return withWarnings(await makeReport({ shapesFrom }), leftOutWarnings(refusals));
  } catch (error) {
    if (wereNamed || !(error instanceof InputError)) throw error;
    return withWarnings(await makeReport({}), leftOutWarnings([`the captures beside ${error.message}`]));
  }
}
