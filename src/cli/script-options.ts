// What `record` and `optimize` share: the script's command, the folder for results, progress, and Ctrl-C.
import { tmpdir } from 'node:os';
import { Command, Option } from '@commander-js/extra-typings';
import { printable } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import type { Status } from '../trial/protocol.ts';
import type { Script } from '../trial/run-script.ts';
import { jsonOption } from './arguments.ts';
import { printNote } from './output.ts';
import { clearProgress, showProgress } from './progress.ts';

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;
const STAGES = {
  warming: 'warming up',
  waiting: 'waiting for another run on this card',
  timing: 'timing',
  profiling: 'profiling',
} as const;

export const scriptCommand = (name: string) =>
  new Command(name)
    .usage('[options] -- COMMAND…')
    .argument('<command...>', 'what starts your script, such as python train.py or torchrun … train.py')
    .option('--out <folder>', 'where the results go (default: a new folder, warpsight-1, warpsight-2, …)')
    .option('--force', 'replace the results that are already in that folder, once there are new ones')
    .option('--allow-cpu', 'run where there is no GPU, to try a set-up')
    .option('--allow-network', 'let the script reach other machines and servers')
    .option('--unguarded', 'run even where your files cannot be guarded')
    .addOption(
      new Option('--steps <what>', "what makes a step: an optimiser's steps, or the calls of the outermost module")
        .choices(['auto', 'optimizer', 'calls'] as const)
        .default('auto' as const),
    )
    .addOption(jsonOption());

export function showStatus(label: string, status: Status | null): void {
  const step = status?.stage === 'warming' ? `, step ${status.steps + 1}` : '';
  showProgress(`${label}: ${status ? STAGES[status.stage] + step : 'waiting for the first step'}`);
}

interface ScriptOptions {
  readonly out?: string;
  readonly force?: boolean;
  readonly unguarded?: boolean;
  readonly allowNetwork?: boolean;
}

export interface Folders {
  /** Where the results are written. */
  readonly staging: string;
  /** Where they are moved if the work succeeds. */
  readonly out: string;
}

/** Runs `work` with a guarded script, whose signal Ctrl-C aborts. */
export async function withScript<Result>(
  command: readonly string[],
  options: ScriptOptions,
  isOutput: (name: string) => boolean,
  work: (script: Script, folders: Folders) => Promise<Result>,
): Promise<Result> {
  const { guardNotes, withGuard } = await import('../trial/guard/guard.ts');
  const { unusedFolder, withResults } = await import('../trial/guard/results-folder.ts');
  const out = options.out ?? (await unusedFolder());
  const stopper = new AbortController();
  const stop = (): void => stopper.abort();
  for (const signal of SIGNALS) process.on(signal, stop);
  try {
    return await withResults({ out, force: options.force ?? false, isOutput }, (staging) =>
      withGuard({ command }, options, (guard) => {
        guardNotes(guard, options).forEach(printNote);
        return work({ command, guard, signal: stopper.signal, onNote: printNote }, { staging, out });
      }),
    );
  } catch (error) {
    clearProgress();
    const { ScriptError } = await import('../trial/failures.ts');
    if (error instanceof ScriptError) for (const line of error.lines) console.error(`  ${printable(line)}`);
    const { code, path = `${out} or ${tmpdir()}` } = error as NodeJS.ErrnoException;
    throw code === 'ENOSPC' || code === 'EDQUOT' ? new InputError(`${path}: the disk is full`) : error;
  } finally {
    for (const signal of SIGNALS) process.off(signal, stop);
  }
}
