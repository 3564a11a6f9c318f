// Steps without marks, and start-up.
import { describe, expect, test } from 'vitest';
import { ELEMENTWISE, findingFor, TraceBuilder } from '../../../test/support/trace-builder.ts';

const times = (count, body) => Array.from({ length: count }, (_, index) => body(index));
const SGEMM = 'sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize128x128x8_stage3_ffma';
const layers = (t, count, us = 100) =>
  times(count, () => t.run('aten::mm', null, SGEMM, us).run('aten::relu', null, ELEMENTWISE, 10));
function pass(t, depth = 6) {
  t.op('aten::embedding', null, () => t.run('aten::index_select', null, 'vectorized_gather_kernel', 10));
  layers(t, depth);
  return t.run('aten::mm', null, SGEMM, 300, { blocks: 999 });
}
const token = (t, depth) => pass(t, depth).run('aten::argmax', null, 'reduce_kernel', 10).sync();
const backward = (t, depth) => t.op('autograd::engine::evaluate_function: MmBackward0', null, () => layers(t, depth));
const update = (t) =>
  t.span('user_annotation', 'Optimizer.step#SGD.step', () => t.run('aten::add_', null, ELEMENTWISE, 20));
const subtract = (t) => t.run('aten::sub_', null, ELEMENTWISE, 20);
const loads = (t, us) => t.span('overhead', 'Runtime Triggered Module Loading', () => t.pause(us));
const stepsOf = async (body) => {
  const trace = new TraceBuilder();
  body(trace);
  return (await trace.report()).steps;
};

describe('a loop without marks', () => {
  test.each([
    ['training', 'optimizer', 27, (t) => update(backward(pass(t), 6)).sync()],
    ['accumulation', 'optimizer', 53, (t) => update(backward(pass(backward(pass(t), 6)), 6))],
    ['two optimisers at once', 'optimizer', 28, (t) => update(update(backward(pass(t), 6)))],
    ['a GAN', 'optimizer', 70, (t) => update(backward(pass(update(backward(pass(t), 6)), 10), 10))],
    ['generation', 'tokens', 15, (t) => token(t)],
    ['draft and verify', 'tokens', 36, (t) => [times(3, () => token(t, 2)), token(t)]],
    ['equal layers, then a wait', 'repetition', 24, (t) => [layers(t, 12), t.sync()]],
    ['equal layers, then a result is read', 'repetition', 24, (t) => layers(t, 12)[0].sync('cudaStreamSynchronize')],
    ['equal layers, then polling', 'repetition', 24, (t) => layers(t, 12)[0].sync('cudaEventQuery')],
    ['an update by hand', 'repetition', 30, (t) => [layers(t, 6), backward(t, 6), times(6, () => subtract(t))]],
    ['inference', 'repetition', 14, (t) => pass(t)],
    [
      'bare kernels',
      'repetition',
      9,
      (t) => [times(4, () => t.kernel('advect', 50).kernel('diffuse', 70)), t.kernel('edges', 5)],
    ],
  ])('%s', async (_, foundBy, launchesPerStep, turn) => {
    const steps = await stepsOf((t) => [t.kernel('fill', 5).sync(), times(7, () => turn(t))]);
    expect(steps).toMatchObject({ count: 7, marked: false, foundBy, startUp: null });
    expect(steps.launchesPerStep).toBeCloseTo(launchesPerStep, 0);
  });

  test('logging now and then does not set the pace', async () => {
    const steps = await stepsOf((t) =>
      times(12, (turn) => [pass(t), turn % 4 === 3 && t.run('aten::mean', null, 'reduce_kernel', 5)]),
    );
    expect(steps.count).toBe(12);
  });

  test('turns of two kinds that are each awaited are steps of two classes', async () => {
    const steps = await stepsOf((t) => [times(9, () => layers(t, 2)[0].sync()), times(3, () => pass(t, 20).sync())]);
    expect(steps.classes.map(({ count }) => count).sort()).toEqual([3, 9]);
  });

  test.each([
    ['the layers of one pass', (t) => pass(t, 24)],
    ['the layers of one pass that each wait', (t) => [pass(t, 0), times(9, () => layers(t, 4)[0].sync()), pass(t, 0)]],
    ['the passes of one accumulating step', (t) => [times(2, () => [layers(t, 6), backward(t, 6)]), update(t)]],
    ['one training step', (t) => update(backward(pass(t, 24), 24))],
    ['a few kernels with no wait among them', (t) => times(50, () => t.kernel('saxpy', 20))],
  ])('%s make none', async (_, body) => expect(await stepsOf(body)).toMatchObject({ count: 1, foundBy: null }));
});

