// A collective that runs with no compute beside it adds its whole time to the step.

import { maxBy } from '../../../core/collections.ts';
import { duration, percent } from '../../../core/format.ts';
import { sum, sumBy } from '../../../core/numbers.ts';
import { type CollectiveKind, collectiveKindOf } from '../../../recognize/collectives.ts';
import type { Report } from '../../../result/report.ts';
import { Change } from '../../replay/change.ts';
import { type GpuWork, gpuUsOf, isBackward } from '../../replay/workload.ts';
import { lastIndexAtOrBefore } from '../../steps/launch-time.ts';
import { type Fix, type Found, perStep, type Recipe } from '../fix.ts';

// Not measured: the first and last collective of a pass have nothing to hide behind, so half is assumed.
const HIDEABLE_SHARE = 0.5;

/** How much of each collective's time has no compute kernel beside it. */
function exposedTimes(collectives: readonly GpuWork[], compute: readonly GpuWork[]): number[] {
  const stretches: { startUs: number; endUs: number; earlierUs: number }[] = [];
  for (const { startUs, endUs } of compute.toSorted((a, b) => a.startUs - b.startUs)) {
    const last = stretches.at(-1);
    if (last && startUs <= last.endUs) last.endUs = Math.max(last.endUs, endUs);
    else stretches.push({ startUs, endUs, earlierUs: last ? last.earlierUs + last.endUs - last.startUs : 0 });
  }
  const computedByUs = (timeUs: number): number => {
    const stretch = stretches[lastIndexAtOrBefore(stretches.length, (index) => stretches[index]!.startUs, timeUs)];
    return stretch ? stretch.earlierUs + Math.min(timeUs, stretch.endUs) - stretch.startUs : 0;
  };
  return collectives.map(({ startUs, endUs, durationUs }) =>
    Math.max(0, durationUs - (computedByUs(endUs) - computedByUs(startUs))),
  );
}

interface Facts extends Found {
  /** For each collective, its time with no compute beside it. */
  readonly exposed: readonly number[];
  readonly hiddenUs: number;
  readonly worst: GpuWork;
}

const CALLS: Readonly<Record<CollectiveKind, string>> = {
  'all-reduce': 'all_reduce(..., async_op=True)',
  'all-to-all': 'all_to_all_single(..., async_op=True)',
  'all-gather': 'all_gather_single(..., async_op=True)  # all_gather_into_tensor in older PyTorch',
  'reduce-scatter': 'reduce_scatter_single(..., async_op=True)  # reduce_scatter_tensor in older PyTorch',
  gather: 'gather(..., async_op=True)',
  scatter: 'scatter(..., async_op=True)',
};

const collectiveOf = ({ name, op }: GpuWork): CollectiveKind | null =>
  collectiveKindOf(op?.name ?? '') ?? collectiveKindOf(name);

const ASSUMES =
  "A collective's time includes waiting for the slowest rank, which overlap cannot cure: compare the ranks first. " +
  'The saving assumes that half of the exposed time can be hidden.';
const recipe = (code: string[], note: string): Recipe => ({ code, catch: `${note} ${ASSUMES}`.trim() });
const GATHERED = 'Gathered parameters stay longer, which takes memory.';

const DDP = recipe(
  ['model = DistributedDataParallel(..., bucket_cap_mb=10)  # or half of yours; the default, 25, leaves a longer tail'],
  '',
);
const FSDP1 = recipe(
  ['model = FSDP(..., forward_prefetch=True, backward_prefetch=BackwardPrefetch.BACKWARD_PRE)'],
  `Each block must be wrapped on its own, and run in the same order every step. ${GATHERED}`,
);
const FSDP2 = recipe(
  [
    'for layer in layers: fully_shard(layer, ..., reshard_after_forward=False)  # no second gather in backward',
    'for i, layer in enumerate(layers): layer.set_modules_to_forward_prefetch(list(layers[i + 1 : i + 3]))',
  ],
  'The first line keeps every gathered parameter until its backward pass, so drop it if memory is short.',
);

const exposedShare = ({ steps, collectives }: Report): number =>
  (steps.mean?.communicationUs ?? 0) / sumBy(collectives, ({ perStepUs }) => perStepUs ?? 0);

export const overlapCommunication: Fix<Facts> = {
  id: 'overlap-communication',
  detect({ work, trace }) {
    const touched = work.filter(({ row }) => trace.isCommunication(row));
    if (touched.length === 0) return null;
    const compute = work.filter(({ group }) => group && !group.isCommunication);
    const exposed = exposedTimes(touched, compute);
    const exposedUs = sum(exposed);
    // Nothing can hide more than the compute that is not hiding something already.
    const hiddenUs =
      HIDEABLE_SHARE * Math.min(exposedUs, Math.max(0, gpuUsOf(compute) - (gpuUsOf(touched) - exposedUs)));
    if (!(hiddenUs > 0)) return null;
    return { touched, exposed, hiddenUs, worst: touched[maxBy(touched.keys(), (index) => exposed[index]!)!]! };
  },
  change({ touched, exposed, hiddenUs }) {
    const change = new Change();
    const hiddenShare = hiddenUs / sum(exposed);
    for (const [index, item] of touched.entries())
      change.retime([item], item.durationUs - exposed[index]! * hiddenShare);
    return change;
  },
  spreads: () => ({ newTimeSpread: 0, savingSpread: 0.8 }),
  word: ({ touched, exposed, worst }) => ({
    title: 'Overlap communication with compute',
    evidence:
      `Collectives take ${perStep(touched)}, and ${percent(sum(exposed) / gpuUsOf(touched))} of that ` +
      `(${duration(sumBy(touched.keys(), (index) => touched[index]!.weight * exposed[index]!))}) has no compute beside it. The worst is ${worst.op?.name ?? worst.traits.shortName}.`,
  }),
  recipes({ worst }, context) {
    const { parallelism } = context.trace.setup;
    const collective = collectiveOf(worst);
    // A wrapper's settings reach only the collectives that it makes itself.
    if (parallelism === 'ddp' && collective === 'all-reduce' && (!worst.op || isBackward(worst.op)))
      return {
        pytorch: DDP,
        transformers: recipe(['args = TrainingArguments(..., ddp_bucket_cap_mb=10)'], ''),
        lightning: recipe(['trainer = Trainer(..., strategy=DDPStrategy(bucket_cap_mb=10))'], ''),
      };
    if (parallelism === 'fsdp1' && (collective === 'all-gather' || collective === 'reduce-scatter'))
      return {
        pytorch: FSDP1,
        transformers: recipe(['fsdp_config.update(forward_prefetch=True, backward_prefetch="backward_pre")'], GATHERED),
        lightning: recipe(['trainer = Trainer(..., strategy=FSDPStrategy(..., forward_prefetch=True))'], GATHERED),
      };
    if (parallelism === 'fsdp2' && (collective === 'all-gather' || collective === 'reduce-scatter'))
      return { pytorch: FSDP2, transformers: recipe(['fsdp_config.update(reshard_after_forward=False)'], GATHERED) };
    return {
      pytorch: recipe(
        [
          collective
            ? `work = dist.${CALLS[collective]}`
            : '# start the collective with async_op=True, or as isend and irecv',
          'work.wait()  # after other compute, and before anything reads or writes its tensors',
        ],
        'It needs compute that does not depend on the result.',
      ),
    };
  },
  // Overlap hides a collective without shortening it.
  wasMade: (before, after) => exposedShare(after) < (1 - HIDEABLE_SHARE / 4) * exposedShare(before),
};
