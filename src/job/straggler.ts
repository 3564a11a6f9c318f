// Why a rank is late, from how its step differs from that of a typical rank.
import { groupBy, maxBy } from '../core/collections.ts';
import { duration, percent, ranksText } from '../core/format.ts';
import { sumBy } from '../core/numbers.ts';
import type { Finding, StepTimes, Straggler } from '../result/report.ts';
import { meanTimes } from '../result/step-times.ts';
import { STRAGGLER_FIX, type Words, wordsOfJob } from './job-advice.ts';
import type { Lateness } from './lateness.ts';
import type { RankSummary } from './rank-summary.ts';

type Explanation = Pick<Straggler, 'cause' | 'reason'>;

const ADVICE: Readonly<Record<Straggler['cause'], Pick<Finding, 'code' | 'catch'> & { verb: string }>> = {
  'slow-gpu': {
    verb: 'Check or replace the slow GPU of',
    code: ['nvidia-smi -q -d CLOCK,PERFORMANCE,TEMPERATURE,POWER  # on that node, under load'],
    catch: 'Another process on the card looks the same.',
  },
  'more-work': {
    verb: 'Even out the work of',
    code: [],
    catch: 'Batches need equal tokens on each rank, experts an even load, and pipeline stages an even split.',
  },
  host: {
    verb: 'Take the extra host time off',
    code: [],
    catch:
      "Look at its data loading, logging, checkpoints and CPU affinity. The profiler's own cost may differ by rank.",
  },
  several: { verb: 'Level', code: [], catch: 'The saving needs every cause to be cured.' },
  copies: {
    verb: 'Speed up the copies of',
    code: ['nvidia-smi --query-gpu=pcie.link.gen.current,pcie.link.width.current --format=csv  # on that node'],
    catch: 'The rank may also copy more, or from memory on another socket.',
  },
};

const STAGE_ADVICE = {
  verb: 'Move layers to other stages from',
  code: [],
  catch: 'Layers move whole, so the stages may not come out equal. Count the embedding and the loss as layers too.',
};

function explainCompute(late: RankSummary, typical: RankSummary, extraUs: number): Explanation {
  const ops = [...late.ops].map(([name, { us, launches }]) => {
    const other = typical.ops.get(name);
    return { name, us, extraUs: us - (other?.us ?? 0), isSameWork: other?.launches === launches };
  });
  const same = ops.filter(({ isSameWork }) => isSameWork);
  const sameExtraUs = sumBy(same, (op) => op.extraUs);
  const worst = maxBy(ops, (op) => op.extraUs);
  // A slow card slows most of its kernels. Data that differs under one shape, as in attention or experts, slows a few.
  const slowedUs = sumBy(same, (op) => (op.extraUs > 0.02 * op.us ? op.us : 0));
  if (sameExtraUs > extraUs / 2 && slowedUs > 0.6 * sumBy(same, (op) => op.us)) {
    const hasShapes = (late.floors.coverage ?? 0) > 0.5;
    const card =
      late.device.name === typical.device.name ? '' : `, on a ${late.device.name} instead of a ${typical.device.name}`;
    const slower = percent(sameExtraUs / sumBy(same, (op) => op.us - op.extraUs));
    return {
      cause: 'slow-gpu',
      reason: `the same kernels take ${slower} longer there${card}${hasShapes ? '' : '; without shapes, larger inputs would look the same'}`,
    };
  }
  return {
    cause: 'more-work',
    reason: `its ${late.model?.skeleton.hostSteps ? 'ops' : 'kernels'} take ${duration(extraUs)} more${worst ? `, most of all ${worst.name}` : ''}`,
  };
}

function explainIdle(late: RankSummary, typical: RankSummary, extraUs: number): Explanation {
  const usualUs = (name: string): number =>
    typical.steps.idleUsByHostActivity.find(({ activity }) => activity === name)?.perStepUs ?? 0;
  if (late.model?.skeleton.hostSteps)
    return { cause: 'host', reason: `it spends ${duration(extraUs)} more in code outside any op` };
  const waits = late.steps.idleUsByHostActivity.map(({ activity, perStepUs }) => ({
    activity,
    us: perStepUs - usualUs(activity),
  }));
  const worst = maxBy(waits, ({ us }) => us);
  const where =
    worst && worst.us > extraUs / 3 ? `, while its host is in ${worst.activity}` : ', spread over many launches';
  return { cause: 'host', reason: `its GPU idles for ${duration(extraUs)} more${where}` };
}

/** Each part that makes a quarter of its lateness or more, the largest first. */
function explanationsOf(
  place: number,
  ranks: readonly RankSummary[],
  { typical, judged, lateUs }: Lateness,
): Explanation[] {
  const [late, usual] = [meanTimes(judged[place]!), meanTimes(judged[typical]!)];
  const extraUs = (part: keyof StepTimes): number => late[part] - usual[part];
  return (['computeUs', 'idleUs', 'copyUs'] as const)
    .filter((part) => extraUs(part) >= lateUs[place]! / 4)
    .sort((a, b) => extraUs(b) - extraUs(a))
    .map((part) =>
      part === 'copyUs'
        ? { cause: 'copies', reason: `its copies take ${duration(extraUs(part))} more` }
        : (part === 'idleUs' ? explainIdle : explainCompute)(ranks[place]!, ranks[typical]!, extraUs(part)),
    );
}

export function stragglerOf(ranks: readonly RankSummary[], lateness: Lateness): Straggler | null {
  const { stragglers, lateUs } = lateness;
  const explained = stragglers.map((place) => {
    const parts = explanationsOf(place, ranks, lateness);
    return {
      rank: ranks[place]!.rank,
      causes: parts.map(({ cause }) => cause),
      reason: parts.map(({ reason }) => reason).join(', and '),
    };
  });
  const [latest, ...unlike] = [...groupBy(explained, ({ causes }) => String(causes.toSorted())).values()].map(
    ([first]) => first!,
  );
  if (!latest) return null;
  return {
    ranks: explained.map(({ rank }) => rank),
    lateUs: lateUs[stragglers[0]!]!,
    cause: unlike.length > 0 || latest.causes.length !== 1 ? 'several' : latest.causes[0]!,
    reason: [latest.reason, ...unlike.map(({ rank, reason }) => `on rank ${rank}, ${reason}`)].join('; '),
  };
}

/** With `isStage`, the straggler is a stage of a pipeline, whose layers the other stages take on. */
export function stragglerWords(
  { ranks, lateUs, cause, reason }: Straggler,
  { steps }: Lateness,
  isStage: boolean,
): Words {
  const { verb, ...advice } = isStage ? STAGE_ADVICE : ADVICE[cause];
  const fewSteps = steps[0]!.length < 3 ? ' With under three steps, this may be chance.' : '';
  return wordsOfJob({
    fix: STRAGGLER_FIX,
    title: `${verb} ${ranksText(ranks)}${cause === 'several' ? ' with the rest' : ''}`,
    evidence: `Rank ${ranks[0]} needs ${duration(lateUs)} a step more than a typical rank, and the others wait for it: ${reason}.${fewSteps}`,
    ...advice,
  });
}
