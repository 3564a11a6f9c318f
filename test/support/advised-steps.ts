// One small step for each cause that a fix looks for, under any set-up.
import { bf16, ELEMENTWISE, findingFor, fp32, H100, int64, scalar, TraceBuilder, tensorList } from './trace-builder.ts';

export const V100 = { id: 0, name: 'Tesla V100-SXM2-32GB', computeMajor: 7, computeMinor: 0, numSms: 80 };
export const MI300X = { id: 0, name: 'AMD Instinct MI300X', computeMajor: 9, computeMinor: 4, numSms: 304 };

const MARKS = {
  transformers: 'transformers.Trainer',
  lightning: 'lightning.Trainer',
  ddp: 'DistributedDataParallel.forward',
  fsdp1: 'FullyShardedDataParallel.forward',
  fsdp2: 'FSDP::pre_forward',
  vllm: 'gpu_model_runner: forward',
  sglang: 'sglang::rmsnorm',
};
export const SETUPS = Object.keys(MARKS);

export const times = (count, body) => Array.from({ length: count }, (_, index) => body(index));
export const range = (t, name, body = () => t.pause(1)) => t.span('user_annotation', name, body);
const backward = (t, body) => t.op('autograd::engine::evaluate_function: MmBackward0', null, body);
export const product = (t, m, n, k, us, kernel = 'nvjet_tst') =>
  t.run('aten::mm', [bf16(m, k), bf16(k, n)], kernel, us);
const bool = (...dims) => ({ type: 'bool', dims, value: '' });
const nothing = { type: '', dims: [], value: '' };
const launches = (t) => times(20, () => t.run('custom::op', null, 'k', 3, { hostUs: 45 }));
const trains = (t) => backward(t, () => t.run('aten::relu', null, ELEMENTWISE, 2));
const transfer = (t, op, name, bytes, us = 2) =>
  t.op(op, null, () => t.copy(`Memcpy ${name}`, us, bytes).sync('cudaStreamSynchronize'));
const unaligned = (t, m, n, k) => product(t, m, n, k, 6000, 'cutlass_75_tensorop_gemm_align1');

const SCORES = bf16(8, 16, 1024, 1024);
const EDITS = {
  scale: ['aten::mul', [SCORES, bf16()]],
  fill: ['aten::masked_fill_', [SCORES, bool(8, 1, 1, 1024), scalar('-inf')]],
  select: ['aten::where', [bool(8, 1, 1, 1024), SCORES, bf16()]],
  add: ['aten::add', [SCORES, bf16(1, 16, 1024, 1024), scalar(1)]],
  addStrided: ['aten::add', [SCORES, { ...bf16(1, 16, 1024, 1024), strides: [16, 1, 16_384, 16] }, scalar(1)]],
  cap: ['aten::tanh', [SCORES]],
  softmax: ['aten::_softmax', [SCORES]],
  dropout: ['aten::native_dropout', [SCORES, scalar('0.25'), scalar('True')]],
};

export const attention =
  (...edits) =>
  (t) => {
    t.run('aten::bmm', [bf16(128, 1024, 64), bf16(128, 64, 1024)], 'nvjet_tst', 120);
    for (const edit of edits) t.run(...EDITS[edit], ELEMENTWISE, 300);
    t.run('aten::bmm', [bf16(128, 1024, 1024), bf16(128, 1024, 64)], 'nvjet_tst', 120);
  };

export const fusedAttention = (mask, causal, us) => (t) => {
  const [q, settings] = [bf16(4, 16, 4096, 64), [4096, 4096, 'True', '0.', causal ? 'True' : 'False', 'False']];
  const inputs = [q, q, q, mask ?? nothing, nothing, nothing, ...settings.map(scalar)];
  t.run('aten::_cudnn_attention_forward', inputs, 'cudnn_sdpa_sm90_flash_fprop', us);
};

/** A pass of a language model over `length` tokens. */
export const pass = (t, length) => {
  t.op('aten::embedding', [bf16(32_000, 4096), int64(8, length)], () => t.run('aten::index_select', null, 'gather', 3));
  times(4, () => product(t, 8 * length, 4096, 4096, Math.max(14, 0.35 * length)));
  t.run('aten::argmax', null, 'reduce_kernel', 5);
};

const optimizerStep = (name) => (t) =>
  range(t, `Optimizer.step#${name}.step`, () => {
    for (const op of ['lerp_', 'mul_', 'sqrt', 'addcdiv_', 'add_', 'div_'])
      t.run(`aten::_foreach_${op}`, [tensorList(), scalar(1)], 'multi_tensor_apply_kernel<float>', 1000, {
        blocks: 2560,
      });
  });
const between = (wait) => (t) => times(6, () => wait(product(t, 4096, 4096, 4096, 175)).pause(100));
const exposed = (kernel) => (t) =>
  backward(t, () => t.kernel('work', 9000).kernel(kernel, 4000, { stream: 9, after: t.streamEndsUs.get(7) }));
const sgemm = (t) => t.run('aten::mm', [fp32(4096, 4096), fp32(4096, 4096)], 'sgemm', 9000);
const fallback = (edit) => (t) => t.op('aten::scaled_dot_product_attention', null, () => attention(edit, 'softmax')(t));

