// What the search takes from a run's report.
import type { Finding, Report } from '../result/report.ts';
import { busyUsOf } from '../result/savings.ts';

export interface Diagnosis {
  readonly findings: readonly Finding[];
  /** The time for which the GPU works in a step. */
  readonly busyUs: number | null;
  /** Its kernels' floors over their time, where most of them have one. */
  readonly floorShare: number | null;
}

/** For a run without a GPU. */
export const NO_DIAGNOSIS: Diagnosis = { findings: [], busyUs: null, floorShare: null };
const LEAST_COVERAGE = 0.7;

export function diagnosisOf({ findings: advised, heldBack, warnings, steps, floors }: Report): Diagnosis {
  // What loses alone may win with a graph.
  const findings = [...advised, ...heldBack];
  // Where our kernels would run a misaligned product as it is, they are a way to the saving of padding it.
  const padding =
    warnings.some(({ code }) => code === 'own-kernels') && findings.find(({ fix }) => fix === 'pad-dimension');
  return {
    findings: padding ? [...findings, { ...padding, action: { kind: 'emit-kernels' } }] : findings,
    busyUs: steps.mean && busyUsOf(steps.mean),
    floorShare: (floors.coverage ?? 0) >= LEAST_COVERAGE ? floors.shareOfTime : null,
  };
}
