// Gives the search its real runs, and leaves the results in a folder.
import { existsSync } from 'node:fs';
import { cp, mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { clamp } from '../core/numbers.ts';
import type { Optimization, Trial } from '../result/optimization.ts';
import type { Finding, Report } from '../result/report.ts';
import { type Change, KERNELS_FOLDER } from './changes.ts';
import { remarkIn, trialFailure } from './failures.ts';
import type { Measured, Plan, Status } from './protocol.ts';
import { hungAfterUs, recordScript } from './record.ts';
import { runScript, type Script } from './run-script.ts';
import { type Bench, type Run, type SearchOptions, search } from './search.ts';
import { speedupsSource } from './speedups-file.ts';

export interface OptimizeOptions extends SearchOptions, Partial<Pick<Plan, 'steps' | 'needsGpu'>> {
  /** Where the results are written. */
  readonly out: string;
  /** Where they will lie once the command has succeeded, if that is elsewhere. */
  readonly finalOut?: string;
  readonly budgetUs: number;
  /** The findings for the traces in a folder. */
  readonly diagnose: (traces: string) => Promise<readonly Finding[]>;
  /** Writes kernels for the products in those traces to `folder`, or gives the reason why it wrote none. */
  readonly emitKernels: (traces: string, folder: string, signal: AbortSignal) => Promise<string | null>;
  readonly onStatus?: (label: string, status: Status | null) => void;
  readonly onTrial?: (trial: Trial) => void;
}

export const SPEEDUPS_FILE = 'speedups.py';
/** --force removes these, so none has a name that a project's own files may have, such as logs. */
export const OPTIMIZE_OUTPUTS = [
  SPEEDUPS_FILE,
  KERNELS_FOLDER,
  'trace-before',
  'trace-after',
  'trial-logs',
  'speedups.json',
];

const LONGEST_COMPILE_US = 15 * 60e6;
/** For the last pair of runs, of which one may load compiled code. */
const RUNS_SET_ASIDE = 3.5;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Where our kernels would run a misaligned product as it is, they are a way to the saving of padding it. */
export function findingsToTry({ findings: advised, heldBack, warnings }: Report): Finding[] {
  // What loses alone may win with a graph.
  const findings = [...advised, ...heldBack];
  const padding =
    warnings.some(({ code }) => code === 'own-kernels') && findings.find(({ fix }) => fix === 'pad-dimension');
  return padding ? [...findings, { ...padding, action: { kind: 'emit-kernels' } }] : findings;
}

function limitUs(changes: readonly Change[], baselineUs: number): number {
  const compiles = changes.some(
    ({ kind }) => kind === 'compile' || kind === 'reduce-overhead' || kind === 'emit-kernels',
  );
  return hungAfterUs(baselineUs) + (compiles ? LONGEST_COMPILE_US : 0);
}

async function optimizeIn(scratch: string, script: Script, options: OptimizeOptions): Promise<Optimization> {
  const { out, steps = 'auto', needsGpu = true } = options;
  const startedMs = performance.now();
  /** Aborts on Ctrl-C, or when only so much of the budget is left. */
  function until(leftUs: number): AbortSignal {
    const waitMs = Math.ceil((options.budgetUs - leftUs) / 1e3 - (performance.now() - startedMs));
    const [stopper, stop] = [new AbortController(), () => stopper.abort()];
    setTimeout(stop, clamp(waitMs, 0, LONGEST_TIMER_MS)).unref();
    script.signal?.addEventListener('abort', stop);
    return stopper.signal;
  }
  const labelled = (label: string, signal: AbortSignal): Script => ({
    ...script,
    signal,
    onStatus: (status) => options.onStatus?.(label, status),
  });
  const wholeBudget = until(0);

  const tracesOf = new Map<Run, string>();
  function runOf(measured: Measured, output: string, traces: string): Run {
    const run = { measured, remark: remarkIn(output), findings: () => options.diagnose(traces) };
    tracesOf.set(run, traces);
    return run;
  }

  const before = join(out, 'trace-before');
  const first = await recordScript(labelled('Recording', wholeBudget), {
    traces: before,
    compare: true,
    steps,
    needsGpu,
  });
  await mkdir(join(out, 'trial-logs'), { recursive: true });
  const forTrials = until(Math.min(RUNS_SET_ASIDE * first.wallUs, options.budgetUs / 4));
  let runs = 0;
  const bench: Bench = {
    async run(changes, { label, traced, otherDraws, isLast }) {
      const signal = isLast ? wholeBudget : forTrials;
      if (signal.aborted || script.signal?.aborted) return 'stopped';
      const name = [++runs, ...changes.map(({ kind }) => kind)].join('_');
      const [file, traces] = [join(scratch, SPEEDUPS_FILE), join(scratch, name)];
      await writeFile(file, speedupsSource(changes, first.measured));
      const plan: Plan = {
        ...first.plan,
        traces,
        trace: traced ? 'light' : null,
        draws: otherDraws ? 1 : 0,
        changes: changes.length > 0 ? file : null,
      };
      const outcome = await runScript(labelled(label, signal), plan, limitUs(changes, first.wallUs));
      await writeFile(join(out, 'trial-logs', `${name}.log`), outcome.output);
      if (outcome.kind === 'stopped') return 'stopped';
      return outcome.kind === 'measured'
        ? runOf(outcome.measured, outcome.output, traces)
        : { failure: trialFailure(outcome) };
    },
    async prepare({ kind }, on) {
      if (kind !== 'emit-kernels' || existsSync(join(scratch, KERNELS_FOLDER))) return null;
      options.onStatus?.('Tuning kernels', null);
      return options.emitKernels(tracesOf.get(on)!, join(scratch, KERNELS_FOLDER), forTrials);
    },
    onTrial: (trial) => options.onTrial?.(trial),
  };

  const { changes, best, stopped, ...found } = await search(
    bench,
    runOf(first.measured, first.output, before),
    options,
  );
  const file = changes.length > 0 ? join(out, SPEEDUPS_FILE) : null;
  if (file) {
    await writeFile(file, speedupsSource(changes, first.measured));
    await cp(tracesOf.get(best)!, join(out, 'trace-after'), { recursive: true });
    if (changes.some(({ kind }) => kind === 'emit-kernels'))
      await cp(join(scratch, KERNELS_FOLDER), join(out, KERNELS_FOLDER), { recursive: true });
  }
  const result: Optimization = {
    ...found,
    stoppedBy: !stopped ? null : script.signal?.aborted ? 'interrupt' : 'budget',
    file: file && join(options.finalOut ?? out, SPEEDUPS_FILE),
  };
  await writeFile(join(out, 'speedups.json'), `${JSON.stringify(result, null, 2)}\n`);
  return result;
}

/** When `script.signal` aborts or the budget is spent, it gives the best so far. */
export async function optimizeScript(script: Script, options: OptimizeOptions): Promise<Optimization> {
  const scratch = await mkdtemp(join(script.guard?.scratch ?? tmpdir(), 'warpsight-'));
  return optimizeIn(scratch, script, options).finally(() => rm(scratch, { recursive: true, force: true }));
}
