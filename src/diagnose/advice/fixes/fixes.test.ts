import { describe, expect, test } from 'vitest';
import {
  bf16,
  ELEMENTWISE,
  findingFor,
  fp32,
  int64,
  scalar,
  TraceBuilder,
  tensorList,
} from '../../../../test/support/trace-builder.ts';

describe('changes to products and launches', () => {
  const sgemm = (t, hostUs) => t.run('aten::mm', [fp32(4096, 4096), fp32(4096, 4096)], 'sgemm', 2700, { hostUs });

  test('tf32 brings a 4096³ product near the 350 us that an H100 takes', async () => {
    const { gpuSavingUs, stepSavingUs } = findingFor(
      await new TraceBuilder().step((t) => sgemm(t, 5)).report(),
      'enable-tf32',
    );
    expect(gpuSavingUs.expected).toBeCloseTo(2350, -2);
    expect(stepSavingUs.expected).toBeCloseTo(gpuSavingUs.expected, 0);
  });

  test('a faster kernel wins no wall time behind a slow host', async () => {
    const finding = findingFor(await new TraceBuilder().step((t) => sgemm(t, 5).pause(9000)).report(), 'enable-tf32');
    expect([finding.stepSavingUs.expected, finding.cappedBy]).toEqual([0, expect.stringContaining('the host')]);
  });

  test('a V100 is not told to use tf32', async () => {
    const v100 = { id: 0, name: 'Tesla V100-SXM2-32GB', computeMajor: 7, computeMinor: 0, numSms: 80 };
    const trace = new TraceBuilder({ deviceProperties: [v100] }).run(
      'aten::mm',
      [fp32(4096, 4096), fp32(4096, 4096)],
      'sgemm',
      1e4,
    );
    expect((await trace.report()).findings.map(({ code }) => code[0])).toEqual([
      expect.stringContaining('torch.float16'),
    ]);
  });

  test('an odd vocabulary is padded', async () => {
    const trace = new TraceBuilder().run(
      'aten::mm',
      [bf16(8192, 768), bf16(768, 50_257)],
      'cutlass_75_tensorop_gemm_align1',
      6600,
    );
    expect(findingFor(await trace.report(), 'pad-dimension').title).toContain('50257 to 50304');
  });

  test('a graph leaves a launch-bound step with little more than its GPU time', async () => {
    const report = await new TraceBuilder()
      .step((t) => {
        for (let index = 0; index < 100; index++) t.run('aten::add', null, ELEMENTWISE, 3, { hostUs: 40 });
      })
      .report();
    expect(report.steps.meanUs - findingFor(report, 'cuda-graph').stepSavingUs.expected).toBeCloseTo(350, -2);
  });

  test('an optimiser with unrecorded sizes is sized from its grids', async () => {
    const foreach = (t, name) =>
      t.run(name, [tensorList(), scalar(1)], 'multi_tensor_apply_kernel<float>', 1000, { blocks: 2560 });
    const trace = new TraceBuilder();
    trace.span('user_annotation', 'Optimizer.step#Adam.step', () => {
      for (const name of ['lerp_', 'mul_', 'sqrt', 'addcdiv_']) foreach(trace, `aten::_foreach_${name}`);
    });
    // Seven passes over 671 MB at about 2.65 TB/s.
    expect(4000 - findingFor(await trace.report(), 'fuse-optimizer').gpuSavingUs.expected).toBeCloseTo(1770, -2);
  });
});

const fixesIn = (report) => report.findings.map(({ fix }) => fix);
const inSteps = (body, options = {}) => new TraceBuilder().step(body, { count: 2 }).report(options);
const times = (count, body) => Array.from({ length: count }, (_, index) => body(index));
/** The time that the change leaves of some GPU work. */
const leftUs = (report, fix, beforeUs) => beforeUs - findingFor(report, fix).gpuSavingUs.expected;
const within = (share, wanted) => ({
  asymmetricMatch: (value) => Math.abs(value / wanted - 1) <= share,
  toString: () => `about ${wanted}`,
});
const product = (t, m, n, k, us, options) => t.run('aten::mm', [bf16(m, k), bf16(k, n)], 'nvjet_tst', us, options);

