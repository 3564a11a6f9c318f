// The source page's CSV has lines but no times, and the other exports of the same run have times but no lines.
import { groupBy } from '../../core/collections.ts';
import { sumBy } from '../../core/numbers.ts';
import type { KernelRecord } from '../../profile/kernel-record.ts';
import type { Profile } from '../../profile/profile.ts';
import { functionNameOf } from '../../recognize/kernel.ts';

/** The two count instructions in different passes, and not quite alike. */
const MOST_INSTRUCTION_GAP = 0.05;

const isSourceOnly = ({ counters, build, totalUs }: KernelRecord): boolean => !counters && !build && totalUs === null;

/** Gives a source page's launches to the timed launches with their name and their count of instructions. */
export function withSourcePages(profiles: readonly Profile[]): Profile[] {
  const pages = profiles.flatMap(({ records }) => records.filter((record) => record.code && isSourceOnly(record)));
  const offers = groupBy(
    pages.map(({ name, code }) => ({ name, code, instructions: sumBy(code!, ({ executed }) => executed) })),
    ({ name }) => functionNameOf(name),
  );
  if (offers.size === 0) return [...profiles];
  const joinedNames = new Set<string>();

  function withCode(record: KernelRecord): KernelRecord {
    const gapTo = ({ instructions }: { instructions: number }): number =>
      Math.abs(instructions / (record.counters?.instructions ?? 0) - 1);
    const [nearest] = (offers.get(functionNameOf(record.name)) ?? []).toSorted((a, b) => gapTo(a) - gapTo(b));
    if (!nearest || !(gapTo(nearest) <= MOST_INSTRUCTION_GAP)) return record;
    joinedNames.add(nearest.name);
    return { ...record, code: record.code ?? nearest.code };
  }

  return profiles
    .map((profile) => ({ ...profile, records: profile.records.map(withCode) }))
    .map((profile) => ({
      ...profile,
      records: profile.records.filter((record) => !(isSourceOnly(record) && joinedNames.has(record.name))),
    }));
}
