import { Command } from '@commander-js/extra-typings';
import { byteSize, digits, duration, percent } from '../core/format.ts';
import { findGpu, identifyDevice } from '../hardware/lookup.ts';
import type { Ladder, LadderRung } from '../kernels/ladder.ts';
import { matmulName } from '../model/gemm/own/matmul.ts';
import { loadGpu } from '../node/user-files.ts';
import { rightColumn, section, type Terminal, table, wrapped } from '../report/terminal.ts';
import { gemmShape, gpuOption, jsonOption } from './arguments.ts';
import { accuracyText, failIfWrong, ratioText } from './bench-text.ts';
import { printResult } from './output.ts';
import { deviceOption, dtypeOption, matmulFrom } from './product-options.ts';
import { showProgress } from './progress.ts';

function ladderText(
  { gpu, product, cublas, rungs, skipped }: Ladder,
  whyUnmeasured: string,
  screen: Terminal,
): string[] {
  const isMeasured = rungs[0]!.measured !== null;
  const figure = rightColumn<LadderRung>;
  const lines = table(
    rungs,
    [
      { heading: 'kernel', cell: ({ title }) => title },
      ...(isMeasured
        ? [
            figure('time', ({ measured }) =>
              measured!.timing ? duration(measured!.timing.us) : accuracyText(measured!),
            ),
          ]
        : []),
      figure('model', ({ model }) => duration(model.us)),
      figure('TFLOP/s', ({ measured, model }) =>
        measured ? measured.timing && digits(measured.timing.tflopPerSecond) : digits(model.tflopPerSecond),
      ),
      figure('× cuBLAS', ({ measured, model }) => ratioText((measured ?? model).ratio)),
      figure('regs', ({ registers }) => String(registers)),
      figure('shared', ({ sharedBytes }) => byteSize(sharedBytes)),
      figure('occupancy', ({ occupancy }) => percent(occupancy)),
      figure('memory', ({ model }) => byteSize(model.bytes.memory)),
      figure('L2', ({ model }) => byteSize(model.bytes.l2)),
      figure('on chip', ({ model }) => byteSize(model.bytes.shared)),
    ],
    screen,
  );
  const notes = [
    `cuBLAS: ${cublas.measured ? `${duration(cublas.measured.us)}, and ` : ''}${duration(cublas.modelUs)} by the model.`,
    'The last three columns are modelled traffic at device memory, L2 and shared memory.',
    skipped.length > 0 && `Not on this card in ${product.dtype}: ${skipped.join('; ')}.`,
    !isMeasured && `Every figure is the model's: ${whyUnmeasured}.`,
  ];
  return section(
    `${matmulName(product)} on ${gpu}`,
    [...lines, ...wrapped(notes.filter(Boolean).join(' '), screen, '  ')],
    screen,
  );
}

export const gemmLadderCommand = new Command('ladder')
  .description('run a product through seven kernels, from naive to persistent; without a GPU, model them')
  .argument('<MxNxK>', 'the product: A is M×K and B is N×K', gemmShape)
  .addOption(dtypeOption())
  .addOption(gpuOption())
  .addOption(deviceOption())
  .addOption(jsonOption())
  .action(async (shape, options) => {
    const matmul = matmulFrom(shape, options);
    const chosen = options.gpu === undefined ? undefined : await loadGpu(options.gpu);
    const { ladder, withRunner, NoGpuError } = await import('../kernels/index.ts');
    let whyUnmeasured = 'the GPU here is another card';
    let result: Ladder | null = null;
    try {
      result = withRunner(options.device, (runner) => {
        const here = { ...runner.device, vendor: 'nvidia' } as const;
        if (chosen && chosen.name !== here.name && identifyDevice(here).gpu?.id !== chosen.id) return null;
        showProgress('Checking and timing each kernel');
        return ladder(chosen ?? runner.gpu, matmul, runner);
      });
    } catch (error) {
      if (!(error instanceof NoGpuError)) throw error;
      whyUnmeasured = `there is no GPU here${chosen ? '' : ', and --gpu chooses another card'}`;
    }
    result ??= ladder(chosen ?? findGpu('h100-sxm'), matmul, null);
    printResult(result, options.json, (known, screen) => ladderText(known, whyUnmeasured, screen));
    failIfWrong(result.rungs.map(({ measured }) => measured));
  });
