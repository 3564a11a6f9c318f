// Attention that is fused already may still run a slow kernel: one that reads a mask where a flag would do, or one that
// was written for an older card. Or the host may spend far longer planning a kernel than the kernel runs.

import { maxBy } from '../../../core/collections.ts';
import { digits, duration } from '../../../core/format.ts';
import { product, sumBy } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { type AttentionCall, predictAttentionUs } from '../../../model/attention-time.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { type AttentionShape, attentionSettings } from '../../../model/ops/attention.ts';
import { isHalf, type Tensor } from '../../../model/ops/tensor.ts';
import type { Report } from '../../../result/report.ts';
import { Change } from '../../replay/change.ts';
import { gpuUsOf, type OpRun, workOf } from '../../replay/workload.ts';
import { type Cure, type Fix, type FixContext, type Found, firstCureOf, perStep, type Recipe } from '../fix.ts';
import { attentionPlans, type Plan } from '../patterns/attention-plans.ts';
import { shapesVary } from '../patterns/step-style.ts';

interface Choice {
  readonly op: OpRun;
  readonly cause: 'mask' | 'kernel';
  /** The call as it would be made. */
  readonly call: AttentionCall;
}

interface SlowKernels extends Found {
  readonly choices: readonly Choice[];
  readonly main: Choice;
}

interface Planning extends Found {
  readonly plans: readonly Plan[];
}

// What cuDNN's fast kernels take.
const LARGEST_HEAD = 128;
const FEWEST_QUERIES = 128;
/** A smaller gain is within the error of the prediction. */
const WORTHWHILE_RATIO = 1.25;
/** A shorter kernel's time is its latency, which no other back end lowers. */
const SHORTEST_US = 40;

/** The data-centre cards from Hopper on. Those numbered 12 multiply as Ampere does. */
const hasHopperKernels = (computeCapability: number): boolean => computeCapability >= 9 && computeCapability < 11;

/** A causal mask is one square that all heads and samples share. A mask for padding or a learned bias is larger. */
function mayBeCausal(mask: Tensor, { queries, keys }: AttentionShape): boolean {
  const isSquare = queries === keys && mask.dims.at(-1) === keys && mask.dims.at(-2) === queries;
  const distinctSquares = product(mask.dims.slice(0, -2).filter((_, axis) => mask.strides?.[axis] !== 0));
  return isSquare && distinctSquares === 1 && mask.strides?.at(-2) !== 0;
}

function choiceFor(op: OpRun, { computeCapability }: FixContext): Choice | null {
  const shape = op.cost?.attention;
  const type = op.cost?.reads[0]?.type;
  if (!shape || !type || !isHalf(type) || shape.queries < FEWEST_QUERIES) return null;
  if (gpuUsOf(op.work) < SHORTEST_US) return null;
  const { mask, dropout, isPacked } = attentionSettings(op.call);
  const call = { ...shape, type, dropout };
  if (mask)
    return mayBeCausal(mask, shape) ? { op, cause: 'mask', call: { ...call, causal: true, scores: undefined } } : null;
  const hasWindow = (shape.scores ?? Infinity) < (shape.queries * shape.keys) / (shape.causal ? 2 : 1);
  const hasNewerKernel = computeCapability !== null && hasHopperKernels(computeCapability);
  const fits =
    Math.max(shape.keyDim, shape.valueDim) <= LARGEST_HEAD &&
    !isPacked &&
    !hasWindow &&
    (!shape.causal || shape.queries === shape.keys);
  return hasNewerKernel && fits && op.tags.has('ampereAttention') ? { op, cause: 'kernel', call } : null;
}

function chosenUs(gpu: Gpu, { op, call, cause }: Choice, { computeCapability }: FixContext): number {
  const bestUs = predictAttentionUs(gpu, call, op.tags.has('isBackwardOp'));
  if (cause === 'kernel')
    return op.tags.has('flashAttention')
      ? Math.max(bestUs, gpuUsOf(op.work) / CALIBRATION.cudnnOverFlash.value)
      : bestUs;
  // The prediction is for the kernels of Hopper and later. On other cards, count only on skipping half the scores.
  const isModelled = computeCapability !== null && hasHopperKernels(computeCapability);
  return isModelled ? bestUs : Math.max(bestUs, gpuUsOf(op.work) / 2);
}

/** Its time a step, and the shape of the first tensor that its costliest kernel is given. */
function attentionIn({ kernels }: Report): { us: number; queries: string | null } {
  const rows = kernels.filter(({ kind }) => kind === 'attention');
  return { us: sumBy(rows, ({ perStepUs }) => perStepUs ?? 0), queries: rows[0]?.shapes?.split(/[, ]/)[0] ?? null };
}

const plansAttention = ({ findings }: Report): boolean =>
  findings.some(({ action }) => action?.kind === 'no-cudnn-attention');

