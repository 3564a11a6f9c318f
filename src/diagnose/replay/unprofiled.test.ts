import { expect, test } from 'vitest';
import { findingFor, fp32, H100, TraceBuilder } from '../../../test/support/trace-builder.ts';
import { savingText } from '../../report/findings-text.ts';

const SGEMM = 'sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize128x128x8_stage3_ffma';

/** 200 products of 100 us. The profiled host takes 150 us for each, so about 88 without the profiler. */
function nearlyHostBound(header = {}) {
  const products = (trace) => {
    for (let index = 0; index < 200; index++)
      trace.run('aten::mm', [fp32(2048, 1024), fp32(1024, 1024)], SGEMM, 100, { hostUs: 145 });
  };
  return new TraceBuilder({ deviceProperties: [H100], ...header }).step(products, { count: 2 });
}
const STEP_US = 200 * 101;
const shareOf = (report, fix) => findingFor(report, fix).unprofiledStepSavingUs.expected / STEP_US;

test('a host that the GPU hides caps the saving of a faster kernel', async () => {
  const report = await nearlyHostBound().report({ stepTimeUs: STEP_US });
  expect(findingFor(report, 'enable-tf32').gpuSavingUs.expected).toBeGreaterThan(0.6 * STEP_US);
  expect(shareOf(report, 'enable-tf32')).toBeCloseTo(1 - 88 / 101, 1);
});

test('the change that lifts the cap is advised with it', async () => {
  const report = await nearlyHostBound().report({ stepTimeUs: STEP_US });
  const { paysWith } = findingFor(report, 'enable-tf32');
  expect([paysWith.fix, findingFor(report, 'cuda-graph').fix]).toEqual(['cuda-graph', 'cuda-graph']);
  expect(paysWith.savingUs.expected).toBeGreaterThan(0.6 * STEP_US);
});

test("a recorded trace's own times take the place of the estimate", async () => {
  const report = await nearlyHostBound({ warpsight: { version: 1, stepUs: STEP_US, hostUs: STEP_US / 2 } }).report();
  expect(report.steps.unprofiledUs).toBe(STEP_US);
  expect(shareOf(report, 'enable-tf32')).toBeCloseTo(0.5, 1);
});

test.each([0.93, 1.1])('a step time that is %f times what the GPU allows does not skew the host', async (ratio) => {
  const products = (trace) => {
    for (let index = 0; index < 200; index++)
      trace.run('aten::mm', [fp32(2048, 1024), fp32(1024, 1024)], SGEMM, 100, { hostUs: 76 });
  };
  const report = await new TraceBuilder().step(products, { count: 2 }).report({ stepTimeUs: ratio * STEP_US });
  // The host takes 81 us a launch, and so 50 without the profiler.
  expect(shareOf(report, 'enable-tf32')).toBeCloseTo(0.5, 1);
});

test('with no step time, a saving that only the profiler makes possible is not the headline', async () => {
  const report = await nearlyHostBound().report();
  const { stepSavingUs, likelyUnprofiledSavingUs } = findingFor(report, 'cuda-graph');
  expect(report.steps.likelyUnprofiledUs / STEP_US).toBeCloseTo(1, 1);
  expect(stepSavingUs.expected).toBeGreaterThan(9000);
  expect(savingText(findingFor(report, 'cuda-graph'), report.steps)).toMatch(/^saves [\d.]+ us /);
  expect(likelyUnprofiledSavingUs.expected).toBeLessThan(500);
});

test('the profiler does not slow a stretch in which it records nothing', async () => {
  const trace = new TraceBuilder().step((t) => t.pause(20_000).run('aten::mm', [fp32(8, 8), fp32(8, 8)], SGEMM, 5), {
    count: 2,
  });
  expect((await trace.report()).steps.likelyUnprofiledUs).toBeGreaterThan(20_000);
});
