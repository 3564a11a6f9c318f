import { expect, test } from 'vitest';
import { bf16, TraceBuilder } from '../../../test/support/trace-builder.ts';

// An H100 has 50 MiB of L2 and moves 3.35 TB/s: 32 MiB of weights fit and take 10 us, 128 MiB do not and take 40.
test.each([
  [8192, 14, /^it reaches 72% of peak bandwidth if its data comes from device memory; the floor .* in L2/],
  [32_768, 56, /^it reaches 72% of peak bandwidth$/],
])('a decode product with %i columns says where its floor counts on L2', async (n, us, reason) => {
  const { kernels } = await new TraceBuilder().run('aten::mm', [bf16(1, 2048), bf16(2048, n)], 'nvjet', us).report();
  expect(kernels[0].bottleneckReason).toMatch(reason);
});
