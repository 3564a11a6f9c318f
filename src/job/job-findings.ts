// The job's findings: the ranks' own, each priced on all ranks together, and those for transfers, waiting and a bubble.
import { maxBy } from '../core/collections.ts';
import { ranksText } from '../core/format.ts';
import { largest, mean, sumBy } from '../core/numbers.ts';
import { OVERLAP_SPREAD, overlapCommunication } from '../diagnose/advice/fixes/overlap-communication.ts';
import type { Finding, Job, Range, Report } from '../result/report.ts';
import { mappedRange, rangeOf, rankingUs, shownStepSaving } from '../result/savings.ts';
import { bubbleWords, STRAGGLER_FIX, transferEvidence, unevenWords, type Words } from './job-advice.ts';
import type { JobChange, JobModel } from './job-model.ts';
import { JobPricing, type Offer } from './job-pricing.ts';
import { LATE_SHARE, type Lateness } from './lateness.ts';
import { Levelling } from './levelling.ts';
import { TOGETHER } from './rank-model.ts';
import type { RankSummary } from './rank-summary.ts';
import { stragglerWords } from './straggler.ts';

export interface Worded {
  readonly rank: number;
  readonly finding: Finding;
}

export interface JobFacts extends Pick<Job, 'straggler' | 'parts' | 'pipeline'> {
  readonly ranks: readonly RankSummary[];
  readonly lateness: Lateness;
  readonly steps: Report['steps'];
  /** Of the ranks' matched calls, where there are any. */
  readonly matched: JobModel | null;
  /** What changes are priced on: the same, unless its steps are unlike the mean one. */
  readonly model: JobModel;
}

const WORTHWHILE_SHARE = 0.01;
const OVERLAP_SHARE = 0.2;
/** Twice the micro-batches, or two stages on each rank, halve a bubble. */
const BUBBLE_WON = 0.5;

/** Both ends are those of the saving that is shown. */
const SPREADS = {
  straggler: { down: 0.15, up: 0.1 },
  // Work that is shared out instead of removed slows the other ranks, which can take back half.
  sharedWork: { down: 0.5, up: 0.1 },
  // Some unevenness is chance, and stays.
  uneven: { down: 0.75, up: 0.1 },
  bubble: { down: 0.6, up: 0.1 },
};

interface Candidate {
  readonly finding: Finding;
  readonly offer: Offer | null;
}

class JobAdvisor {
  private readonly pricing: JobPricing;

  constructor(private readonly facts: JobFacts) {
    this.pricing = new JobPricing(facts.model, facts.steps);
  }

  private gpuSavedUs(place: number, fixes: readonly string[], end: keyof Range): number {
    const { savings, combined } = this.facts.ranks[place]!;
    const summedUs = sumBy(fixes, (fix) => savings.get(fix)?.gpuSavingUs?.[end] ?? 0);
    return fixes.length > 1 ? Math.min(summedUs, combined?.gpuSavingUs?.[end] ?? Infinity) : summedUs;
  }

  /** The kernels of the busiest rank. Where ranks are evened out, those of the typical or the average one, if less. */
  private leastStepUs(fixes: readonly string[], evensOut: boolean): number {
    const { ranks, lateness } = this.facts;
    const computeUs = ranks.map(({ steps }, place) => steps.mean!.computeUs - this.gpuSavedUs(place, fixes, 'high'));
    return evensOut ? Math.min(computeUs[lateness.typical]!, mean(computeUs)) : largest(computeUs);
  }

  private meanGpuSaving(fixes: readonly string[]): Range {
    return rangeOf((end) => mean(this.facts.ranks.map((_, place) => this.gpuSavedUs(place, fixes, end))));
  }

  /** What the other ranks no longer spend in collectives is GPU time too. */
  private priced(words: Words, offer: Offer, pricing = this.pricing): Candidate {
    const savings = pricing.savings(offer);
    return {
      finding: { ...words, ...savings, gpuSavingUs: shownStepSaving({ ...savings, gpuSavingUs: null }) },
      offer,
    };
  }

  /** The cap that a rank met by itself, else the rank that has most of the critical path after the change. */
  private whatCaps(change: JobChange, own: Finding | null, model = this.facts.model): string {
    const { usByPlace } = model.replay.criticalPath(model.scenario(change, 1));
    const { rank } = this.facts.ranks[maxBy(usByPlace.keys(), (place) => usByPlace[place]!)!]!;
    return own?.cappedBy ?? `rank ${rank}, which gains less and is then the slowest`;
  }

