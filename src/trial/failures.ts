// Says why a run gave no measurement, with the script's own words where it has any.
import { basename } from 'node:path';
import { counted, duration } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { exceptionIn, linesOf } from './exceptions.ts';
import type { Outcome } from './run-script.ts';

const LINES_SHOWN = 30;
/** A launcher's summary of its workers' ends comes after their own words. */
const LINES_READ = 150;
export const FEWEST_STEPS = 12;
const NO_GPU = 'PyTorch finds no GPU here; --allow-cpu tries the set-up without one';

/** The script could not be measured. `lines` are the last that it printed. */
export class ScriptError extends InputError {
  constructor(
    message: string,
    readonly lines: readonly string[],
  ) {
    super(message);
  }
}

const placeOf = ({ member }: Outcome): string => (member ? ` in ${member}` : '');

const crashText = (code: number | string, output: string): string =>
  exceptionIn(output) ?? (typeof code === 'string' ? `it was ended by ${code}` : `it exited with ${code}`);

const WRITE_ERRORS =
  /Permission denied|Read-only file|File too large|cannot be opened|unable to open|readonly database/i;
const NETWORK_ERRORS =
  /unreachable|Network error|Connection ?(refused|Error)|name resolution|resolve host|Name or service not known|offline ?mode|(couldn't|cannot|failed to) connect|LocalEntryNotFound/i;

/** Where the guard is why the script failed. A script gets over many refusals, so its last words must bear one out. */
function guardsPart({ output, refusals, fullDisk, isOffline }: Outcome): string {
  const words = linesOf(output).slice(-LINES_READ).join('\n');
  if (fullDisk || /No space left on device|Disk quota exceeded/.test(words))
    return `. The disk is full${fullDisk ? ` under ${fullDisk}` : ''}; a run's writes go to TMPDIR, so name one with more room`;
  const writes = refusals.filter(({ reason }) => reason === 'outside' || reason === 'large');
  const named = (name: (path: string) => string) => writes.findLast(({ what }) => words.includes(name(what)));
  const write = named(String) ?? (WRITE_ERRORS.test(words) && (named(basename) ?? writes.at(-1)));
  if (write && write.reason === 'large')
    return `. It opened ${write.what} for writing, which is too large to copy for each run; open it read-only`;
  if (write) return `. It may not write ${write.what} here; have it write inside its project, by a relative path`;
  if (!isOffline || !NETWORK_ERRORS.test(words)) return '';
  const server = refusals.findLast(({ reason }) => reason === 'network' || reason === 'socket')?.what;
  return `. A run has no network${server ? `, and this one tried to reach ${server}` : ''}; --allow-network gives it one`;
}

export function trialFailure(outcome: Outcome): string {
  if (outcome.kind === 'blocked') return `was stopped: ${outcome.cause}`;
  if (outcome.kind === 'recompiles') return 'compiles again and again';
  if (outcome.kind === 'stopped') return 'was stopped';
  if (outcome.kind === 'hung') return `hung, and was ended after ${duration(outcome.wallUs)}`;
  if (outcome.kind !== 'ended') return 'did not use the GPU';
  if (outcome.code === 0) return 'ended before its steps were timed';
  if (/out of memory/i.test(exceptionIn(outcome.output) ?? '')) return 'ran out of memory';
  return `crashed${placeOf(outcome)}: ${crashText(outcome.code, outcome.output)}${guardsPart(outcome)}`;
}

function causeOf(outcome: Outcome, needsGpu: boolean): string {
  if (outcome.kind === 'blocked') return outcome.cause;
  if (outcome.kind === 'too-old') return outcome.cause ?? 'a library is too old';
  if (outcome.kind === 'no-gpu') return NO_GPU;
  if (outcome.kind === 'gpu-unused')
    return 'the script makes its steps without using the GPU; --allow-cpu measures it anyway';
  if (outcome.kind === 'stopped') return 'stopped before the script was measured';
  if (outcome.kind !== 'ended') return `the script ${trialFailure(outcome)}`;
  const { code, exits, output } = outcome;
  const withTorch = exits.filter(({ hasTorch }) => hasTorch);
  const lacksGpu = needsGpu && withTorch.length > 0 && !withTorch.some(({ hasGpu }) => hasGpu);
  if (code !== 0) {
    const crash = crashText(code, output);
    if (crash.includes("No module named 'torch'"))
      return `${exits[0]?.python ?? 'this Python'} has no PyTorch; name the Python that runs your script`;
    return `${lacksGpu ? 'PyTorch finds no GPU here, and ' : ''}the script failed${placeOf(outcome)}: ${crash}`;
  }
  if (exits.length === 0)
    return 'the command started no Python that warpsight could enter; -I, -E, -S, a container or an emptied environment keep it out';
  if (withTorch.length === 0) return 'the script ended without importing PyTorch';
  if (lacksGpu) return NO_GPU;
  const steps = Math.max(...exits.map((exit) => exit.steps));
  return steps > 0
    ? `the script ended after ${counted(steps + 1, 'step')}, and ${FEWEST_STEPS + 1} are needed`
    : 'the script ended with no steps: it neither stepped an optimiser nor called a module again and again';
}

export const scriptError = (outcome: Outcome, needsGpu: boolean): ScriptError =>
  new ScriptError(
    causeOf(outcome, needsGpu) + (outcome.kind === 'ended' ? guardsPart(outcome) : ''),
    outcome.kind === 'ended' ? linesOf(outcome.output).slice(-LINES_SHOWN) : [],
  );
