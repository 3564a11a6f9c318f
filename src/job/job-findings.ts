// What a change wins for the whole job. The slowest rank sets the step, so a saving ends where another becomes the slowest.
import { maxBy } from '../core/collections.ts';
import { ranksText } from '../core/format.ts';
import { largest, mean } from '../core/numbers.ts';
import { overlapCommunication } from '../diagnose/advice/fixes/overlap-communication.ts';
import type { Finding, Range, Report, Savings, Straggler } from '../result/report.ts';
import { mappedRange, rangeOf, rankingUs } from '../result/savings.ts';
import type { Lateness } from './lateness.ts';
import type { RankSummary } from './rank-summary.ts';
import { STRAGGLER_FIX, stragglerFinding } from './straggler.ts';

const WORTHWHILE_SHARE = 0.01;
const OVERLAP_SHARE = 0.2;

const eachSaving = (range: (field: keyof Savings) => Range | null): Savings => ({
  gpuSavingUs: range('gpuSavingUs'),
  stepSavingUs: range('stepSavingUs'),
  unprofiledStepSavingUs: range('unprofiledStepSavingUs'),
  likelyUnprofiledSavingUs: null,
});

/**
 * A rank's own replay takes its wait for others as communication, which overlap or a removed sync would hide. So what
 * it saves beyond its kernels, copies and idle time is cut by that wait.
 */
function withoutHiddenWaits(rank: RankSummary, transferUs: number): RankSummary {
  const { communicationUs, idleUs, copyUs } = rank.steps.mean!;
  const waitUs = communicationUs - transferUs;
  if (waitUs <= 0) return rank;
  const overlap = rank.savings.get(overlapCommunication.id);
  const overlappedWaitUs = ((overlap?.gpuSavingUs?.expected ?? 0) * waitUs) / communicationUs;
  const corrected = (savings: Savings, falseGpuUs: number): Savings => {
    const gpu = mappedRange(savings.gpuSavingUs, (us) => (falseGpuUs > 0 ? Math.max(0, us - falseGpuUs) : us));
    const ownUs = (end: keyof Range): number => Math.max(0, gpu?.[end] ?? 0) + idleUs + copyUs;
    const cut = (range: Range | null): Range | null =>
      mappedRange(range, (us, end) => {
        const isUnsure = end === 'low' && range!.expected > ownUs('expected');
        return Math.max(us - waitUs, Math.min(us, isUnsure ? 0 : ownUs(end)));
      });
    return eachSaving((field) => (field === 'gpuSavingUs' ? gpu : cut(savings[field])));
  };
  const savings = new Map([...rank.savings].map(([fix, own]) => [fix, corrected(own, 0)]));
  if (overlap)
    savings.set(
      overlapCommunication.id,
      eachSaving((field) => mappedRange(overlap[field], (us) => (us * transferUs) / communicationUs)),
    );
  return { ...rank, savings, combined: rank.combined && corrected(rank.combined, overlappedWaitUs) };
}

class JobPricing {
  readonly ranks: readonly RankSummary[];

  constructor(
    summaries: readonly RankSummary[],
    private readonly lateness: Lateness,
    private readonly steps: Report['steps'],
  ) {
    this.ranks = summaries.map((rank) => withoutHiddenWaits(rank, lateness.transferUs));
  }

  /** `byRank` is null for a rank that the change does not touch. With `levelsStragglers`, they no longer count. */
  savings(byRank: readonly (Savings | null)[], levelsStragglers: boolean): Savings {
    const { ownUs, stragglers, typical, stragglerCostUs } = this.lateness;
    const levelled = new Set(levelsStragglers ? stragglers : []);
    const counted = [...ownUs.keys()].filter((place) => !levelled.has(place));
    const savedUs = (field: keyof Savings, end: keyof Range, place: number): number =>
      byRank[place]?.[field]?.[end] ?? 0;
    const levelledUs = levelsStragglers ? stragglerCostUs : 0;
    const ofSlowest = (field: keyof Savings, end: keyof Range): number =>
      largest(counted.map((place) => ownUs[place]!)) -
      largest(counted.map((place) => ownUs[place]! - savedUs(field, end, place)));
    const { unprofiledUs, meanUs } = this.steps;
    // The profiler may have stretched the stragglers' lead too, and no step is shorter than its kernels.
    const unprofiled = (end: keyof Range): number => {
      const kernelsUs = this.ranks[typical]!.steps.mean!.computeUs - savedUs('gpuSavingUs', end, typical);
      return Math.min(
        Math.max(0, unprofiledUs! - kernelsUs),
        ofSlowest('unprofiledStepSavingUs', end) + levelledUs * Math.min(1, unprofiledUs! / meanUs!),
      );
    };
    // The others' collectives shorten, and so do a straggler's kernels and copies.
    const idleUs = (place: number): number => this.ranks[place]!.steps.mean!.idleUs;
    const levelledGpuUs = (place: number): number =>
      Math.max(0, levelledUs - Math.max(0, idleUs(place) - idleUs(typical)));
    const isPriced = levelsStragglers || byRank.some((savings) => savings?.stepSavingUs);
    return {
      gpuSavingUs: isPriced
        ? rangeOf((end) => mean(ownUs.map((_, place) => savedUs('gpuSavingUs', end, place) + levelledGpuUs(place))))
        : null,
      stepSavingUs: isPriced ? rangeOf((end) => ofSlowest('stepSavingUs', end) + levelledUs) : null,
      unprofiledStepSavingUs: isPriced && unprofiledUs !== null ? rangeOf(unprofiled) : null,
      likelyUnprofiledSavingUs: null,
    };
  }

