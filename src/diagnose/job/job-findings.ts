// What a change wins for the whole job. The slowest rank sets the step, so a saving ends where another becomes the slowest.
import { maxBy } from '../../core/collections.ts';
import { ranksText } from '../../core/format.ts';
import { largest, mean } from '../../core/numbers.ts';
import { overlapCommunication } from '../fixes/overlap-communication.ts';
import type { Finding, Range, Report, Savings, Straggler } from '../report.ts';
import type { Lateness } from './lateness.ts';
import type { RankSummary } from './rank-summary.ts';
import { STRAGGLER_FIX, stragglerFinding } from './straggler.ts';

const WORTHWHILE_SHARE = 0.01;
const OVERLAP_SHARE = 0.2;

const rangeOf = (figure: (end: keyof Range) => number): Range => ({
  low: figure('low'),
  expected: figure('expected'),
  high: figure('high'),
});

const eachSaving = (range: (field: keyof Savings) => Range | null): Savings => ({
  gpuSavingUs: range('gpuSavingUs'),
  stepSavingUs: range('stepSavingUs'),
  unprofiledStepSavingUs: range('unprofiledStepSavingUs'),
});

/** `byRank` is null for a rank that the change does not touch. Ranks at the places in `levelled` no longer count. */
function jobSavings(
  byRank: readonly (Savings | null)[],
  ownUs: readonly number[],
  levelled: readonly number[] = [],
): Savings {
  const known = (field: keyof Savings, figure: (us: number[]) => number): Range | null =>
    byRank.some((savings) => savings?.[field])
      ? rangeOf((end) => figure(byRank.map((savings) => savings?.[field]?.[end] ?? 0)))
      : null;
  const ofSlowest = (savedUs: readonly number[]): number =>
    largest(ownUs) - largest(ownUs.map((us, place) => (levelled.includes(place) ? -Infinity : us - savedUs[place]!)));
  return eachSaving((field) => known(field, field === 'gpuSavingUs' ? mean : ofSlowest));
}

/** A rank alone takes its wait for others as communication to hide. Only what the least waiting rank can hide is real. */
function withoutHiddenWaits(ranks: readonly RankSummary[]): RankSummary[] {
  const hiddenBy = ({ savings }: RankSummary): Savings | undefined => savings.get(overlapCommunication.id);
  const real = hiddenBy(maxBy(ranks, ({ steps }) => -steps.mean!.communicationUs)!);
  return ranks.map((rank) => {
    const claimed = hiddenBy(rank);
    const corrected = (savings: Savings): Savings =>
      eachSaving(
        (field) =>
          savings[field] &&
          rangeOf(
            (end) => savings[field]![end] - Math.max(0, (claimed![field]?.[end] ?? 0) - (real?.[field]?.[end] ?? 0)),
          ),
      );
    if (!claimed) return rank;
    return {
      ...rank,
      savings: new Map(rank.savings).set(overlapCommunication.id, corrected(claimed)),
      combined: rank.combined && corrected(rank.combined),
    };
  });
}

/** `worded` has each fix as the rank that gains most put it. */
export function jobFindings(
  summaries: readonly RankSummary[],
  worded: readonly { readonly rank: number; readonly finding: Finding }[],
  lateness: Lateness,
  straggler: Straggler | null,
): Pick<Report, 'findings' | 'combined'> {
  const { ownUs, lateUs, stragglers, typical } = lateness;
  const ranks = withoutHiddenWaits(summaries);
  const leastUs = WORTHWHILE_SHARE * mean(ranks.map(({ steps }) => steps.meanUs!));
  const priced = worded.map(({ rank, finding }): Finding => {
    const byRank = ranks.map(({ savings }) => savings.get(finding.fix) ?? null);
    const having = ranks.filter((_, place) => byRank[place]).map((summary) => summary.rank);
    const savings = jobSavings(byRank, ownUs);
    const gainsUs = byRank.map((own) => own?.stepSavingUs?.expected ?? 0);
    const slowest = maxBy(ranks.keys(), (place) => ownUs[place]! - gainsUs[place]!)!;
    const isCapped = (savings.stepSavingUs?.expected ?? 0) < largest(gainsUs) / 2;
    const helpsStraggler = stragglers.some(
      (place) => gainsUs[place]! - gainsUs[typical]! > OVERLAP_SHARE * lateUs[place]!,
    );
    return {
      ...finding,
      ...savings,
      evidence: `Found on ${having.length === ranks.length ? 'every rank' : ranksText(having)}${having.length > 1 ? `; these figures are rank ${rank}'s` : ''}. ${finding.evidence}`,
      cappedBy: isCapped ? `rank ${ranks[slowest]!.rank}, which gains less and is then the slowest` : finding.cappedBy,
      overlaps: helpsStraggler ? [...finding.overlaps, STRAGGLER_FIX] : finding.overlaps,
    };
  });
  const kept = priced.filter(
    ({ stepSavingUs, gpuSavingUs }) =>
      !stepSavingUs || Math.max(stepSavingUs.expected, gpuSavingUs?.expected ?? 0) >= leastUs,
  );
  if (straggler)
    kept.push({
      ...stragglerFinding(straggler, lateness),
      overlaps: kept.filter(({ overlaps }) => overlaps.includes(STRAGGLER_FIX)).map(({ fix }) => fix),
    });
  const savedUs = ({ unprofiledStepSavingUs, stepSavingUs }: Savings): number =>
    (unprofiledStepSavingUs ?? stepSavingUs)?.expected ?? -Number.MAX_VALUE;
  const findings = kept
    .map((finding) => ({
      ...finding,
      overlaps: finding.overlaps.filter((fix) => kept.some((other) => other.fix === fix)),
    }))
    .sort((a, b) => savedUs(b) - savedUs(a) || a.fix.localeCompare(b.fix));
  const combinable = findings.filter(({ perSample, stepSavingUs }) => !perSample && stepSavingUs);
  return {
    findings,
    combined:
      combinable.length > 1
        ? jobSavings(
            ranks.map(({ combined }) => combined),
            ownUs,
            stragglers,
          )
        : null,
  };
}
