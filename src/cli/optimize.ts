import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { InvalidArgumentError, Option } from '@commander-js/extra-typings';
import { printable } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { parseChoice } from '../core/values.ts';
import { optimizationText, trialLine } from '../report/optimization-text.ts';
import type { Change } from '../trial/changes/change.ts';
import { CHANGES } from '../trial/changes/index.ts';
import { clash } from '../trial/selection.ts';
import { asArgument, timeUs } from './arguments.ts';
import { OPTIMIZATION_PAGE, writeOptimizationPage } from './optimization-page.ts';
import { printResult } from './output.ts';
import { clearProgress } from './progress.ts';
import { readProfiles } from './reading.ts';
import { scriptCommand, showStatus, toleranceOption, withScript } from './script-options.ts';

/** In a process of its own, which holds none of the card's memory afterwards, and which Ctrl-C can end. */
async function emitKernels(trace: string, folder: string, signal: AbortSignal): Promise<string | null> {
  const args = [...process.execArgv, process.argv[1]!, 'gemm', 'tune', '--from', trace, '--out', folder];
  return promisify(execFile)(process.execPath, args, { signal }).then(
    () => (existsSync(folder) ? null : 'no kernel beats cuBLAS here'),
    ({ stderr }: { stderr?: string }) => stderr?.trim().replace(/^warpsight: /, '') || 'the tuning did not finish',
  );
}

const KINDS = CHANGES.map(({ kind }) => kind);

function changesNamed(text: string, earlier: readonly Change[] = []): readonly Change[] {
  const kinds = text
    .split(/[\s,;]+/)
    .filter(Boolean)
    .map(asArgument((name) => parseChoice(name, KINDS)));
  if (kinds.length === 0) throw new InvalidArgumentError('It names no change.');
  return CHANGES.filter((change) => earlier.includes(change) || kinds.includes(change.kind));
}

export const optimizeCommand = scriptCommand('optimize')
  .description('try the changes that a recording suggests on a PyTorch script, and keep those that win; needs a GPU')
  .addOption(
    new Option('--budget <time>', 'stop after this long, with the best so far')
      .argParser(timeUs)
      .default(1800e6, '30m'),
  )
  .addOption(toleranceOption())
  .option('--keep-precision', 'try neither tf32 nor autocast')
  .option('--make <kinds>', 'make just these changes if the numbers hold, whatever they win', changesNamed)
  .option('--skip <kinds>', `never try these; the kinds are ${KINDS.join(', ')}`, changesNamed)
  .action(async (command, options) => {
    const both = options.make?.find((change) => options.skip?.includes(change));
    if (both) throw new InputError(`--make and --skip both name ${both.kind}`);
    for (const change of options.make ?? []) {
      const other = options.make?.find((each) => clash(change, each));
      if (other) throw new InputError(`--make names ${change.kind} and ${other.kind}, which exclude each other`);
    }
    const { optimizeScript, OPTIMIZE_OUTPUTS } = await import('../trial/optimize.ts');
    const { diagnosisOf } = await import('../trial/diagnosis.ts');
    const { tracesIn } = await import('../trial/record.ts');
    const { result, page } = await withScript(
      command,
      options,
      (name) => [...OPTIMIZE_OUTPUTS, OPTIMIZATION_PAGE].includes(name),
      async (script, { staging, out }) => {
        const found = await optimizeScript(script, {
          out: staging,
          finalOut: out,
          needsGpu: !options.allowCpu,
          changes: CHANGES.filter((change) => !options.skip?.includes(change)),
          make: options.make,
          steps: options.steps,
          budgetUs: options.budget,
          tolerance: options.tolerance,
          keepPrecision: options.keepPrecision ?? false,
          diagnose: async (folder) => diagnosisOf((await readProfiles(await tracesIn(folder), {})).report),
          emitKernels: async (folder, kernels, stop) => emitKernels((await tracesIn(folder))[0]!, kernels, stop),
          onStatus: showStatus,
          onTrial(trial) {
            clearProgress();
            console.error(printable(trialLine(trial)));
          },
        });
        const hasPage = await writeOptimizationPage(staging, found);
        return { result: found, page: hasPage ? join(out, OPTIMIZATION_PAGE) : null };
      },
    );
    printResult(result, options.json, (found, screen) => [
      ...optimizationText(found, screen),
      ...(page ? ['', screen.style.dim(printable(`${page} shows this with the timelines.`))] : []),
    ]);
  });
