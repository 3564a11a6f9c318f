// The time of 1,000 full plans, from a cold start. Run with: npx tsx bench/plan.ts
import { readFileSync } from 'node:fs';
import { findGpu, type PlanRequest, planGemm } from '../src/index.ts';

const BUDGET_MS = 1000;
const rows = readFileSync('data/gemm/h100-sxm.a.csv', 'utf8').trim().split('\n').slice(1);
const requests = rows.map((row) => {
  const [dtype, layout, m, n, k] = row.split(',');
  return { dtype, layout, m: Number(m), n: Number(n), k: Number(k) } as PlanRequest;
});

const gpu = findGpu('h100-sxm');
const startMs = performance.now();
for (const request of requests) planGemm(gpu, request);
const elapsedMs = performance.now() - startMs;
console.log(
  `${requests.length} plans: ${elapsedMs.toFixed(0)} ms, ${(elapsedMs / BUDGET_MS).toFixed(2)} of the budget`,
);
