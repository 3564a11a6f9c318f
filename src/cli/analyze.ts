import { basename } from 'node:path';
import { Command } from '@commander-js/extra-typings';
import { InputError } from '../core/input-error.ts';
import type { Report } from '../diagnose/report.ts';
import { analyzeFile } from '../node/analyze-file.ts';
import { loadGpu } from '../node/user-files.ts';
import { kernelDetail } from '../report/kernels-text.ts';
import { reportMarkdown } from '../report/markdown.ts';
import { reportText } from '../report/report-text.ts';
import { gpuOption, jsonOption, timeUs, wholeNumber } from './arguments.ts';
import { csvOption, markdownOption, writeExports } from './exports.ts';
import { printResult } from './output.ts';

/** By its number in the table, or the costliest whose name or op holds the text. */
function findKernel({ kernels }: Report, wanted: string): number {
  const text = wanted.toLowerCase();
  const index = /^\d+$/.test(wanted)
    ? Number(wanted) - 1
    : kernels.findIndex(({ name, shortName, op }) => `${name}\n${shortName}\n${op ?? ''}`.toLowerCase().includes(text));
  if (!kernels[index])
    throw new InputError(`no kernel matches "${wanted}"; the profile has ${kernels.length}, which --all lists`);
  return index;
}

export const analyzeCommand = new Command('analyze')
  .description('say where the time goes in a profile, and what to change')
  .argument('<file>', 'a PyTorch profiler trace or a saved report, plain or gzipped')
  .addOption(gpuOption())
  .option('--device <index>', 'which GPU of the profile to diagnose (default: the busiest)', wholeNumber)
  .option('--kernel <number|text>', 'show one kernel in full, by its number or a part of its name or op')
  .option('--step-time <time>', 'a step without the profiler, such as 180ms, to correct the savings', timeUs)
  .option('--all', 'show every finding and kernel')
  .addOption(markdownOption())
  .addOption(csvOption())
  .addOption(jsonOption())
  .action(async (file, options) => {
    const gpu = options.gpu === undefined ? undefined : await loadGpu(options.gpu);
    const report = await analyzeFile(file, { gpu, device: options.device, stepTimeUs: options.stepTime });
    const mayPrint = await writeExports(options, [file, options.gpu ?? file], {
      markdown: () => reportMarkdown(report, basename(file)),
      csv: async () => (await import('../report/spreadsheet.ts')).reportCsv(report),
    });
    if (!mayPrint) return;
    if (options.kernel === undefined)
      return printResult(report, options.json, (_, screen) =>
        reportText(report, basename(file), options.all ?? false, screen),
      );
    const index = findKernel(report, options.kernel);
    printResult(report.kernels[index]!, options.json, (kernel, screen) => kernelDetail(kernel, index + 1, screen));
  });