  ranksOwn({ rank: wordedBy, finding }: Worded): Candidate {
    const { ranks, lateness } = this.facts;
    const byRank = ranks.map(({ savings }) => savings.get(finding.fix));
    const having = ranks.filter((_, place) => byRank[place]).map(({ rank }) => rank);
    const gainsUs = byRank.map((own) => own?.stepSavingUs?.expected ?? 0);
    const helpsStraggler = lateness.stragglers.some(
      (place) => gainsUs[place]! - gainsUs[lateness.typical]! > OVERLAP_SHARE * lateness.lateUs[place]!,
    );
    const described: Finding = {
      ...finding,
      gpuSavingUs: byRank.some((own) => own?.gpuSavingUs) ? this.meanGpuSaving([finding.fix]) : null,
      evidence: `Found on ${having.length === ranks.length ? 'every rank' : ranksText(having)}${having.length > 1 ? `; these figures are rank ${wordedBy}'s` : ''}. ${finding.evidence}`,
      // This holds for one rank alone.
      paysWith: null,
      overlaps: helpsStraggler ? [...finding.overlaps, STRAGGLER_FIX] : finding.overlaps,
    };
    if (!byRank.some((own) => own?.stepSavingUs)) return { finding: described, offer: null };
    const spread = this.pricing.spreadOf(finding.fix);
    const offer = {
      change: { variants: [finding.fix] },
      spread: { down: spread, up: spread },
      leastStepUs: this.leastStepUs([finding.fix], false),
    };
    const savings = this.pricing.savings(offer);
    const cappedBy =
      savings.stepSavingUs!.expected < largest(gainsUs) / 2 ? this.whatCaps(offer.change, null) : finding.cappedBy;
    return { finding: { ...described, ...savings, cappedBy }, offer };
  }

  overlap({ finding }: Worded): Candidate[] {
    const { ranks, matched, model, parts, steps } = this.facts;
    // Without matched calls, a pipeline's waits cannot be told from its transfers.
    if (!matched && ranks.some(({ sends }) => sends)) return [];
    // Behind a slower host, transfers cost the step nothing yet. The GPU time that they take is listed, as for one rank.
    const isHostBound = ranks.every(({ steps: own }) => own.mean!.idleUs > own.mean!.communicationUs);
    if (matched && parts && parts.transferUs < WORTHWHILE_SHARE * parts.stepUs && !isHostBound) return [];
    const source = matched ?? model;
    const hiddenUs = source.hiding(ranks.map((rank) => rank.steps.mean!.computeUs));
    const transferUs: JobChange['transferUs'] = (call, place) =>
      source.meetings.timesOf(call).transferUs - hiddenUs(call, place);
    const offer = {
      change: { transferUs },
      spread: { down: OVERLAP_SPREAD, up: OVERLAP_SPREAD },
      leastStepUs: this.leastStepUs([], false),
    };
    const evidence = matched && parts ? transferEvidence(matched.meetings, parts) : finding.evidence;
    const words = { ...finding, evidence, cappedBy: null, paysWith: null };
    const priced = this.priced(words, offer, new JobPricing(source, steps)).finding;
    // No overlap wins more than transfers that took no time.
    const withinTransfers = (range: Range | null, hostScale: number): Range | null => {
      const mostUs = range && source.savedUs({ transferUs: source.withoutTransfers }, hostScale);
      return mappedRange(range, (us, end) => (end === 'high' ? Math.max(range!.expected, Math.min(us, mostUs!)) : us));
    };
    const { meetings } = source;
    const freedUs =
      mean(ranks.map((_, place) => sumBy(meetings.callsOf(place), (call) => hiddenUs(call, place)))) /
      meetings.window.count;
    const held = {
      ...priced,
      gpuSavingUs: { low: (1 - OVERLAP_SPREAD) * freedUs, expected: freedUs, high: (1 + OVERLAP_SPREAD) * freedUs },
      cappedBy: rankingUs(priced) < freedUs / 2 ? this.whatCaps(offer.change, finding, source) : null,
      stepSavingUs: withinTransfers(priced.stepSavingUs, 1),
      unprofiledStepSavingUs: withinTransfers(priced.unprofiledStepSavingUs, source.hostScales.expected),
      likelyUnprofiledSavingUs: withinTransfers(priced.likelyUnprofiledSavingUs, source.hostScales.expected),
    };
    const furtherShare = held.stepSavingUs!.expected / steps.meanUs!;
    return [{ finding: held, offer: source === model ? offer : { ...offer, change: {}, furtherShare } }];
  }

