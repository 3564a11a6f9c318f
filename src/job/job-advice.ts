// The words of the findings that only a whole job shows: a pipeline's bubble, and ranks that are late in turn.
import { addTo, rankedKeys } from '../core/collections.ts';
import { byteSize, counted, duration, percent } from '../core/format.ts';
import type { Finding, Job, Savings } from '../result/report.ts';
import type { Meetings } from './meetings.ts';

export type Words = Omit<Finding, keyof Savings>;

export const STRAGGLER_FIX = 'balance-ranks';
const BUBBLE_FIX = 'fill-pipeline';

export const wordsOfJob = (words: Pick<Finding, 'fix' | 'title' | 'evidence' | 'code' | 'catch'>): Words => ({
  ...words,
  perSample: false,
  action: null,
  ops: [],
  kernels: [],
  sources: [],
  cappedBy: null,
  paysWith: null,
  overlaps: [],
});

type Parts = NonNullable<Job['parts']>;

const shareOfStep = (us: number, { stepUs }: Parts): string => `${duration(us)} a step (${percent(us / stepUs)})`;

export function bubbleWords({ stages, microBatches }: NonNullable<Job['pipeline']>, parts: Parts): Words {
  const idles = `each idles for ${shareOfStep(parts.bubbleUs, parts)} while it fills and drains`;
  return wordsOfJob(
    microBatches
      ? {
          fix: BUBBLE_FIX,
          title: `Split the batch into ${2 * microBatches} micro-batches, or interleave the stages`,
          evidence: `The pipeline has ${stages} stages and ${counted(microBatches, 'micro-batch', 'micro-batches')}, so ${idles}. Either change halves that.`,
          code: [
            `schedule = Schedule1F1B(stage, n_microbatches=${2 * microBatches}, ...)  # the same batch, in smaller parts`,
            `schedule = ScheduleInterleaved1F1B(stages, n_microbatches=${microBatches}, ...)  # or: two stages on each rank`,
          ],
          catch:
            'Smaller micro-batches use the GPU less well. Interleaving sends twice as much, and holds more activations.',
        }
      : {
          fix: BUBBLE_FIX,
          title: 'Use twice as many micro-batches, or a schedule without a bubble',
          evidence: `The pipeline's stages are interleaved on ${stages} ranks, and ${idles}.`,
          code: ["schedule = ScheduleInterleavedZeroBubble(stages, ...)  # fills the gaps with the weights' gradients"],
          catch:
            'Smaller micro-batches use the GPU less well, and gradients that are put off keep their activations longer.',
        },
  );
}

export const unevenWords = (parts: Parts): Words =>
  wordsOfJob({
    fix: STRAGGLER_FIX,
    title: "Even out the ranks' steps",
    evidence: `No rank is steadily late, but all wait for whichever comes last: ${shareOfStep(parts.waitingUs, parts)}.`,
    code: ['gc.disable()  # and call gc.collect() in the same step on every rank'],
    catch:
      'The line helps only against pauses of Python. Batches also need equal tokens on each rank, and loaders enough workers. The saving needs every cause to be cured.',
  });

export function transferEvidence(meetings: Meetings, parts: Parts): string {
  const usByCall = new Map<string, number>();
  for (const [place, model] of meetings.models.entries())
    for (const call of meetings.callsOf(place)) {
      const { name, bytes, part } = model.labelOf(call);
      const words = `${name}${bytes ? ` of ${byteSize(bytes)}` : ''}${part ? ` in the ${part}-parallel group` : ''}`;
      if (meetings.isTransferKnown(place, call)) addTo(usByCall, words, meetings.exposedTransferUs(call));
    }
  const cost =
    parts.transferUs > 0
      ? `Transfers cost the job ${shareOfStep(parts.transferUs, parts)}, without any waiting for other ranks`
      : 'Transfers run with no compute beside them';
  return `${cost}. Most exposed is ${rankedKeys(usByCall)[0]}.`;
}