describe('start-up', () => {
  const warmUs = async () => (await stepsOf((t) => times(4, () => token(t)))).meanUs;

  test.each([
    ['loading kernels', (t) => loads(t, 90_000)],
    ['compiling', (t) => t.span('user_annotation', '_compile.compile_inner (dynamo_timed)', () => t.pause(90_000))],
    ['first allocations', (t) => t.span('cuda_runtime', 'cudaMalloc', () => t.pause(90_000))],
    ['other', (t) => t.pause(90_000)],
  ])('is left out, as %s', async (cause, cold) => {
    const steps = await stepsOf((t) => times(6, (turn) => [t.kernel('fill', 1), turn === 0 && cold(t), token(t)]));
    expect(steps).toMatchObject({
      count: 5,
      startUp: { steps: 1, isAll: false, parts: expect.arrayContaining([{ cause, us: expect.closeTo(90_000, -3) }]) },
    });
    expect(steps.meanUs / (await warmUs())).toBeCloseTo(1, 1);
  });

  test('so is a compilation in the middle, but not a pause that comes back', async () => {
    const withPause = (pause, isSlow) =>
      stepsOf((t) => times(8, (turn) => t.step(() => [isSlow(turn) && pause(t, 9000), pass(t)])));
    expect((await withPause(loads, (turn) => turn === 3)).count).toBe(7);
    expect((await withPause(loads, () => true)).count).toBe(8);
    expect(
      (
        await withPause(
          (t, us) => t.pause(us),
          (turn) => turn % 3 === 0,
        )
      ).count,
    ).toBe(8);
  });

  test('one cold pass gets savings of GPU time alone', async () => {
    const trace = new TraceBuilder().kernel('fill', 1);
    const { steps, findings, warnings } = await pass(loads(pass(loads(trace, 40_000), 3), 60_000), 8).report();
    expect(steps.startUp.isAll).toBe(true);
    expect(findings.length).toBeGreaterThan(0);
    for (const { stepSavingUs, gpuSavingUs } of findings)
      expect([stepSavingUs, gpuSavingUs.high < 1900]).toEqual([null, true]);
    expect(warnings.find(({ code }) => code === 'start-up').message).toMatch(/Run the same code twice/);
  });
});

describe('what the host does in every step', () => {
  const loop = (body) => new TraceBuilder().step(body, { count: 4 }).report();

  test('emptying the cache is keep-cache, and no graph claims it', async () => {
    const driver = (t, call) => t.span('cuda_runtime', call, () => t.pause(1000));
    const report = await loop((t) => driver(pass(driver(t, 'cudaMalloc')).sync(), 'cudaFree'));
    expect(findingFor(report, 'keep-cache').action).toEqual({ kind: 'keep-cache' });
    expect(findingFor(report, 'keep-cache').stepSavingUs).toSatisfy(({ low, high }) => low < 2000 && high > 1500);
    expect(findingFor(report, 'cuda-graph')).toBeUndefined();
  });

  test('planning each length is choose-attention', async () => {
    const { findings } = await loop((t) =>
      pass(t).run('aten::_cudnn_attention_forward', null, 'cudnn_sdpa', 5, { hostUs: 30_000 }),
    );
    expect(findings[0]).toMatchObject({
      action: { kind: 'no-cudnn-attention' },
      stepSavingUs: { expected: expect.closeTo(29_000, -3.5) },
    });
    expect(findings[1].stepSavingUs.expected).toBeLessThan(2000);
  });

  test.each([
    ['inference with gradients', 'aten::linear', true, false, true],
    ['frozen weights', 'aten::linear', false, false, false],
    ["autocast's casts under no_grad", 'aten::_to_copy', true, false, false],
    ['training', 'aten::linear', true, true, false],
  ])('no-grad: %s', async (_, op, countsUp, trains, isAdvised) => {
    let number = 0;
    const report = await loop((t) => {
      times(6, () => t.op(op, null, () => t.kernel('work', 100), { 'Sequence number': countsUp ? ++number : 1 }));
      if (trains) t.op('MmBackward0', null, () => t.kernel('work', 100), { 'Sequence number': number });
    });
    expect(findingFor(report, 'no-grad')?.action).toEqual(isAdvised ? { kind: 'no-grad' } : undefined);
  });

  test.each([
    ['polls', (t) => times(50, () => t.span('cuda_runtime', 'cudaStreamQuery', () => t.pause(2)).pause(98))],
    ['is woken by another thread', (t) => Object.assign(t.sync('cudaEventSynchronize').events.at(-1), { tid: 10 })],
  ])('a host that %s waits for the GPU', async (_, wait) => {
    const { criticalPath } = await new TraceBuilder()
      .step((t) => wait(t.kernel('work', 4850)), { count: 3, sync: false })
      .report();
    expect(criticalPath.parts.find(({ part }) => part === 'compute').onPathUs).toBeCloseTo(4850, -1);
  });
});

test('a marked step lasts as long as its mark, though its first kernel is late', async () => {
  const trace = new TraceBuilder();
  trace.streamEndsUs.set(7, trace.hostUs + 4000);
  const { steps } = await trace.step((t) => times(100, () => t.pause(95).kernel('work', 5))).report();
  expect(steps.meanUs).toBeCloseTo(10_000, -2);
});

test("a server's drafts belong to the step that they follow", async () => {
  const mark = (t, mode, us) => t.span('user_annotation', `step[${mode} bs=8]`, () => t.kernel('work', us).sync());
  const steps = await stepsOf((t) => times(5, () => mark(mark(t, 'TARGET_VERIFY', 4000), 'DRAFT_EXTEND', 500)));
  expect([steps.count, Math.round(steps.mean.computeUs)]).toEqual([5, 4500]);
});

test('the branches of a graph keep their own streams', async () => {
  const trace = new TraceBuilder().step((t) =>
    t.kernel('long', 900, { stream: 20 }).kernel('short', 50, { stream: 21 }),
  );
  for (const { cat, args } of trace.events)
    if (cat === 'kernel') Object.assign(args, { original_stream: args.stream, stream: 7 });
  expect((await trace.report()).steps.mean.computeUs).toBe(900);
});
