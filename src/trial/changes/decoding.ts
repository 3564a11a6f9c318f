import { actionLead, type Change, needsGpu, UNPRICED } from './change.ts';
import { COMPILERS } from './compiling.ts';

const AROUND_CALLS = [...COMPILERS, 'cuda-graph', 'graph-step'];

export const decodeLoop: Change = {
  kind: 'decode-loop',
  title: () => "generate's loop on the GPU",
  python: { module: 'decode_loop', make: () => 'DecodeLoop()' },
  byHand: () => ['model.generation_config.cache_implementation = "static"  # The nearest by hand; it wins less.'],
  // A script that also trains gets no finding for its generating.
  lead(evidence) {
    const lead = evidence.facts.generates && (actionLead(evidence, 'decode-loop') ?? UNPRICED);
    return lead ? { ...lead, preference: 2 } : null;
  },
  obstacle: (subject) =>
    needsGpu(subject) ?? (subject.facts.generates ? null : "the script does not call Transformers' generate"),
  // It avoids cuDNN's planning itself, and its graphs are faster with cuDNN's kernels.
  excludes: ['no-cudnn-attention'],
  settles: ({ trains }) => (trains ? [] : ['cuda-graph', 'fuse-elementwise', 'remove-sync', 'quantize-weights']),
  leavesIdle: ({ trains, facts }) => (trains || facts.models.length > 1 ? [] : AROUND_CALLS),
  hidesOps: true,
  isOutsideModels: true,
};
