import { describe, expect, test } from 'vitest';
import {
  attention,
  findingOf,
  MI300X,
  product,
  range,
  reportOf,
  STEPS,
  V100,
} from '../../../../test/support/advised-steps.ts';
import { ELEMENTWISE, findingFor, fp32 } from '../../../../test/support/trace-builder.ts';

const codeOf = async (step, ...setups) => (await findingOf(step, { setups }))?.code.join('\n');
const everyFinding = async (options) =>
  (await Promise.all(Object.values(STEPS).map((step) => reportOf(step, options)))).flatMap(({ findings }) => findings);

describe('a user gets the lines of their own set-up', () => {
  test.each([
    ['mixed-precision', ['transformers'], /TrainingArguments\(.*bf16=True/],
    ['mixed-precision', ['lightning'], /precision="bf16-mixed"/],
    ['mixed-precision', ['fsdp1'], /MixedPrecision\(/],
    ['mixed-precision', ['fsdp2'], /MixedPrecisionPolicy\(/],
    ['enable-tf32', ['transformers'], /tf32=True/],
    ['enable-tf32', ['lightning'], /set_float32_matmul_precision/],
    ['remove-sync value', ['transformers'], /logging_nan_inf_filter=False/],
    ['overlap-communication all-gather', ['fsdp1'], /BackwardPrefetch/],
    ['overlap-communication all-gather', ['fsdp2'], /set_modules_to_forward_prefetch/],
    ['overlap-communication all-reduce', ['ddp', 'transformers'], /ddp_bucket_cap_mb/],
    ['overlap-communication all-reduce', ['fsdp2'], /^work = dist.all_reduce/],
    ['overlap-communication all-reduce', [], /^work = dist.all_reduce/],
    ['quantize-weights', ['vllm'], /^--quantization fp8$/],
  ])('%s under %j', async (step, setups, lines) => expect(await codeOf(step, ...setups)).toMatch(lines));

  test.each(['vllm', 'sglang'])('%s gets flags, and no Python or action', async (server) => {
    const reports = await Promise.all(Object.values(STEPS).map((step) => reportOf(step, { setups: [server] })));
    const findings = reports.flatMap((report) => (report.serving ? report.findings : []));
    expect(findings.length).toBeGreaterThan(1);
    expect(findings.flatMap(({ code }) => code).filter((line) => !/^(--|# start the server)/.test(line))).toEqual([]);
    expect(findings.filter(({ action }) => action)).toEqual([]);
  });

  test("an AMD card gets advice in no words of NVIDIA's", async () => {
    const findings = await everyFinding({ card: MI300X });
    const fixes = findings.map(({ fix }) => fix);
    expect(fixes).toEqual(
      expect.arrayContaining(['mixed-precision', 'cuda-graph', 'fuse-attention', 'quantize-weights']),
    );
    const words = findings.map((finding) => `${finding.title} ${finding.evidence} ${finding.catch}`);
    expect(words.filter((text) => /CUDA|cuDNN|cuBLAS|NCCL|\bSMs?\b|tensor core|warp|Ampere/.test(text))).toEqual([]);
  });
});

test('what a program can change from outside has an action', async () => {
  const actionOf = async (step, options) => (await findingOf(step, options)).action;
  expect(await actionOf('mixed-precision', { card: V100 })).toEqual({ kind: 'autocast', dtype: 'fp16' });
  expect(await actionOf('fuse-elementwise')).toEqual({ kind: 'compile', dynamic: false });
  expect(await actionOf('pin-memory to-gpu')).toEqual({ kind: 'pin-memory' });
  expect(await actionOf('pin-memory to-host')).toBeNull();
  expect(await actionOf('pad-dimension outputs')).toBeNull();
});

test('a recurrent layer trains with a scaler, since autocast gives it fp16', async () => {
  const report = await reportOf((t) => {
    t.run('aten::_cudnn_rnn', null, 'elemWiseRNNcell<float>', 5);
    STEPS['mixed-precision'](t);
  });
  expect(findingFor(report, 'mixed-precision').code.join()).toContain('GradScaler');
  expect(await codeOf('mixed-precision')).not.toContain('GradScaler');
});

test('a copy to the host is never made without blocking', async () =>
  expect(await codeOf('pin-memory to-host')).not.toContain('non_blocking'));

test('a sequence length is not taken for a layer', async () =>
  expect(await codeOf('pad-dimension keys')).not.toMatch(/weight|Linear/));

test('capped scores are not sent to an op that cannot cap them', async () =>
  expect(findingFor(await reportOf(attention('scale', 'cap', 'softmax')), 'fuse-attention')).toBeUndefined());

test('a capture names the pageable copy that must go first', async () =>
  expect((await findingOf('cuda-graph blocked')).catch).toMatch(
    /must go first: copies from pageable memory in aten::to/,
  ));

test('SGD with sparse gradients is not told to fuse', async () => {
  const sparse = (t) => STEPS['fuse-optimizer SGD'](t.op('aten::embedding_sparse_backward', null, () => t.pause(1)));
  expect(findingFor(await reportOf(sparse), 'fuse-optimizer')).toBeUndefined();
});

test("Lightning's forward pass, inside the optimiser's range, is not the optimiser", async () => {
  const foreach = (t, op) => t.run(`aten::_foreach_${op}`, null, 'multi_tensor_apply_kernel<float>', 1000);
  const { findings } = await reportOf((t) =>
    range(t, 'Optimizer.step#AdamW.step', () => {
      STEPS['mixed-precision'](t.run('aten::mul', null, ELEMENTWISE, 5000).pause(20_000));
      for (const op of ['lerp_', 'mul_', 'sqrt', 'addcdiv_']) foreach(t, op);
    }),
  );
  const { ops, stepSavingUs } = findings.find(({ fix }) => fix === 'fuse-optimizer');
  expect(ops.filter(({ op }) => !op.includes('foreach'))).toEqual([]);
  expect(stepSavingUs.expected).toBeLessThan(4000);
  expect(findings.map(({ fix }) => fix)).toContain('mixed-precision');
});

test('a compiled model is not told to compile', async () => {
  const step = (t) =>
    STEPS['fuse-elementwise'](range(t, 'Torch-Compiled Region: 0/0', () => product(t, 8192, 8192, 8192, 1400)));
  expect(findingFor(await reportOf(step), 'fuse-elementwise')).toMatchObject({
    action: null,
    code: [expect.stringMatching(/^fn = /)],
  });
});

test("with lengths that vary, a move to 16 bits keeps attention off cuDNN's planner", async () => {
  const codeFor = async (growth) => {
    let rows = 4096;
    const step = (t) => {
      rows += growth;
      t.run('aten::mm', [fp32(rows, 4096), fp32(4096, 4096)], 'sgemm', 2700).kernel('fmha_cutlassF_f32', 300);
    };
    return findingFor(await reportOf(step), 'mixed-precision').code.join();
  };
  expect(await codeFor(64)).toContain('enable_cudnn_sdp(False)');
  expect(await codeFor(0)).not.toContain('enable_cudnn_sdp');
});