describe('fuse-attention', () => {
  const scores = bf16(128, 2048, 2048);
  const attention = (t) =>
    t
      .op('aten::bmm', [bf16(128, 2048, 64), bf16(128, 64, 2048)], () => t.kernel('nvjet', 425), {
        'Sequence number': 1,
      })
      .op('aten::_softmax', [scores], () => t.kernel('softmax_warp_forward', 1250), { 'Sequence number': 2 })
      .run('aten::bmm', [scores, bf16(128, 2048, 64)], 'nvjet', 405);

  test("leaves the 297 us that cuDNN's kernel takes", async () => {
    expect(leftUs(await inSteps(attention), 'fuse-attention', 2080)).toEqual(within(0.1, 297));
  });

  test('takes in the backward ops of its forward ones', async () => {
    const backward = (t) =>
      t.op('SoftmaxBackward0', null, () => t.run('aten::_softmax_backward_data', [scores, scores], 'softmax', 4000), {
        'Sequence number': 2,
      });
    const { ops } = findingFor(await new TraceBuilder().step((t) => backward(attention(t))).report(), 'fuse-attention');
    expect(ops[0].op).toBe('aten::_softmax_backward_data');
  });

  test("a router's softmax is not attention", async () => {
    const report = await inSteps((t) =>
      product(
        product(t, 4096, 4096, 64, 30).run('aten::_softmax', [bf16(4096, 4096)], 'softmax', 40),
        4096,
        64,
        4096,
        30,
      ),
    );
    expect(fixesIn(report)).not.toContain('fuse-attention');
  });
});

describe('fuse-elementwise', () => {
  const x = bf16(2 ** 28);
  test('relu(x) * y becomes three passes', async () => {
    const report = await inSteps((t) =>
      t.run('aten::relu', [x], ELEMENTWISE, 352).run('aten::mul', [x, x], ELEMENTWISE, 528),
    );
    expect(leftUs(report, 'fuse-elementwise', 880)).toEqual(within(0.02, 528));
    expect(report.kernels.map(({ savingUs, totalUs }) => savingUs / totalUs)).toEqual([
      within(0.03, 0.4),
      within(0.03, 0.4),
    ]);
  });

  test('a product between two ops keeps them apart', async () => {
    const report = await inSteps((t) =>
      product(t.run('aten::relu', [x], ELEMENTWISE, 352), 4096, 4096, 4096, 175).run(
        'aten::relu',
        [x],
        ELEMENTWISE,
        352,
      ),
    );
    expect(report.findings).toEqual([]);
  });
});

describe('group-experts', () => {
  const mlp = (rowsOf) => (t) =>
    times(16, (expert) =>
      product(
        product(t, rowsOf(expert), 2048, 1024, 7).run('aten::silu', [bf16(rowsOf(expert), 2048)], ELEMENTWISE, 2),
        rowsOf(expert),
        1024,
        2048,
        7,
      ),
    );
  test('uneven rows give a loop over experts away', async () => {
    expect(findingFor(await inSteps(mlp((expert) => 100 + expert)), 'group-experts').evidence).toContain('16 products');
  });
  test('layers in a chain are left alone', async () =>
    expect(fixesIn(await inSteps(mlp(() => 100)))).not.toContain('group-experts'));
});

describe('waits and copies', () => {
  const transfer = (t, name, us, bytes) =>
    t.op('aten::copy_', null, () => t.copy(`Memcpy ${name}`, us, bytes).sync('cudaStreamSynchronize'));

  test('without item() the host hides behind the GPU', async () => {
    const item = (t) =>
      t.op('aten::item', null, () => t.copy('Memcpy DtoH (Device -> Pinned)', 2, 4).sync('cudaStreamSynchronize'));
    const report = await inSteps((t) => times(20, () => item(product(t, 4096, 4096, 4096, 175, { hostUs: 100 }))));
    expect(report.steps.meanUs - findingFor(report, 'remove-sync').stepSavingUs.expected).toEqual(
      within(0.02, 20 * 176 + 100),
    );
  });

  test('pinned memory reaches the 45 GB/s measured over PCIe 5', async () => {
    const report = await inSteps((t) => transfer(t, 'HtoD (Pageable -> Device)', 20_000, 135e6));
    expect(leftUs(report, 'pin-memory', 20_000)).toEqual(within(0.1, 3000));
    expect(findingFor(report, 'pin-memory').overlaps).toEqual(['keep-on-device']);
    expect(report.combined.gpuSavingUs.expected).toBe(20_000);
  });

  test('a round trip is found even where it does not dominate', async () => {
    const report = await inSteps((t) =>
      transfer(
        transfer(t.kernel('work', 9000), 'DtoH (Device -> Pinned)', 500, 2e7),
        'HtoD (Pinned -> Device)',
        500,
        2e7,
      ),
    );
    expect(findingFor(report, 'keep-on-device').gpuSavingUs.expected).toBe(1000);
  });

  test('a loader that starves the GPU needs workers, and one that hides behind it does not', async () => {
    const load = (t, us) =>
      t.span('user_annotation', 'enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__', () => t.pause(us));
    const { stepSavingUs, code } = findingFor(
      await inSteps((t) => load(t, 30_000).kernel('work', 10_000)),
      'prefetch-data',
    );
    expect([stepSavingUs.expected, code[0]]).toEqual([29_700, expect.stringContaining('num_workers=4')]);
    expect((await inSteps((t) => load(t.kernel('work', 10_000), 5000))).findings).toEqual([]);
  });

  test('only a collective with no compute beside it is reported', async () => {
    const allReduce = (t, after) => t.kernel('ncclKernel_AllReduce', 4000, { stream: 9, after });
    const exposed = await inSteps((t) => allReduce(t.kernel('work', 9000), t.streamEndsUs.get(7)));
    expect(findingFor(exposed, 'overlap-communication').stepSavingUs.expected).toEqual(within(0.01, 2000));
    expect((await inSteps((t) => allReduce(t.kernel('work', 9000), 0))).findings).toEqual([]);
  });
});

