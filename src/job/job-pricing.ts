// What a change wins for the whole job: the difference between replays of all ranks without and with it.
import { mean } from '../core/numbers.ts';
import { heldTo } from '../diagnose/replay/bound.ts';
import type { Range, Report, Savings } from '../result/report.ts';
import type { JobChange, JobModel } from './job-model.ts';

export interface Offer {
  readonly change: JobChange;
  /** The shares of the saving by which it may be less, and more. */
  readonly spread: { readonly down: number; readonly up: number };
  /** The step that the busiest rank's kernels still need. It is plain addition, and holds the replay to account. */
  readonly leastStepUs: number;
  /** A share of the changed step that it wins besides. */
  readonly furtherShare?: number;
}

type StepSavings = Omit<Savings, 'gpuSavingUs'>;

/** Two timings of one change differ by up to this share of the step. */
const STEP_NOISE = 0.025;
/** No timing shows a change of under this share of a step. */
const UNSEEN_SHARE = 0.0025;

export class JobPricing {
  constructor(
    readonly model: JobModel,
    private readonly steps: Pick<Report['steps'], 'meanUs' | 'unprofiledUs' | 'likelyUnprofiledUs'>,
  ) {}

  private savedUs({ change, furtherShare = 0 }: Offer, hostScale: number, stepUs: number): number {
    const replayedUs = this.model.savedOfUs(hostScale);
    const savedUs = this.model.savedUs(change, hostScale);
    // Steps that are longer than the mean one would win more than it has.
    return (savedUs + furtherShare * (replayedUs - savedUs)) * Math.min(1, stepUs / replayedUs || 1);
  }

  private held({ spread, leastStepUs }: Offer, savedUs: readonly number[], stepUs: number, noise: number): Range {
    const replayedUs = savedUs[0]!;
    const expected = replayedUs > -STEP_NOISE * stepUs ? Math.max(0, replayedUs) : replayedUs;
    const marginUs = (share: number): number => Math.hypot(share * expected, noise * stepUs);
    const range = {
      low: Math.min(...savedUs) - marginUs(spread.down),
      expected,
      high: Math.max(expected, ...savedUs) + marginUs(spread.up),
    };
    const held = heldTo(range, Math.max(0, stepUs - leastStepUs));
    return { ...held, low: Math.min(held.low, held.expected - UNSEEN_SHARE * stepUs) };
  }

  savings(offer: Offer): StepSavings {
    const { meanUs, unprofiledUs, likelyUnprofiledUs } = this.steps;
    const { low, expected, high } = this.model.hostScales;
    // The range spans the speeds of the hosts that the evidence leaves.
    const unprofiled = (stepUs: number | null): Range | null =>
      stepUs === null
        ? null
        : this.held(
            offer,
            [expected, low, high].map((scale) => this.savedUs(offer, scale, scale === expected ? stepUs : Infinity)),
            stepUs,
            STEP_NOISE,
          );
    return {
      stepSavingUs: this.held(offer, [this.savedUs(offer, 1, meanUs!)], meanUs!, UNSEEN_SHARE),
      unprofiledStepSavingUs: unprofiled(unprofiledUs),
      likelyUnprofiledSavingUs: unprofiled(likelyUnprofiledUs),
    };
  }

  /** How far a variant's saving may be off, by the ranks that have it. */
  spreadOf(variant: string): number {
    return mean(this.model.meetings.models.flatMap(({ variants }) => variants.get(variant)?.spread ?? [])) || 0;
  }
}