  waiting(): Candidate[] {
    const { straggler, lateness, model, parts, pipeline } = this.facts;
    const leastStepUs = this.leastStepUs([], true);
    if (straggler) {
      const hasMoreWork = straggler.cause === 'more-work';
      // A stage's layers must go somewhere.
      const sharesWork = hasMoreWork && pipeline !== null;
      const change = { levelling: new Levelling(model.meetings, lateness, sharesWork) };
      const spread = hasMoreWork ? SPREADS.sharedWork : SPREADS.straggler;
      return [this.priced(stragglerWords(straggler, lateness, sharesWork), { change, spread, leastStepUs })];
    }
    if (!parts || this.facts.ranks.some(({ sends }) => sends) || parts.waitingUs < LATE_SHARE * parts.stepUs) return [];
    return [this.priced(unevenWords(parts), { change: { couples: () => false }, spread: SPREADS.uneven, leastStepUs })];
  }

  bubble(): Candidate[] {
    const { parts, pipeline } = this.facts;
    if (!parts || !pipeline || parts.bubbleUs < LATE_SHARE * parts.stepUs) return [];
    const furtherShare = (BUBBLE_WON * parts.bubbleUs) / parts.stepUs;
    const offer = { change: {}, furtherShare, spread: SPREADS.bubble, leastStepUs: this.leastStepUs([], false) };
    return [this.priced(bubbleWords(pipeline, parts), offer)];
  }

  together(candidates: readonly { finding: Finding; offer: Offer }[]): Report['combined'] {
    const offers = candidates.map(({ offer }) => offer);
    const fixes = offers.flatMap(({ change }) => change.variants ?? []);
    const weightOf = ({ finding }: Candidate): number => Math.max(1, rankingUs(finding));
    const spread = (side: 'down' | 'up'): number =>
      sumBy(candidates, (each) => each.offer.spread[side] * weightOf(each)) / sumBy(candidates, weightOf);
    const savings = this.pricing.savings({
      change: {
        ...Object.assign({}, ...offers.map(({ change }) => change)),
        variants: fixes.length > 1 ? [...fixes, TOGETHER] : fixes,
      },
      furtherShare: sumBy(offers, ({ furtherShare = 0 }) => furtherShare),
      spread: { down: spread('down'), up: spread('up') },
      leastStepUs: this.leastStepUs(
        fixes,
        candidates.some(({ finding }) => finding.fix === STRAGGLER_FIX),
      ),
    });
    const own = this.meanGpuSaving(fixes);
    const ofJob = candidates.filter(({ offer }) => !offer.change.variants);
    const gpuSavingUs = rangeOf((end) => own[end] + sumBy(ofJob, ({ finding }) => finding.gpuSavingUs![end]));
    return { gpuSavingUs, ...savings };
  }
}

/** `worded` has each fix as one rank put it. */
export function jobFindings(worded: readonly Worded[], facts: JobFacts): Pick<Report, 'findings' | 'combined'> {
  const advisor = new JobAdvisor(facts);
  const leastUs =
    WORTHWHILE_SHARE * (facts.steps.unprofiledUs ?? facts.steps.likelyUnprofiledUs ?? facts.steps.meanUs!);
  const isWorthwhile = ({ finding, offer }: Candidate): boolean => {
    if (!offer) return true;
    const ownUs = largest(facts.ranks.map(({ savings }) => savings.get(finding.fix)?.stepSavingUs?.expected ?? 0));
    // A rank also lists a change for the GPU time or the memory that it frees.
    const hasOtherGain =
      finding.gpuSavingUs!.expected >= leastUs || (offer.change.variants !== undefined && ownUs < leastUs);
    return (
      rankingUs(finding) >= 0 && finding.stepSavingUs!.expected >= 0 && (rankingUs(finding) >= leastUs || hasOtherGain)
    );
  };
  const kept = [
    ...worded.flatMap((each) =>
      each.finding.fix === overlapCommunication.id ? advisor.overlap(each) : advisor.ranksOwn(each),
    ),
    ...advisor.waiting(),
    ...advisor.bubble(),
  ]
    .filter(isWorthwhile)
    .sort((a, b) => rankingUs(b.finding) - rankingUs(a.finding) || a.finding.fix.localeCompare(b.finding.fix));
  const overlapsOf = ({ fix, overlaps }: Finding): string[] =>
    kept.flatMap(({ finding: other }) =>
      overlaps.includes(other.fix) || other.overlaps.includes(fix) ? other.fix : [],
    );
  const combinable = kept.flatMap(({ finding, offer }) => (offer && !finding.perSample ? { finding, offer } : []));
  return {
    findings: kept.map(({ finding }) => ({ ...finding, overlaps: overlapsOf(finding).sort() })),
    combined: combinable.length > 1 ? advisor.together(combinable) : null,
  };
}
