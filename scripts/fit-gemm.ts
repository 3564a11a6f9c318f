// Fits the planner's constants to measured times, and writes them with their errors to src/model/gemm/fitted.json.
//
//   npx tsx scripts/fit-gemm.ts [--keep-constants] data/gemm [MORE_FOLDERS...]
//
// A table is named GPU_ID.csv or GPU_ID.anything.csv, with dtype, layout, m, n, k, time_us and maybe batch.
// Every third row is left out of the fit. Half of those are left out of the correction for Hopper too, which goes to
// cublas-correction.json, and errors are taken on the rows that no fit saw. A card without a set of its own
// is not fitted at all. A set whose card has no table here keeps its constants and errors.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { parseArgs } from 'node:util';
import { Matrix, solve } from 'ml-matrix';
import { groupBy } from '../src/core/collections.ts';
import { mapRecords } from '../src/core/csv.ts';
import { mean, median, sumBy } from '../src/core/numbers.ts';
import type { Gpu } from '../src/hardware/gpu.ts';
import { findGpu } from '../src/hardware/lookup.ts';
import {
  type ConstantSet,
  constantSetFor,
  type GemmConstants,
  type MeasuredError,
} from '../src/model/gemm/constants.ts';
import { type Cost, CostModel } from '../src/model/gemm/cost.ts';
import {
  type CorrectionNetwork,
  correctionFeatures,
  withCublasCorrection,
} from '../src/model/gemm/cublas-correction.ts';
import { type GemmProblem, type GemmType, type Layout, productKind } from '../src/model/gemm/problem.ts';
import { searchTilings } from '../src/model/gemm/search.ts';
import { fitCorrection } from './fit-cublas-correction.ts';

interface Sample {
  readonly problem: GemmProblem;
  readonly us: number;
}

interface Trial {
  readonly logScales: number[];
  readonly chosen: readonly Cost[];
  readonly errors: readonly number[];
  readonly loss: number;
}

const NUDGE = 0.001;
const PRIOR_WEIGHT = 0.4;
const OUTPUT = 'src/model/gemm/fitted.json';
const CORRECTION_OUTPUT = 'src/model/gemm/cublas-correction.json';
const ROUNDS = 24;
const FEWEST_FOR_AN_ERROR = 20;

// Where each fit starts, and is gently held: values from microbenchmarks, or round guesses.
// biome-ignore format: a table
const PRIOR: GemmConstants = {
  tma: { fixedUs: 2.3, mathEfficiency: 1, stepOverheadCycles: 20, loadLatencyCycles: 1200, storeBytesPerCycle: 40, reduceUs: 1.5, overlap: 4 },
  multistage: { fixedUs: 2.5, mathEfficiency: 0.7, stepOverheadCycles: 30, loadLatencyCycles: 1200, storeBytesPerCycle: 16, reduceUs: 2, overlap: 4 },
  staged: { fixedUs: 2.5, mathEfficiency: 0.5, stepOverheadCycles: 100, loadLatencyCycles: 1500, storeBytesPerCycle: 12, reduceUs: 2, overlap: 4 },
  fma: { fixedUs: 2.5, mathEfficiency: 0.85, stepOverheadCycles: 30, loadLatencyCycles: 800, storeBytesPerCycle: 16, reduceUs: 2, overlap: 4 },
  card: {
    memoryEfficiency: 0.92, partialSumEfficiency: 0.4, smLoadBytesPerCycle: 64,
    sharedBytesPerCycle: 128, droop: 0.15, droopUs: 50, straddle16: 1, straddle32: 0.2, wordLoadsPerCycle: 3,
    elementLoadsPerCycle: 3, narrowKMajorPenalty: 0.15, narrowStorePenalty: 1,
    tf32FixedUs: 1, transposeOne: 0.1, transposeBoth: 1, fp8FixedUs: 0.3, overfetchShare: 0.2, halfRateWarps: 0.5, blockStartCycles: 800,
  },
};

// What the hardware cannot exceed. An H100 boosts 8% above the clock of its tensor peak.
const MOST: Readonly<Record<string, number>> = {
  memoryEfficiency: 0.96,

  partialSumEfficiency: 1,
  mathEfficiency: 1.08,
};

