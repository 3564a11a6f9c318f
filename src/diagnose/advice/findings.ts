// Asks each fix for a proposal, has it priced, and ranks those worth making.
import { addTo, groupBy, rankedKeys, unique } from '../../core/collections.ts';
import { sumBy } from '../../core/numbers.ts';
import type { Finding, Savings } from '../../result/report.ts';
import { rankingUs, shownStepSaving } from '../../result/savings.ts';
import type { KernelGroup } from '../attribution/groups.ts';
import { Change } from '../replay/change.ts';
import { countPerStep, gpuUsOf, gpuUsPerStep } from '../replay/workload.ts';
import type { Variant } from '../skeleton/skeleton.ts';
import type { FixContext, Spreads } from './fix.ts';
import { FIXES } from './fixes/index.ts';
import { overlapCommunication } from './fixes/overlap-communication.ts';
import { partnersOf } from './partners.ts';
import { Pricing, UNKNOWN_SAVINGS } from './pricing.ts';
import { type Proposal, proposalOf } from './proposal.ts';

export interface Advice {
  readonly findings: Finding[];
  /** Changes that free the GPU, but slow the step as long as the host is its limit. */
  readonly heldBack: Finding[];
  readonly combined: Savings | null;
  /** The share of each kernel's time that its best single change removes. */
  readonly savingShares: ReadonlyMap<KernelGroup, number>;
  /** Every change that was priced, also one that wins too little here, since a job makes it on all its ranks. */
  readonly variants: readonly Variant[];
}

interface Priced {
  readonly fix: string;
  readonly proposal: Proposal;
  readonly change: Change | null;
  readonly savings: Savings;
}

// Below these shares of a step, or of its GPU time, a change is lost in run-to-run noise.
const WORTHWHILE = { step: 0.02, gpu: 0.02, unpriced: 0.1 };
const MOST_LISTED = 5;

const stepSavingOf = ({ savings }: Priced): number => rankingUs(savings);
const gpuSavingOf = ({ savings }: Priced): number => savings.gpuSavingUs?.expected ?? -1;

/** Those that are priced, and leave the step the same work. */
const isCombinable = (priced: Priced): priced is Priced & { change: Change } => priced.change?.workScale === 1;

function whatItTouches({ touched }: Proposal, { trace }: FixContext): Pick<Finding, 'ops' | 'kernels' | 'sources'> {
  const ops = [...groupBy(touched, ({ op, traits }) => `${op?.name ?? traits.shortName} ${op?.shapes}`).values()].map(
    (work) => ({
      op: work[0]!.op?.name ?? work[0]!.traits.shortName,
      shapes: work[0]!.op?.shapes ?? null,
      launchesPerStep: countPerStep(work),
      perStepUs: gpuUsPerStep(work),
    }),
  );
  const usBySource = new Map<string, number>();
  for (const { op, durationUs } of touched) {
    const source = op && trace.sourceOf(op.row);
    if (source) addTo(usBySource, source, durationUs);
  }
  return {
    ops: ops.sort((a, b) => b.perStepUs - a.perStepUs).slice(0, MOST_LISTED),
    kernels: unique(touched.flatMap(({ group }) => group?.rank ?? [])).sort((a, b) => a - b),
    sources: rankedKeys(usBySource).slice(0, MOST_LISTED),
  };
}

function bestSavingShares(context: FixContext, changes: readonly Change[]): Map<KernelGroup, number> {
  const shares = new Map<KernelGroup, number>();
  for (const [group, work] of groupBy(context.work, (item) => item.group)) {
    const beforeUs = gpuUsOf(work);
    const afterUs = changes.map((change) => sumBy(work, (item) => change.durationsUs.get(item) ?? item.durationUs));
    if (group && beforeUs > 0) shares.set(group, 1 - Math.min(beforeUs, ...afterUs) / beforeUs);
  }
  return shares;
}

function pricedProposals(context: FixContext, pricing: Pricing): Priced[] {
  return FIXES.flatMap((fix): Priced[] => {
    const proposal = proposalOf(fix, context);
    if (!proposal) return [];
    const { change } = proposal;
    return [{ fix: fix.id, proposal, change, savings: change ? pricing.savings(change, proposal) : UNKNOWN_SAVINGS }];
  });
}

function mattersToGpu(priced: Priced, { work }: FixContext): boolean {
  return priced.change
    ? gpuSavingOf(priced) >= WORTHWHILE.gpu * gpuUsPerStep(work)
    : gpuUsPerStep(priced.proposal.touched) >= WORTHWHILE.unpriced * gpuUsPerStep(work);
}

function findingOf({ fix, proposal, change, savings }: Priced, context: FixContext): Finding {
  return {
    fix,
    title: proposal.title,
    ...savings,
    perSample: proposal.perSample,
    ...(change && proposal.perSample && { workScale: change.workScale }),
    ...proposal.words,
    ...whatItTouches(proposal, context),
    cappedBy: null,
    paysWith: null,
    overlaps: [],
  };
}

