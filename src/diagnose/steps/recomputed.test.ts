import { expect, test } from 'vitest';
import { bf16, TraceBuilder } from '../../../test/support/trace-builder.ts';

const SIDE = 4096;
const matrix = (strides) => ({ ...bf16(SIDE, SIDE), strides });
const product = (t, weightStrides) => t.run('aten::mm', [matrix([SIDE, 1]), matrix(weightStrides)], 'nvjet', 200);
const forward = (t) => product(t, [1, SIDE]);
const gradient = (t) => product(t, [SIDE, 1]);
const own = (t, number) => t.op('Projection', [bf16(SIDE, SIDE)], () => forward(t), { 'Sequence number': number });

test.each([
  ['under the compiler', (t) => t.op('CompiledFunction', null, () => forward(t)), 'CompiledFunctionBackward', forward],
  ["in someone's own function", (t) => own(t, 1), 'GeluBackward0', (t) => own(t, 2)],
])('a product that is run again %s is no useful work', async (_, first, node, again) => {
  const usefulProducts = async (inBackward) => {
    const { steps } = await new TraceBuilder().step((t) => first(t).op(node, null, () => inBackward(t))).report();
    return (steps.tflopPerSecond * steps.meanUs * 1e6) / (2 * SIDE ** 3);
  };
  expect(await usefulProducts((t) => gradient(gradient(again(t))))).toBeCloseTo(3);
  expect(await usefulProducts((t) => gradient(gradient(t)))).toBeCloseTo(3);
});

test("a gradient that looks like another layer's forward product is useful work", async () => {
  // Both weights of this MLP are stored as 4 × 1, so each layer's gradient reads its weight as the other layer does.
  const [rows, narrow, wide] = [8192, 1024, 4096];
  const times = (t, k, n, strides) =>
    t.run(
      'aten::mm',
      [
        { ...bf16(rows, k), strides: [k, 1] },
        { ...bf16(k, n), strides },
      ],
      'nvjet',
      200,
    );
  const both = (t) => times(times(t, narrow, wide, [1, narrow]), wide, narrow, [narrow, 1]);
  const { steps, findings } = await new TraceBuilder()
    .step((t) => t.op('CompiledFunction', null, () => both(t)).op('CompiledFunctionBackward', null, () => both(t)))
    .report();
  expect((steps.tflopPerSecond * steps.meanUs * 1e6) / (2 * rows * narrow * wide)).toBeCloseTo(4);
  expect(findings.map(({ fix }) => fix)).not.toContain('stop-recomputing');
});
