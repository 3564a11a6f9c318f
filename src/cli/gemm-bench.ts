import { gemmShape } from './arguments.ts';
import { benchText, failIfWrong } from './bench-text.ts';
import { printResult } from './output.ts';
import { matmulFrom, productCommand } from './product-options.ts';

export const gemmBenchCommand = productCommand('bench')
  .description("check warpsight's kernel for a product, then time it against cuBLAS; needs a GPU")
  .argument('<MxNxK>', 'the product: C is M×N, summed over K', gemmShape)
  .option('--sustained', 'time under seconds of load instead of in bursts')
  .action(async (shape, options) => {
    const matmul = matmulFrom(shape, options);
    const { withRunner, benchConfigs, configFor } = await import('../kernels/index.ts');
    const bench = withRunner(options.device, (runner) =>
      benchConfigs(runner, matmul, [configFor(runner.gpu, matmul)], options),
    );
    printResult(bench, options.json, benchText);
    failIfWrong(bench.trials);
  });