const CARD_WIDE =
  'card.(memoryEfficiency|blockStartCycles|partialSumEfficiency|smLoadBytesPerCycle|sharedBytesPerCycle|droop)$';
// The other cards' tables hold only aligned bf16, so the rest of their constants stay Hopper's.
const FITS: readonly { set: ConstantSet; card: string; free: RegExp }[] = [
  { set: 'hopper', card: 'h100-sxm', free: /./ },
  { set: 'ampere', card: 'a100-sxm-80gb', free: new RegExp(`^multistage|${CARD_WIDE}`) },
  { set: 'ada', card: 'l40s', free: new RegExp(`^multistage|${CARD_WIDE}`) },
  { set: 'blackwell', card: 'b200', free: new RegExp(`^tma|${CARD_WIDE}`) },
];

function readSamples(path: string): Sample[] {
  const columns = { dtype: [], layout: [], m: [], n: [], k: [], batch: [], time_us: [] };
  return mapRecords(readFileSync(path, 'utf8'), columns, ['dtype', 'layout', 'm', 'n', 'k', 'time_us'], (row) => ({
    problem: {
      m: row.integer('m')!,
      n: row.integer('n')!,
      k: row.integer('k')!,
      batch: row.integer('batch') ?? 1,
      dtype: row.text('dtype') as GemmType,
      layout: row.text('layout') as Layout,
    },
    us: Number(row.text('time_us')),
  }));
}

type Values = Record<string, Record<string, number>>;
const valuesOf = (constants: GemmConstants): Values => constants as unknown as Values;

const choose = (gpu: Gpu, constants: GemmConstants, samples: readonly Sample[]): Cost[] =>
  samples.map(({ problem }) => searchTilings(new CostModel(gpu, problem, constants), 1)[0]!);

/**
 * Damped Gauss-Newton on the logarithms of the constants. Slopes are taken with the chosen tilings held, and a step
 * is kept only where the error falls after choosing again. Reweighting makes the squares act as absolute errors.
 */
function fit(gpu: Gpu, samples: readonly Sample[], start: GemmConstants, free: RegExp): GemmConstants {
  const names = Object.entries(valuesOf(start))
    .flatMap(([group, values]) => Object.keys(values).map((name) => [group, name] as const))
    .filter((path) => free.test(path.join('.')));
  const scaled = (logScales: readonly number[]): GemmConstants => {
    const constants = structuredClone(start);
    names.forEach(([group, name], index) => {
      const value = valuesOf(start)[group]![name]! * Math.exp(logScales[index]!);
      // A smooth cap, since a hard one would stall the steps.
      valuesOf(constants)[group]![name] = value / (1 + (value / (MOST[name] ?? Infinity)) ** 30) ** (1 / 30);
    });
    return constants;
  };

  const evaluate = (logScales: number[]): Trial => {
    const chosen = choose(gpu, scaled(logScales), samples);
    const errors = samples.map(({ us }, index) => chosen[index]!.us / us - 1);
    return {
      logScales,
      chosen,
      errors,
      loss: sumBy(errors, Math.abs) + (PRIOR_WEIGHT / 2) * sumBy(logScales, (value) => value ** 2),
    };
  };

  let best = evaluate(names.map(() => 0));
  for (let round = 0, damping = 10; round < ROUNDS; round++) {
    const { logScales, chosen, errors } = best;
    const weights = errors.map((error) => 1 / Math.sqrt(Math.max(0.01, Math.abs(error))));
    const slopes = new Matrix(
      names.map((_, which) => {
        const nudged = scaled(logScales.with(which, logScales[which]! + NUDGE));
        return samples.map(({ problem, us }, index) => {
          const changeUs = new CostModel(gpu, problem, nudged).price(chosen[index]!.schedule).us - chosen[index]!.us;
          return (weights[index]! * changeUs) / us / NUDGE;
        });
      }),
    );
    const curvature = slopes.mmul(slopes.transpose());
    const gradient = slopes
      .mmul(Matrix.columnVector(errors.map((error, index) => error * weights[index]!)))
      .add(Matrix.columnVector(logScales).mul(PRIOR_WEIGHT));
    for (let attempt = 0; attempt < 5 && best.logScales === logScales; attempt++) {
      const step = solve(
        Matrix.eye(names.length)
          .mul(damping + PRIOR_WEIGHT)
          .add(curvature),
        gradient,
      ).to1DArray();
      const trial = evaluate(logScales.map((value, index) => value - 1.5 * step[index]!));
      damping *= trial.loss < best.loss ? 0.4 : 5;
      if (trial.loss < best.loss) best = trial;
    }
  }
  return JSON.parse(
    JSON.stringify(scaled(best.logScales), (_, value) =>
      typeof value === 'number' ? Number(value.toPrecision(3)) : value,
    ),
  );
}

