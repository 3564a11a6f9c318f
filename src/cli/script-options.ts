// What `record` and `optimize` share: the script's command, the folder for results, progress, and Ctrl-C.
import { tmpdir } from 'node:os';
import { Command, CommanderError, Option } from '@commander-js/extra-typings';
import { printable } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import type { Leader } from '../trial/cluster/leader.ts';
import type { Guard } from '../trial/guard/guard.ts';
import type { Status } from '../trial/protocol.ts';
import type { Script } from '../trial/run-script.ts';
import { jsonOption, share, wholeNumber } from './arguments.ts';
import { printNote } from './output.ts';
import { clearProgress, showProgress } from './progress.ts';

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
const STAGES = {
  warming: 'warming up',
  waiting: 'waiting for another run on this card',
  timing: 'timing',
  profiling: 'profiling',
  checking: 'checking the numbers',
  looking: 'looking for a training loop after this one (--steps calls stops here)',
} as const;

/** The options of any command that runs a user's script. */
export const runningCommand = (name: string) =>
  new Command(name)
    .option('--allow-cpu', 'run where there is no GPU, to try a set-up')
    .option('--allow-network', 'let the script reach other machines and servers')
    .option('--unguarded', 'run even where your files cannot be guarded')
    .addOption(
      new Option('--steps <what>', "what makes a step: an optimiser's steps, or the calls of the outermost module")
        .choices(['auto', 'optimizer', 'calls'] as const)
        .default('auto' as const),
    )
    .addOption(jsonOption());

export const scriptCommand = (name: string) =>
  runningCommand(name)
    .usage('[options] -- COMMAND…')
    .argument('<command...>', 'what starts your script, such as python train.py or torchrun … train.py')
    .option('--out <folder>', 'where the results go (default: a new folder, warpsight-1, warpsight-2, …)')
    .option('--force', 'replace the results that are already in that folder, once there are new ones')
    .option(
      '--nodes <count>',
      "the job's nodes, each with its own warpsight, where a wrapper hides the launcher",
      wholeNumber,
    );

export const toleranceOption = () =>
  new Option('--tolerance <share>', 'how far the losses may move; outputs get 3 times this, and gradients 10')
    .argParser(share)
    .default(0.01, '1%');

/** Ctrl-C and its like abort the stopper, so that `work` can end its runs and clear up. */
export async function stoppable<Result>(stopper: AbortController, work: () => Promise<Result>): Promise<Result> {
  const stop = (name: (typeof SIGNALS)[number]): void => stopper.abort(`warpsight was sent ${name}`);
  for (const name of SIGNALS) process.on(name, stop);
  return work().finally(() => {
    for (const name of SIGNALS) process.off(name, stop);
  });
}

export function printLastWords(lines: readonly string[]): void {
  clearProgress();
  for (const line of lines) console.error(`  ${printable(line)}`);
}

export function showStatus(label: string, status: Status | null, leftUs: number | null = null): void {
  const step = status?.stage === 'warming' ? `, step ${status.steps + 1}` : '';
  const left = leftUs ? `about ${Math.ceil(leftUs / 5e6) * 5} s left, ` : '';
  showProgress(`${left}${status ? STAGES[status.stage] + step : 'waiting for the first step'}: ${label}`);
}

interface ScriptOptions {
  readonly out?: string;
  readonly force?: boolean;
  readonly unguarded?: boolean;
  readonly allowNetwork?: boolean;
  readonly nodes?: number;
}

export interface Folders {
  /** Where the results are written. */
  readonly staging: string;
  /** Where they are moved if the work succeeds. */
  readonly out: string;
}

/** A failed write to an open file does not know its path. */
function plainly(error: unknown, out: string): unknown {
  const { code, path = `${out} or ${tmpdir()}`, dest = path } = error as NodeJS.ErrnoException & { dest?: string };
  return code === 'ENOSPC' || code === 'EDQUOT' ? new InputError(`${dest}: the disk is full`) : error;
}

/**
 * Runs `work` with a guarded script, whose signal Ctrl-C aborts. In a job of several warpsights only the first does
 * the work; the others make its runs with it, and end without a word if it succeeds.
 */
export async function withScript<Result>(
  command: readonly string[],
  options: ScriptOptions,
  isOutput: (name: string) => boolean,
  work: (script: Script, folders: Folders) => Promise<Result>,
): Promise<Result> {
  const [{ guardNotes, withGuard }, { unusedFolder, withResults }, { jobShapeOf }, { withJob }, { ScriptError }] =
    await Promise.all([
      import('../trial/guard/guard.ts'),
      import('../trial/guard/results-folder.ts'),
      import('../trial/cluster/job-shape.ts'),
      import('../trial/cluster/job.ts'),
      import('../trial/failures.ts'),
    ]);
  const shape = jobShapeOf(command, process.env, options.nodes);
  const out = options.out ?? shape?.folder ?? (await unusedFolder());
  const stopper = new AbortController();
  const { signal } = stopper;

  async function guarded(guard: Guard, leader?: Leader): Promise<Result> {
    guardNotes(guard, options).forEach(printNote);
    const script = { command, guard, leader, signal, onNote: printNote };
    try {
      const results = { out, force: options.force ?? false, isOutput };
      const result = await withResults(results, (staging) => work(script, { staging, out }));
      if (signal.aborted && leader) printNote(`The job was stopped early: ${signal.reason}.`);
      return result;
    } catch (error) {
      clearProgress();
      if (error instanceof ScriptError && signal.aborted)
        throw new InputError(`stopped before the script was measured: ${signal.reason}`);
      if (error instanceof ScriptError) printLastWords(error.lines);
      throw plainly(error, out);
    }
  }

  return stoppable(stopper, async () => {
    if (!shape) return withGuard({ command }, options, guarded);
    const led = await withJob({ shape, command, out, settings: options, stopper, onNote: printNote }, guarded);
    if (!led) throw new CommanderError(0, 'warpsight.followed', 'the first warpsight of the job reports');
    return led.result;
  }).catch((error: unknown) => {
    throw plainly(error, out);
  });
}
