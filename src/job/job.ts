// Merges the reports of a job's ranks, one at a time, into one report. Saved reports give the same as their traces.

import { getOrCreate, unique } from '../core/collections.ts';
import { listed, ranksText } from '../core/format.ts';
import type { Warning } from '../profile/profile.ts';
import { withoutImpossibleFigures } from '../result/last-guard.ts';
import type { Finding, Report } from '../result/report.ts';
import { meanTimes } from '../result/step-times.ts';
import { applicableWarnings } from '../result/warnings.ts';
import { jobFindings, type Worded } from './job-findings.ts';
import type { JobModel } from './job-model.ts';
import { JobModelView } from './job-model-view.ts';
import { replayJob, unmatchedMessage } from './job-models.ts';
import { waitsOf } from './job-parts.ts';
import { jobSteps } from './job-steps.ts';
import { JobTables } from './job-tables.ts';
import { type Lateness, latenessOf } from './lateness.ts';
import { type RankSummary, summarizeRank } from './rank-summary.ts';
import { stragglerOf } from './straggler.ts';

const CARDS_NAMED = 5;

interface RanksFinding extends Worded {
  readonly communicationUs: number;
  readonly kernelKeys: readonly string[];
}

export class JobBuilder {
  private readonly fileNames = new Map<number, string | null>();
  private readonly ranks = new Map<number, RankSummary>();
  private readonly tables = new JobTables();
  private readonly model = new JobModelView();
  private readonly worded = new Map<string, RanksFinding>();
  private readonly heldBack = new Map<string, RanksFinding>();
  private readonly warnings = new Map<Warning['code'], { rank: number; message: string; ranks: Set<number> }>();

  constructor(private readonly first: Report) {}

  has(rank: number): boolean {
    return this.ranks.has(rank);
  }

  /** `fileName` is for a rank whose number is only its place among the files. */
  add(report: Report, rank: number, fileName: string | null): void {
    this.fileNames.set(rank, fileName);
    this.ranks.set(rank, summarizeRank(report, rank));
    const keys = this.tables.add(report, rank);
    this.model.add(report, rank, keys);
    const { communicationUs } = report.steps.mean!;
    const note = (byFix: Map<string, RanksFinding>, finding: Finding): void => {
      const best = byFix.get(finding.fix);
      // A finding's words quote one rank's times. Those of the rank that waits least for the others are the most telling.
      if (!best || (best.communicationUs - communicationUs || best.rank - rank) > 0)
        byFix.set(finding.fix, {
          rank,
          communicationUs,
          finding,
          kernelKeys: finding.kernels.map((index) => keys[index]!),
        });
    };
    for (const finding of report.findings) note(this.worded, finding);
    for (const finding of report.heldBack) note(this.heldBack, finding);
    for (const { code, message } of report.warnings) {
      const seen = getOrCreate(this.warnings, code, () => ({ rank, message, ranks: new Set<number>() }));
      seen.ranks.add(rank);
      if (rank < seen.rank) Object.assign(seen, { rank, message });
    }
  }

  private warningsFor(
    ranks: readonly RankSummary[],
    { matchedByName, inLockstep }: Lateness,
    matched: JobModel | null,
  ): Warning[] {
    const { rank, worldSize } = this.first;
    const cards = unique(ranks.map(({ device }) => device.name ?? 'unknown'));
    // A waiting rank's replay cannot be shortened, so this says something only where all agree.
    const fromRanks = [...this.warnings]
      .filter(([code, seen]) => code !== 'step-time-too-short' || seen.ranks.size === ranks.length)
      .sort()
      .map(([code, { rank: source, message, ranks: having }]) => ({
        code,
        message:
          having.size === ranks.length
            ? message
            : `On ${ranksText([...having])}${having.size > 1 ? ` (the figures are rank ${source}'s)` : ''}: ${message}`,
      }));
    return [
      ...applicableWarnings({
        'ranks-missing':
          worldSize !== null &&
          ranks.length < worldSize &&
          `Only ${ranks.length} of the job's ${worldSize} ranks are here. A later one may be among the rest.`,
        'no-ranks': rank === null && `The files name no rank, so the numbers come from their names or their order.`,
        'not-one-job':
          !inLockstep &&
          'The files do not seem to be ranks that wait for each other, so no straggler is named. To compare two runs, use `warpsight diff`.',
        'step-times-differ':
          unique(ranks.map(({ steps }) => steps.unprofiledUs === null)).length > 1 &&
          'Only some reports were made with --step-time, so all savings are for the profiled step.',
        'steps-differ': !matchedByName && 'The ranks have no step in common, so steps are matched by their order.',
        'calls-unmatched': inLockstep && !matched && unmatchedMessage(ranks, null),
        'partners-missing': inLockstep && matched !== null && unmatchedMessage(ranks, matched),
        'different-gpus': cards.length > 1 && `The ranks' cards differ: ${listed(cards.slice(0, CARDS_NAMED))}.`,
      }),
      ...fromRanks,
    ];
  }

  finish(): Report {
    const { first } = this;
    if (this.ranks.size === 1) return first;
    const ranks = [...this.ranks.values()].sort((a, b) => a.rank - b.rank);
    const lateness = latenessOf(ranks, first.rank !== null || ranks.every(({ hasCollectives }) => hasCollectives));
    const { steps: recorded, floors } = jobSteps(ranks, lateness);
    const straggler = stragglerOf(ranks, lateness);
    const { matched, model, steps, ...replayed } = replayJob(ranks, lateness, recorded, first.worldSize);
    const { tables, kernelKeys } = this.tables.finish(ranks.length, matched?.meetings ?? null);
    const places = new Map(kernelKeys.map((key, index) => [key, index]));
    const [worded, heldBack] = [this.worded, this.heldBack].map((byFix) =>
      [...byFix.values()].map(({ rank, finding, kernelKeys: keys }) => ({
        rank,
        finding: { ...finding, kernels: unique(keys.flatMap((key) => places.get(key) ?? [])).sort((a, b) => a - b) },
      })),
    );
    const advice = jobFindings(worded!, { ranks, lateness, steps, matched, model, straggler, ...replayed });
    return withoutImpossibleFigures({
      ...first,
      device: ranks[0]!.device,
      rank: null,
      job: {
        ranks: ranks.map(({ rank }, place) => ({
          rank,
          fileName: this.fileNames.get(rank)!,
          ...meanTimes(lateness.judged[place]!),
          lateUs: lateness.lateUs[place]!,
          ...(matched ? waitsOf(matched.meetings, place) : { waitsUs: null, waitsFor: null }),
        })),
        waitUs: lateness.waitUs,
        longestWait: lateness.longestWait,
        straggler,
        ...replayed,
      },
      steps,
      floors,
      ...advice,
      heldBack: heldBack!.flatMap(({ finding }) => (this.worded.has(finding.fix) ? [] : finding)),
      ...tables,
      ...this.model.finish(places, replayed.path?.ranks[0]?.rank),
      skeleton: null,
      warnings: this.warningsFor(ranks, lateness, matched),
    });
  }
}
