// Times a script before and after the user's own edit, and compares the numbers of a few steps.
import { join } from 'node:path';
import { digits } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import { mean } from '../core/numbers.ts';
import type { Proof } from '../result/proof.ts';
import { ScriptError, scriptError } from './failures.ts';
import { checkNumbers, isSpoiled, spoiledText } from './numbers.ts';
import type { Errors, Measured, Plan } from './protocol.ts';
import { recordScript } from './record.ts';
import { runScript, type Script } from './run-script.ts';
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

type Judgement = Pick<Proof, 'numbers' | 'unchecked' | 'verdict' | 'reason'>;

const unseen = (trains: boolean): string =>
  trains
    ? 'what only later steps do, such as a schedule, an evaluation or a checkpoint'
    : "later steps, or what the script does with its models' outputs";

/** A difference is a verdict even where something else could not be compared. */
export function judgeEdit(
  ranks: readonly Pick<Measured, 'errors' | 'edit' | 'trains'>[],
  tolerance: number,
): Judgement {
  const all = (key: 'differences' | 'obstacles' | 'unchecked') => ranks.flatMap(({ edit }) => edit?.[key] ?? []);
  const errors = ranks.flatMap((rank) => rank.errors);
  const numbers = checkNumbers(errors, tolerance);
  const sums = errors.filter(({ quantity }) => quantity === 'losses' || quantity === 'gradient-norms');
  const checkOf = (each: Errors) =>
    checkNumbers([each, ...sums], tolerance).find(({ quantity }) => quantity === each.quantity);
  const magnified = errors
    .filter((each) => !checkOf(each))
    .map(({ quantity, subject }) => `the single ${quantity} ${subject}, which magnifies any rounding`);
  const unchecked = [...new Set([...ranks.map(({ trains }) => unseen(trains)), ...all('unchecked'), ...magnified])];
  const found = { numbers, unchecked };

  const [[difference], [obstacle]] = [all('differences'), all('obstacles')];
  if (difference) return { ...found, verdict: 'numbers-differ', reason: difference };
  // Another update gives other weights, and so is the cause of whatever differs after it.
  const spoiled = numbers.find((check) => check.quantity === 'updates' && isSpoiled(check)) ?? numbers.find(isSpoiled);
  if (spoiled) {
    const worst = errors.find((each) => each.quantity === spoiled.quantity && each.fromPlain === spoiled.difference);
    const reason = worst?.subject ? `${worst.subject}, ${spoiledText(spoiled)}` : spoiledText(spoiled);
    return { ...found, verdict: 'numbers-differ', reason };
  }
  return { ...found, verdict: obstacle ? 'not-checked' : 'holds', reason: obstacle ?? null };
}

const notChecked = (reason: string | null): Judgement => ({
  numbers: [],
  unchecked: ['whether the two compute the same'],
  verdict: 'not-checked',
  reason,
});

/** Says which of the two commands an error is about. */
const about = <Result>(which: string, work: Promise<Result>): Promise<Result> =>
  work.catch((error: unknown) => {
    throw error instanceof ScriptError ? new ScriptError(`${which} the edit, ${error.message}`, error.lines) : error;
  });

export async function proveEdit(before: Script, after: Script, options: ProveOptions): Promise<Proof> {
  const { scratch, steps, needsGpu, atLeast } = options;
  const reference = join(scratch, 'reference');
  async function timed(script: Script, plan: Plan): Promise<Measured> {
    const outcome = await runScript(script, plan);
    if (outcome.kind !== 'measured') throw scriptError(outcome, needsGpu);
    return outcome.measured;
  }
  /** The ranks' results, or why there are none. */
  async function checked(script: Script, plan: Plan): Promise<readonly Measured[] | Judgement> {
    if ([first, second].some(({ measured }) => measured.source === 'replays'))
      return notChecked("a step that is a CUDA graph's replay shows no numbers in Python");
    const outcome = await runScript(script, plan);
    if (outcome.kind === 'measured') return outcome.ranks;
    if (outcome.kind === 'incomparable') return notChecked(outcome.cause ?? null);
    if (outcome.kind === 'ended' && outcome.code === 0) return notChecked('the script ends before the check does');
    throw scriptError(outcome, needsGpu);
  }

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

  const unedited = await about('before', checked(before, { ...first.plan, check: 'unedited' }));
  const edited =
    'verdict' in unedited
      ? unedited
      : await about('after', checked(after, { ...second.plan, check: 'edited', reference }));
  const { expected, high } = times.speedUp;
  const found = {
    card: first.measured.card?.name ?? null,
    timedSteps: first.measured.schedule.timed,
    ...times,
    ...('verdict' in edited ? edited : judgeEdit(edited, options.tolerance)),
  };
  if (found.verdict !== 'holds') return found;
  if (atLeast && expected < atLeast)
    return { ...found, verdict: 'too-slow', reason: `it is not ${digits(atLeast)} times as fast` };
  return !atLeast && high < 1 ? { ...found, verdict: 'too-slow', reason: 'it is slower, beyond the noise' } : found;
}