const CAUSAL: Recipe = {
  code: [
    'allowed = mask if mask.dtype == torch.bool else mask == 0  # these two lines once for each mask',
    'causal = torch.equal(allowed, torch.ones_like(allowed).tril())',
    'out = F.scaled_dot_product_attention(q, k, v, ..., attn_mask=None if causal else mask, is_causal=causal)',
  ],
  catch:
    "A trace shows the mask's shape and not its values. The lines check it, and if it is not causal they change nothing and win nothing; flex_attention can then skip its empty blocks.",
};

const planning: Cure<Planning> = {
  detect(context) {
    const plans = attentionPlans(context);
    const touched = workOf(context.ops.filter(({ tags }) => tags.has('cudnnAttention')));
    return plans.length > 0 ? { plans, touched } : null;
  },
  change({ plans, touched }) {
    const change = new Change();
    for (const plan of plans) change.dropDriverWork(plan);
    for (const item of touched)
      if (item.durationUs > SHORTEST_US) change.setTime([item], CALIBRATION.cudnnOverFlash.value * item.durationUs);
    return change;
  },
  spreads: () => ({ newTimeSpread: 0.25, savingSpread: 0.1 }),
  action: () => ({ kind: 'no-cudnn-attention' }),
  word({ plans, touched }) {
    const plannedUs = sumBy(plans, ({ op, startUs, endUs }) => op.weight * (endUs - startUs));
    return {
      title: "Turn cuDNN's attention off, which plans each new length",
      evidence: `The host spends ${duration(plannedUs)} a step while cuDNN builds attention kernels for lengths that it has not seen. They then run for ${perStep(touched)}. The other back ends take any length at once.`,
    };
  },
  recipes: () => ({
    pytorch: {
      code: ['torch.backends.cuda.enable_cudnn_sdp(False)  # once'],
      catch: 'Rounding differs slightly. cuDNN keeps its plans, so the saving shrinks once lengths come back.',
    },
  }),
};

const slowKernels: Cure<SlowKernels> = {
  detect(context) {
    const { gpu } = context;
    const all = context.ops.flatMap((op) => choiceFor(op, context) ?? []);
    // cuDNN plans each new shape afresh on the host, which costs more than its kernels win.
    const varies = all.length > 0 && shapesVary(context);
    const choices = all
      .filter(({ cause }) => cause === 'mask' || !varies)
      .filter((choice) => !gpu || gpuUsOf(choice.op.work) > WORTHWHILE_RATIO * chosenUs(gpu, choice, context));
    const main = maxBy(choices, ({ op }) => gpuUsOf(op.work));
    if (!main) return null;
    const alike = choices.filter(({ cause }) => cause === main.cause);
    return { main, choices: alike, touched: workOf(alike.map(({ op }) => op)) };
  },
  change({ choices }, context) {
    const { gpu } = context;
    if (!gpu) return null;
    const change = new Change();
    for (const choice of choices) change.retime(choice.op.work, chosenUs(gpu, choice, context));
    return change;
  },
  spreads: ({ main }) => ({ newTimeSpread: main.cause === 'mask' ? 0.15 : 0.25, savingSpread: 0.05 }),
  word({ main, choices, touched }, { gpu }) {
    const { heads, queries, keys, keyDim } = main.call;
    const seen = `Attention over ${heads} heads of ${queries}×${keys}×${keyDim} takes ${perStep(touched)}`;
    if (main.cause === 'mask')
      return {
        title: 'If the attention mask is causal, pass is_causal=True in its place',
        evidence: `${seen}. It is given one square mask for all heads and samples, so it reads the mask and computes every score. Told that it is causal, it skips half.`,
      };
    const tflops = sumBy(choices, ({ op }) => op.cost!.flops) / gpuUsOf(touched) / 1e6;
    return {
      title: "Use cuDNN's attention kernels",
      evidence: `${seen}, at ${digits(tflops)} TFLOP/s in kernels that were written for Ampere. cuDNN's use the newer tensor cores of ${gpu ? `the ${gpu.name}` : 'this card'}.`,
    };
  },
  recipes({ main }) {
    if (main.cause === 'mask') return { pytorch: CAUSAL };
    return {
      pytorch: {
        code: [
          ...(main.op.tags.has('aten')
            ? []
            : ['# call F.scaled_dot_product_attention in place of flash_attn, with heads before the sequence']),
          'backends = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]',
          'with sdpa_kernel(backends, set_priority=True): out = model(batch)  # from torch.nn.attention',
        ],
        catch:
          'Rounding differs slightly. cuDNN builds a kernel for each new shape, which stalls the host if lengths vary.',
      },
    };
  },
};

export const chooseAttention: Fix = {
  id: 'choose-attention',
  removesWork: true,
  ...firstCureOf([planning, slowKernels]),
  wasMade(before, after) {
    if (plansAttention(before)) return !plansAttention(after);
    const [earlier, later] = [attentionIn(before), attentionIn(after)];
    return earlier.queries !== null && earlier.queries === later.queries
      ? earlier.us > WORTHWHILE_RATIO * later.us
      : null;
  },
};
