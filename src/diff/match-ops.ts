// Pairs the work of two reports by op and shape, since a change renames the kernels.

import { groupBy, maxBy } from '../core/collections.ts';
import { sumBy } from '../core/numbers.ts';
import { hasHostTag } from '../recognize/host.ts';
import type { Report } from '../result/report.ts';
import { isScaled, SAME_SHARE, SimilarSizes, sizesIn } from './similar-sizes.ts';

export interface OpChange {
  readonly status: 'faster' | 'slower' | 'same' | 'new' | 'gone';
  /** The op, or the kernel or copy where there is none. */
  readonly op: string;
  /** Null on a side that lacks it, or recorded none. */
  readonly shapesBefore: string | null;
  readonly shapesAfter: string | null;
  /** Per step; 0 on a side that lacks it. */
  readonly beforeUs: number;
  readonly afterUs: number;
  readonly launchesBefore: number;
  readonly launchesAfter: number;
}

interface Entry {
  readonly op: string;
  readonly shapes: string | null;
  readonly sizes: readonly number[];
  readonly us: number;
  readonly launches: number;
}

const NEAR_SIZE_SHARE = 0.12;

const exactKey = ({ op, shapes }: Pick<Entry, 'op' | 'shapes'>): string => `${op} ${shapes}`;

const OPERANDS = new Map([
  ['aten::mm', 2],
  ['aten::bmm', 2],
  ['aten::addmm', 3],
]);

/** Compiled code passes a product the tensor for its result too, which makes it no other product. */
function withoutResult(op: string | null, shapes: string | null): string | null {
  const tensors = shapes?.split(', ') ?? [];
  if (OPERANDS.get(op ?? '') !== tensors.length - 1) return shapes;
  const type = tensors.pop()!.split(' ')[1];
  return tensors.join(', ') + (tensors[0]!.includes(' ') ? '' : ` ${type}`);
}

function entriesOf({ kernels, transfers, steps, device }: Report, withOps: boolean, withShapes: boolean): Entry[] {
  const rows: Omit<Entry, 'sizes'>[] = [
    ...kernels.map(({ op, shortName, shapes, perStepUs, launchesPerStep }) => ({
      // Annotations carry step numbers and hashes.
      op: withOps && op && hasHostTag(op, 'operator') ? op : shortName,
      shapes: withShapes ? withoutResult(op, shapes) : null,
      us: perStepUs ?? 0,
      launches: launchesPerStep ?? 0,
    })),
    ...transfers
      .filter((transfer) => transfer.device === device.index)
      .map(({ name, perStepUs, count }) => ({
        op: name.replace(/ \(.*/, ''),
        shapes: null,
        us: perStepUs ?? 0,
        launches: count / steps.count,
      })),
  ];
  return [
    ...groupBy(
      rows.filter(({ us }) => us > 0),
      exactKey,
    ).values(),
  ].map((same) => ({
    ...same[0]!,
    sizes: sizesIn(same[0]!.shapes),
    us: sumBy(same, ({ us }) => us),
    launches: sumBy(same, ({ launches }) => launches),
  }));
}

/** 0 for the same sizes in another type, a little more for a padded size or another batch, Infinity for another op. */
function distance({ sizes: first }: Entry, { sizes: second }: Entry, workScale: number | null): number {
  if (workScale && isScaled(first, second, workScale)) return NEAR_SIZE_SHARE;
  let total = 0;
  for (let index = 0; index < first.length; index++) {
    const gap = Math.abs(first[index]! - second[index]!) / Math.max(1, first[index]!);
    if (gap > NEAR_SIZE_SHARE) return Infinity;
    total += gap;
  }
  return total;
}

/** Exact matches are all made first, so that a near one never takes their place. */
function pairUp(earlier: readonly Entry[], later: readonly Entry[], workScale: number | null): Map<Entry, Entry> {
  const partners = new Map<Entry, Entry>();
  const unmatched = new Set(later);
  for (const keyOf of [exactKey, ({ op, sizes }: Entry) => `${op} ${sizes}`]) {
    const alike = groupBy(unmatched, keyOf);
    for (const entry of earlier) {
      const partner = !partners.has(entry) && alike.get(keyOf(entry))?.shift();
      if (!partner) continue;
      partners.set(entry, partner);
      unmatched.delete(partner);
    }
  }
  const similar = new SimilarSizes([...unmatched]);
  for (const entry of earlier.filter((each) => !partners.has(each))) {
    const nearest = maxBy(similar.near(entry, workScale), (other) => -distance(entry, other, workScale));
    if (!nearest || distance(entry, nearest, workScale) === Infinity) continue;
    partners.set(entry, nearest);
    similar.remove(nearest);
  }
  return partners;
}

function changeOf(before: Entry | undefined, after: Entry | undefined): OpChange {
  const [beforeUs, afterUs] = [before?.us ?? 0, after?.us ?? 0];
  const isSame = Math.abs(afterUs - beforeUs) <= SAME_SHARE * beforeUs;
  return {
    status: !before ? 'new' : !after ? 'gone' : isSame ? 'same' : afterUs < beforeUs ? 'faster' : 'slower',
    op: (before ?? after)!.op,
    shapesBefore: before?.shapes ?? null,
    shapesAfter: after?.shapes ?? null,
    beforeUs,
    afterUs,
    launchesBefore: before?.launches ?? 0,
    launchesAfter: after?.launches ?? 0,
  };
}

/** The largest change first. Only what both sides recorded is compared. */
export function matchOps(before: Report, after: Report, workScale: number | null): OpChange[] {
  const bothHave = (field: 'op' | 'shapes'): boolean =>
    [before, after].every(({ kernels }) => kernels.some((kernel) => kernel[field]));
  const [earlier, later] = [before, after].map((report) => entriesOf(report, bothHave('op'), bothHave('shapes'))) as [
    Entry[],
    Entry[],
  ];
  const partners = pairUp(earlier, later, workScale);
  // Two reports of counters with one kernel each are two versions of it, whatever it is called now.
  const isCounters = before.format === 'nsight-compute' && after.format === 'nsight-compute';
  if (isCounters && earlier.length === 1 && later.length === 1) partners.set(earlier[0]!, later[0]!);
  const paired = new Set(partners.values());
  const changes = [
    ...earlier.map((entry) => changeOf(entry, partners.get(entry))),
    ...later.filter((entry) => !paired.has(entry)).map((entry) => changeOf(undefined, entry)),
  ];
  return changes.sort((a, b) => Math.abs(b.afterUs - b.beforeUs) - Math.abs(a.afterUs - a.beforeUs));
}
