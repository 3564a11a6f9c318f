// cuBLAS and cuBLASLt. The letters after `nvjet` are the types of the inputs, of the sums and of the output.
import type { Library, Rule } from '../library.ts';

/** cuDNN names its kernels in the same way. Later cards still run some of Ampere's. */
export const ARCHITECTURE_PREFIXES: readonly Rule[] = [
  [/^(maxwell|pascal)_/, { capabilities: { least: 5, most: 6.2 } }],
  [/^(volta|turing)_/, { capabilities: { least: 7, most: 7.5 } }],
  [/^(ampere|sm8\d)_/, { capabilities: { least: 8, most: Infinity } }],
  [/^(nvjet_)?sm90_/, { capabilities: { least: 9, most: 9 } }],
  [/^nvjet_/, { capabilities: { least: 9, most: Infinity } }],
];

export const cublas: Library = {
  owns: /^(nvjet|cublas|splitKreduce|gemm(SN|k1)|gemv|magma_|sgemm_|internal::gemv|sm\d+_xmma_gemm|(maxwell|pascal|volta|turing|ampere)_\w*gemm)/,
  rules: [
    ...ARCHITECTURE_PREFIXES,
    [/splitKreduce/, { isHelper: true, tensorCores: false }],
    [/gemv|gemmSN|gemmk1/, { tensorCores: false }],
    [/^nvjet_(sm\d+_)?[qr]{2}/, { elementType: 'fp8' }],
    [/^nvjet_(sm\d+_)?t/, { elementType: 'bf16' }],
    [/^nvjet_(sm\d+_)?h/, { elementType: 'fp16' }],
    [/^nvjet_(sm\d+_)?hh|hgemm/, { atFullRate: true }],
    [/^nvjet/, { tensorCores: true }],
    [/./, { kind: 'gemm' }],
  ],
};
