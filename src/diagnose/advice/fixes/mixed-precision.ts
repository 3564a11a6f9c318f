// Under autocast, products, convolutions and attention run in 16 bits, as do the ops that follow them. Casts are the price.

import { maxBy } from '../../../core/collections.ts';
import { percent } from '../../../core/format.ts';
import { sumBy } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { predictAttentionUs } from '../../../model/attention-time.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { predictGemmUs } from '../../../model/gemm/predict.ts';
import { elementCount, type Tensor } from '../../../model/ops/tensor.ts';
import { arithmeticUs, streamingUs } from '../../../model/roofline.ts';
import { isMatrixKind } from '../../../recognize/library.ts';
import { Change } from '../../replay/change.ts';
import { type GpuWork, gpuUsOf, isBackward, isInOptimizer, type OpRun, workOf } from '../../replay/workload.ts';
import { type Fix, type FixContext, type Found, isAmd, perStep, type Recipe, shareOfGpu } from '../fix.ts';
import { attentionChains } from '../patterns/attention-chains.ts';
import {
  channelsLastDepthwiseUs,
  isChannelsFirstNorm,
  isDepthwiseConvolution,
  runsPlainDepthwise,
} from '../patterns/image-layout.ts';
import { unsizedTensorUs } from '../patterns/products.ts';
import { isTraining, withoutAttentionPlanning } from '../patterns/step-style.ts';

type Half = 'bf16' | 'fp16';

const NOTABLE_SHARE = 0.15;
const CAST_BYTES_PER_ELEMENT = 6;

/** Forward, then backward. */
const BATCH_NORM_RATIO = {
  channelsFirst: [CALIBRATION.halfNormForwardRatio, CALIBRATION.halfNormBackwardRatio],
  channelsLast: [CALIBRATION.halfLastNormForwardRatio, CALIBRATION.halfLastNormBackwardRatio],
  fp16: [CALIBRATION.fp16NormRatio, CALIBRATION.fp16NormRatio],
};

const isMatrixOp = ({ work }: OpRun): boolean => work.some(({ traits }) => isMatrixKind(traits.kind));

/** Without shapes only the op's main kernel counts: a helper that reads fp32 scales says nothing of an fp8 product. */
function isFp32({ cost, work }: OpRun): boolean {
  if (cost?.reads[0]) return cost.reads[0].type === 'fp32';
  const matrix = work.filter(({ traits }) => isMatrixKind(traits.kind));
  return maxBy(matrix.length > 0 ? matrix : work, ({ durationUs }) => durationUs)!.traits.elementType === 'fp32';
}

function matrixUs(gpu: Gpu, op: OpRun, half: Half): number {
  const { cost, work, call } = op;
  const layoutUs = gpuUsOf(work.filter(({ traits }) => traits.changesLayout));
  const ownUs = gpuUsOf(work) - layoutUs;
  const keptUs = CALIBRATION.halfLayoutChangeRatio.value * layoutUs;
  if (runsPlainDepthwise(op)) return ownUs;
  // cuDNN has a depthwise kernel for the weight's gradient only in 16 bits. In fp32 it runs a general one.
  if (cost && isDepthwiseConvolution(op)) return Math.min(ownUs, channelsLastDepthwiseUs(gpu, op, cost, 0.5));
  if (!cost)
    return (
      keptUs +
      (call.hints.tensorCores ? CALIBRATION.unsizedTensorCoreRatio.value * ownUs : unsizedTensorUs(gpu, ownUs, half))
    );
  if (cost.gemm) return predictGemmUs(gpu, { ...cost.gemm, dtype: half });
  if (cost.attention) return predictAttentionUs(gpu, { ...cost.attention, type: half, dropout: false }, isBackward(op));
  if (cost.numberType === 'tf32') return keptUs + CALIBRATION.halfConvolutionRatio.value * ownUs;
  const computeUs =
    arithmeticUs(gpu, cost.modelFlops ?? cost.flops, half) / CALIBRATION.halfConvolutionEfficiency.value;
  // From plain fp32 kernels, the tensor cores' layout conversions are new as well.
  return Math.min(
    ownUs,
    Math.max(computeUs, streamingUs(gpu, cost.bytes / 2 / CALIBRATION.halfConvolutionStreaming.value)) +
      streamingUs(gpu, cost.bytes),
  );
}

/** The weight that an op casts on the way in, or whose gradient it casts on the way out. */
function castWeight(op: OpRun): Tensor | undefined {
  const { cost } = op;
  if (cost?.kind === 'convolution') return isBackward(op) ? cost.writes.at(-1) : cost.reads[1];
  if (!cost?.gemm || cost.gemm.batch > 1) return undefined;
  return isBackward(op) ? (cost.gemm.layout[0] === 'T' ? cost.writes[0] : undefined) : cost.reads[1];
}

