import { expect, test } from 'vitest';
import { kernelTraits } from './kernel.ts';

test.each([
  ['ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)', { kind: 'communication' }],
  ['void my::moe::intranode::combine<__nv_bfloat16, 8>(int4*)', { kind: 'communication' }],
  ['void hybrid_ep::combine_kernel<8>(void*)', { kind: 'communication' }],
  ['void step::dispatch<8>(void*)', { kind: 'other' }],
  ['Memcpy HtoD (Pageable -> Device)', { isTransfer: true }],
  ['void one_shot_all_reduce<half>(void*)', { kind: 'communication' }],
  ['triton_red_fused_all_gather_into_tensor_sum_7', { kind: 'compiled' }],
  ['void scale<AllGatherConfig>(float*)', { kind: 'other', elementType: null }],
  ['void fbgemm_gpu::permute_1D_data_kernel<int>(int)', { kind: 'indexing' }],
  ['void cublasLt::splitKreduce_kernel<32, 16, int, float>(float*)', { isHelper: true, elementType: null }],
  ['nvjet_sm90_qqtst_128x160_128x5_2x1_v_bz_TNT', { kind: 'gemm', elementType: 'fp8', tile: [160, 128] }],
  ['turing_h1688gemm_256x128_ldg8_nn', { atFullRate: true, capabilities: { least: 7, most: 7.5 } }],
  ['ampere_fp16_s16816gemm_fp16_128x128_ldg8_f2f_nn', { atFullRate: false, elementType: 'fp16', tensorCores: true }],
  ['__amd_rocclr_fillBufferAligned', { isTransfer: true }],
  ['igemm_wrw_gtcx2_nhwc_bf16_bx0_ex1', { kind: 'convolution', isChannelsLast: true }],
  ['void cutlass::device_kernel<flash::FlashAttnFwdSm90<int> >(Params)', { shortName: 'FlashAttnFwdSm90' }],
  ['_ZN4demo6detail11step_kernelIfEEvPT_', { shortName: 'step_kernel', isLibrary: false }],
])('%s', (name, traits) => {
  expect(kernelTraits(name)).toMatchObject(traits);
});

test.each([
  ['void moe::comm::dispatch<8>(int)', true],
  ['void lab::notify_dispatch<8>(int)', true],
  ['void tensorrt_llm::kernels::moe_comm::moeA2ADispatchKernel<1>(int)', true],
  ['EpCombineInterNodeV1Kernel_bf16', true],
  ['kuserbuffers_pushrecv(int)', true],
  ['void moe::dispatch<8>(int)', false],
  ['void step_combine_kernel(int)', false],
  ['void flash::flash_fwd_splitkv_combine_kernel<1>(int)', false],
  ['void warp_allreduce_softmax<float>(int)', false],
  ['all_gather_copy_in_kernel', false],
  ['triton_fused_all_reduce_add_0', false],
  ['_ZN2at6native29vectorized_elementwise_kernelILi4E14AllReduceScaleEEvi', false],
])('whether %s is communication', (name, communicates) => {
  expect(kernelTraits(name).kind === 'communication').toBe(communicates);
});

test.each([
  [
    '_ZN7cutlass13device_kernelIN5flash20enable_sm90_or_laterINS1_16FlashAttnFwdSm90ILi2EEEEEEEvNT_6ParamsE',
    'FlashAttnFwdSm90',
  ],
  ['_ZN2at6native29vectorized_elementwise_kernelILi4E5ScaleEEvi', 'elementwise Scale'],
  ['void kittens::prototype::lcf::kernel<matmul_template<2, 4> >(int)', 'matmul_template'],
])('%s is not listed by a namespace or a wrapper', (name, shortName) => {
  expect(kernelTraits(name).shortName).toBe(shortName);
});

test.each(['int8_gemm', 'w4a16_gemm_kernel', 'nvfp4_gemm'])(
  "the float of %s's scales does not make it fp32",
  (name) => {
    expect(kernelTraits(`void lab::${name}<float>(int)`).elementType).toBeNull();
  },
);