test('a larger batch is a gain for each token, and is not added to the others', async () => {
  const report = await inSteps((t) =>
    times(4, () =>
      product(product(t, 1, 28_672, 4096, 83), 1, 4096, 14_336, 43).run(
        'aten::_fused_rms_norm',
        [bf16(1, 4096)],
        'norm',
        3,
      ),
    ),
  );
  expect(findingFor(report, 'increase-batch')).toMatchObject({
    perSample: true,
    gpuSavingUs: { expected: within(0.02, 516 * (31 / 32)) },
  });
  expect(report.combined).toBeNull();
});

test('110 tiles on 132 SMs are a reason to change a size', async () => {
  const report = await inSteps((t) =>
    t.run('aten::mm', [bf16(2816, 8192), bf16(8192, 1600)], 'nvjet_sm90_tst_320x128_64x3', 101),
  );
  expect(findingFor(report, 'fit-waves')).toMatchObject({
    title: expect.stringContaining('1600 to 1536'),
    evidence: expect.stringContaining('110 tiles'),
  });
});

test('channels-last removes the conversions, except around a grouped convolution', async () => {
  const convolve = (weight) => (t) =>
    t.op('aten::cudnn_convolution', [fp32(64, 64, 56, 56), weight, scalar('[1, 1]'), scalar('[1, 1]')], () =>
      t.kernel('nchwToNhwcKernel', 100).kernel('sm90_xmma_fprop_tf32', 150),
    );
  expect(findingFor(await inSteps(convolve(fp32(64, 64, 3, 3))), 'channels-last').gpuSavingUs.expected).toBe(100);
  expect(fixesIn(await inSteps(convolve(fp32(64, 8, 3, 3))))).not.toContain('channels-last');
});

test('mixed precision pays for its casts, and overlaps with tf32', async () => {
  const report = await inSteps((t) => t.run('aten::mm', [fp32(4096, 4096), fp32(4096, 4096)], 'sgemm', 2700));
  // 175 us in bf16, and two casts of 100 MB at 3 TB/s.
  expect(leftUs(report, 'mixed-precision', 2700)).toEqual(within(0.05, 175 + 67));
  expect(findingFor(report, 'mixed-precision').overlaps).toEqual(['enable-tf32']);
  expect(report.combined.gpuSavingUs.expected).toBeLessThan(2700);
});

test("autocast leaves alone an optimiser that a gradient's hook calls", async () => {
  const weights = fp32(4096, 4096);
  const product = (t) => t.run('aten::mm', [weights, weights], 'sgemm', 2700);
  const update = (t) =>
    t.span('user_annotation', 'Optimizer.step#Adam.step', () =>
      t.run('aten::add_', [weights, weights], ELEMENTWISE, 900),
    );
  const savedUs = async (step) => findingFor(await inSteps(step), 'mixed-precision').gpuSavingUs.expected;
  const node = 'autograd::engine::evaluate_function: torch::autograd::AccumulateGrad';
  expect(await savedUs((t) => product(t).op(node, null, update))).toBeCloseTo(await savedUs((t) => update(product(t))));
});

