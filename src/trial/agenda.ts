// What the search has still to try: the changes with a lead, less those that were ruled out, and the parts of failed trials.
import type { Trial } from '../result/optimization.ts';
import type { Change, Evidence, Lead, Subject } from './changes/change.ts';
import { halves, joined, largestSet, leadsIn, obstacleTo, without } from './selection.ts';

export interface Choices {
  /** All that may be made, in the order of their nesting. */
  readonly changes: readonly Change[];
  /** Makes just these if their numbers hold, whatever they win. */
  readonly make?: readonly Change[] | undefined;
  readonly keepPrecision: boolean;
}

type Note = (changes: readonly Change[], verdict: Trial['verdict'], rest: Partial<Trial>) => void;

export class Agenda {
  private readonly leads = new Map<Change, Lead>();
  /** True for a change that could not be made to work, so that another may stand in for it. */
  private readonly ruledOut = new Map<Change, boolean>();
  /** Each set that was given out, with its verdict if that was a rejection. */
  private readonly tried = new Map<string, Pick<Trial, 'verdict' | 'reason'> | null>();
  private readonly parts: (readonly Change[])[] = [];

  constructor(
    private readonly subject: Subject,
    private readonly choices: Choices,
    private readonly note: Note,
  ) {}

  learn(evidence: Evidence): void {
    for (const [change, lead] of leadsIn(this.choices.changes, evidence))
      if (!this.leads.has(change)) this.leads.set(change, lead);
  }

  leadOf(change: Change): Lead | undefined {
    return this.leads.get(change);
  }

  inOrder(changes: readonly Change[]): readonly Change[] {
    return this.choices.changes.filter((change) => changes.includes(change));
  }

  ruleOut(change: Change, isMisfit = false): void {
    this.ruledOut.set(change, isMisfit || (this.ruledOut.get(change) ?? false));
  }

  private isAllowed(change: Change): boolean {
    if (this.ruledOut.has(change)) return false;
    const isLowering = this.choices.keepPrecision && change.lowersPrecision;
    const reason = isLowering ? 'it lowers the precision' : obstacleTo(change, this.subject);
    if (!reason) return true;
    this.ruleOut(change);
    this.note([change], 'not-tried', { reason });
    return false;
  }

  largestOpenSet(): readonly Change[] {
    const misfits = [...this.ruledOut].flatMap(([{ kind }, isMisfit]) => (isMisfit ? [kind] : []));
    const isDue = ({ standsInFor }: Change): boolean => standsInFor?.some((kind) => misfits.includes(kind)) ?? true;
    const open = [...this.leads].filter(([change]) => isDue(change) && this.isAllowed(change));
    const idle = open.flatMap(([change]) => change.leavesIdle?.(this.subject) ?? []);
    return largestSet(new Map(open.filter(([{ kind }]) => !idle.includes(kind))), this.subject);
  }

  private keyOf(changes: readonly Change[]): string {
    return String(this.inOrder(changes).map(({ kind }) => kind));
  }

  /** False if it was tried before. */
  markTried(changes: readonly Change[]): boolean {
    const key = this.keyOf(changes);
    return !this.tried.has(key) && Boolean(this.tried.set(key, null));
  }

  /** The next set to run, with those of `kept` that go with it. */
  next(kept: readonly Change[]): readonly Change[] | null {
    const { make } = this.choices;
    for (let part = this.parts.shift(); part; part = this.parts.shift()) {
      if (make) return [...kept, ...part];
      const changes = joined(kept, without(part, [...this.ruledOut.keys()]), this.subject);
      const added = without(changes, kept);
      if (added.length === 0) continue;
      if (this.markTried(changes)) return changes;
      // The other part did well, so what went wrong with both is this one's doing.
      const known = this.tried.get(this.keyOf(changes));
      if (known) this.reject(kept, added, known.verdict, { reason: known.reason });
    }
    const changes = make?.filter((change) => this.isAllowed(change)) ?? this.largestOpenSet();
    return without(changes, kept).length > 0 && this.markTried(changes) ? changes : null;
  }

  /** One change alone is to blame. Several are tried again in two parts. */
  reject(kept: readonly Change[], added: readonly Change[], verdict: Trial['verdict'], rest: Partial<Trial>): void {
    this.note(added, verdict, rest);
    this.tried.set(this.keyOf(joined(kept, added, this.subject)), { verdict, reason: rest.reason ?? null });
    if (added.length > 1) this.parts.unshift(...halves(added, verdict === 'numbers-differ'));
    else if (added[0]) this.ruleOut(added[0], verdict !== 'no-gain');
  }
}
