// On the command line, `analyze` or `diff` says whether files are one run or two. On the page the files must tell.
import { groupBy, unique } from '../core/collections.ts';
import { attempt, InputError } from '../core/input-error.ts';
import { castDoubtOn } from '../core/warnings.ts';
import { JobMerger, rankInName } from '../job/job-merger.ts';
import type { Report } from '../result/report.ts';
import type { Analysis } from './analysis.ts';
import { nameOf, partsOf, type SessionFile } from './files.ts';
import { latenessByName, namesBothSides } from './pair.ts';
import { areUnrelated } from './ranks.ts';
import { isCapture } from './shapes.ts';

export interface Group<File> {
  readonly files: readonly File[];
  /** Why some of what was opened is not among the files. */
  readonly leftOut: readonly string[];
}

export interface Arranged<File> extends Group<File> {
  /** An eager run or a capture, which gives the ops inside the graphs. */
  readonly shapesFrom: readonly File[];
  readonly analysis: Analysis;
}

const topFolderOf = ({ path }: SessionFile): string | undefined => partsOf(path).slice(0, -1)[0];

/** The two runs that the files may be, and whether their names leave no doubt. */
function candidates<File extends SessionFile>(
  files: readonly File[],
  traces: readonly File[],
): { halves: File[][]; areNamed: boolean } | null {
  const leads = traces.length > 0 ? traces : files;
  if (namesBothSides(leads))
    return { halves: [-1, 1].map((side) => files.filter((file) => latenessByName(file) === side)), areNamed: true };
  const namedRanks = traces.map((file) => rankInName(nameOf(file)));
  if (traces.length > 0 && unique(namedRanks.filter((rank) => rank !== null)).length === traces.length) return null;
  const folders = [...groupBy(files, topFolderOf)];
  if (folders.length === 2 && folders.every(([name, held]) => name && held.some((file) => leads.includes(file))))
    return { halves: folders.map(([, held]) => held), areNamed: false };
  return leads.length === 2 ? { halves: leads.map((file) => [file]), areNamed: false } : null;
}

/** Whether two reports are parts of one run: other ranks of one job, or counters and a log. */
function belongTogether(first: Report, second: Report): boolean {
  if (!first.hasTimeline || !second.hasTimeline) return first.format !== second.format;
  const [ours, theirs] = [first, second].map(({ job, rank }) => job?.ranks.map((each) => each.rank) ?? [rank]);
  if (first.worldSize !== null || second.worldSize !== null || first.job || second.job)
    return first.worldSize === second.worldSize && !ours!.some((rank) => theirs!.includes(rank));
  const merger = new JobMerger();
  for (const report of [first, second]) merger.add(report, '');
  const merged = attempt(() => merger.finish());
  return !(merged instanceof InputError) && merged.job !== null && !areUnrelated(merged);
}

const LEAST_MATCHED_GAIN = 0.1;
const matchedShare = ({ graphs }: Report): number => graphs?.matchedShare ?? 0;
const graphShare = ({ graphs }: Report): number => graphs?.shareOfKernelTime ?? 0;

/** A trace of graphs lacks their ops, which an eager run of the same code or their capture holds. */
const mayGiveShapes = (twin: Report, graphed: Report): boolean =>
  twin.format === 'pytorch' &&
  !twin.job &&
  Boolean(graphed.graphs?.noShapesReason) &&
  graphShare(twin) < graphShare(graphed) / 2;

/**
 * One run, or two to compare. The order in which the files come does not matter. Of two runs, neither gets a log or
 * counters that could be the other's, since they would mislead there.
 */
export async function arrange<File extends SessionFile>(
  opened: Group<File>,
  seemsTrace: (file: File) => Promise<boolean>,
  analyze: (run: Omit<Arranged<File>, 'analysis'>) => Promise<Analysis>,
): Promise<Arranged<File>[]> {
  const analyzed = async (group: Group<File>, shapesFrom: readonly File[] = []): Promise<Arranged<File>> => ({
    ...group,
    shapesFrom,
    analysis: await analyze({ ...group, shapesFrom }),
  });
  const files = opened.files.filter((file) => !isCapture(file));
  const traces: File[] = [];
  for (const file of files) if (await seemsTrace(file)) traces.push(file);
  const split = candidates(files, traces);
  if (!split) return [await analyzed(opened)];

  const sides: Arranged<File>[] = [];
  try {
    for (const half of split.halves) {
      const captures = opened.files.filter((file) => isCapture(file) && half.some((each) => liesBeside(file, each)));
      sides.push(await analyzed({ files: [...half, ...captures], leftOut: opened.leftOut }));
    }
  } catch (error) {
    if (split.areNamed || !(error instanceof InputError)) throw error;
    return [await analyzed(opened)];
  }
  const [first, second] = sides.map(({ analysis }) => analysis.report);
  if (split.areNamed) return sides;
  for (const [graphed, twin] of [sides, sides.toReversed()]) {
    const [lacking, giving] = [graphed!.analysis.report, twin!.analysis.report];
    const isOnlyCapture = castDoubtOn(giving.warnings, 'run') && !castDoubtOn(lacking.warnings, 'run');
    if (!isOnlyCapture && !mayGiveShapes(giving, lacking)) continue;
    const own = { ...opened, files: opened.files.filter((file) => !twin!.files.includes(file)) };
    const joined = await analyzed(own, twin!.files).catch(() => null);
    // A capture is no run, so there is nothing to compare even where it matches little.
    if (isOnlyCapture) return [joined ?? graphed!];
    if (joined && matchedShare(joined.analysis.report) >= matchedShare(lacking) + LEAST_MATCHED_GAIN) return [joined];
  }
  return belongTogether(first!, second!) ? [await analyzed(opened)] : sides;
}

const liesBeside = (capture: SessionFile, file: SessionFile): boolean =>
  String(partsOf(capture.path).slice(0, -2)) === String(partsOf(file.path).slice(0, -1));
