// The recorded models of data/steps: what warpsight predicts for each change and batch, beside what was measured.
import { existsSync, readFileSync } from 'node:fs';
import { groupBy } from '../../src/core/collections.ts';
import { mean } from '../../src/core/numbers.ts';
import type { FixContext } from '../../src/diagnose/advice/fix.ts';
import { diagnose } from '../../src/diagnose/diagnose.ts';
import { readStored } from '../../src/node/read-file.ts';
import { predictSteps } from '../../src/predict/predict.ts';
import type { Profile } from '../../src/profile/profile.ts';

export const STEPS_FOLDER = 'data/steps';

export interface Model {
  readonly name: string;
  readonly batch: number;
  /** By case: `none`, a fix, or another batch. */
  readonly stepsUs: ReadonlyMap<string, number>;
  /** `plain` has shapes, and `bare` has none. */
  readonly traces: ReadonlyMap<string, Profile>;
}

/** Savings are shares of the step, and another batch's step is a share of the measured one. */
export interface Outcome {
  readonly model: string;
  readonly kind: 'plain' | 'bare' | 'batch';
  readonly change: string;
  readonly measured: number;
  readonly predicted: { readonly low: number; readonly expected: number; readonly high: number };
  readonly isAdvised: boolean;
}

const BATCHES: Readonly<Record<string, number>> = { 'batch-x2': 2, 'batch-half': 0.5 };
/** Two timings of one change differ by more. */
const SLACK = 0.01;

export async function readModels(kinds: readonly string[]): Promise<Model[]> {
  const [, ...rows] = readFileSync(`${STEPS_FOLDER}/times.csv`, 'utf8')
    .trim()
    .split('\n')
    .map((line) => line.split(','));
  const models: Model[] = [];
  for (const [name, own] of groupBy(rows, ([model]) => model!)) {
    const traces = new Map<string, Profile>();
    for (const kind of kinds) {
      const path = `${STEPS_FOLDER}/${name}.${kind}.json.gz`;
      if (existsSync(path)) traces.set(kind, (await readStored({ path })) as Profile);
    }
    const stepsUs = new Map(own.map(([, , change, us]) => [change!, Number(us)]));
    if (traces.size > 0) models.push({ name, batch: Number(own[0]![1]), stepsUs, traces });
  }
  return models;
}

export function outcomesOf({ name: model, batch, stepsUs, traces }: Model): Outcome[] {
  const stepUs = stepsUs.get('none')!;
  return [...traces].flatMap(([kind, profile]) => {
    const heard: FixContext[] = [];
    const report = diagnose([profile], { stepTimeUs: stepUs, onReplay: (context) => heard.push(context) });
    return [...stepsUs].flatMap(([change, afterUs]): Outcome[] => {
      if (change === 'none' || (change in BATCHES && kind !== 'plain')) return [];
      if (change in BATCHES) {
        const batches = { from: batch, to: [batch * BATCHES[change]!] };
        const share = predictSteps(report, heard[0]!, { cards: [], batches }).predicted[0]!.stepUs / afterUs;
        return [
          {
            model,
            kind: 'batch',
            change,
            measured: 1,
            predicted: { low: share, expected: share, high: share },
            isAdvised: true,
          },
        ];
      }
      const finding = [...report.findings, ...report.heldBack].find(({ fix }) => fix === change);
      const { low = 0, expected = 0, high = 0 } = finding?.unprofiledStepSavingUs ?? {};
      const predicted = { low: low / stepUs, expected: expected / stepUs, high: high / stepUs };
      const isAdvised = report.findings.some(({ fix }) => fix === change);
      return [{ model, kind: kind as Outcome['kind'], change, measured: 1 - afterUs / stepUs, predicted, isAdvised }];
    });
  });
}

export const missOf = ({ predicted, measured }: Outcome): number => predicted.expected - measured;

/** How far off each outcome is with today's constants. `scripts/fit-steps.ts --as-is` writes it. */
export const ERRORS_FILE = `${STEPS_FOLDER}/errors.csv`;

export const nameOf = ({ model, kind, change }: Outcome): string => `${model} ${kind} ${change}`;

/** Both in points of the step. */
export const errorsOf = (outcome: Outcome): { miss: number; width: number } => ({
  miss: 100 * Math.abs(missOf(outcome)),
  width: 100 * (outcome.predicted.high - outcome.predicted.low),
});

/** Over the changes that are advised. `unadvised` counts those that are not, and won a tenth of the step. */
export function accuracyOf(outcomes: readonly Outcome[], kind: Outcome['kind']) {
  const own = outcomes.filter((outcome) => outcome.kind === kind);
  const advised = own.filter(({ isAdvised }) => isAdvised);
  const isInRange = ({ predicted: { low, high }, measured }: Outcome): boolean =>
    low - SLACK <= measured && measured <= high + SLACK;
  return {
    count: advised.length,
    error: mean(advised.map((outcome) => Math.abs(missOf(outcome)))),
    inRange: advised.filter(isInRange).length / advised.length,
    width: mean(advised.map(({ predicted }) => predicted.high - predicted.low)),
    unadvised: own.filter(({ isAdvised, measured }) => !isAdvised && measured >= 0.1).length,
  };
}
