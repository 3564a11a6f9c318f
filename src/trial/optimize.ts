// Gives the search its real runs, and leaves the results in a folder.
import { existsSync } from 'node:fs';
import { cp, mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { clamp } from '../core/numbers.ts';
import type { Optimization, Trial } from '../result/optimization.ts';
import type { Change } from './changes/change.ts';
import { KERNELS_FOLDER } from './changes/kernels.ts';
import { type Diagnosis, NO_DIAGNOSIS } from './diagnosis.ts';
import { trialFailure } from './failures.ts';
import type { Plan, Status } from './protocol.ts';
import { hungAfterUs, recordScript } from './record.ts';
import { type Outcome, runScript, type Script } from './run-script.ts';
import { type Bench, type Run, type RunResult, type SearchOptions, search } from './search.ts';
import { RUNTIME_FOLDER, SPEEDUPS_FILE, writeSpeedups } from './speedups-file.ts';
import { summaryOf } from './summary.ts';
import { trialRuns } from './trial-runs.ts';

export interface OptimizeOptions extends SearchOptions, Partial<Pick<Plan, 'steps' | 'needsGpu'>> {
  /** Where the results are written. */
  readonly out: string;
  /** Where they will lie once the command has succeeded, if that is elsewhere. */
  readonly finalOut?: string;
  readonly budgetUs: number;
  /** Reads the traces in a folder. */
  readonly diagnose: (traces: string) => Promise<Diagnosis>;
  /** Writes kernels for the products in those traces to `folder`, or gives the reason why it wrote none. */
  readonly emitKernels: (traces: string, folder: string, signal: AbortSignal) => Promise<string | null>;
  /** `leftUs` is what the present trial is expected to take yet. */
  readonly onStatus?: (label: string, status: Status | null, leftUs: number | null) => void;
  readonly onTrial?: (trial: Trial) => void;
}

/** --force removes these, so none has a name that a project's own files may have, such as logs. */
export const OPTIMIZE_OUTPUTS = [
  SPEEDUPS_FILE,
  RUNTIME_FOLDER,
  KERNELS_FOLDER,
  'trace-before',
  'trace-after',
  'trial-logs',
  'speedups.json',
];

const LONGEST_COMPILE_US = 15 * 60e6;
const USUAL_COMPILE_US = 45e6;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Aborts on Ctrl-C, or when the budget is spent. */
function budgetSignal({ signal }: Script, budgetUs: number): AbortSignal {
  const [stopper, stop] = [new AbortController(), () => stopper.abort()];
  setTimeout(stop, clamp(budgetUs / 1e3, 0, LONGEST_TIMER_MS)).unref();
  signal?.addEventListener('abort', stop);
  return stopper.signal;
}

async function optimizeIn(scratch: string, script: Script, options: OptimizeOptions): Promise<Optimization> {
  const { out, steps = 'auto', needsGpu = true } = options;
  const signal = budgetSignal(script, options.budgetUs);
  function labelled(label: string, expectedUs: number | null): Script {
    const startedMs = performance.now();
    const leftUs = (): number | null => expectedUs && Math.max(0, expectedUs - 1e3 * (performance.now() - startedMs));
    return { ...script, signal, onStatus: (status) => options.onStatus?.(label, status, leftUs()) };
  }

  const before = join(out, 'trace-before');
  const first = await recordScript(labelled('Recording', null), { traces: before, compare: true, steps, needsGpu });
  const recorded = first.measured;
  const diagnose = async (traces: string) => (recorded.card ? options.diagnose(traces) : NO_DIAGNOSIS);
  const baseline: Run = { measured: recorded, states: [], errors: [], diagnose: () => diagnose(before) };
  const tracesOf = new Map([[baseline, before]]);

  function resultOf(outcomes: readonly Outcome[], traces: string): RunResult {
    const failed = outcomes.find(({ kind }) => kind !== 'measured' && kind !== 'stopped');
    if (failed && !signal.aborted) return { failure: trialFailure(failed) };
    const ranks = outcomes.flatMap((outcome) => (outcome.kind === 'measured' ? outcome.ranks : []));
    if (outcomes.some(({ kind }) => kind !== 'measured')) return 'stopped';
    const run: Run = {
      measured: ranks[0]!,
      states: ranks.flatMap(({ changes }) => changes),
      errors: ranks.flatMap(({ errors }) => errors),
      diagnose: () => diagnose(traces),
    };
    tracesOf.set(run, traces);
    return run;
  }

  await mkdir(join(out, 'trial-logs'), { recursive: true });
  let runs = 0;
  const bench: Bench = {
    async run(changes, { label, repeats }) {
      if (signal.aborted) return 'stopped';
      const traces = join(scratch, String(++runs));
      const file = changes.length > 0 ? await writeSpeedups(scratch, changes, recorded) : null;
      const plan: Plan = { ...first.plan, traces, trace: repeats ? null : 'light', changes: file };
      const mayCompile = changes.some(({ isOutsideModels }) => !isOutsideModels);
      const limitUs = hungAfterUs(first.wallUs) + (mayCompile ? LONGEST_COMPILE_US : 0);
      const isCold = !repeats && changes.some(({ compiles }) => compiles);
      const own = labelled(label, first.wallUs + (isCold ? USUAL_COMPILE_US : 0));
      const hasOtherDraws = recorded.facts.drawsRandomly && mayCompile;
      const outcomes = repeats
        ? [await runScript(own, plan, limitUs)]
        : await trialRuns(own, plan, { recorded, hasOtherDraws, limitUs });
      const heading = `# ${changes.map(({ kind }) => kind).join(', ') || 'no changes'}\n`;
      const log = heading + outcomes.map(({ output }) => output).join('\n# The same with dropout off\n');
      await writeFile(join(out, 'trial-logs', `${runs}.log`), log);
      return resultOf(outcomes, traces);
    },
    prepare: async (change: Change, on) =>
      (await change.prepare?.({
        async emitKernels(name) {
          if (existsSync(join(scratch, name))) return null;
          options.onStatus?.('Tuning kernels', null, null);
          return options.emitKernels(tracesOf.get(on)!, join(scratch, name), signal);
        },
      })) ?? null,
    onTrial: (trial) => options.onTrial?.(trial),
  };

  const found = await search(bench, baseline, options);
  const hasKept = found.kept.length > 0;
  if (hasKept) {
    await writeSpeedups(out, found.kept, recorded);
    await cp(tracesOf.get(found.best)!, join(out, 'trace-after'), { recursive: true });
    const emitKernels = (name: string) =>
      cp(join(scratch, name), join(out, name), { recursive: true }).then(() => null);
    for (const change of found.kept) await change.prepare?.({ emitKernels });
  }
  const result: Optimization = {
    ...summaryOf(recorded, found),
    stoppedBy: !found.stopped ? null : script.signal?.aborted ? 'interrupt' : 'budget',
    file: hasKept ? join(options.finalOut ?? out, SPEEDUPS_FILE) : null,
  };
  await writeFile(join(out, 'speedups.json'), `${JSON.stringify(result, null, 2)}\n`);
  return result;
}

/** When `script.signal` aborts or the budget is spent, it gives the best so far. */
export async function optimizeScript(script: Script, options: OptimizeOptions): Promise<Optimization> {
  const scratch = await mkdtemp(join(script.guard?.scratch ?? tmpdir(), 'warpsight-'));
  return optimizeIn(scratch, script, options).finally(() => rm(scratch, { recursive: true, force: true }));
}
