// What the layout of images costs, which several changes remove.

import type { Gpu } from '../../../hardware/gpu.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import type { OpCost } from '../../../model/ops/op.ts';
import { arithmeticUs, streamingUs } from '../../../model/roofline.ts';
import { type GpuWork, isBackward, isWithin, type OpRun, type Workload } from '../../replay/workload.ts';

function hasChannelsFirstInput({ call }: OpRun): boolean | null {
  const input = call.inputs[0]?.tensor;
  if (input && input.dims.length < 4) return false;
  return input?.strides ? input.strides.at(-1) === 1 && input.strides[1] !== 1 : null;
}

const needsChannelsFirst = (op: OpRun): boolean =>
  op.tags.has('needsChannelsFirst') || isWithin(op, 'needsChannelsFirst');

/** A batch norm over NCHW images, by its strides or else by its kernels' names. */
export const isChannelsFirstNorm = (op: OpRun): boolean =>
  op.tags.has('batchNorm') &&
  !needsChannelsFirst(op) &&
  (hasChannelsFirstInput(op) ?? !op.work.some(({ traits }) => traits.isChannelsLast));

/** The place of `transposed` among the arguments of `convolution_backward`. */
const TRANSPOSED_AT = 7;

/** A convolution's weight: outputs, inputs for each group, and the window. */
const weightDimsOf = ({ tags, call, cost }: OpRun): readonly number[] | undefined =>
  cost?.kind === 'convolution' &&
  !tags.has('transposesConvolution') &&
  !(tags.has('convolutionBackward') && call.inputs[TRANSPOSED_AT]?.value === 'True')
    ? call.inputs[tags.has('convolutionBackward') ? 2 : 1]?.tensor?.dims
    : undefined;

const inputChannelsOf = ({ tags, call }: OpRun): number =>
  call.inputs[tags.has('convolutionBackward') ? 1 : 0]?.tensor?.dims[1] ?? 0;

/** With several groups of several channels each. cuDNN rearranges those in either layout. */
export function isGroupedConvolution(op: OpRun): boolean {
  const perGroup = weightDimsOf(op)?.[1] ?? 0;
  return perGroup > 1 && perGroup < inputChannelsOf(op);
}

export const isDepthwiseConvolution = (op: OpRun): boolean => weightDimsOf(op)?.[1] === 1 && inputChannelsOf(op) > 1;

/** PyTorch's own depthwise kernels, which it uses for NCHW images only. */
export const runsPlainDepthwise = (op: OpRun): boolean =>
  op.work.some(({ traits }) => traits.isDepthwise && traits.tensorCores === false) && !convolvesSequence(op);

/** A sequence is convolved as an image one row high, but has no channels-last layout of its own. */
const convolvesSequence = (op: OpRun): boolean => isWithin(op, 'convolvesSequence') || weightDimsOf(op)?.length === 3;

/** Without shapes, only the forward pass shows that. */
function onlyConvolvesSequences(ops: readonly OpRun[]): boolean {
  const forward = ops.filter((op) => !isBackward(op) && op.work.some(({ traits }) => traits.kind === 'convolution'));
  return forward.length > 0 && forward.every(convolvesSequence);
}

/** The conversions around convolutions that channels-last images would not need. */
export const avoidableConversions = ({ work, ops }: Workload): GpuWork[] =>
  onlyConvolvesSequences(ops)
    ? []
    : work.filter(
        ({ traits, op }) =>
          traits.changesLayout &&
          (!op || (hasChannelsFirstInput(op) !== false && !isGroupedConvolution(op) && !convolvesSequence(op))),
      );

/** The forward ops that have no NHWC kernel. */
export const channelsFirstOps = ({ ops }: Workload): OpRun[] =>
  ops.filter((op) => !isBackward(op) && needsChannelsFirst(op) && hasChannelsFirstInput(op) !== false);

/** Inductor's rules for training: it leaves the layout alone if a convolution is grouped or narrows, or all are small. */
export function compilerChangesLayout(workload: Workload): boolean {
  const weights = workload.ops.flatMap((op) => [weightDimsOf(op) ?? []].filter((dims) => dims.length > 2));
  const narrows = ([outputs, inputs, window]: readonly number[]): boolean => 2 * outputs! <= inputs! && window! > 1;
  const isSmall = ([outputs, inputs]: readonly number[]): boolean => Math.max(outputs!, inputs!) <= 64;
  if (workload.ops.some(isGroupedConvolution) || channelsFirstOps(workload).length > 0) return false;
  return !workload.ops.some(isBackward) || weights.length === 0 || !(weights.some(narrows) || weights.every(isSmall));
}

const DEPTHWISE = {
  forward: { slowdown: CALIBRATION.depthwiseForwardSlowdown, efficiency: CALIBRATION.depthwiseForwardEfficiency },
  backward: { slowdown: CALIBRATION.depthwiseBackwardSlowdown, efficiency: CALIBRATION.depthwiseBackwardEfficiency },
};

/** `byteScale` is a half where the op moves from fp32 to 16 bits. */
export function channelsLastDepthwiseUs(gpu: Gpu, { tags }: OpRun, cost: OpCost, byteScale = 1): number {
  const { slowdown, efficiency } = DEPTHWISE[tags.has('isBackwardOp') ? 'backward' : 'forward'];
  const memoryUs = streamingUs(gpu, slowdown.value * byteScale * cost.bytes);
  return (
    CALIBRATION.smallKernelsUs.value + Math.max(memoryUs, arithmeticUs(gpu, cost.flops, 'fp32') / efficiency.value)
  );
}