/** Each is named after the fix that it calls for, and then after its variant. */
export const STEPS = {
  'enable-tf32': sgemm,
  'mixed-precision': (t) => trains(sgemm(t)),
  'fuse-attention plain': attention('softmax'),
  'fuse-attention fill': attention('scale', 'fill', 'softmax'),
  'fuse-attention select': attention('scale', 'select', 'softmax'),
  'fuse-attention bias': attention('scale', 'add', 'fill', 'softmax'),
  'fuse-attention early-bias': attention('add', 'scale', 'softmax'),
  'fuse-attention dropout': attention('scale', 'softmax', 'dropout'),
  'fuse-attention fallback': fallback('add'),
  'fuse-attention strided': fallback('addStrided'),
  'choose-attention mask': fusedAttention(bf16(4096, 4096), false, 990),
  'choose-attention kernel': (t) => {
    const [q, settings] = [bf16(4, 4096, 16, 64), [4096, 4096, '0.', 'True', 'False']];
    t.run(
      'aten::_flash_attention_forward',
      [q, q, q, nothing, nothing, ...settings.map(scalar)],
      'flash_fwd_kernel',
      520,
    );
  },
  'pad-dimension outputs': (t) => unaligned(t, 8192, 50_257, 768),
  'pad-dimension inputs': (t) => unaligned(t, 8192, 4096, 1001),
  'pad-dimension hidden': (t) => unaligned(unaligned(t, 8192, 1001, 4096), 8192, 4096, 1001),
  'pad-dimension keys': (t) =>
    t
      .run('aten::bmm', [bf16(48, 1500, 64), bf16(48, 64, 1500)], 'sm90_xmma_gemm', 900)
      .run('aten::_softmax', [bf16(48, 1500, 1500)], 'softmax', 290),
  'fuse-elementwise': (t) => trains(times(4, () => t.run('aten::relu', [bf16(2 ** 28)], ELEMENTWISE, 352))[0]),
  'fuse-optimizer AdamW': optimizerStep('AdamW'),
  'fuse-optimizer SGD': optimizerStep('SGD'),
  'group-experts': (t) => times(16, (expert) => product(t, 100 + expert, 2048, 1024, 9)),
  'cuda-graph forward': launches,
  'cuda-graph AdamW': (t) => range(t, 'Optimizer.step#AdamW.step', () => launches(t)),
  'cuda-graph SGD': (t) => range(t, 'Optimizer.step#SGD.step', () => launches(t)),
  'cuda-graph blocked': (t) => [launches(t), transfer(t, 'aten::to', 'HtoD (Pageable -> Device)', 4), launches(t)],
  'remove-sync value': between((t) => transfer(t, 'aten::item', 'DtoH (Device -> Pinned)', 4)),
  'remove-sync size': between((t) => transfer(t, 'aten::index', 'DtoH (Device -> Pinned)', 4)),
  'remove-sync to-host': between((t) => transfer(t, 'aten::to', 'DtoH (Device -> Pageable)', 64)),
  'remove-sync to-gpu': between((t) => transfer(t, 'aten::to', 'HtoD (Pageable -> Device)', 64)),
  'pin-memory to-gpu': (t) => transfer(t, 'aten::copy_', 'HtoD (Pageable -> Device)', 135e6, 20_000),
  'pin-memory to-host': (t) => transfer(t, 'aten::copy_', 'DtoH (Device -> Pageable)', 135e6, 20_000),
  'keep-on-device': (t) => transfer(t, 'aten::copy_', 'HtoD (Pinned -> Device)', 135e6, 3000),
  'prefetch-data': (t) =>
    range(t, 'enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__', () => t.pause(9000)).kernel('work', 10_000),
  'channels-last': (t) =>
    t.op(
      'aten::cudnn_convolution',
      [fp32(64, 64, 56, 56), fp32(64, 64, 3, 3), scalar('[1, 1]'), scalar('[1, 1]')],
      () => t.kernel('nchwToNhwcKernel', 100).kernel('sm90_xmma_fprop_tf32', 150),
    ),
  'increase-batch': (t) => product(product(t, 1, 28_672, 4096, 83), 1, 4096, 14_336, 43),
  'quantize-weights': (t) => times(4, () => product(t, 16, 28_672, 4096, 82)),
  'use-kv-cache': (t) => times(4, (token) => pass(t, 500 + token)),
  'stop-recomputing': (t) =>
    backward(t, () => {
      t.op('aten::linear', null, () => product(t, 8192, 8192, 2048, 360), { 'Sequence number': 5 });
      t.op('aten::silu', [bf16(8192, 8192)], () => t.kernel(ELEMENTWISE, 90), { 'Sequence number': 6 });
      product(t, 8192, 2048, 8192, 340);
    }),
  'overlap-communication all-reduce': exposed('ncclKernel_AllReduce'),
  'overlap-communication all-gather': exposed('ncclKernel_AllGather'),
  'overlap-communication reduce-scatter': exposed('ncclKernel_ReduceScatter'),
};

export const reportOf = (body, { setups = [], card = H100 } = {}) =>
  new TraceBuilder({ deviceProperties: [card] })
    .step((t) => [setups.map((setup) => range(t, MARKS[setup])), body(t)], { count: 2 })
    .report();

export const findingOf = async (step, options = {}) =>
  findingFor(await reportOf(STEPS[step], options), step.split(' ')[0]);
