// Why a kernel stays below the ceilings, where its name, its op's shapes or the kernels beside it show that.
// Each cause needs a fact from the trace. A kernel that has none stays unknown.
import { byteSize, counted, percent } from '../../core/format.ts';
import { product, sumBy } from '../../core/numbers.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { predictAttentionUs } from '../../model/attention-time.ts';
import { tensorsOf } from '../../model/ops/op.ts';
import { ELEMENT_BYTES, elementCount, isHalf, type Tensor } from '../../model/ops/tensor.ts';
import { hasHostTag } from '../../recognize/host.ts';
import { isMatrixKind } from '../../recognize/kernel.ts';
import type { Bottleneck } from '../../result/report.ts';
import type { KernelGroup } from './groups.ts';

export interface Verdict {
  readonly bottleneck: Bottleneck;
  readonly reason: string;
}

type Cause = (group: KernelGroup, gpu: Gpu | null) => Verdict | null;

/** The widest load of a thread, which tensor-core kernels and streaming kernels both rely on. */
const VECTOR_BYTES = 16;
/** Tiles are 64 or more wide, and a product needs several steps of 32 or 64 along K to fill its pipeline. */
const THIN = { side: 32, depth: 128, channels: 16 };
/** A kernel with less of its op's time than this only prepares or finishes. */
const LEAST_PASS = 0.15;
/** A tensor of integers with fewer elements than this holds random seeds, not indices. */
const LEAST_INDICES = 256;
const NEAR_GOOD_ATTENTION = 1.35;

const timeOf = (groups: readonly KernelGroup[]): number => sumBy(groups, ({ plausibleUs }) => plausibleUs);

/** The share of its op's time that is left for the op's own work, without the kernels that convert its data. */
export function workingShare({ opKernels }: KernelGroup): number {
  const working = opKernels.filter(({ traits }) => !traits.changesLayout);
  return timeOf(working) / timeOf(opKernels) || 1;
}

export function layoutConversion(group: KernelGroup): Verdict | null {
  if (!group.traits.changesLayout) return null;
  const share = group.op ? `, and such conversions take ${percent(1 - workingShare(group))} of its op's time` : '';
  return { bottleneck: 'layout-conversion', reason: `it only converts a convolution's data to another layout${share}` };
}

/** A convolution's weight is output channels × input channels of a group × window, and is the last tensor of its op with a window. */
function convolutionWeight({ op }: KernelGroup): Tensor | null {
  if (op?.cost?.kind !== 'convolution') return null;
  const tensors = tensorsOf(op.call).filter(({ dims }) => dims.length > 2);
  return op.cost.writes.length > 0 ? (tensors.at(-1) ?? null) : null;
}

const depthwise: Cause = (group) => {
  const weight = convolutionWeight(group);
  const images = weight ? tensorsOf(group.op!.call).filter((each) => each !== weight && each.dims.length > 2) : [];
  const isByShape = weight?.dims[1] === 1 && images.every(({ dims }) => dims[1]! > 1);
  if (!group.traits.isDepthwise && !isByShape) return null;
  return {
    bottleneck: 'depthwise',
    reason:
      'a depthwise convolution: each channel meets only its own small filter, so there is no matrix product to tile',
  };
};

const unaligned: Cause = ({ traits: { alignment, elementType, tensorCores }, op }) => {
  const type = elementType ?? op?.cost?.reads[0]?.type;
  if (!alignment || !type || !tensorCores || alignment * ELEMENT_BYTES[type] >= VECTOR_BYTES) return null;
  return {
    bottleneck: 'unaligned',
    reason: `its rows are not 16-byte aligned, so it is a kernel that loads ${counted(alignment, 'value')} at a time`,
  };
};

const thinProduct: Cause = (group) => {
  const { op, traits } = group;
  if (!isMatrixKind(traits.kind) || traits.isHelper) return null;
  const thin = (reason: string): Verdict => ({ bottleneck: 'thin-product', reason });
  const weight = convolutionWeight(group);
  const channels = weight && Math.min(weight.dims[0]!, weight.dims[1]!);
  if (channels && channels < THIN.channels)
    return thin(`with ${counted(channels, 'channel')} on one side of each filter, most of every tile is padding`);
  const gemm = op?.cost?.gemm;
  if (!gemm) return null;
  const side = Math.min(gemm.m, gemm.n);
  if (side <= THIN.side) return thin(`its output is only ${side} wide, so little of what a tile loads is used twice`);
  return gemm.k <= THIN.depth
    ? thin(
        `with K = ${gemm.k}, a tile is stored almost as soon as it is begun, and loads and arithmetic barely overlap`,
      )
    : null;
};

const noTensorCores: Cause = ({ traits, op }) =>
  isMatrixKind(traits.kind) &&
  !traits.isHelper &&
  traits.tensorCores === false &&
  isHalf(op?.cost?.reads[0]?.type ?? '')
    ? {
        bottleneck: 'no-tensor-cores',
        reason: 'its inputs have 16 bits, but the library chose a kernel without tensor cores',
      }
    : null;

