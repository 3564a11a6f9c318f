// What must hold for any trace, tried on generated ones.

import fc from 'fast-check';
import { expect, test } from 'vitest';
import { expectSoundSavings } from '../../test/support/sound-savings.ts';
import { bf16, ELEMENTWISE, findingFor, fp32, TraceBuilder } from '../../test/support/trace-builder.ts';
import { withoutImpossibleFigures } from '../result/last-guard.ts';

const RUNS = { seed: 20261226, numRuns: 30 };
const SGEMM = 'sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize128x128x8_stage3_ffma';

const ACTS = {
  fp32Product: (t, us) => t.run('aten::mm', [fp32(2048, 1024), fp32(1024, 2048)], SGEMM, us),
  misaligned: (t, us) => t.run('aten::mm', [bf16(4096, 768), bf16(768, 5025)], 'cutlass_75_s1688gemm_bf16_align1', us),
  add: (t, us) => t.run('aten::add', [fp32(1 << 22), fp32(1 << 22)], ELEMENTWISE, us),
  upload: (t, us) => t.op('aten::copy_', null, () => t.copy('Memcpy HtoD (Pageable -> Device)', us, 1 << 24).sync()),
  read: (t) => t.op('aten::item', null, () => t.copy('Memcpy DtoH (Device -> Pinned)', 2, 4).sync()),
  think: (t, us) => t.pause(us),
  collective: (t, us) => t.kernel('ncclDevKernel_AllReduce_Sum_f32_RING_LL', us, { stream: 20 }),
};
const act = fc.tuple(fc.constantFrom(...Object.keys(ACTS)), fc.integer({ min: 2, max: 3000 }));
const stepOfActs = fc.array(act, { minLength: 1, maxLength: 25 }).map((acts) => [['add', 30], ...acts]);

function traceOf(steps, sync = true) {
  const trace = new TraceBuilder();
  for (const acts of steps) trace.step((t) => acts.map(([name, us]) => ACTS[name](t, us)), { sync });
  return trace;
}

const answersOf = ({ steps, floors, findings }) =>
  [
    steps.meanUs,
    steps.mean.idleUs,
    steps.modelFlopsUtilization,
    floors.shareOfTime,
    ...findings
      .toSorted((a, b) => a.fix.localeCompare(b.fix))
      .flatMap((each) => [each.fix, each.gpuSavingUs?.expected, each.stepSavingUs?.expected]),
  ].map((answer) => (typeof answer === 'number' ? Number(answer.toFixed(2)) + 0 : answer));

test('no saving exceeds its bound, no floor the time and no share 1, without the last guard having to step in', () =>
  fc.assert(
    fc.asyncProperty(fc.array(stepOfActs, { minLength: 1, maxLength: 5 }), fc.boolean(), async (acts, sync) => {
      const report = await traceOf(acts, sync).report();
      const { steps, floors, kernels } = report;
      expectSoundSavings(report);
      for (const { floorUs, totalUs } of kernels) expect(floorUs ?? 0).toBeLessThanOrEqual(totalUs);
      for (const share of [floors.coverage, floors.shareOfTime, steps.modelFlopsUtilization])
        expect(share ?? 0).toBeLessThanOrEqual(1);
    }),
    RUNS,
  ));

test('a loop without marks has the same bounds, and a cold first turn changes no saving', () =>
  fc.assert(
    fc.asyncProperty(stepOfActs, fc.integer({ min: 100_000, max: 900_000 }), async (acts, coldUs) => {
      const reportOf = (firstUs) => {
        const t = new TraceBuilder();
        for (const turn of [0, 1, 2, 3, 4]) {
          t.op('aten::embedding', null, () => t.kernel('gather_kernel', 5));
          if (turn === 0 && firstUs > 0) t.span('overhead', 'Lazy Function Loading', () => t.pause(firstUs));
          for (const [name, us] of acts) ACTS[name](t, us);
          t.run('aten::argmax', null, 'reduce_kernel', 5).sync();
        }
        return t.report();
      };
      const [warm, cold] = [await reportOf(0), await reportOf(coldUs)];
      expectSoundSavings(cold);
      expect([warm.steps.count, cold.steps.count]).toEqual([5, 4]);
      for (const { fix, stepSavingUs } of cold.findings)
        expect(Math.abs(stepSavingUs.expected - (findingFor(warm, fix)?.stepSavingUs.expected ?? 0))).toBeLessThan(
          0.03 * warm.steps.meanUs,
        );
    }),
    RUNS,
  ));

test('shifting the clock and renumbering ids change no answer', () =>
  fc.assert(
    fc.asyncProperty(fc.array(stepOfActs, { minLength: 1, maxLength: 3 }), fc.nat(2 ** 31), async (acts, shift) => {
      const moved = traceOf(acts);
      for (const event of moved.events) {
        event.ts += 1000 * shift;
        for (const id of ['correlation', 'External id'])
          if (event.args[id]) event.args[id] = 7 * event.args[id] + (shift % 1000);
      }
      expect(answersOf(await moved.report())).toEqual(answersOf(await traceOf(acts).report()));
    }),
    RUNS,
  ));

test('repeating the steps changes no answer', () =>
  fc.assert(
    fc.asyncProperty(stepOfActs, fc.integer({ min: 3, max: 6 }), async (acts, count) => {
      const [few, many] = await Promise.all([2, count].map((length) => traceOf(Array(length).fill(acts)).report()));
      const [expected, found] = [answersOf(few), answersOf(many)];
      // The first step begins with an idle GPU, which weighs less among more steps.
      expect(found).toEqual(
        expected.map((answer) =>
          typeof answer === 'number'
            ? expect.toSatisfy(
                (value) => Math.abs(value - answer) <= 0.02 * Math.abs(answer) + (answer > 1 ? 10 : 0.01),
              )
            : answer,
        ),
      );
    }),
    RUNS,
  ));

test('the last guard withholds what is impossible, and says so', async () => {
  const report = await traceOf([[['fp32Product', 2000]]]).report();
  report.findings[0].stepSavingUs.expected = 2.29 * report.steps.meanUs;
  report.kernels[0].floorUs = 2001;
  report.steps.modelFlopsUtilization = 1.2;
  const { findings, kernels, steps, warnings } = withoutImpossibleFigures(report);
  expect([findings[0].stepSavingUs, kernels[0].floorUs, steps.modelFlopsUtilization]).toEqual([null, null, null]);
  expect(warnings.at(-1).code).toBe('impossible-figure');
});
