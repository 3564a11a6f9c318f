// Asks each fix for a proposal, prices it by replay, and ranks those worth making.
import { addTo, groupBy, rankedKeys } from '../core/collections.ts';
import { duration } from '../core/format.ts';
import { sumBy } from '../core/numbers.ts';
import type { KernelGroup } from './attribution/groups.ts';
import type { FixContext, Proposal } from './fixes/fix.ts';
import { FIXES } from './fixes/index.ts';
import { Change } from './replay/change.ts';
import type { Replayed } from './replay/replay.ts';
import type { Finding, Range, Savings } from './report.ts';
import { gpuUsOf } from './workload.ts';

export interface Advice {
  readonly findings: Finding[];
  readonly combined: Savings | null;
  /** The share of each kernel's time that its best single change removes. */
  readonly savingShares: ReadonlyMap<KernelGroup, number>;
}

interface Priced {
  readonly fix: string;
  readonly proposal: Proposal;
  readonly change: Change | null;
  readonly savings: Savings;
}

// Below these shares of a step, or of its GPU time, a change is lost in run-to-run noise.
const WORTHWHILE = { step: 0.015, gpu: 0.02, unpriced: 0.1 };
const MOST_LISTED = 5;

type Spreads = Pick<Proposal, 'newTimeSpread' | 'savingSpread'>;

function savingsOf(
  context: FixContext,
  baseline: Replayed,
  change: Change,
  { newTimeSpread, savingSpread }: Spreads,
): Savings {
  const replayed = (newTimeScale: number): Replayed => context.replay.run(change, { newTimeScale });
  const [slow, likely, fast] = [replayed(1 + newTimeSpread), replayed(1), replayed(1 - newTimeSpread)];
  const range = (field: 'gpuUs' | 'stepUs', mostUs: number): Range => {
    const saved = (after: Replayed, scale: number): number =>
      Math.min(mostUs, Math.max(0, baseline[field] - after[field]) * scale);
    return { low: saved(slow, 1 - savingSpread), expected: saved(likely, 1), high: saved(fast, 1 + savingSpread) };
  };
  // No step gets shorter than the work left on its busiest stream.
  const busiestUs = Math.max(
    ...[...groupBy(context.work, ({ stream }) => stream).values()].map((queue) =>
      sumBy(
        queue,
        (item) => (change.durationsUs.get(item) ?? item.durationUs / (1 - newTimeSpread)) * (1 - newTimeSpread),
      ),
    ),
  );
  return {
    gpuSavingUs: range('gpuUs', baseline.gpuUs),
    stepSavingUs: range('stepUs', Math.max(0, context.stepUs - busiestUs / context.steps.length)),
  };
}

function isWorthwhile(
  { savings: { gpuSavingUs, stepSavingUs }, proposal }: Priced,
  context: FixContext,
  baseline: Replayed,
): boolean {
  if (!gpuSavingUs || !stepSavingUs) return gpuUsOf(proposal.touched) >= WORTHWHILE.unpriced * gpuUsOf(context.work);
  return (
    stepSavingUs.expected >= WORTHWHILE.step * context.stepUs || gpuSavingUs.expected >= WORTHWHILE.gpu * baseline.gpuUs
  );
}

function cappedBy({ change, savings: { gpuSavingUs, stepSavingUs } }: Priced, context: FixContext): string | null {
  if (!change || !gpuSavingUs || !stepSavingUs || stepSavingUs.expected >= 0.7 * gpuSavingUs.expected) return null;
  const after = context.replay.run(change);
  return after.gpuUs >= after.stepUs || after.hostUs < 0.3 * after.stepUs
    ? 'work on other streams, which runs beside this and is no faster'
    : `the host, which needs ${duration(after.hostUs)} a step to issue the work`;
}

