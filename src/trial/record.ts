// The first run of a script, which finds its steps and records them.
import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { FEWEST_STEPS, scriptError, trialFailure } from './failures.ts';
import type { Measured, Plan, Schedule } from './protocol.ts';
import { runScript, type Script } from './run-script.ts';

export interface Recording {
  readonly measured: Measured;
  /** What repeats this run. */
  readonly plan: Plan;
  readonly wallUs: number;
  readonly output: string;
  /** Why the script's CUDA graphs have no capture traces, where it has graphs. */
  readonly captureFailure: string | null;
}

const MOST_TIMED_STEPS = 200;

/** For a script that ends before the usual schedule does. The profiler takes one more step to warm up. */
function scheduleWithin(steps: number): Schedule {
  const [host, profiled] = [1, 2];
  const left = steps - host - profiled - 1;
  const warm = Math.min(10, Math.floor(left / 2));
  return { warm, lead: 0, timed: Math.min(MOST_TIMED_STEPS, left - warm), host, profiled };
}

/** A run has hung when it takes three times as long as the first, and a minute more. */
export const hungAfterUs = (firstRunUs: number): number => 3 * firstRunUs + 60e6;

/** Rejects with a ScriptError where the script cannot be measured. */
export async function recordScript(script: Script, wanted: Pick<Plan, 'traces'> & Partial<Plan>): Promise<Recording> {
  let plan: Plan = {
    steps: 'auto',
    known: null,
    schedule: null,
    trace: 'full',
    captures: false,
    compare: false,
    changes: null,
    check: null,
    gated: false,
    needsGpu: true,
    ...wanted,
  };
  for (;;) {
    const outcome = await runScript(script, plan);
    if (outcome.kind === 'measured') {
      const { measured, wallUs, output } = outcome;
      const { source, model, trains, schedule } = measured;
      plan = { ...plan, known: { source, model, trains }, schedule };
      // A replayed graph shows no ops or shapes; its capture does. That is a run of its own, as it would slow the timed one.
      const second =
        measured.captures > 0 && plan.trace
          ? await runScript(script, { ...plan, captures: true, trace: null }, hungAfterUs(wallUs))
          : outcome;
      return {
        measured,
        plan,
        wallUs,
        output,
        captureFailure: second.kind === 'measured' ? null : trialFailure(second),
      };
    }
    const exits = outcome.kind === 'ended' && outcome.code === 0 ? outcome.exits : [];
    const most = (count: 'steps' | 'calls'): number => Math.max(0, ...exits.map((exit) => exit[count]));
    if (outcome.kind === 'trains-later') plan = { ...plan, known: { trains: true }, schedule: null };
    else if (!plan.schedule && most('steps') >= FEWEST_STEPS)
      plan = { ...plan, schedule: scheduleWithin(most('steps')) };
    // It made an optimiser and never used it, as a training script does when asked only to evaluate.
    else if (plan.steps === 'auto' && most('steps') === 0 && most('calls') > FEWEST_STEPS)
      plan = { ...plan, steps: 'calls' };
    else throw scriptError(outcome, plan.needsGpu);
  }
}

export const isTraceName = (name: string): boolean => /^(trace|rank-\d+)\.json\.gz$/.test(name);

export const tracesIn = async (folder: string): Promise<string[]> =>
  (await readdir(folder)).filter(isTraceName).map((name) => join(folder, name));
