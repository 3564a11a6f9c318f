// Which change to try next. It knows the findings so far and how each trial went, and runs nothing itself.
import type { Trial } from '../result/optimization.ts';
import type { Finding } from '../result/report.ts';
import { shownStepSaving } from '../result/savings.ts';
import { type Change, type ChangeKind, canBeMade } from './changes.ts';

export interface Candidate {
  readonly changes: readonly Change[];
  /** Kept changes that these take the place of. */
  readonly replaces?: readonly ChangeKind[];
  readonly predictedUs: number | null;
  readonly predictedEarlier: boolean;
}

interface Lead {
  readonly change: Change;
  readonly stepSavingUs: number | null;
  readonly gpuSavingUs: number;
  readonly isEarlier: boolean;
}

interface Attempt {
  readonly verdict: Trial['verdict'];
  /** The change said that it does not fit the model. */
  readonly declined: boolean;
  readonly keptThen: readonly ChangeKind[];
  readonly count: number;
}

const LEAST_SHARE = 0.02;
const LARGE_SHARE = 0.1;
const MOST_ATTEMPTS = 3;
export const GRAPHS: readonly ChangeKind[] = ['cuda-graph', 'reduce-overhead'];
/** These take work off the host, after which a faster GPU may show. */
const LIFT_THE_HOST: readonly ChangeKind[] = [...GRAPHS, 'compile', 'loader-workers'];
/** These replace code that a capture may have failed on, or leave the host as the limit. */
const OPEN_THE_WAY_FOR_GRAPHS: readonly ChangeKind[] = ['compile', 'fuse-attention', 'loader-workers', 'autocast'];
const TURNS: Partial<Record<ChangeKind, number>> = { compile: 1, 'emit-kernels': 3 };
/** Once one of these is kept, the change has nothing left to win. */
const COVERED_BY: Partial<Record<ChangeKind, readonly ChangeKind[]>> = {
  'allow-tf32': ['autocast'],
  compile: ['reduce-overhead'],
  'cuda-graph': ['reduce-overhead'],
  'emit-kernels': ['compile', 'reduce-overhead'],
};

const isCovered = (kind: ChangeKind, kept: readonly ChangeKind[]): boolean =>
  kept.some((each) => each === kind || COVERED_BY[kind]?.includes(each));
const isMisfit = ({ declined, verdict }: Attempt): boolean =>
  declined || verdict === 'failed' || verdict === 'numbers-differ';
const mostUs = ({ stepSavingUs, gpuSavingUs }: Lead): number =>
  Math.max(stepSavingUs ?? Number.POSITIVE_INFINITY, gpuSavingUs);
const predictedUs = (lead: Lead): number | null => (lead.isEarlier ? lead.gpuSavingUs || null : lead.stepSavingUs);

export class Candidates {
  private leads = new Map<ChangeKind, Lead>();
  private readonly attempts = new Map<ChangeKind, Attempt>();
  private readonly triedWithGraphs = new Set<ChangeKind>();
  private triedTogether = false;

  constructor(private readonly shapesVary: boolean) {}

  /** The findings of a recording with the `kept` changes made. A graph hides its ops, so earlier leads then stay. */
  learn(findings: readonly Finding[], kept: readonly ChangeKind[]): void {
    const isGraphed = kept.some((kind) => GRAPHS.includes(kind));
    const stays = ([kind]: [ChangeKind, Lead]): boolean => isGraphed || this.attempts.has(kind);
    this.leads = new Map([...this.leads].filter(stays).map(([kind, lead]) => [kind, { ...lead, isEarlier: true }]));
    for (const finding of findings.toReversed()) {
      const { action, gpuSavingUs } = finding;
      if (!action || !canBeMade(action)) continue;
      this.leads.set(action.kind, {
        change: action.kind === 'compile' ? { ...action, dynamic: action.dynamic || this.shapesVary } : action,
        stepSavingUs: shownStepSaving(finding)?.expected ?? null,
        gpuSavingUs: gpuSavingUs?.expected ?? 0,
        isEarlier: false,
      });
    }
  }