function autocast(gpu: Gpu, context: FixContext, half: Half): Change {
  const { ops, replay } = context;
  const castHostUs = Math.min(
    CALIBRATION.castHostLaunches.value * replay.hostUsPerLaunch,
    CALIBRATION.castHostMostUs.value,
  );
  // The unfused fallback of PyTorch's attention widens its inputs to fp32 again.
  const widened = new Set(
    attentionChains(context).flatMap(({ fellBack, forward, backward }) => (fellBack ? [...forward, ...backward] : [])),
  );
  const change = new Change();
  // Whether the activation that flows from op to op is in 16 bits at this point.
  let flowsHalf = false;
  let step = 0;
  for (const op of ops.filter((each) => isFp32(each) && !isInOptimizer(each) && !widened.has(each))) {
    flowsHalf &&= op.step === step;
    step = op.step;
    const measuredUs = gpuUsOf(op.work);
    const wantsHalf: boolean = isMatrixOp(op) || (flowsHalf && !op.tags.has('staysFp32'));
    const casts = [wantsHalf !== flowsHalf && op.cost?.reads[0], castWeight(op)].filter(
      (tensor) => typeof tensor === 'object',
    );
    const castUs = sumBy(casts, (tensor) => streamingUs(gpu, CAST_BYTES_PER_ELEMENT * elementCount(tensor)));
    flowsHalf = wantsHalf;

    let newUs = measuredUs;
    if (isMatrixOp(op)) newUs = matrixUs(gpu, op, half);
    else if (op.tags.has('batchNorm'))
      newUs *=
        BATCH_NORM_RATIO[half === 'fp16' ? half : isChannelsFirstNorm(op) ? 'channelsFirst' : 'channelsLast'][
          Number(isBackward(op))
        ]!.value;
    else if (wantsHalf && op.work.every(({ traits }) => traits.kind === 'elementwise'))
      newUs = Math.min(newUs, (newUs + streamingUs(gpu, 0)) / 2);
    if (newUs + castUs !== measuredUs) change.setTime(op.work, newUs + castUs);
    // A cast is one more op for the host, and so is the cast of its gradient, which the backward op here stands for.
    if (casts.length > 0 && !context.trace.profile.hostEvents.inGraph[op.row])
      change.addHost(op.hostSpan, casts.length * castHostUs);
  }
  return change;
}

interface Facts extends Found {
  readonly half: Half;
  /** Whether most of the ops have shapes. */
  readonly sized: boolean;
}

function halfOf(context: FixContext, touched: readonly GpuWork[]): Half {
  const { gpu, computeCapability } = context;
  if (gpu) return gpu.peakTflops.bf16 ? 'bf16' : 'fp16';
  const isOld = computeCapability
    ? computeCapability < 8
    : touched.some(({ traits }) => (traits.capabilities?.most ?? 8) < 8);
  return isOld && !isAmd(context) ? 'fp16' : 'bf16';
}

const SCALER = 'scaler = torch.amp.GradScaler("cuda")  # once';
const SCALED_STEP =
  'scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update()  # for backward() and step()';

export const mixedPrecision: Fix<Facts> = {
  id: 'mixed-precision',
  detect(context) {
    const touched = workOf(context.ops.filter((op) => isMatrixOp(op) && isFp32(op)));
    if (!(shareOfGpu(touched, context) >= NOTABLE_SHARE)) return null;
    const sized = touched.filter(({ op }) => op?.cost).length > touched.length / 2;
    return { touched, sized, half: halfOf(context, touched) };
  },
  change: ({ half }, context) => context.gpu && autocast(context.gpu, context, half),
  spreads: ({ sized }) => ({ newTimeSpread: sized ? 0.06 : 0.25, savingSpread: sized ? 0.06 : 0.2, hostSpread: 0.3 }),
  action: ({ half }) => ({ kind: 'autocast', dtype: half }),
  word: ({ touched, half, sized }, context) => ({
    title: `Run in mixed precision (${half})`,
    evidence:
      `Products, convolutions and attention on fp32 tensors take ${perStep(touched)}, ${percent(shareOfGpu(touched, context))} of the GPU's time.` +
      (context.gpu
        ? ` The saving is net of the casts${sized ? '' : ', and rough, since no shapes were recorded'}.`
        : ''),
  }),
  recipes({ half }, context) {
    const dtype = half === 'bf16' ? 'torch.bfloat16' : 'torch.float16';
    const trains = isTraining(context);
    const recursInFp16 = half === 'bf16' && context.ops.some(({ tags }) => tags.has('cudnnRecurrent'));
    const scales = (half === 'fp16' || recursInFp16) && trains;
    const loses =
      `Activations keep ${half === 'bf16' ? '8 bits of precision' : '11 bits of precision and overflow above 65504'}, ` +
      `so check the ${trains ? 'loss curve. Weights and optimiser stay fp32' : 'outputs, which come in 16 bits'}.` +
      (recursInFp16 ? " cuDNN's recurrent layers run in fp16 under any autocast." : '');
    const attends = context.work.some(({ traits }) => traits.kind === 'attention');
    const finished = (recipe: Recipe): Recipe => (attends ? withoutAttentionPlanning(recipe, context) : recipe);
    const setting = (line: string): Recipe => finished({ code: [line], catch: loses });
    const inLoop = (line: string, scaler = SCALER): Recipe =>
      scales
        ? {
            code: [scaler, line, SCALED_STEP],
            catch: `${loses} Call scaler.unscale_(optimizer) before clipping gradients.`,
          }
        : setting(line);
    const types = `param_dtype=${dtype}, reduce_dtype=torch.float32`;
    return {
      pytorch: inLoop(
        `with torch.autocast("cuda", dtype=${dtype}): ${trains ? 'loss = loss_fn(model(batch), target)  # backward outside' : 'out = model(batch)'}`,
      ),
      transformers: setting(`args = TrainingArguments(..., ${half}=True)`),
      lightning: setting(`trainer = Trainer(..., precision="${half === 'bf16' ? half : 16}-mixed")`),
      fsdp1: inLoop(
        `model = FSDP(..., mixed_precision=MixedPrecision(${types}))`,
        'scaler = ShardedGradScaler()  # once',
      ),
      fsdp2: inLoop(`fully_shard(..., mp_policy=MixedPrecisionPolicy(${types}))  # in every call`),
    };
  },
};
