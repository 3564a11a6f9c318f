// Times a script before and after the user's own edit, and compares one step's numbers.
import { join } from 'node:path';
import { digits } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { mean } from '../core/numbers.ts';
import type { Proof } from '../result/proof.ts';
import { ScriptError, scriptError } from './failures.ts';
import { checkNumbers, isSpoiled, spoiledText } from './numbers.ts';
import type { Measured, Plan } from './protocol.ts';
import { recordScript } from './record.ts';
import { type Outcome, runScript, type Script } from './run-script.ts';
import { compareTimes, stopwatchTimes } from './times.ts';

export interface ProveOptions extends Pick<Plan, 'steps' | 'needsGpu'> {
  /** A folder that the runs can read. */
  readonly scratch: string;
  readonly tolerance: number;
  /** The speed-up that the edit must reach. Without it, the edit must only not be surely slower. */
  readonly atLeast?: number | undefined;
}

/** Two runs of one script are seldom nearer than this. */
const LEAST_SPREAD = 0.01;

/** The range takes in both pairs, and the scatter of the steps within each. */
export function speedUpOf(
  pairs: readonly (readonly [Measured, Measured])[],
): Pick<Proof, 'beforeUs' | 'afterUs' | 'speedUp'> {
  const times = pairs.map(([before, after]) => {
    const { beforeUs, afterUs } = stopwatchTimes(before, after);
    const spread = Math.max(LEAST_SPREAD, (compareTimes(before, after).noise * beforeUs) / afterUs);
    return { beforeUs, afterUs, low: beforeUs / afterUs / (1 + spread), high: (beforeUs / afterUs) * (1 + spread) };
  });
  const [beforeUs, afterUs] = [mean(times.map((each) => each.beforeUs)), mean(times.map((each) => each.afterUs))];
  const [low, high] = [Math.min(...times.map((each) => each.low)), Math.max(...times.map((each) => each.high))];
  return { beforeUs, afterUs, speedUp: { low, expected: beforeUs / afterUs, high } };
}

/** Says which of the two commands an error is about. */
const about = <Result>(which: string, work: Promise<Result>): Promise<Result> =>
  work.catch((error: unknown) => {
    throw error instanceof ScriptError ? new ScriptError(`${which} the edit, ${error.message}`, error.lines) : error;
  });

export async function proveEdit(before: Script, after: Script, options: ProveOptions): Promise<Proof> {
  const { scratch, steps, needsGpu, atLeast } = options;
  const reference = join(scratch, 'reference');
  async function run(script: Script, plan: Plan): Promise<Outcome> {
    const outcome = await runScript(script, plan);
    if (outcome.kind !== 'measured' && outcome.kind !== 'incomparable') throw scriptError(outcome, needsGpu);
    return outcome;
  }
  const timed = async (script: Script, plan: Plan): Promise<Measured> =>
    ((await run(script, plan)) as Extract<Outcome, { kind: 'measured' }>).measured;

  const wanted = { traces: reference, trace: null, compare: true, steps, needsGpu };
  const first = await about('before', recordScript(before, wanted));
  const second = await about('after', recordScript(after, { ...wanted, schedule: first.plan.schedule }));
  if (first.measured.trains !== second.measured.trains)
    throw new InputError('only one of the two commands trains, so their steps cannot be compared');
  // In the other order, so that a machine that warms up or cools down favours neither.
  const afterAgain = await about('after', timed(after, second.plan));
  const beforeAgain = await about('before', timed(before, first.plan));
  const times = speedUpOf([
    [first.measured, second.measured],
    [beforeAgain, afterAgain],
  ]);

  await about('before', run(before, { ...first.plan, check: 'unedited' }));
  const edited = await about('after', run(after, { ...second.plan, check: 'edited', reference }));
  const errors = edited.kind === 'measured' ? edited.ranks.flatMap((rank) => rank.errors) : [];
  const numbers = checkNumbers(errors, options.tolerance);
  const spoiled = numbers.find(isSpoiled);
  const { expected, high } = times.speedUp;
  const found = {
    card: first.measured.card?.name ?? null,
    timedSteps: first.measured.schedule.timed,
    ...times,
    numbers,
  };
  if (edited.kind === 'incomparable') return { ...found, verdict: 'not-checked', reason: edited.cause ?? null };
  if (spoiled) return { ...found, verdict: 'numbers-differ', reason: spoiledText(spoiled) };
  if (atLeast && expected < atLeast)
    return { ...found, verdict: 'too-slow', reason: `it is not ${digits(atLeast)} times as fast` };
  return !atLeast && high < 1
    ? { ...found, verdict: 'too-slow', reason: 'it is slower, beyond the noise' }
    : { ...found, verdict: 'holds', reason: null };
}
