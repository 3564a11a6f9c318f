// Times each built-in kernel's simulation, and fails if one takes 200 ms. The first run of each has a process to
// itself, so that it pays for the compiler's warm-up as the command does.
//   npx tsx bench/simulate.ts
import { execFileSync } from 'node:child_process';
import { median } from '../src/core/numbers.ts';
import { findGpu } from '../src/hardware/lookup.ts';
import { BUILT_INS, DEFAULT_OPTIONS } from '../src/model/sm/kernels/index.ts';
import { simulate } from '../src/model/sm/simulate.ts';

const LIMIT_MS = 200;
const RUNS = 6;

function timesMs(name: string): number[] {
  const gpu = findGpu('h100-sxm');
  const kernel = BUILT_INS.get(name)!.describe(gpu, { ...DEFAULT_OPTIONS, warpsPerSm: 64 });
  return Array.from({ length: RUNS }, () => {
    const start = performance.now();
    simulate(gpu, kernel);
    return performance.now() - start;
  });
}

const [, script, only] = process.argv;
if (only) console.log(JSON.stringify(timesMs(only)));
else
  for (const name of BUILT_INS.keys()) {
    const output = execFileSync(process.execPath, [...process.execArgv, script!, name], { encoding: 'utf8' });
    const [firstMs = Number.NaN, ...laterMs] = JSON.parse(output) as number[];
    const ms = (value: number): string => `${value.toFixed(0).padStart(4)} ms`;
    console.log(`${name.padEnd(26)} first ${ms(firstMs)}   later ${ms(median(laterMs))}`);
    if (!(firstMs < LIMIT_MS)) process.exitCode = 1;
  }