/** Two changes overlap where making both wins clearly less than the sum of making each. */
function overlap(a: Priced, b: Priced, context: FixContext, baseline: Replayed): boolean {
  if (!a.change || !b.change) return false;
  const both = context.replay.run(Change.combining([a.change, b.change]));
  const doubled = (field: 'gpuUs' | 'stepUs', saving: keyof Savings): boolean => {
    const [first, second] = [a.savings[saving]!.expected, b.savings[saving]!.expected];
    const smaller = Math.min(first, second);
    return smaller > 0.005 * baseline[field] && first + second - (baseline[field] - both[field]) > 0.2 * smaller;
  };
  return doubled('gpuUs', 'gpuSavingUs') || doubled('stepUs', 'stepSavingUs');
}

function whatItTouches({ touched }: Proposal, { steps, trace }: FixContext): Pick<Finding, 'ops' | 'sources'> {
  const ops = [...groupBy(touched, ({ op, traits }) => `${op?.name ?? traits.shortName} ${op?.shapes}`).values()].map(
    (work) => ({
      op: work[0]!.op?.name ?? work[0]!.traits.shortName,
      shapes: work[0]!.op?.shapes ?? null,
      launchesPerStep: work.length / steps.length,
      perStepUs: gpuUsOf(work) / steps.length,
    }),
  );
  const usBySource = new Map<string, number>();
  for (const { op, durationUs } of touched) {
    const source = op && trace.sourceOf(op.row);
    if (source) addTo(usBySource, source, durationUs);
  }
  return {
    ops: ops.sort((a, b) => b.perStepUs - a.perStepUs).slice(0, MOST_LISTED),
    sources: rankedKeys(usBySource).slice(0, MOST_LISTED),
  };
}

function bestSavingShares(context: FixContext, changes: readonly Change[]): Map<KernelGroup, number> {
  const shares = new Map<KernelGroup, number>();
  for (const [group, work] of groupBy(context.work, (item) => item.group)) {
    const beforeUs = gpuUsOf(work);
    const afterUs = changes.map(({ durationsUs }) => sumBy(work, (item) => durationsUs.get(item) ?? item.durationUs));
    if (group && beforeUs > 0) shares.set(group, 1 - Math.min(beforeUs, ...afterUs) / beforeUs);
  }
  return shares;
}

export function advise(context: FixContext): Advice {
  const baseline = context.replay.run();
  const candidates = FIXES.flatMap(({ id, propose }): Priced | never[] => {
    const proposal = propose(context);
    if (!proposal) return [];
    const change = proposal.change instanceof Change ? proposal.change : context.gpu && proposal.change(context.gpu);
    const savings = change ? savingsOf(context, baseline, change, proposal) : { gpuSavingUs: null, stepSavingUs: null };
    return { fix: id, proposal, change, savings };
  });
  const expected = ({ savings }: Priced, field: keyof Savings): number => savings[field]?.expected ?? -1;
  const ranked = candidates
    .filter((priced) => isWorthwhile(priced, context, baseline))
    .sort(
      (a, b) =>
        expected(b, 'stepSavingUs') - expected(a, 'stepSavingUs') ||
        expected(b, 'gpuSavingUs') - expected(a, 'gpuSavingUs'),
    );

  const overlaps = new Map(ranked.map((priced) => [priced, [] as string[]]));
  for (const [index, a] of ranked.entries())
    for (const b of ranked.slice(index + 1).filter((other) => overlap(a, other, context, baseline))) {
      overlaps.get(a)!.push(b.fix);
      overlaps.get(b)!.push(a.fix);
    }

  const changes = ranked.flatMap(({ change }) => change ?? []);
  const widest = (field: keyof Spreads): number => Math.max(...ranked.map(({ proposal }) => proposal[field]));
  const spreads = { newTimeSpread: widest('newTimeSpread'), savingSpread: widest('savingSpread') };
  return {
    findings: ranked.map((priced) => ({
      fix: priced.fix,
      title: priced.proposal.title,
      ...priced.savings,
      evidence: priced.proposal.evidence,
      code: [...priced.proposal.code],
      catch: priced.proposal.catch,
      ...whatItTouches(priced.proposal, context),
      cappedBy: cappedBy(priced, context),
      overlaps: overlaps.get(priced)!,
    })),
    combined: changes.length > 1 ? savingsOf(context, baseline, Change.combining(changes), spreads) : null,
    savingShares: bestSavingShares(context, changes),
  };
}
