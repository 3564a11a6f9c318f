import { Command, Option } from '@commander-js/extra-typings';
import { counted, shellWords } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { doubting } from '../core/warnings.ts';
import { loadGpu } from '../node/user-files.ts';
import { briefMarkdown } from '../report/brief-markdown.ts';
import { reportMarkdown } from '../report/markdown.ts';
import type { Report } from '../result/report.ts';
import { gpuOption, jsonOption, timeUs, wholeNumber } from './arguments.ts';
import { csvOption, htmlOption, markdownOption, saveOption, writeExports } from './exports.ts';
import { FAILED } from './output.ts';
import { pageWith } from './page.ts';
import { jobsOption, readProfiles, shapesFromOption } from './reading.ts';
import { briefOption, findingOption, kernelOption, moduleOption, printReport } from './report-parts.ts';

/** A gate that could not fail is refused. */
function gateOnSpills({ kernels, warnings }: Report): void {
  const [unread] = doubting(warnings, 'files');
  if (unread) throw new InputError(`--fail-on spills needs every file. ${unread.message}`);
  const builds = kernels.flatMap(({ build }) => build ?? []);
  const spilling = builds.filter(({ spillBytes }) => spillBytes).length;
  if (spilling === 0 && (builds.length === 0 || builds.some(({ spillBytes }) => spillBytes === null)))
    throw new InputError('--fail-on spills needs the output of a build with -Xptxas -v; this input cannot show spills');
  if (spilling === 0) return;
  console.error(`warpsight: ${counted(spilling, 'function spills', 'functions spill')} registers`);
  process.exitCode = FAILED;
}

export const analyzeCommand = new Command('analyze')
  .description('say where the time goes in a profile, and what to change')
  .argument(
    '<files...>',
    'a trace, Nsight export, compiler log or saved report; counters and logs join a trace, and several traces, a folder or an archive are ranks; - is standard input',
  )
  .addOption(gpuOption())
  .option('--device <index>', 'which GPU of the profile to diagnose (default: the busiest)', wholeNumber)
  .option('--rank <number>', 'diagnose one rank of a job alone', wholeNumber)
  .option('--step-time <time>', 'a step without the profiler, such as 190ms, to correct the savings', timeUs)
  .option('--step-name <start>', 'how the names of the ranges that mark steps begin')
  .addOption(shapesFromOption())
  .addOption(new Option('--fail-on <what>', 'exit with 1 where a compiler log shows this').choices(['spills'] as const))
  .option('--details', 'show every change with its catch, and the tables')
  .option('--all', 'as --details, with every row of each table')
  .addOption(briefOption())
  .addOption(findingOption())
  .addOption(moduleOption())
  .addOption(kernelOption())
  .addOption(jobsOption())
  .addOption(htmlOption())
  .addOption(markdownOption())
  .addOption(csvOption())
  .addOption(saveOption())
  .addOption(jsonOption())
  .action(async (paths, options) => {
    const gpu = options.gpu === undefined ? undefined : await loadGpu(options.gpu);
    const { files, ...analysis } = await readProfiles(
      paths,
      {
        gpu,
        device: options.device,
        rank: options.rank,
        opensRanks: options.html !== undefined,
        stepTimeUs: options.stepTime,
        stepName: options.stepName,
        shapesFrom: options.shapesFrom,
        jobs: options.jobs,
      },
      options,
    );
    const { report, label } = analysis;
    if (options.failOn) gateOnSpills(report);
    const mayPrint = await writeExports(options, [...files, options.gpu ?? ''], {
      html: () => pageWith({ analyses: [analysis] }),
      markdown: () => (options.brief ? briefMarkdown : reportMarkdown)(report, label),
      csv: async () => (await import('../report/spreadsheet.ts')).reportCsv(report),
      save: () => `${JSON.stringify(report)}\n`,
    });
    if (mayPrint) printReport(report, { label, files: paths.length > 3 ? 'FILES' : shellWords(paths) }, options);
  });