  note({ changes }: Candidate, verdict: Trial['verdict'], declined: boolean, keptThen: readonly ChangeKind[]): void {
    // What goes wrong in a trial of graphs with a change that ran well alone is the graphs' doing.
    const isGraphsFault =
      changes.length > 1 && (declined || verdict === 'failed') && changes.some(({ kind }) => kind === 'cuda-graph');
    for (const { kind } of changes.filter((change) => !isGraphsFault || change.kind === 'cuda-graph'))
      this.attempts.set(kind, { verdict, declined, keptThen, count: 1 + (this.attempts.get(kind)?.count ?? 0) });
  }

  private deservesTrial({ change: { kind } }: Lead, kept: readonly ChangeKind[]): boolean {
    const attempt = this.attempts.get(kind);
    if (!attempt) return true;
    const since = kept.filter((each) => !attempt.keptThen.includes(each));
    if (attempt.count >= MOST_ATTEMPTS || attempt.verdict === 'not-tried') return false;
    if (kind === 'cuda-graph') return since.some((each) => OPEN_THE_WAY_FOR_GRAPHS.includes(each));
    const wasCapped = !attempt.keptThen.some((each) => GRAPHS.includes(each));
    return attempt.verdict === 'no-gain' && wasCapped && since.some((each) => LIFT_THE_HOST.includes(each));
  }

  next(kept: readonly ChangeKind[], stepUs: number): Candidate | null {
    const open = [...this.leads.values()].filter(
      (lead) => !isCovered(lead.change.kind, kept) && mostUs(lead) >= LEAST_SHARE * stepUs,
    );
    // Compiling takes minutes, and a large change after it would compile again. Small ones show only once the large
    // ones are made. Our kernels come last, since the compiler pads the products that they would speed up.
    const turnOf = (lead: Lead): number => TURNS[lead.change.kind] ?? (mostUs(lead) >= LARGE_SHARE * stepUs ? 0 : 2);
    const [best] = open
      .filter((lead) => this.deservesTrial(lead, kept))
      .sort((a, b) => turnOf(a) - turnOf(b) || (predictedUs(b) ?? 0) - (predictedUs(a) ?? 0));
    return (
      this.withGraphs(open, kept, stepUs) ??
      (best && { changes: [best.change], predictedUs: predictedUs(best), predictedEarlier: best.isEarlier }) ??
      this.compilersOwnGraphs() ??
      this.together(open)
    );
  }

  /**
   * A change that frees much of the GPU's time and wins nothing was capped by the host, so it gets a trial with graphs,
   * which take the host away. Where the model could not be captured only compiling is worth that: it often removes why.
   */
  private withGraphs(open: readonly Lead[], kept: readonly ChangeKind[], stepUs: number): Candidate | null {
    const graph = this.attempts.get('cuda-graph');
    if (this.shapesVary || isCovered('cuda-graph', kept) || graph?.verdict === 'not-tried') return null;
    const capped = open.find(({ change: { kind }, gpuSavingUs }) => {
      if (this.attempts.get(kind)?.verdict !== 'no-gain' || this.triedWithGraphs.has(kind)) return false;
      return graph && isMisfit(graph) ? kind === 'compile' : gpuSavingUs >= LARGE_SHARE * stepUs;
    });
    if (!capped) return null;
    this.triedWithGraphs.add(capped.change.kind);
    return { changes: [capped.change, { kind: 'cuda-graph' }], predictedUs: null, predictedEarlier: false };
  }

  /** Where our graphs did not fit the model, or not the compiled one. */
  private compilersOwnGraphs(): Candidate | null {
    const [graph, compile] = [this.attempts.get('cuda-graph'), this.attempts.get('compile')];
    const misfit =
      (graph && isMisfit(graph)) || (graph?.verdict === 'kept' && (compile?.verdict === 'failed' || compile?.declined));
    if (!misfit || this.shapesVary || this.attempts.has('reduce-overhead')) return null;
    const replaces = ['compile', 'cuda-graph'] as const;
    return { changes: [{ kind: 'reduce-overhead' }], replaces, predictedUs: null, predictedEarlier: false };
  }

  /** Changes that win nothing alone may win as one: the host and the GPU cap each other, and small gains add up. */
  private together(open: readonly Lead[]): Candidate | null {
    const changes = open
      .map(({ change }) => change)
      .filter(({ kind }) => this.attempts.get(kind)?.verdict === 'no-gain' && !this.attempts.get(kind)!.declined);
    if (this.triedTogether || changes.length < 2) return null;
    this.triedTogether = true;
    return { changes, predictedUs: null, predictedEarlier: false };
  }
}
