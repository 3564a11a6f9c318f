// Which changes go together, by what their descriptors say of each other.
import type { Change, Evidence, Lead, Subject } from './changes/change.ts';

export const without = (changes: readonly Change[], gone: readonly Change[]): readonly Change[] =>
  changes.filter((each) => !gone.includes(each));

export const clash = (a: Change, b: Change): boolean =>
  Boolean(a.excludes?.includes(b.kind) || b.excludes?.includes(a.kind));

export function obstacleTo(change: Change, subject: Subject): string | null {
  const lacksModel = !change.isOutsideModels && (subject.facts.models.length === 0 || subject.source === 'replays');
  return lacksModel ? 'the script calls no module that could be changed' : (change.obstacle?.(subject) ?? null);
}

/** Without those that need one which is not there. */
export function supported(changes: readonly Change[], subject: Subject): readonly Change[] {
  const rest = changes.filter((change) => {
    const needed = change.needs?.(subject);
    return !needed || changes.some(({ kind }) => needed.includes(kind));
  });
  return rest.length === changes.length ? changes : supported(rest, subject);
}

/** `added` take the place of those in `kept` that they exclude. */
export const joined = (kept: readonly Change[], added: readonly Change[], subject: Subject): readonly Change[] =>
  supported([...kept.filter((old) => !added.some((each) => each === old || clash(each, old))), ...added], subject);

export function leadsIn(changes: readonly Change[], evidence: Evidence): Map<Change, Lead> {
  return new Map(
    changes.flatMap((change) => {
      const lead = change.lead(evidence);
      return lead ? [[change, lead] as const] : [];
    }),
  );
}

/** As many of the leads as go together. Where two exclude each other, the preferred one stays. */
export function largestSet(leads: ReadonlyMap<Change, Lead>, subject: Subject): readonly Change[] {
  const preference = (change: Change): number => leads.get(change)!.preference ?? 0;
  const chosen: Change[] = [];
  for (const change of [...leads.keys()].sort((a, b) => preference(b) - preference(a)))
    if (!chosen.some((other) => clash(change, other))) chosen.push(change);
  const whole = supported(chosen, subject);
  // One that had to go may have kept another out.
  const gone = chosen.find((change) => !whole.includes(change));
  return gone ? largestSet(new Map([...leads].filter(([change]) => change !== gone)), subject) : whole;
}

/** Two parts to try apart after a failure. The likelier cause goes in the second. */
export function halves(changes: readonly Change[], spoiledNumbers: boolean): (readonly Change[])[] {
  const suspicions: ((change: Change, place: number) => unknown)[] = [
    (change) => spoiledNumbers && change.lowersPrecision,
    (change) => change.hidesOps,
    (change) => change.compiles,
    (change) => !change.isOutsideModels,
    (_, place) => 2 * place >= changes.length,
  ];
  const second = suspicions
    .map((each) => changes.filter(each))
    .find(({ length }) => length && length < changes.length)!;
  return [changes.filter((change) => !second.includes(change)), second];
}