const fusedAttention: Cause = ({ op, traits }, gpu) => {
  const cost = op?.cost;
  if (!gpu || !op || !cost?.attention || traits.kind !== 'attention' || traits.isHelper) return null;
  const type = cost.reads[0]!.type;
  // Only the backward op writes three gradients.
  const goodUs = predictAttentionUs(gpu, { ...cost.attention, type, dropout: false }, cost.writes.length >= 3);
  if (op.kernelUs / op.calls > NEAR_GOOD_ATTENTION * goodUs) return null;
  return {
    bottleneck: 'compute',
    reason:
      'it is as fast as fused attention is expected to be at this shape, where the softmax keeps products from their peak',
  };
};

/** A compiled kernel is named after the ops near it, so it must also take a tensor of indices. */
const takesIndices = ({ op }: KernelGroup): boolean =>
  Boolean(op && tensorsOf(op.call).some((tensor) => tensor.type === 'int64' && elementCount(tensor) > LEAST_INDICES));

const atomics: Cause = (group) => {
  const { op, traits } = group;
  const isAtomic =
    traits.kind === 'compiled'
      ? traits.access === 'atomic' && takesIndices(group)
      : op && hasHostTag(op.name, 'addsAtomically');
  return isAtomic
    ? {
        bottleneck: 'atomics',
        reason: 'it adds each value to its place with an atomic, and those to one address queue up',
      }
    : null;
};

const indexed: Cause = (group) => {
  const { op, traits } = group;
  const isIndexed = traits.kind === 'compiled' ? traits.access && takesIndices(group) : op?.cost?.kind === 'indexing';
  if (!isIndexed || !op?.cost) return null;
  return {
    bottleneck: 'indexed-access',
    reason:
      'it follows indices to scattered rows, and fetches a row each time it is named, which the floor counts once',
  };
};

/** It takes its seeds as a short tensor of integers. */
const randomNumbers: Cause = ({ op, traits }) =>
  traits.drawsRandomNumbers &&
  op &&
  tensorsOf(op.call).some(
    (tensor) => tensor.type === 'int64' && tensor.dims.length === 1 && tensor.dims[0]! <= LEAST_INDICES,
  )
    ? {
        bottleneck: 'random-numbers',
        reason:
          'it draws a random number for each value, at dozens of integer instructions each, which the floor leaves out',
      }
    : null;

const severalPasses: Cause = ({ op, opKernels, traits }) => {
  if (!op?.cost || isMatrixKind(op.cost.kind)) return null;
  const passes = opKernels.filter(({ plausibleUs }) => plausibleUs >= LEAST_PASS * timeOf(opKernels)).length;
  const how =
    passes > 1
      ? `its op runs ${passes} kernels over the data`
      : traits.access === 'rereads' && 'it reads its input again for each stage';
  return how ? { bottleneck: 'several-passes', reason: `${how}, where the floor counts one pass` } : null;
};

function strideWords(tensors: readonly Tensor[]): string {
  const innerStride = ({ dims, strides }: Tensor): number => strides?.[dims.findLastIndex((size) => size > 1)] ?? 1;
  if (new Set(tensors.map((tensor) => innerStride(tensor) > 1)).size > 1)
    return 'its tensors are laid out in different orders, so neighbouring threads touch distant addresses';
  return 'its tensors are sliced, permuted or broadcast, so it works out an address for each value and loads them singly';
}

const narrowAccess: Cause = ({ op, traits }) => {
  if (!op?.cost) return null;
  if (traits.access === 'strided') return { bottleneck: 'strided', reason: strideWords(tensorsOf(op.call)) };
  return traits.access === 'singly'
    ? { bottleneck: 'unvectorized', reason: 'its tensors differ in type or alignment, so it loads one value at a time' }
    : null;
};

const shortRows: Cause = ({ op, config, traits }) => {
  if (!op?.cost || !config?.grid || !config.block || (traits.kind !== 'norm' && traits.kind !== 'softmax')) return null;
  const [blockBytes, threads] = [op.cost.bytes / product(config.grid), product(config.block)];
  if (blockBytes / threads >= VECTOR_BYTES) return null;
  return {
    bottleneck: 'short-rows',
    reason: `a block of ${threads} threads has only ${byteSize(blockBytes)} to move, so starting and reducing outweigh that`,
  };
};

/** The first that applies is taken. */
const CAUSES = [
  depthwise,
  unaligned,
  thinProduct,
  noTensorCores,
  fusedAttention,
  atomics,
  indexed,
  randomNumbers,
  severalPasses,
  narrowAccess,
  shortRows,
];

export const namedCause: Cause = (group, gpu) =>
  CAUSES.reduce<Verdict | null>((found, cause) => found ?? cause(group, gpu), null);
