import { expect, test } from 'vitest';
import { bf16, H100, TraceBuilder } from '../../../test/support/trace-builder.ts';

const GEMM = 'nvjet_tst_128x256_64x4_NNT';
const square = (trace) => trace.run('aten::mm', [bf16(4096, 4096), bf16(4096, 4096)], GEMM, 200);

test.each(['fused_moe_kernel', 'my_own_kernel'])('MFU is withheld where %s takes most of the time', async (name) => {
  const { steps } = await new TraceBuilder().step((t) => square(t).kernel(name, 2000)).report();
  expect([steps.modelFlopsUtilization, steps.tflopPerSecond]).toEqual([null, null]);
  expect(steps.utilizationNote).toContain(name);
});

test('MFU leaves out the forward pass that a checkpoint runs again', async () => {
  const node = 'autograd::engine::evaluate_function:';
  const { steps } = await new TraceBuilder()
    .step((t) =>
      square(t).op(`${node} CheckpointFunctionBackward`, null, () => square(t).op(`${node} MmBackward0`, null, square)),
    )
    .report();
  expect(steps.tflopPerSecond).toBeCloseTo((2 * 2 * 4096 ** 3) / steps.meanUs / 1e6);
});

test.each([
  [40, 'device memory', 3352e3],
  [2, 'L2', null],
])('the weights of %i layers come from %s', async (layers, _, bytesPerUs) => {
  const decode = (trace) => {
    for (let layer = 0; layer < layers; layer++) trace.run('aten::mm', [bf16(1, 2048), bf16(2048, 2048)], GEMM, 5);
  };
  const [{ floorUs, launches }] = (await new TraceBuilder().step(decode, { count: 2 }).report()).kernels;
  const fromMemoryUs = (2 * 2048 ** 2) / 3352e3;
  if (bytesPerUs) expect(floorUs / launches).toBeCloseTo(fromMemoryUs, 1);
  else expect(floorUs / launches).toBeLessThan(0.7 * fromMemoryUs);
});

test("an uneven all-to-all's own part does not cross the link", async () => {
  const call = {
    'Collective name': 'all_to_allv',
    'In msg nelems': 4e6,
    'Out msg nelems': 4e6,
    dtype: 'Int',
    'Group size': 2,
    'In split size': '[1000000, 3000000]',
    'Out split size': '[1000000, 3000000]',
    'Process Group Ranks': '[0, 1]',
  };
  const trace = new TraceBuilder({ deviceProperties: [H100], distributedInfo: { rank: 1, world_size: 2 } });
  const { collectives } = await trace.step((t) => t.kernel('ncclDevKernel_SendRecv', 40, call)).report();
  expect([collectives[0].bytes, collectives[0].busGbPerSecond]).toEqual([16e6, 100]);
});

test('a copy that is recorded as a kernel is a copy', async () => {
  const { mean } = (
    await new TraceBuilder().step((t) => t.kernel('MEMORY_COPY_DEVICE_TO_HOST', 700).kernel(GEMM, 300)).report()
  ).steps;
  expect([mean.copyUs, mean.computeUs]).toEqual([700, 300]);
});

test('an RTX 5090 multiplies MXFP8 at 838 TFLOP/s, twice its rate for plain fp8', async () => {
  const card = { id: 0, name: 'NVIDIA GeForce RTX 5090', computeMajor: 12, computeMinor: 0, numSms: 170 };
  const matrix = (type, ...dims) => ({ type, dims, value: '' });
  const [operand, scales] = [matrix('c10::Float8_e4m3fn', 4096, 4096), matrix('c10::Float8_e8m0fnu', 4096, 128)];
  const { kernels } = await new TraceBuilder({ deviceProperties: [card] })
    .step((t) => t.run('aten::_scaled_mm', [operand, operand, scales, scales], 'cutlass3x_sm120_gemm', 215))
    .report();
  expect(kernels[0].floorUs).toBeCloseTo((2 * 4096 ** 3) / 838e6, 0);
});
