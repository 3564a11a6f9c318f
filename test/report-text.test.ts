import { expect, test } from 'vitest';
import { saved, warpsight } from './support/environment.ts';
import { bf16, ELEMENTWISE, fp32, TraceBuilder } from './support/trace-builder.ts';

const textOf = (trace, ...options) =>
  warpsight('analyze', saved('trace', trace.text()), ...options).stdout.replace(/\s+/g, ' ');

test('savings that rest on the host say so', () => {
  const x = bf16(1024);
  const text = textOf(
    new TraceBuilder().step((t) => {
      t.run('aten::mm', [fp32(4096, 4096), fp32(4096, 4096)], 'sgemm', 2700);
      for (let index = 0; index < 40; index++) t.run('aten::relu', [x], ELEMENTWISE, 2, { hostUs: 100 });
    }),
  );
  expect(text).toContain('is GPU time; the rest is host time');
  expect(text).toMatch(/It frees 2\.\d+ ms of GPU time, but the step is capped by the host/);
});

test("a helper kernel's rate is its op's, and the occupancy column has a legend", () => {
  const trace = new TraceBuilder().op('aten::mm', [bf16(4096, 4096), bf16(4096, 4096)], (t) =>
    t.kernel('nvjet', 180).kernel('splitKreduce', 20),
  );
  expect(textOf(trace, '--kernel', 'splitK')).toMatch(/Op's rate 687 TFLOP/); // 2 × 4096³ in 200 us
  expect(textOf(trace)).toContain('Raising it would help (lever)');
});

test('--gpu is doubted where the kernels are for another architecture', () => {
  const trace = new TraceBuilder({}).kernel('volta_sgemm_128x64_nn', 100);
  expect(textOf(trace, '--gpu', 'h100')).toContain('does not seem to be from');
  expect(textOf(trace, '--gpu', 't4')).toMatch(/^(?!.*does not seem).*volta_sgemm/);
});
