import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { promisify } from 'node:util';
import { Option } from '@commander-js/extra-typings';
import { printable } from '../core/format.ts';
import { optimizationText, trialLine } from '../report/optimization-text.ts';
import { share, timeUs } from './arguments.ts';
import { printResult } from './output.ts';
import { clearProgress } from './progress.ts';
import { readProfiles } from './reading.ts';
import { scriptCommand, showStatus, withScript } from './script-options.ts';

/** In a process of its own, which holds none of the card's memory afterwards, and which Ctrl-C can end. */
async function emitKernels(trace: string, folder: string, signal: AbortSignal): Promise<string | null> {
  const args = [...process.execArgv, process.argv[1]!, 'gemm', 'tune', '--from', trace, '--out', folder];
  return promisify(execFile)(process.execPath, args, { signal }).then(
    () => (existsSync(folder) ? null : 'no kernel beats cuBLAS here'),
    ({ stderr }: { stderr?: string }) => stderr?.trim().replace(/^warpsight: /, '') || 'the tuning did not finish',
  );
}

export const optimizeCommand = scriptCommand('optimize')
  .description('try the changes that a recording suggests on a PyTorch script, and keep those that win; needs a GPU')
  .addOption(
    new Option('--budget <time>', 'stop after this long, with the best so far')
      .argParser(timeUs)
      .default(1800e6, '30m'),
  )
  .addOption(
    new Option('--tolerance <share>', 'how far the losses may move; outputs get 3 times this, and gradients 10')
      .argParser(share)
      .default(0.01, '1%'),
  )
  .option('--keep-precision', 'try neither tf32 nor autocast')
  .action(async (command, options) => {
    const { findingsToTry, optimizeScript, OPTIMIZE_OUTPUTS } = await import('../trial/optimize.ts');
    const { tracesIn } = await import('../trial/record.ts');
    const result = await withScript(
      command,
      options,
      (name) => OPTIMIZE_OUTPUTS.includes(name),
      (script, { staging, out }) =>
        optimizeScript(script, {
          out: staging,
          finalOut: out,
          needsGpu: !options.allowCpu,
          steps: options.steps,
          budgetUs: options.budget,
          tolerance: options.tolerance,
          keepPrecision: options.keepPrecision ?? false,
          diagnose: async (folder) => findingsToTry((await readProfiles(await tracesIn(folder), {})).report),
          emitKernels: async (folder, kernels, stop) => emitKernels((await tracesIn(folder))[0]!, kernels, stop),
          onStatus: showStatus,
          onTrial(trial) {
            clearProgress();
            console.error(printable(trialLine(trial)));
          },
        }),
    );
    printResult(result, options.json, optimizationText);
  });
