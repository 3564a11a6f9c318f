// Attention written as separate ops sends its whole score matrix through memory several times.

import { maxBy } from '../../../core/collections.ts';
import { byteSize } from '../../../core/format.ts';
import { predictAttentionUs } from '../../../model/attention-time.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { ELEMENT_BYTES, isHalf } from '../../../model/ops/tensor.ts';
import { Change } from '../../replay/change.ts';
import { gpuUsOf, hostSpanOf, workOf } from '../../replay/workload.ts';
import { type Fix, type Found, isAmd, perStep, type Recipe } from '../fix.ts';
import { type AttentionChain, attentionChains } from '../patterns/attention-chains.ts';
import { orInTransformers, withoutAttentionPlanning } from '../patterns/step-style.ts';

interface Facts extends Found {
  readonly chains: readonly AttentionChain[];
  /** The costliest, for which the lines are written. */
  readonly main: AttentionChain;
}

/** A mask is passed on as it is, since a trace does not show what is in it. Null where there is none. */
function maskArgument({ edits }: AttentionChain): { argument: string; meaning: string } | null {
  const bias = edits.indexOf('add') < edits.indexOf('scale') ? '(bias * scale).to(q.dtype)' : 'bias.to(q.dtype)';
  const hidden = edits.includes('fill') ? 'mask' : edits.includes('select') ? '~keep' : null;
  const meaning = [
    ...(edits.includes('add') ? ['bias is all that you add to the scores'] : []),
    ...(hidden ? [hidden === 'mask' ? 'mask is what you give masked_fill' : 'keep is True where a score stays'] : []),
  ].join('; ');
  if (edits.includes('add'))
    return { argument: hidden ? `torch.where(${hidden}, -torch.inf, ${bias})` : bias, meaning };
  return hidden ? { argument: hidden === 'mask' ? '~mask' : 'keep', meaning } : null;
}

function fusedLines(chain: AttentionChain): string[] {
  const { edits, dropout, call } = chain;
  const mask = maskArgument(chain);
  const scaled = edits.includes('scale');
  const settings = [
    ...(mask ? ['attn_mask=attn_mask'] : []),
    ...(call.dropout ? [`dropout_p=${dropout ?? 'p'} * self.training`] : []),
    `scale=${scaled ? 'scale' : '1.0'}`,
  ];
  return [
    scaled ? '# scale is the factor on your scores' : '# q and k as they enter the product, already scaled',
    ...(mask ? [`attn_mask = ${mask.argument}  # ${mask.meaning}`] : []),
    `out = F.scaled_dot_product_attention(q, k, v, ${settings.join(', ')})`,
  ];
}

export const fuseAttention: Fix<Facts> = {
  id: 'fuse-attention',
  detect(context) {
    // The fused op can scale, mask and drop scores, and nothing else.
    const chains = attentionChains(context).filter(({ edits, fellBack }) => fellBack || !edits.includes('other'));
    const main = maxBy(chains, ({ forward }) => gpuUsOf(workOf(forward)));
    const touched = workOf(chains.flatMap(({ forward, backward }) => [...forward, ...backward]));
    return main ? { chains, main, touched } : null;
  },
  change({ chains }, { gpu }) {
    if (!gpu) return null;
    const change = new Change();
    for (const chain of chains) {
      const { call, forward, backward } = chain;
      const slowdown = maskArgument(chain) ? CALIBRATION.maskedSlowdown.value : 1;
      for (const ops of [forward, backward].filter((some) => some.length > 0))
        change
          .fuse(workOf(ops), slowdown * predictAttentionUs(gpu, call, ops === backward))
          .cutHost(hostSpanOf(ops), 2 * CALIBRATION.fusedCallHostUs.value);
    }
    return change;
  },
  // A mask that turns out to be causal need not be read, and halves the work.
  spreads: ({ main }) => ({ newTimeSpread: maskArgument(main) ? 0.5 : 0.25, savingSpread: 0.05 }),
  action: ({ main }) => (main.fellBack ? null : { kind: 'fuse-attention' }),
  word({ main, touched }) {
    const { heads, queries, keys, type } = main.call;
    return {
      title: main.fellBack ? 'Get scaled_dot_product_attention off its unfused fallback' : 'Use fused attention',
      evidence:
        `Attention runs as ${main.forward.length} ops, most of which read or write ${heads} score matrices of ${queries}×${keys} ` +
        `(${byteSize(heads * queries * keys * ELEMENT_BYTES[type])}): ${perStep(touched)}. A fused kernel never stores them.`,
    };
  },
  recipes({ main }, context) {
    if (main.fellBack && main.hasStridedMask)
      return {
        pytorch: {
          code: ['attn_mask = attn_mask.contiguous()  # the mask or position bias that you pass in'],
          catch:
            'The fused kernels refuse a mask whose last axis is strided, as this one is. The copy is made on each call, and rounding differs.',
        },
      };
    if (main.fellBack)
      return {
        pytorch: {
          code: [
            `with sdpa_kernel([SDPBackend.${isAmd(context) ? 'FLASH' : 'CUDNN'}_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]): out = model(batch)`,
          ],
          catch: 'If no fused kernel fits, the line fails and says why, such as a type or a head size. Mend that.',
        },
      };
    const isMasked = maskArgument(main) !== null;
    const recipe: Recipe = {
      code: orInTransformers(context, fusedLines(main), 'model.set_attn_implementation("sdpa")'),
      catch:
        `The attention weights are no longer available, and rounding differs${main.call.dropout ? ', as do the numbers that dropout draws' : ''}.` +
        (isMasked ? ' A query with every key hidden gives zeros.' : '') +
        (isMasked && main.call.queries === main.call.keys
          ? ' Only if the mask hides later keys and nothing else, is_causal=True in its place is faster still.'
          : ''),
    };
    return { pytorch: isHalf(main.call.type) ? withoutAttentionPlanning(recipe, context) : recipe };
  },
};
