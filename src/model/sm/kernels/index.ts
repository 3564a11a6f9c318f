// The kernels that `warpsight simulate` knows by name.
import type { Gpu } from '../../../hardware/gpu.ts';
import type { KernelDescription } from '../kernel.ts';
import { branch } from './branch.ts';
import { naiveGemm, pipelinedGemm, registerTiledGemm, tiledGemm, tmaGemm } from './gemm.ts';
import { add, type CopyOptions, copy, transpose } from './streaming.ts';

export interface BuiltInOptions extends CopyOptions {
  readonly stages: number;
}

export const DEFAULT_OPTIONS: BuiltInOptions = { warpsPerSm: 8, bytesPerLoad: 4, loadsInFlight: 1, stages: 4 };

export interface BuiltIn {
  readonly takes: readonly (keyof BuiltInOptions)[];
  readonly describe: (gpu: Gpu, options: BuiltInOptions) => KernelDescription;
}

const fixed = (describe: BuiltIn['describe']): BuiltIn => ({ takes: [], describe });
const staged = (describe: (stages: number) => KernelDescription): BuiltIn => ({
  takes: ['stages'],
  describe: (_, { stages }) => describe(stages),
});

export const BUILT_INS: ReadonlyMap<string, BuiltIn> = new Map([
  ['copy', { takes: ['warpsPerSm', 'bytesPerLoad', 'loadsInFlight'], describe: copy }],
  ['add', fixed(({ smCount }) => add(2 ** 26, 16 * smCount))],
  ['transpose', fixed(() => transpose('transpose', 33))],
  ['transpose-bank-conflicts', fixed(() => transpose('transpose-bank-conflicts', 32))],
  ['transpose-uncoalesced', fixed(() => transpose('transpose-uncoalesced', null))],
  ['branch-divergent', fixed(() => branch('branch-divergent', 'lane'))],
  ['branch-uniform', fixed(() => branch('branch-uniform', 'warp'))],
  ['gemm-naive', fixed(naiveGemm)],
  ['gemm-tiled', fixed(tiledGemm)],
  ['gemm-register-tiled', fixed(() => registerTiledGemm('gemm-register-tiled', false))],
  ['gemm-spilled', fixed(() => registerTiledGemm('gemm-spilled', true))],
  ['gemm-pipelined', staged(pipelinedGemm)],
  ['gemm-tma', staged((stages) => tmaGemm('gemm-tma', stages, 1))],
  ['gemm-multicast', staged((stages) => tmaGemm('gemm-multicast', stages, 2))],
]);
