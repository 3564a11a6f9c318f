// The collectives of all ranks. Each process group has rows of its own, until groups that are alike and as fast are put
// together: a job of 640 ranks has 80 tensor-parallel groups, and only a slow one is worth a row.
import { getOrCreate, groupBy } from '../core/collections.ts';
import { mean, sumBy } from '../core/numbers.ts';
import { collectiveKey } from '../diagnose/attribution/communication.ts';
import { bandwidthOf } from '../diagnose/tables/collectives.ts';
import { collectiveKindOf, isPointToPoint } from '../recognize/collectives.ts';
import type { Collective } from '../result/report.ts';
import type { Meetings } from './meetings.ts';

/** Groups whose transfers differ by more than this factor stay apart. */
const ALIKE_RATIO = 1.25;

/** Calls are matched by their step, and their place from its end. Where no step is shared, only the fastest says anything. */
export function shortestCalls({ calls: a }: Collective, { calls: b }: Collective): Partial<Collective> {
  const others = groupBy(b, ({ step }) => step);
  const matched = a.toReversed().flatMap(({ step, us }) => {
    const other = others.get(step)?.pop();
    return other ? { step, us: Math.min(us, other.us) } : [];
  });
  return { calls: matched.length > 0 ? matched.reverse() : [...a, ...b].sort((x, y) => x.us - y.us).slice(0, 1) };
}

function matchedTransfersUs(meetings: Meetings | null): Map<string, number[]> {
  const transfersUs = new Map<string, number[]>();
  for (const [place, model] of meetings?.models.entries() ?? []) {
    const keys = model.skeleton.labels.map(collectiveKey);
    for (const call of meetings!.callsOf(place)) {
      const { last, transferUs } = meetings!.timesOf(call);
      if (last !== null) getOrCreate(transfersUs, keys[call.label]!, () => []).push(transferUs);
    }
  }
  return transfersUs;
}

function pooled(rows: readonly Collective[]): Collective {
  const slowest = rows[0]!;
  const total = (field: 'perStepUs' | 'callsPerStep'): number | null =>
    slowest[field] && sumBy(rows, (row) => row[field] ?? 0);
  return {
    ...slowest,
    groupCount: rows.length,
    count: sumBy(rows, ({ count }) => count),
    totalUs: sumBy(rows, ({ totalUs }) => totalUs),
    perStepUs: total('perStepUs'),
    callsPerStep: total('callsPerStep'),
    ...bandwidthOf(slowest, slowest.transferUs && mean(rows.map(({ transferUs }) => transferUs!))),
  };
}

export function jobCollectives(rows: readonly Collective[], meetings: Meetings | null): Collective[] {
  const matchedUs = matchedTransfersUs(meetings);
  const timed = rows.map((row) => {
    // In each call some rank comes last, and waits for nobody. But the other end of a send is in another row, and so are
    // the other ranks of an all-to-all with other sizes.
    const shortestUs = isPointToPoint(row.name) ? [] : row.calls.map(({ us }) => us);
    const isSpread = isPointToPoint(row.name) || collectiveKindOf(row.name) === 'all-to-all';
    const transfersUs = (isSpread && matchedUs.get(collectiveKey(row))) || shortestUs;
    return { ...row, ...bandwidthOf(row, transfersUs.length > 0 ? mean(transfersUs) : null) };
  });
  const familyOf = (row: Collective): unknown => {
    const { name, bytes, groupSize, part, groupRanks, firstRank, transferUs, perStepUs } = row;
    const stride = groupRanks && groupRanks[1]! - groupRanks[0]!;
    return firstRank === null || transferUs === null || perStepUs === null
      ? row
      : String([name, bytes, groupSize, part, stride]);
  };
  const pools: Collective[][] = [];
  for (const family of groupBy(timed, familyOf).values()) {
    let [pool, firstRanks]: [Collective[], Set<number | null>] = [[], new Set()];
    for (const row of family.sort((a, b) => b.transferUs! - a.transferUs! || a.firstRank! - b.firstRank!)) {
      // Two groups of the same ranks have different parts in the job, even where those do not show.
      if (pool.length === 0 || pool[0]!.transferUs! > ALIKE_RATIO * row.transferUs! || firstRanks.has(row.firstRank)) {
        [pool, firstRanks] = [[], new Set()];
        pools.push(pool);
      }
      pool.push(row);
      firstRanks.add(row.firstRank);
    }
  }
  return pools.map(pooled).sort((a, b) => (b.perStepUs ?? 0) - (a.perStepUs ?? 0));
}
