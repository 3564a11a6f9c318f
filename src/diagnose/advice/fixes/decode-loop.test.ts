import { expect, test } from 'vitest';
import { product, reportOf, times } from '../../../../test/support/advised-steps.ts';
import { bf16, ELEMENTWISE, findingFor, int64 } from '../../../../test/support/trace-builder.ts';

/** Two layers of seven 4096 × 4096 weights, and a head of the same size. */
const pass = (t, length, activation) => {
  const small = (name) => t.run(name, [bf16(length, 4096)], ELEMENTWISE, 2).pause(20);
  t.op('aten::embedding', [bf16(4096, 4096), int64(1, length)], () => t.run('aten::index_select', null, 'gather', 3));
  times(2, () => ['aten::rsqrt', 'aten::cat', 'aten::cat', activation].map(small));
  times(15, () => product(t, length, 4096, 4096, Math.max(16, length / 10)).pause(30));
  t.run('aten::argmax', null, 'reduce_kernel', 5);
};
const answer = (activation) => (t) => [500, 1, 1, 1].map((length) => pass(t, length, activation));

test("gives a token's floor, and leaves the prompt's pass as it is", async () => {
  const finding = findingFor(await reportOf(answer('aten::silu')), 'decode-loop');
  // 15 × 4096² × 2 bytes at 3,352 GB/s.
  expect(finding.evidence).toMatch(/25 launches and 264 us of GPU time.*floor is 150 us/);
  expect(finding).toMatchObject({ title: expect.stringContaining('one kernel'), action: { kind: 'decode-loop' } });
  expect(finding.gpuSavingUs.expected).toBeGreaterThan(0);
  expect(finding.gpuSavingUs.expected).toBeLessThan(3 * (264 - 150));
});

test('another architecture is promised a graph, and no shorter kernels', async () => {
  const finding = findingFor(await reportOf(answer('aten::gelu')), 'decode-loop');
  expect([finding.title, finding.gpuSavingUs.expected]).toEqual([expect.stringContaining('one graph'), 0]);
});

test('passes over whole texts are no decoding', async () => {
  const { findings } = await reportOf((t) => times(4, () => pass(t, 500, 'aten::silu')));
  expect(findings.map(({ fix }) => fix)).not.toContain('decode-loop');
});

test('more answers at once come from padded prompts, not from a call of the model', async () => {
  const { code } = findingFor(await reportOf((t) => times(4, () => pass(t, 1, 'aten::silu'))), 'increase-batch');
  expect(code.join('\n')).toMatch(/padding_side="left".*model\.generate\(/s);
});
