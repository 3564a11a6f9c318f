// The kernels that `warpsight simulate` knows by name.
import { requireInteger } from '../../../core/input-error.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { type KernelDescription, MOST_STAGES } from '../kernel.ts';
import { branch } from './branch.ts';
import { BF16_WORK, FP32_WORK, naiveGemm, pipelinedGemm, registerTiledGemm, tiledGemm, tmaGemm } from './gemm.ts';
import { add, type CopyOptions, copy, transpose } from './streaming.ts';

export interface BuiltInOptions extends CopyOptions {
  readonly stages: number;
}

export const DEFAULT_OPTIONS: BuiltInOptions = { warpsPerSm: 8, bytesPerLoad: 4, loadsInFlight: 1, stages: 4 };

export interface BuiltIn {
  /** Its size and type. Times compare only between kernels that do the same work. */
  readonly work: string;
  readonly takes: readonly (keyof BuiltInOptions)[];
  readonly describe: (gpu: Gpu, options: BuiltInOptions) => KernelDescription;
}

const TRANSPOSE_WORK = '8192² in fp32';
const BRANCH_WORK = '8,192 FMAs a thread';

const fixed = (work: string, describe: BuiltIn['describe']): BuiltIn => ({ work, takes: [], describe });
const staged = (describe: (stages: number) => KernelDescription): BuiltIn => ({
  work: BF16_WORK,
  takes: ['stages'],
  describe: (_, { stages }) => describe(requireInteger('stages', stages, 1, MOST_STAGES)),
});

export const BUILT_INS: ReadonlyMap<string, BuiltIn> = new Map([
  ['copy', { work: '512 MiB', takes: ['warpsPerSm', 'bytesPerLoad', 'loadsInFlight'], describe: copy }],
  ['add', fixed('64 Mi values in fp32', ({ smCount }) => add(2 ** 26, 16 * smCount))],
  ['transpose', fixed(TRANSPOSE_WORK, () => transpose('transpose', 33))],
  ['transpose-bank-conflicts', fixed(TRANSPOSE_WORK, () => transpose('transpose-bank-conflicts', 32))],
  ['transpose-uncoalesced', fixed(TRANSPOSE_WORK, () => transpose('transpose-uncoalesced', null))],
  ['branch-divergent', fixed(BRANCH_WORK, () => branch('branch-divergent', 'lane'))],
  ['branch-uniform', fixed(BRANCH_WORK, () => branch('branch-uniform', 'warp'))],
  ['gemm-naive', fixed(FP32_WORK, naiveGemm)],
  ['gemm-tiled', fixed(FP32_WORK, tiledGemm)],
  ['gemm-register-tiled', fixed(FP32_WORK, () => registerTiledGemm('gemm-register-tiled', false))],
  ['gemm-spilled', fixed(FP32_WORK, () => registerTiledGemm('gemm-spilled', true))],
  ['gemm-pipelined', staged(pipelinedGemm)],
  ['gemm-tma', staged((stages) => tmaGemm('gemm-tma', stages, 1))],
  ['gemm-multicast', staged((stages) => tmaGemm('gemm-multicast', stages, 2))],
]);
