import { Command, InvalidArgumentError, Option } from '@commander-js/extra-typings';
import { diffReports } from '../diff/diff.ts';

import { loadGpu } from '../node/user-files.ts';
import { diffText } from '../report/diff-text.ts';
import { diffMarkdown } from '../report/markdown.ts';
import { gpuOption, jsonOption, share, timeUs } from './arguments.ts';
import { csvOption, htmlOption, markdownOption, writeExports } from './exports.ts';
import { FAILED, printResult } from './output.ts';
import { pageWith } from './page.ts';
import { jobsOption, readProfiles, shapesFromOption } from './reading.ts';

function twoTimes(text: string): number[] {
  const parts = text.split(':');
  if (parts.length !== 2) throw new InvalidArgumentError('It must be two times, such as 190ms:150ms.');
  return parts.map((part) => timeUs(part.trim()));
}

export const diffCommand = new Command('diff')
  .description('compare two profiles, folders of ranks or saved reports, and gate on a regression')
  .argument('<before>')
  .argument('<after>')
  .addOption(
    new Option('--metric <metric>', 'judge wall time (the default for traces), or GPU-busy time').choices([
      'step',
      'gpu',
    ] as const),
  )
  .option('--fail-over <percent>', 'exit with 1 where it is slower by more than this, such as 5%', share)
  .option('--strict', 'exit with 1 wherever the gate is inconclusive')
  .addOption(gpuOption())
  .option('--step-name <start>', 'how the names of the ranges that mark steps begin')
  .option('--step-time <before:after>', 'what a step of each takes without the profiler, such as 190ms:150ms', twoTimes)
  .addOption(shapesFromOption())
  .option('--all', 'show every op')
  .addOption(jobsOption())
  .addOption(htmlOption())
  .addOption(markdownOption())
  .addOption(csvOption())
  .addOption(jsonOption())
  .action(async (before, after, options) => {
    const gpu = options.gpu === undefined ? undefined : await loadGpu(options.gpu);
    const reading = { gpu, stepName: options.stepName, jobs: options.jobs, shapesFrom: options.shapesFrom };
    const { files: filesBefore, ...first } = await readProfiles(
      [before],
      { ...reading, stepTimeUs: options.stepTime?.[0] },
      options,
    );
    const { files: filesAfter, ...second } = await readProfiles(
      [after],
      { ...reading, stepTimeUs: options.stepTime?.[1] },
      options,
    );
    const diffOptions = { metric: options.metric, failOver: options.failOver };
    const diff = diffReports(first.report, second.report, diffOptions);
    const mayPrint = await writeExports(
      options,
      [...filesBefore, ...filesAfter, ...(options.shapesFrom ?? []), options.gpu ?? ''],
      {
        html: () => pageWith({ analyses: [first, second], diffOptions }),
        markdown: () => diffMarkdown(diff),
        csv: async () => (await import('../report/spreadsheet.ts')).diffCsv(diff),
      },
    );
    if (mayPrint) printResult(diff, options.json, (_, screen) => diffText(diff, options.all ?? false, screen));
    const outcome = diff.gate?.outcome;
    if (outcome === 'failed' || (outcome === 'inconclusive' && (options.strict || diff.gate?.isOverLimit)))
      process.exitCode = FAILED;
  });
