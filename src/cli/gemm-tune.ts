import { Option } from '@commander-js/extra-typings';
import { digits, duration } from '../core/format.ts';
import { InputError, requireInteger } from '../core/input-error.ts';
import { prospects } from '../diagnose/tables/product-table.ts';
import type { TunedProduct } from '../kernels/tune-products.ts';
import type { Tuning } from '../kernels/tuning.ts';
import { matmulName } from '../model/gemm/own/matmul.ts';
import { section, type Terminal, table, wrapped } from '../report/terminal.ts';
import { gemmShape, wholeNumber } from './arguments.ts';
import { benchText, failIfWrong, ratioText } from './bench-text.ts';
import { emittedLines } from './gemm-emit.ts';
import { printResult } from './output.ts';
import { forceOption, matmulFrom, productCommand } from './product-options.ts';
import { showProgress } from './progress.ts';
import { readProfiles } from './reading.ts';

function tuningText(tuning: Tuning, screen: Terminal): string[] {
  const { winner, storedAt } = tuning;
  const kept = storedAt
    ? `It is remembered in ${storedAt}.`
    : 'It could not be remembered; set WARPSIGHT_CACHE to a folder that can be written.';
  return [
    ...benchText(tuning, screen),
    ...(winner ? wrapped(`The fastest is ${winner.config}. ${kept}`, screen, '  ') : []),
  ];
}

const productLines = (products: readonly TunedProduct[], screen: Terminal): string[] =>
  table(
    products,
    [
      { heading: 'product', cell: ({ product }) => matmulName(product) },
      { heading: 'calls', align: 'right', cell: ({ callsPerStep }) => digits(callsPerStep) },
      { heading: 'time', align: 'right', cell: ({ winner }) => (winner ? duration(winner.timing!.us) : 'WRONG') },
      { heading: 'cuBLAS', align: 'right', cell: ({ cublas }) => cublas && duration(cublas.us) },
      { heading: '× cuBLAS', align: 'right', cell: ({ winner }) => ratioText(winner?.ratio) },
      { heading: 'wins a step', align: 'right', cell: ({ wonUs }) => (wonUs > 0 ? duration(wonUs) : null) },
    ],
    screen,
  );

interface FromOptions {
  readonly out: string;
  readonly top: number;
  readonly device: number;
  readonly force?: boolean;
  readonly json?: boolean;
}

async function tuneFrom(path: string, { out, top, device, force = false, json }: FromOptions): Promise<void> {
  requireInteger('--top', top, 1, 100);
  const { report } = await readProfiles([path], {});
  if (report.products.length === 0)
    throw new InputError(`${path} has no matrix products with shapes; record a PyTorch trace with record_shapes=True`);
  const { withRunner, tuneProducts, emitFolder } = await import('../kernels/index.ts');
  const { gpu, products, wonUs, winners } = withRunner(device, (runner) => {
    if (report.device.computeCapability && report.device.computeCapability !== runner.device.computeCapability)
      throw new InputError(
        `${path} is from ${report.device.name ?? 'another card'}, and the GPU here is ${runner.device.name}; tune on the card that will run it`,
      );
    const chosen = prospects(runner.gpu, report.products).slice(0, top);
    const wanted = chosen.map(({ matmul, row }) => ({ matmul, callsPerStep: row.callsPerStep }));
    return {
      gpu: runner.gpu,
      ...tuneProducts(runner, wanted, (matmul) => showProgress(`Tuning ${matmulName(matmul)}`)),
    };
  });
  const files = winners.length > 0 ? await emitFolder(out, gpu, winners, force) : [];
  printResult({ products, wonUs, folder: files.length > 0 ? out : null, files }, json, (_, screen) => [
    ...section(`Tuned on ${gpu.name}`, productLines(products, screen), screen),
    ...(files.length > 0
      ? [
          `These take ${duration(wonUs)} of GPU time off a step of ${duration(report.steps.meanUs!)}.`,
          ...emittedLines(out, files),
        ]
      : ['None beats cuBLAS by 3%, so nothing was written.']),
  ]);
  failIfWrong(products.flatMap(({ trials }) => trials));
}

export const gemmTuneCommand = productCommand('tune')
  .description("time the planner's best few kernels and remember the winner, for a product or a trace's; needs a GPU")
  .argument('[MxNxK]', 'the product: C is M×N, summed over K', gemmShape)
  .addOption(
    new Option('--from <trace>', 'tune the products with the most to gain, and emit those that beat cuBLAS').conflicts([
      'dtype',
      'layout',
      'batch',
      'groups',
      'bias',
      'activation',
      'gated',
      'outputType',
    ]),
  )
  .option('--out <folder>', 'with --from, where to write them', 'fast_ops')
  .option('--top <count>', 'with --from, how many products to try', wholeNumber, 6)
  .addOption(forceOption())
  .action(async (shape, options) => {
    if (Boolean(shape) === (options.from !== undefined))
      throw new InputError('give either a product, such as 4096x4096x4096, or --from TRACE');
    if (!shape) return tuneFrom(options.from!, options);
    const matmul = matmulFrom(shape, options);
    const { withRunner, tune } = await import('../kernels/index.ts');
    const tuning = withRunner(options.device, (runner) => tune(runner, matmul));
    printResult(tuning, options.json, tuningText);
    failIfWrong(tuning.trials);
  });
