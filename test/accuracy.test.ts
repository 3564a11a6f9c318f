// The constants of src/model/calibration.ts against measured steps. The limits lie just beyond today's errors.
import { readFileSync } from 'node:fs';
import { beforeAll, expect, test } from 'vitest';
import { analyzeFile } from '../src/index.ts';
import { shownStepSaving, shownStepUs } from '../src/result/savings.ts';
import {
  accuracyOf,
  ERRORS_FILE,
  errorsOf,
  nameOf,
  outcomesOf,
  readModels,
  STEPS_FOLDER,
} from './support/measured-steps.ts';

let outcomes = [];
beforeAll(async () => {
  outcomes = (await readModels(['plain', 'bare'])).flatMap(outcomesOf);
}, 600_000);

test.each([
  ['plain', { count: 56, error: 0.034, inRange: 0.88, width: 0.16, unadvised: 0 }],
  ['bare', { count: 33, error: 0.055, inRange: 0.88, width: 0.21, unadvised: 1 }],
])('savings from %s traces', (kind, limits) => {
  const { count, error, inRange, width, unadvised } = accuracyOf(outcomes, kind);
  expect(count).toBeGreaterThanOrEqual(limits.count);
  expect(error).toBeLessThan(limits.error);
  expect(inRange).toBeGreaterThan(limits.inRange);
  expect(width).toBeLessThan(limits.width);
  expect(unadvised).toBeLessThanOrEqual(limits.unadvised);
});

test('the step at another batch', () => expect(accuracyOf(outcomes, 'batch').error).toBeLessThan(0.048));

// A mean over all outcomes hides a constant that only a few models feel.
test('no single outcome is further off than it was, or has a wider range', () => {
  const [, ...rows] = readFileSync(ERRORS_FILE, 'utf8').trim().split('\n');
  const before = new Map(rows.map((row) => row.split(',')).map(([name, miss, width]) => [name, [+miss, +width]]));
  expect(outcomes.map(nameOf)).toEqual([...before.keys()]);
  const worse = outcomes.filter((outcome) => {
    const [{ miss, width }, [missBefore, widthBefore]] = [errorsOf(outcome), before.get(nameOf(outcome))];
    return miss > missBefore + 0.3 || width > widthBefore + 1;
  });
  expect(worse.map(nameOf), 'If others gain more, run scripts/fit-steps.ts --as-is').toEqual([]);
});

// Single ops on an H100 SXM: the GPU's time in a step before the change, as in the trace, and after it.
test.each([
  ['choose-attention', 4584, 2175],
  ['enable-tf32.skinny', 1622, 786],
  ['fuse-attention', 2797, 299],
  ['fuse-elementwise', 1114, 133],
  ['fuse-elementwise.short', 660, 394],
  ['group-experts', 380, 120],
  ['pad-dimension.even', 9631, 3724],
  ['pin-memory', 21_894, 3050],
  ['quantize-weights', 1367, 906],
])('%s wins the GPU time that is promised', async (pair, beforeUs, afterUs) => {
  const shapesFrom = pair === 'quantize-weights' ? `data/pairs/${pair}.eager.json.gz` : [];
  const { findings } = await analyzeFile(`data/pairs/${pair}.json.gz`, { shapesFrom });
  const { gpuSavingUs } = findings.find(({ fix }) => pair.startsWith(fix));
  expect(Math.abs(gpuSavingUs.expected / (beforeUs - afterUs) - 1)).toBeLessThan(0.06);
});

// Profiled steps before and after. What is left of a step tells more than a saving that is most of it.
test.each([
  ['keep-cache', 19_467, 17_045, 0.02],
  ['pin-memory', 22_625, 3263, 0.1],
])('%s leaves the step that is promised', async (fix, beforeUs, afterUs, share) => {
  const { findings } = await analyzeFile(`data/pairs/${fix}.json.gz`);
  const leftUs = beforeUs - findings.find((finding) => finding.fix === fix).stepSavingUs.expected;
  expect(Math.abs(leftUs / afterUs - 1)).toBeLessThan(share);
});

// The steps before and after are in times.csv.
test.each([
  ['perceptron', 'cuda-graph', 2624, 420],
  ['resnet_inference', 'fuse-elementwise', 3973, 2228],
  ['llama_generate', 'choose-attention', 52_302, 3820],
  ['gpt2', 'mixed-precision', 16_714, 11_465],
])(
  'a cold loop under a bare profile(): %s wins by %s what is first promised',
  async (model, fix, beforeUs, afterUs) => {
    const { findings, steps } = await analyzeFile(`${STEPS_FOLDER}/${model}.cold.json.gz`);
    expect(findings[0].fix).toBe(fix);
    expect(
      Math.abs(shownStepSaving(findings[0]).expected / shownStepUs(findings[0], steps) - 1 + afterUs / beforeUs),
    ).toBeLessThan(0.08);
  },
);

test('one cold pass: autocast took the kernels from 11,906 us to 1,880', async () => {
  const [{ fix, gpuSavingUs }] = (await analyzeFile(`${STEPS_FOLDER}/bert_inference.cold.json.gz`)).findings;
  expect([fix, gpuSavingUs.expected / (11_906 - 1880)]).toEqual(['mixed-precision', expect.closeTo(1, 1)]);
});
