// A fault says how much of the kernel's time is left without it. That is what the next ceiling allows, which is why a
// fault's own share of the time is never the saving.
import { CALIBRATION } from '../../model/calibration.ts';
import type { Bottleneck } from '../../result/report.ts';
import type { Blame } from './lines/blame.ts';
import type { FaultCause } from './lines/causes.ts';
import type { Readings } from './readings.ts';

/** For each unit, the share of today's time that it would need at the rate that good code reaches. */
export type Ceilings = Readonly<Record<string, number>>;

export interface Fault {
  readonly bottleneck: Bottleneck;
  readonly fix: string;
  /** What it is called at a line. None for a fault of the launch. */
  readonly cause?: FaultCause;
  readonly title: string;
  readonly experiment: string;
  /** The experiment for a kernel that was written in Python. */
  readonly inTriton?: string;
  readonly code: readonly string[];
  readonly catch: string;
  /** The evidence in the kernel's totals, or a falsy value where they do not show this fault. */
  evidence(readings: Readings): string | false | null | undefined;
  ceilings(readings: Readings, blame: Blame | null): Ceilings;
}

export const NEAR_CEILING = 0.7;

export const memory = (share: number, reach = CALIBRATION.reachOfMemory.value): Ceilings => ({
  'memory bandwidth': share / reach,
});
export const issue = (share: number, reach = CALIBRATION.reachOfPipe.value): Ceilings => ({
  'instruction issue': share / reach,
});
export const waitsOn = ({ stalls }: Readings, reasons: RegExp): boolean => reasons.test(stalls[0]?.reason ?? '');

/** The more instructions go, the more the loads weigh among those that stay, and the less of the peak they reach. */
export const issueWithout = (readings: Readings, goneShare: number): Ceilings =>
  issue(
    readings.issue * (1 - goneShare),
    CALIBRATION.reachOfPipe.value - goneShare * (CALIBRATION.reachOfPipe.value - CALIBRATION.reachOfMixedIssue.value),
  );
