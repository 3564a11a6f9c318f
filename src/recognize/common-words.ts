// Words that mean the same in every library's names, and in users' own. They say what a library's table leaves open.
import type { Rule } from './library.ts';

const COLLECTIVE = /all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|cross_device_reduce|^k?userbuffers_/i;
/** A sum among the threads of a block is called an all-reduce too, and a collective's buffers are packed on one GPU. */
const ON_ONE_GPU = /(warp|block|cta)_?all_?reduce|copy_?(in|out)(?![a-z])/i;

/** A collective is known only by the function's own name: a template argument may just name a neighbour. */
export const isCollectiveFunction = (name: string): boolean => COLLECTIVE.test(name) && !ON_ONE_GPU.test(name);

export const COMMON_WORDS: readonly Rule[] = [
  [/multi_tensor_apply/, { kind: 'optimizer' }],
  [/index_elementwise|indexing_backward|gather_kernel|(?<!rotary_)embedding/i, { kind: 'indexing' }],
  [/elementwise_(grid_stride_)?kernel/, { kind: 'elementwise' }],
  [/flash(?!_kernel<|infer)|fmha|sdpa|attention|attn|(Prefill|Decode)With\w*KVCache/i, { kind: 'attention' }],
  [/convol|conv\dd|conv_depthwise|fprop|[dw]grad|winograd|implicit_gemm/i, { kind: 'convolution' }],
  [/(?<!fb)gemm|gemv|matmul/i, { kind: 'gemm' }],
  [/(layer|batch|group|rms)_?norm/i, { kind: 'norm' }],
  [/softmax|nll_?loss|ClassNLL/i, { kind: 'softmax' }],
  [/(max|avg|average)_pool|upsample/, { kind: 'pooling' }],
  [/reduce|Scan|Sort|topk/i, { kind: 'reduction' }],

  [/ffma|simt|sgemm/, { tensorCores: false }],
  [/tensorop|[wgh]mma|xmma|mfma|[shi](884|1688|16816|8816|16832)|flash(_fwd|_bwd|::)|fmha/i, { tensorCores: true }],
  [/(?<![a-z])h(884|1688|16816|161616)(gemm|fprop|[dw]grad|cudnn)|gemm_f16f16_f16f16_f16/, { atFullRate: true }],
  [/block_?scaled|bstensorop|ue8m0|mxf(p)?8/i, { atFullRate: true }],
  [/winograd|fft/i, { isTransformed: true }],
  [/nhwc|channels_last/i, { isChannelsLast: true }],
  [/depthwise/i, { isDepthwise: true }],

  // A kernel also names the wider types of its sums and scales, so the narrowest is that of its inputs.
  [/e4m3|e5m2|fp8(?!KV)|Float8/i, { elementType: 'fp8' }],
  [/bfloat16|bf16/i, { elementType: 'bf16' }],
  [/c10::Half|__half|half_t|fp16|f16f16|h884|h1688|h16816|h161616/, { elementType: 'fp16' }],
  // A quantised kernel's floats are its scales.
  [/(?<![a-z])(int[48]|i8i8|s8s8|w[48]a\d+|(nv|mx)?fp4|e2m1|awq|gptq)/i, { elementType: null }],
  [/<float\b|sgemm|scudnn|f32f32|tf32|s1688gemm_\d/, { elementType: 'fp32' }],
  [/<double|dgemm/, { elementType: 'fp64' }],
  [/<long/, { elementType: 'int64' }],
];

/** A product keeps fp32 sums whatever its inputs are, so this speaks only for other kernels. */
export const LATER_FLOAT_ARGUMENT = /, float\b/;