test('an align1 kernel is advice enough without shapes', async () => {
  const report = await inSteps((t) => t.kernel('cutlass_80_tensorop_s1688gemm_256x128_32x3_nn_align1', 1500));
  expect(findingFor(report, 'pad-dimension').evidence).toContain('not recorded');
});

test("--step-time takes the profiler's share out of a host-bound saving", async () => {
  const launchBound = (t) => times(100, () => t.run('custom::op', [int64(4)], 'k', 3, { hostUs: 45 }));
  const { stepSavingUs, unprofiledStepSavingUs } = findingFor(
    await inSteps(launchBound, { stepTimeUs: 2500 }),
    'cuda-graph',
  );
  expect([stepSavingUs.expected, unprofiledStepSavingUs.expected]).toEqual([within(0.02, 4650), within(0.02, 2160)]);
  await expect(inSteps(launchBound, { stepTimeUs: 2.5 })).rejects.toThrow(/does not fit/);
});

describe('cuda-graph', () => {
  const launches = (t, count = 20) => times(count, () => t.run('custom::op', null, 'k', 3, { hostUs: 45 }));
  const graphFor = async (body, options = {}) => findingFor(await inSteps(body, options), 'cuda-graph');
  const codeWithin = async (name) =>
    (await graphFor((t) => t.span('user_annotation', name, () => launches(t)))).code.join('\n');

  test('the lines suit the optimiser, DDP and decoding', async () => {
    expect(await codeWithin('Optimizer.step#AdamW.step')).toMatch(/AdamW\(.*capturable=True/);
    expect(await codeWithin('Optimizer.step#SGD.step')).not.toMatch(/capturable|Distributed/);
    expect(await codeWithin('DistributedDataParallel.forward')).toMatch(/stream\(side\).*range\(11\)/);
    const { code } = await graphFor((t) => {
      for (const op of ['embedding', ...times(8, () => 'cat'), 'argmax'])
        t.run(`aten::${op}`, null, 'k', 3, { hostUs: 45 });
    });
    expect(code[0]).toContain('"static"');
  });

  test('a wait splits the graph, and a pause of the host does not', async () => {
    const around = (between) => graphFor((t) => [launches(t), between(t), launches(t)]);
    expect((await around((t) => t.sync())).catch).toContain('2 graphs');
    expect((await around((t) => t.pause(2000))).catch).not.toContain('split');
  });

  test('its evidence is for the step that --step-time gives', async () => {
    // Half of 100 × 50 us, less 300 us of kernels.
    expect((await graphFor((t) => launches(t, 100), { stepTimeUs: 2500 })).evidence).toMatch(
      /waits about 2\.[12]\d* ms/,
    );
  });

  test('a stall in one launch is warm-up, unless every step has it', async () => {
    const stalling = (t) => {
      launches(t, 10);
      t.kernel('k', 3).pause(6500);
      t.events.at(-2).dur += 6500;
      t.events.at(-1).ts += 6500;
      launches(t, 10);
    };
    const once = await new TraceBuilder().step(stalling).report();
    // The other 20 launches take the host 50 us each.
    expect(findingFor(once, 'cuda-graph').stepSavingUs.expected).toEqual(within(0.15, 1000));
    expect(once.warnings.map(({ code }) => code)).toContain('launch-stall');
    expect((await inSteps(stalling)).warnings.map(({ code }) => code)).not.toContain('launch-stall');
  });
});

test("a --step-time under the kernels' own time is noted, and no saving exceeds it", async () => {
  const copy = (t) =>
    t.op('aten::copy_', null, () => t.copy('Memcpy HtoD (Pinned -> Device)', 9900, 4e8).kernel('k', 100));
  const report = await inSteps(copy, { stepTimeUs: 9200 });
  expect(report.warnings.map(({ code }) => code)).toContain('step-time-too-short');
  expect(findingFor(report, 'keep-on-device').unprofiledStepSavingUs.high).toBeLessThan(9200);
});

test('a step already under DDP is not told to use its default bucket', async () => {
  const report = await inSteps((t) =>
    t
      .span('user_annotation', 'DistributedDataParallel.forward', () => t.pause(5))
      .op('MmBackward0', null, () =>
        t.kernel('work', 9000).kernel('ncclKernel_AllReduce', 4000, { stream: 9, after: t.streamEndsUs.get(7) }),
      ),
  );
  expect(findingFor(report, 'overlap-communication').code[0]).toContain('bucket_cap_mb=10');
});
