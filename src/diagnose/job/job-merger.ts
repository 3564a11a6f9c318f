// Merges the reports of a job's ranks, one at a time, into one report. Saved reports give the same as their traces.
import { getOrCreate, unique } from '../../core/collections.ts';
import { counted, listed, ranksText } from '../../core/format.ts';
import { InputError } from '../../core/input-error.ts';
import { median } from '../../core/numbers.ts';
import type { Warning } from '../../profile/profile.ts';
import type { Finding, Report } from '../report.ts';
import { present } from '../warnings.ts';
import { jobFindings } from './job-findings.ts';
import { jobSteps, meanTimes } from './job-steps.ts';
import { JobTables } from './job-tables.ts';
import { latenessOf } from './lateness.ts';
import { type RankSummary, summarizeRank } from './rank-summary.ts';
import { stragglerOf } from './straggler.ts';

const FILES_NAMED = 5;

/** Each reason begins with its file's name. */
export function leftOutWarnings(reasons: readonly string[]): Warning[] {
  const more = reasons.length - FILES_NAMED;
  return [
    ...reasons.slice(0, FILES_NAMED).map((reason) => `Left out ${reason}.`),
    ...(more > 0 ? [`Left out ${counted(more, 'more file')}.`] : []),
  ].map((message) => ({ code: 'file-left-out', message }));
}

export const noneUsable = (reasons: readonly string[]): InputError =>
  new InputError(reasons.length > 1 ? `none of the ${reasons.length} files can be used; ${reasons[0]}` : reasons[0]!);

export class JobMerger {
  private first: Report | undefined;
  private readonly ranks = new Map<number, RankSummary>();
  private readonly tables = new JobTables();
  private readonly worded = new Map<string, { rank: number; finding: Finding; kernelKeys: string[] }>();
  private readonly warnings = new Map<string, { rank: number; message: string; ranks: Set<number> }>();
  private readonly leftOut: string[] = [];

  leaveOut(reason: string): void {
    this.leftOut.push(reason);
  }

  private objectionTo(report: Report): string | null {
    const { first } = this;
    if (report.job) return 'it is already a merged report';
    if (!report.hasTimeline) return 'it is not a trace, so it cannot be a rank';
    if (!report.steps.meanUs) return 'it has no GPU events';
    if (first && (report.worldSize !== first.worldSize || (report.rank === null) !== (first.rank === null)))
      return 'its world size differs from that of the first file, so it is from another job';
    return report.rank !== null && this.ranks.has(report.rank) ? `an earlier file is also rank ${report.rank}` : null;
  }

  add(report: Report, fileName: string): void {
    const objection = this.objectionTo(report);
    if (objection) this.leaveOut(`${fileName}: ${objection}`);
    else this.merge(report);
  }

  private merge(report: Report): void {
    this.first ??= report;
    const rank = report.rank ?? this.ranks.size;
    this.ranks.set(rank, summarizeRank(report, rank));
    const keys = this.tables.add(report, rank);
    const gainUs = ({ stepSavingUs }: Finding): number => stepSavingUs?.expected ?? 0;
    for (const finding of report.findings) {
      const best = this.worded.get(finding.fix);
      if (!best || (gainUs(finding) - gainUs(best.finding) || best.rank - rank) > 0)
        this.worded.set(finding.fix, { rank, finding, kernelKeys: finding.kernels.map((index) => keys[index]!) });
    }
    for (const { code, message } of report.warnings) {
      const seen = getOrCreate(this.warnings, code, () => ({ rank, message, ranks: new Set<number>() }));
      seen.ranks.add(rank);
      if (rank < seen.rank) Object.assign(seen, { rank, message });
    }
  }

  private warningsFor(ranks: readonly RankSummary[], matchedByName: boolean, areCoupled: boolean): Warning[] {
    const { rank, worldSize } = this.first!;
    const cards = unique(ranks.map(({ device }) => device.name ?? 'unknown'));
    const fromRanks = [...this.warnings].sort().map(([code, { rank: source, message, ranks: having }]) => ({
      code,
      message:
        having.size === ranks.length
          ? message
          : `On ${ranksText([...having])}${having.size > 1 ? `, as on ${source}` : ''}: ${message}`,
    }));
    return [
      ...leftOutWarnings(this.leftOut),
      ...present({
        'ranks-missing':
          worldSize !== null &&
          ranks.length < worldSize &&
          `Only ${ranks.length} of the job's ${worldSize} ranks are here. A later one may be among the rest.`,
        'no-ranks':
          rank === null &&
          `The files name no rank, so they are numbered from 0 in the order of their names.${areCoupled ? '' : ' They share no collective either: to compare two runs, use `warpsight diff`.'}`,
        'steps-differ': !matchedByName && 'The ranks have no step in common, so steps are matched by their order.',
        'different-gpus': cards.length > 1 && `The ranks' cards differ: ${listed(cards.slice(0, FILES_NAMED))}.`,
      }),
      ...fromRanks,
    ];
  }

  finish(): Report {
    const { first } = this;
    if (!first) throw noneUsable(this.leftOut);
    if (this.ranks.size === 1) return { ...first, warnings: [...leftOutWarnings(this.leftOut), ...first.warnings] };
    const ranks = [...this.ranks.values()].sort((a, b) => a.rank - b.rank);
    const areCoupled = first.rank !== null || ranks.every(({ hasCollectives }) => hasCollectives);
    const lateness = latenessOf(ranks, areCoupled);
    const straggler = stragglerOf(ranks, lateness);
    const { tables, kernelKeys } = this.tables.finish(ranks.length);
    const places = new Map(kernelKeys.map((key, index) => [key, index]));
    const worded = [...this.worded.values()].map(({ rank, finding, kernelKeys: keys }) => ({
      rank,
      finding: { ...finding, kernels: unique(keys.flatMap((key) => places.get(key) ?? [])).sort((a, b) => a - b) },
    }));
    return {
      ...first,
      device: ranks[0]!.device,
      rank: null,
      job: {
        ranks: ranks.map(({ rank }, place) => ({
          rank,
          ...meanTimes(lateness.steps[place]!),
          lateUs: lateness.lateUs[place]!,
        })),
        waitUs: areCoupled ? median(lateness.waitsUs) : null,
        straggler,
      },
      ...jobSteps(ranks, lateness),
      ...jobFindings(ranks, worded, lateness, straggler),
      ...tables,
      warnings: this.warningsFor(ranks, lateness.matchedByName, areCoupled),
    };
  }
}