/**
 * Where kernels are missing, queued work waits for something unseen or the program is only starting, no replay of the
 * step can be trusted. What a change wins on the recorded kernels still holds. At start-up, copies load the weights.
 */
export function adviseOnKernels(context: FixContext, isStartUp: boolean): Advice {
  const isOfCopies = ({ proposal }: Priced): boolean => proposal.touched.every(({ kind }) => kind === 'copy');
  const ranked = pricedProposals(context, new Pricing(context))
    .filter((priced) => mattersToGpu(priced, context) || priced.proposal.freesMemory)
    .filter((priced) => !priced.proposal.perSample && !(isStartUp && isOfCopies(priced)))
    .sort((a, b) => gpuSavingOf(b) - gpuSavingOf(a));
  return {
    findings: ranked.map((priced) => ({
      ...findingOf(priced, context),
      stepSavingUs: null,
      unprofiledStepSavingUs: null,
    })),
    heldBack: [],
    combined: null,
    variants: [],
    savingShares: bestSavingShares(
      context,
      ranked.filter(isCombinable).map(({ change }) => change),
    ),
  };
}

function variantsOf(proposed: readonly Priced[], combinable: readonly { change: Change }[]): Variant[] {
  const each = proposed.flatMap(({ fix, change, proposal, savings }) => {
    if (!change || fix === overlapCommunication.id) return [];
    const { low, expected, high } = savings.gpuSavingUs!;
    const spread = Math.max(proposal.savingSpread, Math.min(1, Math.abs((high - low) / 2 / expected) || 0));
    return { name: fix, change, spread };
  });
  const together = { name: 'together', change: Change.combining(combinable.map(({ change }) => change)), spread: 0 };
  return each.length > 1 ? [...each, together] : each;
}

export function advise(context: FixContext, unprofiledStepUs: number | null): Advice {
  const pricing = new Pricing(context);
  const stepUs = unprofiledStepUs ?? context.estimate?.stepUs ?? context.stepUs;
  const proposed = pricedProposals(context, pricing);
  const partners = partnersOf(proposed.filter(isCombinable), pricing, stepUs);
  const needed = new Set([...partners.values()].map(({ fix }) => fix));
  const isWorthwhile = (priced: Priced): boolean =>
    stepSavingOf(priced) >= WORTHWHILE.step * stepUs ||
    mattersToGpu(priced, context) ||
    priced.proposal.freesMemory ||
    needed.has(priced.fix);
  const ranked = proposed
    .filter(isWorthwhile)
    .sort((a, b) => stepSavingOf(b) - stepSavingOf(a) || gpuSavingOf(b) - gpuSavingOf(a));
  // Where the trace and the estimate of the host disagree on whether it wins, only a timed step can tell.
  const loses = ({ savings }: Priced): boolean =>
    (savings.unprofiledStepSavingUs
      ? [savings.unprofiledStepSavingUs]
      : [savings.stepSavingUs, savings.likelyUnprofiledSavingUs]
    ).some((range) => range !== null && range.expected < 0);

  const winning = ranked.filter((priced) => !loses(priced));
  const combinable = winning.filter(isCombinable);
  const comparable = ranked.filter(isCombinable);
  const pairs = comparable.flatMap((a, index) =>
    comparable.slice(index + 1).flatMap((b) => (pricing.overlap(a, b) ? [[a.fix, b.fix]] : [])),
  );
  const described = (priced: Priced): Finding => {
    const { fix, change, savings } = priced;
    return {
      ...findingOf(priced, context),
      cappedBy: change && pricing.cappedBy(change, savings),
      paysWith: partners.get(fix) ?? null,
      overlaps: pairs
        .filter((pair) => pair.includes(fix))
        .flat()
        .filter((other) => other !== fix && (loses(priced) || winning.some((each) => each.fix === other))),
    };
  };
  const weightOf = (priced: Priced): number => Math.max(1, stepSavingOf(priced));
  const meanSpread = (field: keyof Spreads): number =>
    sumBy(combinable, (priced) => (priced.proposal[field] ?? 0.1) * weightOf(priced)) / sumBy(combinable, weightOf);
  const combined =
    combinable.length > 1
      ? pricing.savings(Change.combining(combinable.map(({ change }) => change)), {
          newTimeSpread: meanSpread('newTimeSpread'),
          savingSpread: meanSpread('savingSpread'),
          hostSpread: meanSpread('hostSpread'),
        })
      : null;
  // Where a pair is all there is to combine, the report gives one range for it, not two.
  for (const [fix, partner] of partners)
    if (combinable.length === 2 && combinable.every((each) => each.fix === fix || each.fix === partner.fix))
      partners.set(fix, { ...partner, savingUs: shownStepSaving(combined!)! });
  return {
    findings: winning.map(described),
    variants: variantsOf(proposed, combinable),
    heldBack: ranked.filter((priced) => loses(priced) && mattersToGpu(priced, context)).map(described),
    combined,
    savingShares: bestSavingShares(
      context,
      ranked.filter(isCombinable).map(({ change }) => change),
    ),
  };
}
