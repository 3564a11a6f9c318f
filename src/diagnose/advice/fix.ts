import { counted, duration } from '../../core/format.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import type { Framework, Parallelism, Server, Trainer } from '../../recognize/setup.ts';
import type { Action, Finding, Report } from '../../result/report.ts';
import type { KernelGroup } from '../attribution/groups.ts';
import type { Evidence } from '../counters/evidence.ts';
import type { Change } from '../replay/change.ts';
import type { Unprofiled } from '../replay/unprofiled.ts';
import { countPerStep, type GpuWork, gpuUsPerStep, type Weighted, type Workload } from '../replay/workload.ts';
import type { Communicating } from '../skeleton/rank-skeleton.ts';

export interface FixContext extends Communicating {
  /** Null where the card is unknown. */
  readonly gpu: Gpu | null;
  readonly computeCapability: number | null;
  /** Given --step-time. Evidence about the host must then be for that step, as the savings are. */
  readonly unprofiled: Unprofiled | null;
  /** Without --step-time: the same from the trace alone. Null where the host's speed hardly matters. */
  readonly estimate: Unprofiled | null;
  /** Over all steps, not only the sample. */
  readonly meanStep: { readonly durationUs: number; readonly idleUs: number };
  /** From counters and compiler logs that were given with the trace. */
  readonly evidence: ReadonlyMap<KernelGroup, Evidence>;
}

/** What a fix found. Each fix adds its own fields. */
export interface Found {
  readonly touched: readonly GpuWork[];
}

export interface Spreads {
  /** How far, as a share, the predicted new times may be off. */
  readonly newTimeSpread: number;
  /** How far the saving may be off besides, since the change may catch more or less than was seen. */
  readonly savingSpread: number;
  /** The same for a step that the host limits, where the change alters host time in ways that are hard to foresee. */
  readonly hostSpread?: number;
}

/** How one kind of user makes a change. In the lines, `...` stands for the arguments that the user already passes. */
export interface Recipe {
  /** Where the fix's own title would mislead this user. */
  readonly title?: string;
  readonly code: readonly string[];
  /** What the lines need, and how they change the results if they do. */
  readonly catch: string;
}

/** Whom a recipe is for. XLA under an unknown front end gets JAX's. */
export type Audience = Server | Trainer | Parallelism | Exclude<Framework, 'xla'> | 'anyone';

/** A fix finds facts first. The change to price, the action to try and the words to show all come from those. */
export interface Fix<Facts extends Found = Found> {
  readonly id: string;
  /** Set where the cause lies in one vendor's libraries. */
  readonly vendor?: Gpu['vendor'];
  /** Set where the step grows, and the gain is in time for each sample. */
  readonly perSample?: boolean;
  /** Set where the step does less arithmetic for the same result, which a comparison must not take for other work. */
  readonly removesWork?: boolean;
  /** Set where the change is worth making for its memory, whatever time it wins. */
  readonly freesMemory?: boolean;
  detect(context: FixContext): Facts | null;
  /** Null where pricing needs the card's peaks, and they are not known. */
  change(facts: Facts, context: FixContext): Change | null;
  spreads(facts: Facts, context: FixContext): Spreads;
  /** How a program makes the change from outside the script, if it can. */
  action?(facts: Facts, context: FixContext): Action | null;
  word(facts: Facts, context: FixContext): Pick<Finding, 'title' | 'evidence'>;
  /** A user with no recipe, or whose recipe is null, is not advised to make the change. */
  recipes(facts: Facts, context: FixContext): Partial<Record<Audience, Recipe | null>>;
  /** Whether the second report shows the change. Null, or left out, where only the times of its ops can tell. */
  wasMade?(before: Report, after: Report): boolean | null;
}

/** One of several faults that go by one fix's name. */
export type Cure<Facts extends Found = Found> = Pick<
  Fix<Facts>,
  'detect' | 'change' | 'spreads' | 'action' | 'word' | 'recipes'
>;

/** Acts as the first of the cures whose fault is found. */
export function firstCureOf(cures: readonly Cure[]): Cure<Found & { readonly cure: Cure }> {
  return {
    detect(context) {
      for (const cure of cures) {
        const facts = cure.detect(context);
        if (facts) return { ...facts, cure };
      }
      return null;
    },
    change: (facts, context) => facts.cure.change(facts, context),
    spreads: (facts, context) => facts.cure.spreads(facts, context),
    action: (facts, context) => facts.cure.action?.(facts, context) ?? null,
    word: (facts, context) => facts.cure.word(facts, context),
    recipes: (facts, context) => facts.cure.recipes(facts, context),
  };
}

/** The host for which savings are shown. Null where that is the profiled one. */
export const shownHost = ({ unprofiled, estimate }: FixContext): Unprofiled | null => unprofiled ?? estimate;

export const isAmd = ({ gpu, trace }: FixContext): boolean => (gpu?.vendor ?? trace.profile.vendor) === 'amd';

/** For people: a count a step, whole unless that would make it 0. */
export const roundedCount = (items: readonly Weighted[]): number =>
  Math.round(countPerStep(items)) || countPerStep(items);

/** "3 launches and 15.4 ms a step" */
export const perStep = (work: readonly GpuWork[]): string =>
  `${counted(roundedCount(work), 'launch', 'launches')} and ${duration(gpuUsPerStep(work))} a step`;

/** The share of a mean step's GPU time that some work takes. */
export const shareOfGpu = (some: readonly GpuWork[], { work }: Workload): number =>
  gpuUsPerStep(some) / gpuUsPerStep(work);
