// Changes that have an op run by another kernel.
import { actionLead, type Change, needsGpu, UNPRICED } from './change.ts';
import { COMPILERS } from './compiling.ts';

export const KERNELS_FOLDER = 'speedups_kernels';
const LEAST_SHARE = 0.03;

export const fuseOptimizer: Change = {
  kind: 'fuse-optimizer',
  title: () => 'fused optimiser',
  python: { module: 'fuse_optimizer', make: () => 'FuseOptimizer()' },
  byHand: () => ["fused=True  # in the optimiser's constructor"],
  // It is a small part of most steps, and a larger one once the rest is faster.
  lead: (evidence) =>
    evidence.facts.hasPlainOptimizer && evidence.card ? (actionLead(evidence, 'fuse-optimizer') ?? UNPRICED) : null,
  isOutsideModels: true,
};

export const channelsLast: Change = {
  kind: 'channels-last',
  title: () => 'channels-last',
  python: { module: 'channels_last', make: () => 'ChannelsLast()' },
  byHand: () => ['images = images.to(memory_format=torch.channels_last)'],
  lead: (evidence) => actionLead(evidence, 'channels-last', LEAST_SHARE),
};

export const noCudnnAttention: Change = {
  kind: 'no-cudnn-attention',
  title: () => 'attention that plans nothing',
  python: { module: 'no_cudnn_attention', make: () => 'NoCudnnAttention()' },
  byHand: () => ['torch.backends.cuda.enable_cudnn_sdp(False)  # It plans each new length afresh.'],
  lead(evidence) {
    // Either change can lead attention to cuDNN.
    const mayReachCudnn =
      evidence.facts.shapesVary && ['autocast', 'fuse-attention'].some((kind) => actionLead(evidence, kind));
    return actionLead(evidence, 'no-cudnn-attention') ?? (mayReachCudnn ? UNPRICED : null);
  },
  // Each token has a new length only until all lengths have been met, which takes a few answers.
  fades: ({ facts, trains }) => facts.generates && !trains,
  obstacle: needsGpu,
};

export const emitKernels: Change = {
  kind: 'emit-kernels',
  title: () => "warpsight's kernels",
  python: { module: 'emit_kernels', make: () => 'EmitKernels()' },
  byHand: () => [`import ${KERNELS_FOLDER}; ${KERNELS_FOLDER}.patch(model)`],
  // The compiler pads the products that they would speed up, and goes first.
  lead(evidence) {
    const lead = actionLead(evidence, 'emit-kernels', LEAST_SHARE);
    return lead && { ...lead, preference: -2 };
  },
  obstacle: needsGpu,
  prepare: (workshop) => workshop.emitKernels(KERNELS_FOLDER),
  excludes: COMPILERS,
};