function errorsOf(
  gpu: Gpu,
  constants: GemmConstants,
  correction: CorrectionNetwork,
  samples: readonly Sample[],
): MeasuredError[] {
  const chosen = choose(gpu, constants, samples);
  const scored = samples.map(({ problem, us }, index) => ({
    kind: productKind(problem),
    error: Math.abs(withCublasCorrection(gpu, problem, [chosen[index]!], correction)[0]!.us / us - 1),
  }));
  return [['all', scored] as const, ...groupBy(scored, ({ kind }) => kind)]
    .filter(([, some]) => some.length >= FEWEST_FOR_AN_ERROR)
    .map(([of, some]) => {
      const errors = some.map(({ error }) => error);
      return {
        of,
        mean: Number(mean(errors).toFixed(3)),
        median: Number(median(errors).toFixed(3)),
        shapes: errors.length,
      };
    });
}

const { values: flags, positionals: folders } = parseArgs({
  options: { 'keep-constants': { type: 'boolean' } },
  allowPositionals: true,
});
const paths = folders.flatMap((folder) =>
  readdirSync(folder)
    .filter((name) => name.endsWith('.csv'))
    .sort()
    .map((name) => join(folder, name)),
);
const tables = new Map(
  [...groupBy(paths, (path) => basename(path).split('.')[0]!)].map(([id, files]) => [id, files.flatMap(readSamples)]),
);
const fitted: { constants: Record<ConstantSet, GemmConstants>; errors: Record<string, MeasuredError[]> } = JSON.parse(
  readFileSync(OUTPUT, 'utf8'),
);
const isLeftOut = (_: Sample, index: number): boolean => index % 3 === 2;

for (const { set, card, free } of flags['keep-constants'] ? [] : FITS) {
  const samples = tables.get(card)?.filter((sample, index) => !isLeftOut(sample, index));
  if (samples)
    fitted.constants[set] = fit(findGpu(card), samples, set === 'hopper' ? PRIOR : fitted.constants.hopper, free);
}

const CORRECTION_CARD = findGpu('h100-sxm');
const isLeftOutOfCorrection = (_: Sample, index: number): boolean => index % 6 === 5;
const seen = tables.get(CORRECTION_CARD.id)?.filter((sample, index) => !isLeftOutOfCorrection(sample, index));
if (seen) {
  const network = fitCorrection(
    choose(CORRECTION_CARD, fitted.constants.hopper, seen).map((best, index) => ({
      features: correctionFeatures(CORRECTION_CARD, seen[index]!.problem, best),
      logFactor: Math.log(seen[index]!.us / best.us),
    })),
  );
  writeFileSync(CORRECTION_OUTPUT, `[\n${network.map((unit) => JSON.stringify(unit)).join(',\n')}\n]\n`);
}
const correction: CorrectionNetwork = JSON.parse(readFileSync(CORRECTION_OUTPUT, 'utf8'));

for (const [id, samples] of tables) {
  const gpu = findGpu(id);
  const unseen = FITS.some(({ card }) => card === id)
    ? samples.filter(id === CORRECTION_CARD.id ? isLeftOutOfCorrection : isLeftOut)
    : samples;
  fitted.errors[id] = errorsOf(gpu, fitted.constants[constantSetFor(gpu)], correction, unseen);
  console.log(id, fitted.errors[id].map(({ of, mean }) => `${of} ${(100 * mean).toFixed(1)}%`).join(', '));
}
writeFileSync(OUTPUT, `${JSON.stringify(fitted, null, 2)}\n`);
