import { basename, resolve } from 'node:path';
import { Command } from '@commander-js/extra-typings';
import { printable } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { withGradients } from '../model/gemm/own/matmul.ts';
import { loadGpu } from '../node/user-files.ts';
import { gemmShape, gpuOption, jsonOption } from './arguments.ts';
import { printResult } from './output.ts';
import {
  biasOption,
  constantOption,
  dtypeOption,
  forceOption,
  groupsOption,
  layoutOption,
  matmulFrom,
} from './product-options.ts';

export function emittedLines(folder: string, files: readonly string[]): string[] {
  const name = basename(resolve(folder));
  const use = /^[A-Za-z_]\w*$/.test(name)
    ? `From the folder above it: \`import ${name}\`, then \`${name}.patch(model)\`, or \`${name}.linear\` in place of F.linear.`
    : 'To import it, give the folder a name that Python takes, such as fast_ops.';
  return [
    `Wrote to ${folder}: ${files.join(', ')}`,
    'Its check.py checks and times each kernel against PyTorch.',
    use,
  ].map(printable);
}

export const gemmEmitCommand = new Command('emit')
  .description('write a product as CUDA source and a PyTorch op; needs no GPU')
  .argument('<MxNxK>', 'for a linear layer: its rows, outputs and inputs', gemmShape)
  .addOption(gpuOption().makeOptionMandatory())
  .requiredOption('--out <folder>', 'where to write; it may hold earlier kernels')
  .addOption(dtypeOption())
  .addOption(layoutOption())
  .addOption(biasOption())
  .addOption(groupsOption().conflicts('bias'))
  .addOption(constantOption())
  .option('--no-gradients', "leave out the two products of the layer's backward pass")
  .addOption(forceOption())
  .addOption(jsonOption())
  .action(async (shape, options) => {
    const [gpu, matmul] = [await loadGpu(options.gpu), matmulFrom(shape, options)];
    if (matmul.dtype === 'tf32' && !gpu.peakTflops.tf32)
      throw new InputError(`${gpu.name} has no tf32; use --dtype fp32`);
    const trains =
      options.gradients && matmul.layout === 'NT' && matmul.dtype !== 'fp8' && !matmul.groups && !matmul.constantB;
    const { emitFolder, configFor } = await import('../kernels/index.ts');
    const kernels = (trains ? withGradients(matmul) : [matmul]).map((each) => ({
      matmul: each,
      config: configFor(gpu, each),
    }));
    const files = await emitFolder(options.out, gpu, kernels, options.force ?? false);
    printResult({ folder: options.out, files }, options.json, () => emittedLines(options.out, files));
  });
