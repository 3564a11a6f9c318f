// The runs of one trial. One is timed. Where the model has dropout, which a change may draw differently, a second run
// compares the numbers with dropout off. The two start side by side if there is room, since most of each is start-up.
import { writeFileSync } from 'node:fs';
import { availableParallelism, freemem, totalmem } from 'node:os';
import { join } from 'node:path';
import { trialFailure } from './failures.ts';
import type { Measured, Plan } from './protocol.ts';
import { canRunSideBySide, type Outcome, runScript, type Script } from './run-script.ts';

const CORES_FOR_A_RUN = 2;
/** Changes and the pass in higher precision may each take more memory than the script did. */
const MEMORY_FOR_BOTH = 2.5;

function hasRoomForTwo(script: Script, { ranks, ranksHere, peakBytes, card }: Measured): boolean {
  const fitsCard = !card || MEMORY_FOR_BOTH * (peakBytes ?? 0) * ranksHere < card.memoryBytes;
  const fitsHost = availableParallelism() >= 2 * CORES_FOR_A_RUN * ranksHere && freemem() > totalmem() / 2;
  return fitsCard && fitsHost && canRunSideBySide(script, ranks);
}

/** The timed run waits after its warm steps until the other has ended, and a failure of either ends both. */
async function sideBySide(script: Script, timed: Plan, compared: Plan, limitUs: number): Promise<Outcome[]> {
  const stopper = new AbortController();
  const signal = AbortSignal.any([stopper.signal, ...(script.signal ? [script.signal] : [])]);
  const run = (plan: Plan, own: Partial<Script>): Promise<Outcome> =>
    runScript({ ...script, signal, ...own }, plan, limitUs).then(
      (outcome) => {
        if (outcome.kind !== 'measured') stopper.abort();
        return outcome;
      },
      (error: unknown) => {
        stopper.abort();
        throw error;
      },
    );
  let [mailbox, hasEnded, hasWord] = ['', false, false];
  const timing = run(
    { ...timed, gated: true },
    {
      onStart: (folder) => {
        mailbox = folder;
      },
      onStatus(status) {
        if (hasEnded && !hasWord) writeFileSync(join(mailbox, 'go'), '');
        hasWord = hasEnded;
        script.onStatus?.(status?.stage === 'waiting' && !hasWord ? { ...status, stage: 'checking' } : status);
      },
    },
  );
  const comparing = run(compared, { onStatus: () => {} }).finally(() => {
    hasEnded = true;
  });
  await Promise.allSettled([timing, comparing]);
  return Promise.all([timing, comparing]);
}

/** The timed run's outcome comes first. */
export async function trialRuns(
  script: Script,
  plan: Plan,
  { recorded, hasOtherDraws, limitUs }: { recorded: Measured; hasOtherDraws: boolean; limitUs: number },
): Promise<Outcome[]> {
  if (!hasOtherDraws) return [await runScript(script, { ...plan, check: 'numbers' }, limitUs)];
  const timed: Plan = { ...plan, check: 'draws' };
  const compared: Plan = { ...plan, check: 'numbers-only', trace: null };
  if (hasRoomForTwo(script, recorded)) {
    const outcomes = await sideBySide(script, timed, compared, limitUs);
    const lackedMemory = outcomes.some((each) =>
      /memory/.test(
        each.kind === 'measured' ? each.measured.changes.map(({ reason }) => reason).join() : trialFailure(each),
      ),
    );
    if (!lackedMemory) return outcomes;
  }
  const first = await runScript(script, timed, limitUs);
  return first.kind === 'measured' ? [first, await runScript(script, compared, limitUs)] : [first];
}
