// A collective that runs with no compute beside it adds its whole time to the step.

import { groupBy, maxBy } from '../../../core/collections.ts';
import { duration, percent } from '../../../core/format.ts';
import { median, smallest, sum, sumBy } from '../../../core/numbers.ts';
import { NONE } from '../../../profile/table.ts';
import { type CollectiveKind, collectiveKindOf, isPointToPoint } from '../../../recognize/collectives.ts';
import type { CollectiveLabel, Report } from '../../../result/report.ts';
import { Change } from '../../replay/change.ts';
import { Stretches } from '../../replay/stretches.ts';
import { countPerStep, type GpuWork, gpuUsOf, isBackward } from '../../replay/workload.ts';
import { type Audience, type Fix, type FixContext, type Found, perStep, type Recipe } from '../fix.ts';

// Not measured: the first and last collective of a pass have nothing to hide behind, so half is assumed.
export const HIDEABLE_SHARE = 0.5;
export const OVERLAP_SPREAD = 0.8;
/** Below this size a collective takes its latency, whatever it moves. */
const SMALL_BUCKET_BYTES = 4 * 2 ** 20;
const MANY_BUCKETS = 20;
/** Gigabit Ethernet. A call that takes longer than it would there is waiting. */
const SLOWEST_LINK = { latencyUs: 200, bytesPerUs: 100 };

/** A send or a receive mostly waits for a neighbour's work, so only the time of the fastest of its size can be hidden. */
function exposedTimes(touched: readonly GpuWork[], compute: readonly GpuWork[], labelOf: Facts['labelOf']): number[] {
  const computing = new Stretches(compute);
  const sends = groupBy(
    touched.filter((item) => isPointToPoint(labelOf(item)?.name ?? '')),
    (item) => labelOf(item)!.bytes,
  );
  const mostUs = new Map<GpuWork, number>();
  for (const alike of sends.values()) {
    const fastestUs = smallest(alike.map(({ durationUs }) => durationUs));
    for (const item of alike) mostUs.set(item, fastestUs);
  }
  const slowestUs = (item: GpuWork): number =>
    SLOWEST_LINK.latencyUs + (labelOf(item)?.bytes ?? Infinity) / SLOWEST_LINK.bytesPerUs;
  return touched.map((item) => Math.min(computing.uncoveredUs(item), mostUs.get(item) ?? slowestUs(item)));
}

/** Whether the program already goes on without the results of such calls: by their flag, or as later kernels show. */
function areAsynchronous(alike: readonly GpuWork[], { trace, work }: FixContext): boolean {
  const { hostEvents, opInputs } = trace.profile;
  const isFlagged = ({ op }: GpuWork): boolean =>
    trace
      .ancestry(op?.row ?? NONE)
      .some(
        (row) =>
          trace.hasTag(row, 'startsCollective') &&
          opInputs[hostEvents.inputs[row]!]?.some(({ value }) => value === 'True'),
      );
  const runsBesideNext = (item: GpuWork): boolean => {
    let next = item.index + 1;
    while (work[next] && (work[next]!.kind !== 'kernel' || trace.isCommunication(work[next]!.row))) next++;
    return (work[next]?.startUs ?? Infinity) < item.endUs - 1;
  };
  return alike.some((item) => isFlagged(item) || runsBesideNext(item));
}

interface Facts extends Found {
  /** For each collective, its time with no compute beside it. */
  readonly exposed: readonly number[];
  readonly hiddenUs: number;
  /** The calls of the kind that is exposed most. */
  readonly worst: readonly GpuWork[];
  labelOf(item: GpuWork): CollectiveLabel | undefined;
}

const CALLS: Readonly<Record<CollectiveKind, string>> = {
  'all-reduce': 'all_reduce(..., async_op=True)',
  'all-to-all': 'all_to_all_single(..., async_op=True)',
  'all-gather': 'all_gather_single(..., async_op=True)  # all_gather_into_tensor in older PyTorch',
  'reduce-scatter': 'reduce_scatter_single(..., async_op=True)  # reduce_scatter_tensor in older PyTorch',
  gather: 'gather(..., async_op=True)',
  scatter: 'scatter(..., async_op=True)',
};

const ASSUMES = 'The saving assumes that half of the exposed time can be hidden.';
const recipe = (code: string[], note: string): Recipe => ({ code, catch: `${note} ${ASSUMES}`.trim() });
const GATHERED = 'Gathered parameters stay longer, which takes memory.';

function bucketRecipes(megabytes: number, comment: string): Partial<Record<Audience, Recipe>> {
  return {
    pytorch: recipe([`model = DistributedDataParallel(..., bucket_cap_mb=${megabytes})  # ${comment}`], ''),
    transformers: recipe([`args = TrainingArguments(..., ddp_bucket_cap_mb=${megabytes})`], ''),
    lightning: recipe([`trainer = Trainer(..., strategy=DDPStrategy(bucket_cap_mb=${megabytes}))`], ''),
  };
}

