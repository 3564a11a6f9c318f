// A generation loop without a cache runs its whole prefix through the model again for each new token.

import { maxBy, unique } from '../../../core/collections.ts';
import { largest, sumBy } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { predictGemmUs } from '../../../model/gemm/predict.ts';
import { storedBytes } from '../../../model/ops/tensor.ts';
import { streamingUs } from '../../../model/roofline.ts';
import { tensorsOf } from '../../memory/op-tensors.ts';
import { Change } from '../../replay/change.ts';
import { gpuUsOf, type OpRun, spanOf, workOf } from '../../replay/workload.ts';
import { lastIndexAtOrBefore } from '../../steps/launch-time.ts';
import { type Fix, type FixContext, type Found, perStep } from '../fix.ts';
import { isTraining, orInTransformers } from '../patterns/step-style.ts';

/** One call of an embedding, by the length of the sequences that it was given. */
interface Lookup {
  readonly startUs: number;
  readonly length: number;
}

interface Facts extends Found {
  /** The ops that work on the whole prefix, each with its length. */
  readonly prefixOps: ReadonlyMap<OpRun, number>;
  readonly lengths: readonly number[];
}

/** Of the changes in length, this share must be one more token. The others are new prompts. */
const GROWING_SHARE = 0.7;
const FEWEST_GROWTHS = 2;
const FEWEST_PREFIX_TOKENS = 4;

function lookupsOf({ trace }: FixContext): Lookup[] {
  return trace
    .hostRowsTagged('embeds')
    .flatMap((row) => {
      const dims = tensorsOf(trace, row)[1]?.dims;
      return dims ? { startUs: spanOf(trace, row).startUs, dims } : [];
    })
    .flatMap((lookup, index, all) => {
      // A position table is looked up right after the tokens, with one row for the whole batch.
      const before = all[index - 1]?.dims;
      const isPositions = before !== undefined && lookup.dims.length < before.length;
      return isPositions ? [] : { startUs: lookup.startUs, length: lookup.dims.at(-1)! };
    });
}

function growsByTokens(lookups: readonly Lookup[]): boolean {
  const changes = lookups.slice(1).flatMap(({ length }, index) => length - lookups[index]!.length || []);
  const growths = changes.filter((change) => change === 1).length;
  return growths >= FEWEST_GROWTHS && growths >= GROWING_SHARE * changes.length;
}

const spansPrefix = ({ cost }: OpRun, length: number): boolean =>
  cost?.gemm
    ? cost.gemm.m % length === 0
    : Boolean(cost?.writes.some(({ dims }) => dims.slice(0, -1).some((size) => size % length === 0)));

/** The op's time for the newest token alone. */
function cachedUs(gpu: Gpu, op: OpRun, length: number): number {
  const { gemm, attention, reads } = op.cost!;
  const measuredUs = gpuUsOf(op.work);
  // Attention still reads every key and value, and appending to the cache copies them.
  if (attention) return streamingUs(gpu, 0) + streamingUs(gpu, 3 * sumBy(reads.slice(1, 3), storedBytes));
  if (gemm) return predictGemmUs(gpu, { ...gemm, m: gemm.m / length });
  return streamingUs(gpu, 0) * op.work.length + measuredUs / length;
}

const OWN_LOOP = [
  'k, v = torch.cat([past_k, k], -2), torch.cat([past_v, v], -2)  # in each layer, given only the newest token; keep both',
  'out = F.scaled_dot_product_attention(q, k, v)  # without is_causal, which would show it the first key alone',
];

export const useKvCache: Fix<Facts> = {
  id: 'use-kv-cache',
  removesWork: true,
  detect(context) {
    const lookups = isTraining(context) ? [] : lookupsOf(context);
    if (!growsByTokens(lookups)) return null;
    const prefixOps = new Map<OpRun, number>();
    for (const op of context.ops) {
      const at = lastIndexAtOrBefore(lookups.length, (index) => lookups[index]!.startUs, op.hostSpan.startUs);
      const length = lookups[at]?.length ?? 1;
      if (length > 1 && spansPrefix(op, length)) prefixOps.set(op, length);
    }
    const lengths = unique(lookups.map(({ length }) => length));
    return prefixOps.size > 0 ? { prefixOps, lengths, touched: workOf([...prefixOps.keys()]) } : null;
  },
  change({ prefixOps }, { gpu }) {
    if (!gpu) return null;
    const change = new Change();
    for (const [op, length] of prefixOps) change.retime(op.work, cachedUs(gpu, op, length));
    return change;
  },
  spreads: () => ({ newTimeSpread: 0.25, savingSpread: 0.05 }),
  word: ({ lengths, touched }) => ({
    title: 'Keep keys and values in a cache while generating',
    evidence:
      `Each pass is one token longer than the one before, from ${lengths[0]} to ${largest(lengths)}, and computes every token again: ${perStep(touched)}. ` +
      'With a cache, a pass computes only the newest.',
  }),
  recipes: (_, context) => ({
    pytorch: {
      code: orInTransformers(context, OWN_LOOP, 'out = model.generate(..., use_cache=True)'),
      catch:
        'It is right only for causal attention, and the new token must get its true position. The cache takes memory, the prompt still needs one whole pass, and rounding differs slightly.',
    },
  }),
  // The same weight is multiplied most often by a few rows, where it was by a whole prefix.
  wasMade({ products: [costliest] }, { products }) {
    const same = products.filter(({ n, k }) => n === costliest?.n && k === costliest.k);
    const commonest = maxBy(same, ({ callsPerStep }) => callsPerStep);
    return commonest ? commonest.m <= costliest!.m / FEWEST_PREFIX_TOKENS : null;
  },
};
