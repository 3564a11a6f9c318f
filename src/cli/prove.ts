import { parsePositive } from '../core/values.ts';
import { proofText } from '../report/proof-text.ts';
import type { Script } from '../trial/run-script.ts';
import { asArgument } from './arguments.ts';
import { FAILED, printNote, printResult } from './output.ts';
import { printLastWords, runningCommand, showStatus, stoppable, toleranceOption } from './script-options.ts';

export const proveCommand = runningCommand('prove')
  .description('time a PyTorch script before and after your own edit, and check that it computes the same; needs a GPU')
  .argument('<before>', "a shell command in quotes, such as 'python train.py'")
  .argument('<after>', "the same with the edit, such as 'python train.py --compile'")
  .option('--at-least <times>', 'exit with 1 unless it is this many times as fast', asArgument(parsePositive))
  .addOption(toleranceOption())
  .action(async (before, after, options) => {
    const [{ guardNotes, withGuard }, { proveEdit }, { ScriptError }] = await Promise.all([
      import('../trial/guard/guard.ts'),
      import('../trial/prove.ts'),
      import('../trial/failures.ts'),
    ]);
    const stopper = new AbortController();
    const proof = await stoppable(stopper, () =>
      withGuard({ command: before.trim().split(/\s+/) }, options, (guard) => {
        guardNotes(guard, options).forEach(printNote);
        const script = (label: string, line: string): Script => ({
          command: ['sh', '-c', line],
          guard,
          signal: stopper.signal,
          onNote: printNote,
          onStatus: (status) => showStatus(label, status),
        });
        const settings = { ...options, scratch: guard.scratch, needsGpu: !options.allowCpu };
        return proveEdit(script('before the edit', before), script('after the edit', after), settings);
      }),
    ).catch((error: unknown) => {
      if (error instanceof ScriptError) printLastWords(error.lines);
      throw error;
    });
    printResult(proof, options.json, proofText);
    if (proof.verdict !== 'holds') process.exitCode = FAILED;
  });