const WAIT_LATER = recipe(
  ['work.wait()  # as late as possible: after other compute, and just before its tensors are used'],
  'These calls are already asynchronous, so only compute that is moved between a call and its wait helps.',
);
const TENSOR_PARALLEL = recipe(
  ['torch._inductor.config._micro_pipeline_tp = True  # asynchronous tensor parallelism'],
  'The next layer needs the result, so each product must be split to hide it. That needs torch.compile, sequence parallelism and NVLink.',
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
  detect({ work, trace, communication }) {
    const touched = communication.length > 0 ? work.filter(({ row }) => trace.isCommunication(row)) : [];
    if (touched.length === 0) return null;
    const labels = new Map(communication.flatMap(({ rows, label }) => rows.map((row) => [row, label])));
    const labelOf = ({ row }: GpuWork): CollectiveLabel | undefined => labels.get(row);
    const compute = work.filter(({ group }) => group && !group.isCommunication);
    const exposed = exposedTimes(touched, compute, labelOf);
    const exposedUs = sum(exposed);
    const computing = new Stretches(compute);
    // Nothing can hide more than the compute that is not hiding something already.
    const freeUs = gpuUsOf(compute) - sumBy(touched, (item) => computing.coveredUs(item));
    const hiddenUs = HIDEABLE_SHARE * Math.min(exposedUs, Math.max(0, freeUs));
    if (!(hiddenUs > 0)) return null;
    const kinds = groupBy(
      touched.keys(),
      (index) => `${labelOf(touched[index]!)?.name} ${labelOf(touched[index]!)?.part}`,
    );
    const worst = maxBy(kinds.values(), (indexes) => sumBy(indexes, (index) => exposed[index]!))!;
    return { touched, exposed, hiddenUs, labelOf, worst: worst.map((index) => touched[index]!) };
  },
  change({ touched, exposed, hiddenUs }) {
    const change = new Change();
    const hiddenShare = hiddenUs / sum(exposed);
    for (const [index, item] of touched.entries())
      change.retime([item], item.durationUs - exposed[index]! * hiddenShare);
    return change;
  },
  spreads: () => ({ newTimeSpread: 0, savingSpread: OVERLAP_SPREAD }),
  word: ({ touched, exposed, worst: [worst] }) => ({
    title: 'Overlap communication with compute',
    evidence:
      `Collectives take ${perStep(touched)}, and ${percent(sum(exposed) / gpuUsOf(touched))} of that ` +
      `(${duration(sumBy(touched.keys(), (index) => touched[index]!.weight * exposed[index]!))}) may be transfer with no compute beside it. The worst is ${worst!.op?.name ?? worst!.traits.shortName}. ` +
      "A collective's time includes waiting for the slowest rank, which overlap cannot cure: analyse the ranks together.",
  }),
  recipes({ worst, labelOf }, context) {
    const { parallelism } = context.trace.setup;
    const [first, label] = [worst[0]!, labelOf(worst[0]!)];
    const collective = collectiveKindOf(label?.name ?? '') ?? collectiveKindOf(first.name);
    if (label?.part === 'tensor') return { pytorch: TENSOR_PARALLEL };
    // A wrapper's settings reach only the collectives that it makes itself.
    if (parallelism === 'ddp' && collective === 'all-reduce' && (!first.op || isBackward(first.op))) {
      const areSmall = median(worst.map((item) => labelOf(item)?.bytes ?? Infinity)) < SMALL_BUCKET_BYTES;
      return areSmall && countPerStep(worst) > MANY_BUCKETS
        ? bucketRecipes(25, 'small buckets each pay the latency')
        : bucketRecipes(10, 'or half of yours; the default, 25, leaves a longer tail');
    }
    if (parallelism === 'fsdp1' && (collective === 'all-gather' || collective === 'reduce-scatter'))
      return {
        pytorch: FSDP1,
        transformers: recipe(['fsdp_config.update(forward_prefetch=True, backward_prefetch="backward_pre")'], GATHERED),
        lightning: recipe(['trainer = Trainer(..., strategy=FSDPStrategy(..., forward_prefetch=True))'], GATHERED),
      };
    if (parallelism === 'fsdp2' && (collective === 'all-gather' || collective === 'reduce-scatter'))
      return { pytorch: FSDP2, transformers: recipe(['fsdp_config.update(reshard_after_forward=False)'], GATHERED) };
    if (areAsynchronous(worst, context)) return { pytorch: WAIT_LATER };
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
