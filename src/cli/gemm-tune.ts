import { gemmShape } from './arguments.ts';
import { benchText, failIfWrong } from './bench-text.ts';
import { printResult } from './output.ts';
import { matmulFrom, productCommand } from './product-options.ts';

export const gemmTuneCommand = productCommand('tune')
  .description("time the planner's best few kernels for a product, and remember the winner; needs a GPU")
  .argument('<MxNxK>', 'the product: C is M×N, summed over K', gemmShape)
  .action(async (shape, options) => {
    const matmul = matmulFrom(shape, options);
    const { withRunner, tune } = await import('../kernels/index.ts');
    const tuning = withRunner(options.device, (runner) => tune(runner, matmul));
    printResult(tuning, options.json, benchText);
    failIfWrong(tuning.trials);
  });
