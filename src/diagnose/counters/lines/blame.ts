// Every cause at every line of one launch, with how much of the time it accounts for.
import { sumBy } from '../../../core/numbers.ts';
import type { KernelCode } from '../../../profile/kernel-code.ts';
import type { Readings } from '../readings.ts';
import { type Cause, type Cost, FAULT_MEASURES, type FaultCause, WORK_MEASURES } from './causes.ts';
import { type ChargedLine, chargeLines, lastingSpecials, type Totals, totalOf } from './charge.ts';
import { unitLoads } from './loads.ts';

export interface Blamed extends Cost {
  readonly at: ChargedLine;
  readonly cause: Cause;
}

/** A cause below this share of the time hides behind the others. */
const MATERIAL_LOAD = 0.15;

export class Blame {
  readonly lines: readonly ChargedLine[];
  readonly totals: Totals;
  /** The share of the time that the special-function unit needs, with or without the faults. */
  readonly specialLoad: number;
  /** The costliest first. */
  private readonly costs: readonly Blamed[];

  constructor(code: KernelCode, readings: Readings | null) {
    this.lines = chargeLines(code);
    this.totals = totalOf(this.lines);
    const unit = unitLoads(this.totals, this.lines, readings);
    this.specialLoad = unit.special * sumBy(this.lines, ({ totals }) => lastingSpecials(totals));
    this.costs = Object.entries({ ...FAULT_MEASURES, ...WORK_MEASURES })
      .flatMap(([cause, measure]) =>
        this.lines.flatMap((at) => {
          const cost = measure(at, unit, this.totals);
          return cost && cost.load > 0 ? { ...cost, at, cause: cause as Cause } : [];
        }),
      )
      .sort((a, b) => b.load - a.load);
  }

  costsOf(cause: Cause): Blamed[] {
    return this.costs.filter((cost) => cost.cause === cause);
  }

  loadOf(cause: Cause): number {
    return sumBy(this.costsOf(cause), ({ load }) => load);
  }

  /** It describes the line at which this cause costs most. */
  evidenceOf(cause: Cause): string {
    const { at, evidence } = this.costsOf(cause)[0]!;
    return `at line ${at.line}, ${evidence}`;
  }

  /** The share of the kernel's instructions that go away with a cause. */
  instructionShareOf(cause: Cause): number {
    return sumBy(this.costsOf(cause), ({ instructions = 0 }) => instructions / this.totals.instructions);
  }

  /** The costliest first. Narrow loads are left out: counts alone cannot tell whether they cost anything. */
  get materialFaults(): FaultCause[] {
    return (Object.keys(FAULT_MEASURES) as FaultCause[])
      .filter((cause) => cause !== 'narrow-loads' && this.loadOf(cause) >= MATERIAL_LOAD)
      .sort((a, b) => this.loadOf(b) - this.loadOf(a));
  }

  /** Each line's costliest kind of work, the costliest line first. */
  get work(): Blamed[] {
    const seen = new Set<ChargedLine>();
    return this.costs.filter(({ cause, at }) => cause in WORK_MEASURES && !seen.has(at) && seen.add(at));
  }
}
