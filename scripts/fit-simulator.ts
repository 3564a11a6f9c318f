// Prints the simulator's errors on the kernels of test/data. With --fit, first fits the five HBM constants of
// src/hardware/sm-timing.ts to the copies alone, and prints them to be pasted there.
//   npx tsx scripts/fit-simulator.ts [--fit]
import { mean } from '../src/core/numbers.ts';
import { SM_TIMING, type SmTiming } from '../src/hardware/sm-timing.ts';
import { simulateChecked } from '../src/model/sm/simulate.ts';
import { H100, MEASURED_COPIES, MEASURED_KERNELS, type MeasuredKernel } from '../test/support/measured-kernels.ts';

const FIRST_STEPS = { hbmLatencyNs: 12, hbmSpreadNs: 8, hbmContention: 0.04, hbmCrowdingNs: 300, hbmEfficiency: 0.02 };

const errorOf = ({ kernel, timeUs }: MeasuredKernel, timing: SmTiming): number =>
  simulateChecked(H100, kernel, { timing }).timeUs! / timeUs - 1;

const loss = (timing: SmTiming): number => mean(MEASURED_COPIES.map((copy) => errorOf(copy, timing) ** 2));

/** Coordinate descent, with steps that halve. */
function fitted(): SmTiming {
  let [best, bestLoss] = [SM_TIMING, loss(SM_TIMING)];
  for (const scale of [1, 0.5, 0.25])
    for (const name of Object.keys(FIRST_STEPS) as (keyof typeof FIRST_STEPS)[])
      for (const step of [scale * FIRST_STEPS[name], -scale * FIRST_STEPS[name]])
        for (;;) {
          const tried = { ...best, [name]: Number((best[name] + step).toFixed(3)) };
          const triedLoss = loss(tried);
          if (triedLoss >= bestLoss) break;
          [best, bestLoss] = [tried, triedLoss];
        }
  for (const name of Object.keys(FIRST_STEPS) as (keyof SmTiming)[]) console.log(`${name}: ${best[name]},`);
  return best;
}

const timing = process.argv.includes('--fit') ? fitted() : SM_TIMING;
const points = (share: number): string => `${(100 * share).toFixed(1)}%`;
const copyErrors = MEASURED_COPIES.map((copy) => Math.abs(errorOf(copy, timing)));
console.log(`${copyErrors.length} copies: mean ${points(mean(copyErrors))}, worst ${points(Math.max(...copyErrors))}`);
for (const measured of MEASURED_KERNELS) {
  const error = errorOf(measured, timing);
  console.log(
    `| \`${measured.name}\` | ${measured.timeUs} | ${(measured.timeUs * (1 + error)).toFixed(1)} | ${points(error)} |`,
  );
}
