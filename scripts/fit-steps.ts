// Fits the constants of origin `steps` in src/model/calibration.ts to data/steps, and says how well they carry over:
// each model is predicted with constants that were fitted to all the others. That holds out only these constants. The rules, the
// other constants and the step at another batch, which uses none of these, were settled with every model in view.
//
//   npx tsx scripts/fit-steps.ts          prints the constants, and the errors with each model left out
//   npx tsx scripts/fit-steps.ts --as-is  prints each outcome with today's constants, and holds the tests to them
import { writeFileSync } from 'node:fs';
import { Matrix, solve } from 'ml-matrix';
import { percent } from '../src/core/format.ts';
import { CALIBRATION } from '../src/model/calibration.ts';
import {
  accuracyOf,
  ERRORS_FILE,
  errorsOf,
  missOf,
  nameOf,
  type Outcome,
  outcomesOf,
  readModels,
} from '../test/support/measured-steps.ts';

/**
 * Where each fit starts, and what it leans on: rough figures from single kernels and traces. Starting from the table
 * would let a model that is left out leak in.
 */
const PRIORS = {
  compiledPace: 1.3,
  compiledEntryLaunches: 2,
  castHostLaunches: 1,
  fusedOptimizerHostUsPerTensor: 15,
  compiledReductionEfficiency: 0.8,
  unsizedFusionRemainder: 0.2,
  newOperandShare: 0.25,
  halfConvolutionRatio: 0.5,
  halfLayoutChangeRatio: 0.8,
  halfNormForwardRatio: 1.5,
  halfNormBackwardRatio: 1.2,
  unsizedTensorCoreRatio: 0.5,
  unsizedPeakShare: 0.75,
  unsizedFixedUs: 6,
  unsizedNormShare: 0.6,
} satisfies Partial<Record<keyof typeof CALIBRATION, number>>;
const NAMES = Object.keys(PRIORS) as (keyof typeof PRIORS)[];

/** In logarithms: the step by which slopes are taken, and how far a constant is expected to lie from its prior. */
const [PROBE, PRIOR_SPREAD] = [0.2, 0.25];
/** The usual miss. Larger ones count in proportion, not squared, since timings of the host have outliers. */
const USUAL_MISS = 0.03;
const ROUNDS = 20;

const models = await readModels(['plain', 'bare']);

function outcomesAt(shifts: readonly number[], some = models): Outcome[] {
  for (const [index, name] of NAMES.entries()) CALIBRATION[name].value = PRIORS[name] * Math.exp(shifts[index] ?? 0);
  return some.flatMap(outcomesOf);
}

function printAccuracy(title: string, outcomes: readonly Outcome[]): void {
  console.log(title);
  for (const kind of ['plain', 'bare', 'batch'] as const) {
    const { count, error, inRange, width, unadvised } = accuracyOf(outcomes, kind);
    const ranges = `, ${percent(inRange)} in ranges ${(100 * width).toFixed(0)} wide, ${unadvised} large wins not advised`;
    console.log(`  ${kind}: ${count} off by ${(100 * error).toFixed(1)}${kind === 'batch' ? '%' : ` points${ranges}`}`);
  }
}

function printEach(outcomes: readonly Outcome[]): void {
  for (const { model, kind, change, measured, predicted, isAdvised } of outcomes) {
    const [low, expected, high, won] = [predicted.low, predicted.expected, predicted.high, measured].map((share) =>
      Math.round(100 * share),
    );
    console.log(
      `${model} ${kind} ${change}: ${expected} (${low} to ${high}) → ${won}${isAdvised ? '' : ', not advised'}`,
    );
  }
}

function fit(): void {
  const atPriors = outcomesAt([]);
  const probed = (index: number, shift: number): number[] =>
    outcomesAt(NAMES.map((_, at) => (at === index ? shift : 0))).map(missOf);
  const slopes = new Matrix(
    NAMES.map((_, index) => {
      const [below, above] = [probed(index, -PROBE), probed(index, PROBE)];
      return above.map((miss, row) => (miss - below[row]!) / (2 * PROBE));
    }),
  );
  const misses = Matrix.rowVector(atPriors.map(missOf));
  const shiftsWithout = (model: string | null): number[] => {
    let shifts = Matrix.zeros(NAMES.length, 1);
    for (let round = 0; round < ROUNDS; round++) {
      const left = shifts.transpose().mmul(slopes).add(misses).to1DArray();
      const weights = atPriors.map((outcome, row) =>
        outcome.model === model ? 0 : 1 / USUAL_MISS / Math.max(USUAL_MISS, Math.abs(left[row]!)),
      );
      const weighted = slopes.clone().mulRowVector(weights);
      const normal = weighted.mmul(slopes.transpose()).add(Matrix.eye(NAMES.length, NAMES.length, PRIOR_SPREAD ** -2));
      shifts = solve(normal, weighted.mmul(misses.transpose()).neg());
    }
    return shifts.to1DArray();
  };
  const leftOut = models.flatMap((model) => outcomesAt(shiftsWithout(model.name), [model]));
  printEach(leftOut);
  printAccuracy('Each model left out', leftOut);
  printAccuracy('Fitted to all', outcomesAt(shiftsWithout(null)));
  for (const name of NAMES) console.log(`${name}: ${Number(CALIBRATION[name].value.toPrecision(3))}`);
}

if (process.argv.includes('--as-is')) {
  const outcomes = models.flatMap(outcomesOf);
  printEach(outcomes);
  printAccuracy("With today's constants", outcomes);
  const rows = outcomes.map((each) => [
    nameOf(each),
    ...Object.values(errorsOf(each)).map((points) => points.toFixed(1)),
  ]);
  writeFileSync(ERRORS_FILE, `outcome,miss_points,width_points\n${rows.join('\n')}\n`);
} else fit();
