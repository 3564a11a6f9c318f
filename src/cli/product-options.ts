// What the commands that run or emit kernels share.
import { Command, Option } from '@commander-js/extra-typings';
import { requireInteger } from '../core/input-error.ts';
import {
  ACTIVATIONS,
  checkedMatmul,
  evenGroups,
  type FusedGemm,
  type FusedGemmRequest,
  INPUT_TYPES,
  OUTPUT_TYPES,
} from '../model/gemm/own/matmul.ts';
import { LAYOUTS, MOST_GROUPS } from '../model/gemm/problem.ts';
import { jsonOption, sizes, wholeNumber } from './arguments.ts';

export const dtypeOption = () =>
  new Option('--dtype <type>', 'the number type').choices(INPUT_TYPES).default('bf16' as const);
export const layoutOption = () =>
  new Option('--layout <layout>', 'which of A and B are stored transposed; x @ W.T is NT')
    .choices(LAYOUTS)
    .default('NT' as const);
export const groupsOption = () =>
  new Option('--groups <rows>', "experts that share M: their count, or each one's rows as 512,0,37").argParser(sizes);
export const biasOption = () => new Option('--bias', 'add a bias');
export const gatedOption = () =>
  new Option('--gated', "a gated MLP's gate and up products in one, each with N outputs; with --activation, or SiLU");
export const activationOption = () =>
  new Option('--activation <name>', 'applied after the bias, or to the gate').choices(ACTIVATIONS);
export const forceOption = () => new Option('--force', 'replace files in the folder that differ');
export const deviceOption = () =>
  new Option('--device <index>', 'which GPU to run on').argParser(wholeNumber).default(0);

/** A command that takes every option of a product. */
export const productCommand = (name: string) =>
  new Command(name)
    .addOption(dtypeOption())
    .addOption(layoutOption())
    .option('--batch <count>', 'independent products in one launch', wholeNumber)
    .addOption(groupsOption())
    .addOption(biasOption())
    .addOption(activationOption())
    .addOption(gatedOption())
    .addOption(new Option('--output-type <type>', "C's type").choices(OUTPUT_TYPES))
    .addOption(deviceOption())
    .addOption(jsonOption());

/** One number is a count of even groups; more are each group's rows. */
export const groupRows = (m: number, given: readonly number[] | undefined): readonly number[] | undefined =>
  given?.length === 1 ? evenGroups(m, requireInteger('the number of groups', given[0]!, 1, MOST_GROUPS)) : given;

export const matmulFrom = (shape: FusedGemmRequest, options: Partial<FusedGemm>): FusedGemm =>
  checkedMatmul({ ...options, ...shape, groups: groupRows(shape.m, options.groups) });