  finding(finding: Finding, wordedBy: number): Finding {
    const { ranks } = this;
    const { ownUs, lateUs, stragglers, typical } = this.lateness;
    const byRank = ranks.map(({ savings }) => savings.get(finding.fix) ?? null);
    const having = ranks.filter((_, place) => byRank[place]).map(({ rank }) => rank);
    const savings = this.savings(byRank, false);
    const gainsUs = byRank.map((own) => own?.stepSavingUs?.expected ?? 0);
    const slowest = maxBy(ranks.keys(), (place) => ownUs[place]! - gainsUs[place]!)!;
    const isCapped = (savings.stepSavingUs?.expected ?? 0) < largest(gainsUs) / 2;
    const helpsStraggler = stragglers.some(
      (place) => gainsUs[place]! - gainsUs[typical]! > OVERLAP_SHARE * lateUs[place]!,
    );
    return {
      ...finding,
      ...savings,
      evidence: `Found on ${having.length === ranks.length ? 'every rank' : ranksText(having)}${having.length > 1 ? `; these figures are rank ${wordedBy}'s` : ''}. ${finding.evidence}`,
      cappedBy: isCapped ? `rank ${ranks[slowest]!.rank}, which gains less and is then the slowest` : finding.cappedBy,
      // These hold for one rank alone.
      paysWith: null,
      overlaps: helpsStraggler ? [...finding.overlaps, STRAGGLER_FIX] : finding.overlaps,
    };
  }
}

/** `worded` has each fix as one rank put it. */
export function jobFindings(
  summaries: readonly RankSummary[],
  worded: readonly { readonly rank: number; readonly finding: Finding }[],
  { lateness, straggler, steps }: { lateness: Lateness; straggler: Straggler | null; steps: Report['steps'] },
): Pick<Report, 'findings' | 'combined'> {
  const pricing = new JobPricing(summaries, lateness, steps);
  const kept = worded
    .map(({ rank, finding }) => pricing.finding(finding, rank))
    .filter(
      ({ stepSavingUs, gpuSavingUs }) =>
        !stepSavingUs ||
        Math.max(stepSavingUs.expected, gpuSavingUs?.expected ?? 0) >= WORTHWHILE_SHARE * steps.meanUs!,
    );
  if (straggler) {
    const levelled = pricing.savings([], true);
    kept.push({
      ...stragglerFinding(straggler, lateness),
      // Work that is shared out instead of removed slows the other ranks, which can take back half.
      ...eachSaving((field) => mappedRange(levelled[field], (us, end) => (end === 'low' ? us / 2 : us))),
      overlaps: kept.filter(({ overlaps }) => overlaps.includes(STRAGGLER_FIX)).map(({ fix }) => fix),
    });
  }

  const findings = kept
    .map((finding) => ({
      ...finding,
      overlaps: finding.overlaps.filter((fix) => kept.some((other) => other.fix === fix)).sort(),
    }))
    .sort((a, b) => rankingUs(b) - rankingUs(a) || a.fix.localeCompare(b.fix));
  const combinable = findings.filter(({ perSample, stepSavingUs }) => !perSample && stepSavingUs);
  return {
    findings,
    combined:
      combinable.length > 1
        ? pricing.savings(
            pricing.ranks.map(({ combined }) => combined),
            straggler !== null,
          )
        : null,
  };
}
