// Tensor cores convolve NHWC data. Given NCHW, cuDNN converts around each convolution, and norms get slower kernels.

import { duration, listed } from '../../../core/format.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { elementCount, isHalf } from '../../../model/ops/tensor.ts';
import { streamingUs } from '../../../model/roofline.ts';
import { Change } from '../../replay/change.ts';
import { type GpuWork, gpuUsOf, gpuUsPerStep, type OpRun, workOf } from '../../replay/workload.ts';
import { type Fix, type Found, perStep } from '../fix.ts';
import {
  avoidableConversions,
  channelsFirstOps,
  channelsLastDepthwiseUs,
  isChannelsFirstNorm,
  isGroupedConvolution,
  runsPlainDepthwise,
} from '../patterns/image-layout.ts';
import { isTraining } from '../patterns/step-style.ts';

/**
 * Around an op without an NHWC kernel. Forward: its input, and its output for the next convolution. Backward: that
 * output again for the weight's gradient, the activation's gradient over mixed layouts, and its own gradient in and out.
 */
const TRANSPOSES = { inference: 2, training: 6 };

const NORM_SLOWDOWN = {
  forward: { fp32: CALIBRATION.lastNormForwardFp32, half: CALIBRATION.lastNormForwardHalf },
  backward: { fp32: CALIBRATION.lastNormBackwardFp32, half: CALIBRATION.lastNormBackwardHalf },
};

function channelsLastUs(gpu: Gpu, op: OpRun): number {
  const { tags, cost, work } = op;
  if (!cost) return CALIBRATION.unsizedNormShare.value * gpuUsOf(work);
  if (cost.kind !== 'norm') return channelsLastDepthwiseUs(gpu, op, cost);
  const slowdown =
    NORM_SLOWDOWN[tags.has('isBackwardOp') ? 'backward' : 'forward'][isHalf(cost.reads[0]!.type) ? 'half' : 'fp32'];
  return CALIBRATION.smallKernelsUs.value + streamingUs(gpu, slowdown.value * cost.bytes);
}

/** Without shapes, one copy is taken to last as long as the op itself. */
function transposeUs(gpu: Gpu, { call, work }: OpRun): number {
  const input = call.inputs[0]?.tensor;
  if (!input) return gpuUsOf(work);
  return (
    streamingUs(gpu, 0) +
    (CALIBRATION.transposeCyclesPerElement.value * elementCount(input)) / gpu.smCount / gpu.boostMhz
  );
}

interface Facts extends Found {
  readonly conversions: readonly GpuWork[];
  /** The batch norms and depthwise convolutions that get other kernels. */
  readonly faster: readonly OpRun[];
  readonly isVolume: boolean;
}

export const channelsLast: Fix<Facts> = {
  id: 'channels-last',
  vendor: 'nvidia',
  detect(context) {
    const { work, ops, computeCapability } = context;
    const conversions = avoidableConversions(context);
    const depthwise = ops.filter(runsPlainDepthwise);
    // Plain fp32 convolutions are at home in NCHW.
    const onTensorCores = work.some(({ traits }) => traits.kind === 'convolution' && traits.tensorCores);
    if (
      (computeCapability ?? 0) < 7 ||
      (!onTensorCores && depthwise.length === 0) ||
      conversions.length + depthwise.length === 0
    )
      return null;
    const faster = [...ops.filter(isChannelsFirstNorm), ...depthwise];
    const touched = [...conversions, ...workOf(faster)];
    const isVolume = touched.some(({ op }) => op?.call.inputs[0]?.tensor?.dims.length === 5);
    return { conversions, faster, isVolume, touched };
  },
  change({ conversions, faster }, context) {
    const { gpu, ops } = context;
    if (!gpu) return null;
    const change = new Change().remove(conversions);
    for (const op of faster) change.retime(op.work, channelsLastUs(gpu, op));
    for (const op of ops.filter(isGroupedConvolution))
      change.setTime(op.work, CALIBRATION.groupedSlowdown.value * gpuUsOf(op.work));
    const transposes = TRANSPOSES[isTraining(context) ? 'training' : 'inference'];
    for (const op of channelsFirstOps(context))
      change.setTime(op.work, gpuUsOf(op.work) + transposes * transposeUs(gpu, op));
    return change;
  },
  spreads: () => ({ newTimeSpread: 0.15, savingSpread: 0.1, hostSpread: 0.5 }),
  action: ({ isVolume }) => (isVolume ? null : { kind: 'channels-last' }),
  word({ touched, conversions, faster }) {
    const parts = [
      ['only converting around convolutions', conversions],
      ['in batch norms', workOf(faster.filter(({ tags }) => tags.has('batchNorm')))],
      ['in depthwise convolutions', workOf(faster.filter(runsPlainDepthwise))],
    ] as const;
    const seen = parts.flatMap(([what, work]) => (work.length > 0 ? `${duration(gpuUsPerStep(work))} ${what}` : []));
    return {
      title: 'Keep images in channels-last layout',
      evidence: `Kernels that suffer from the NCHW layout take ${perStep(touched)}: ${listed(seen)}.`,
    };
  },
  recipes({ isVolume }, { trace }) {
    const format = `memory_format=torch.channels_last${isVolume ? '_3d' : ''}`;
    const { parallelism } = trace.setup;
    return {
      pytorch: {
        code: [
          `model = model.to(${format})${parallelism ? '  # before it is wrapped' : ''}`,
          `images = images.to(${format})`,
        ],
        catch: 'A .view() of an activation must become .reshape(), and an op without an NHWC kernel converts back.',
      },
    };
  },
};
