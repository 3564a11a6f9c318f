import { Command } from '@commander-js/extra-typings';
import { digits, dimensions, duration, whole } from '../core/format.ts';
import type { BenchResult, Timing } from '../kernels/bench.ts';
import { facts, section, type Terminal } from '../report/terminal.ts';
import { gemmShape, jsonOption } from './arguments.ts';
import { FAILED, printResult } from './output.ts';

function benchText(
  { m, n, k, device, config, relativeError, wrongOutputs, timing }: BenchResult,
  screen: Terminal,
): string[] {
  const timed = ({ us, tflopPerSecond }: Timing): string => `${duration(us)}, ${digits(tflopPerSecond)} TFLOP/s`;
  const lines = facts(
    [
      ['Kernel', `${config.tileM}×${config.tileN} tiles, ${config.stages} stages, clusters of ${config.clusterBlocks}`],
      [
        'Check',
        wrongOutputs > 0
          ? `WRONG: ${whole(wrongOutputs)} outputs differ from fp64`
          : `right; relative error ${relativeError?.toExponential(1)} against fp64`,
      ],
      ['warpsight', timing && timed(timing.ours)],
      ['cuBLAS', timing && timed(timing.cublas)],
      ['Ratio', timing && `${timing.ratio.toFixed(2)} of cuBLAS's speed`],
    ],
    screen,
  );
  return section(`${dimensions([m, n, k])} bf16 NT on ${device}`, lines, screen);
}

export const gemmBenchCommand = new Command('bench')
  .description("check warpsight's bf16 kernel on a Hopper GPU, then time it against cuBLAS")
  .argument('<MxNxK>', 'the product: A is M×K and B is N×K', gemmShape)
  .addOption(jsonOption())
  .action(async (shape, options) => {
    const result = (await import('../kernels/bench.ts')).benchGemm(shape);
    printResult(result, options.json, benchText);
    if (result.wrongOutputs > 0) process.exitCode = FAILED;
  });
