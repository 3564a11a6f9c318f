import { basename, resolve } from 'node:path';
import { Command } from '@commander-js/extra-typings';
import { printable } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { parseShape, parseSizes } from '../core/values.ts';
import type { ChosenKernel } from '../kernels/emit/row-ranges.ts';
import { withGradients } from '../model/gemm/own/matmul.ts';
import { loadGpu } from '../node/user-files.ts';
import { asArgument, gpuOption, jsonOption } from './arguments.ts';
import { printResult } from './output.ts';
import {
  activationOption,
  biasOption,
  dtypeOption,
  forceOption,
  gatedOption,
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
    'Run its check.py on the card: that builds the kernels, checks them, and turns off any that PyTorch beats.',
    use,
  ].map(printable);
}

/** Rows are null for a layer that is given as outputs and inputs alone. */
function parseLayer(text: string): { m: number | null; n: number; k: number } {
  const [n, k, third] = /[mnk] ?[=:]/i.test(text) ? [] : parseSizes(text);
  return n && k && third === undefined ? { m: null, n, k } : parseShape(text);
}

const layer = asArgument(parseLayer);

export const gemmEmitCommand = new Command('emit')
  .description("write a layer's kernels as CUDA source and a PyTorch op; needs no GPU")
  .argument(
    '<layers...>',
    'each as outputs and inputs, NxK; or MxNxK, which adds M rows and the gradients',
    (text, earlier: ReturnType<typeof parseLayer>[] = []) => [...earlier, layer(text)],
  )
  .addOption(gpuOption().makeOptionMandatory())
  .requiredOption('--out <folder>', 'where to write; it may hold earlier kernels')
  .addOption(dtypeOption())
  .addOption(layoutOption())
  .addOption(biasOption())
  .addOption(gatedOption())
  .addOption(activationOption())
  .addOption(groupsOption().conflicts('bias'))
  .option('--no-gradients', "leave out the two products of the layer's backward pass")
  .addOption(forceOption())
  .addOption(jsonOption())
  .action(async (layers, options) => {
    const gpu = await loadGpu(options.gpu);
    if (options.dtype === 'tf32' && !gpu.peakTflops.tf32)
      throw new InputError(`${gpu.name} has no tf32; use --dtype fp32`);
    if (options.activation && !options.gated)
      throw new InputError('an emitted op applies an activation only with --gated');
    const isLayer = options.layout[0] === 'N' && !options.groups;
    const trains = options.gradients && options.layout === 'NT' && options.dtype !== 'fp8' && isLayer && !options.gated;
    const { emitFolder, configFor } = await import('../kernels/index.ts');
    const kernels = layers.flatMap(({ m, n, k }): ChosenKernel[] => {
      if (m === null && !isLayer) throw new InputError('with groups or a transposed A, give all three sizes: MxNxK');
      const matmul = matmulFrom({ m: m ?? 1, n, k }, options);
      if (m === null) return [{ matmul, config: null }];
      return (trains ? withGradients(matmul) : [matmul]).map((each) => ({
        matmul: each,
        config: configFor(gpu, each),
      }));
    });
    const files = await emitFolder(options.out, gpu, kernels, options.force ?? false);
    printResult({ folder: options.out, files }, options.json, () => emittedLines(options.out, files));
  });
