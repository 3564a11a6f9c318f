// The constants of src/model/calibration.ts against measured steps. The limits lie just beyond today's errors.
import { beforeAll, expect, test } from 'vitest';
import { analyzeFile } from '../src/index.ts';
import { shownStepSaving, shownStepUs } from '../src/result/savings.ts';
import { accuracyOf, outcomesOf, readModels, STEPS_FOLDER } from './support/measured-steps.ts';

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
