import { sumBy } from '../../core/numbers.ts';
import {
  actionLead,
  type Change,
  type Evidence,
  type Lead,
  leadOf,
  needsGpu,
  pythonText,
  type Subject,
  UNPRICED,
} from './change.ts';

/** Compiling takes a minute of each run. */
const LEAST_SHARE = 0.05;
const IDLE_SHARE = 0.2;
const PRODUCTS_SHARE = 0.5;
/** The time to compile a whole model grows with its blocks, and one block's does not. */
const MOST_BLOCKS_COMPILED_WHOLE = 12;
export const COMPILERS = ['compile', 'compile-blocks', 'reduce-overhead'];

const dynamic = ({ facts }: Subject): string[] => (facts.shapesVary ? ['dynamic=True'] : []);
const paddingLead = ({ facts, findings }: Evidence): Lead | null =>
  facts.hasOddVocabulary ? leadOf(findings.find(({ fix }) => fix === 'pad-dimension')) : null;

function compileLead(evidence: Evidence): Lead | null {
  const { facts, busyUs, stepUs } = evidence;
  // The compiler stops at a recurrent layer, and what lies around one is little.
  if (facts.isRecurrent) return null;
  // Where shapes vary no graph may fit, and then compiling is what takes work off the host.
  const waitsForHost = facts.shapesVary && busyUs !== null && busyUs < (1 - IDLE_SHARE) * stepUs;
  // Once the products run in 16 bits, the small ops between them are much of what is left.
  const losesProducts = actionLead(evidence, 'autocast', PRODUCTS_SHARE);
  const isLikely = waitsForHost || losesProducts || paddingLead(evidence);
  return actionLead(evidence, 'compile', LEAST_SHARE) ?? (isLikely ? UNPRICED : null);
}

const compiledAlready = ({ facts }: Subject): string | null =>
  facts.isCompiled ? 'the script compiles already' : null;
const wholeObstacle = (subject: Subject): string | null =>
  compiledAlready(subject) ?? (subject.facts.isSharded ? 'a sharded model is compiled block by block' : null);

export const compile: Change = {
  kind: 'compile',
  title: ({ facts }) => (facts.shapesVary ? 'torch.compile, dynamic' : 'torch.compile'),
  python: { module: 'compile', make: (subject) => `Compile(${dynamic(subject)})` },
  byHand: (subject) => [`model.compile(${dynamic(subject)})`],
  lead: compileLead,
  obstacle: wholeObstacle,
  compiles: true,
};

export const compileBlocks: Change = {
  kind: 'compile-blocks',
  title: () => 'blocks compiled',
  python: {
    module: 'compile_blocks',
    make: (subject) =>
      `CompileBlocks(${[`[${subject.facts.blocks.map(({ name }) => pythonText(name)).join(', ')}]`, ...dynamic(subject)].join(', ')})`,
  },
  byHand: (subject) => [
    `block.compile(${dynamic(subject)})  # for each ${subject.facts.blocks.map(({ name }) => name).join(' and ')}; and the loss`,
  ],
  lead(evidence) {
    const lead = compileLead(evidence);
    const count = sumBy(evidence.facts.blocks, (block) => block.count);
    // One graph for the whole model would also hold back all gradients from the other ranks until its end.
    const isBetter = count > MOST_BLOCKS_COMPILED_WHOLE || evidence.ranks > 1;
    return lead && count > 0 ? { ...lead, preference: isBetter ? 1 : -1 } : null;
  },
  obstacle: (subject) =>
    compiledAlready(subject) ?? (subject.facts.blocks.length ? null : 'the model repeats no block'),
  excludes: ['compile'],
  compiles: true,
};

export const reduceOverhead: Change = {
  kind: 'reduce-overhead',
  title: () => 'torch.compile with its graphs',
  python: { module: 'reduce_overhead', make: () => 'ReduceOverhead()' },
  byHand: () => ['model.compile(mode="reduce-overhead")  # and clone the outputs that you keep'],
  lead(evidence) {
    const lead = evidence.facts.shapesVary ? null : actionLead(evidence, 'cuda-graph', LEAST_SHARE);
    return lead && { ...lead, preference: 3 };
  },
  obstacle: (subject) => wholeObstacle(subject) ?? needsGpu(subject),
  excludes: ['compile', 'compile-blocks', 'cuda-graph', 'graph-step'],
  standsInFor: ['cuda-graph'],
  compiles: true,
  hidesOps: true,
};

export const fuseAttention: Change = {
  kind: 'fuse-attention',
  title: () => 'fused attention',
  python: { module: 'fuse_attention', make: () => 'FuseAttention()' },
  byHand: () => ['F.scaled_dot_product_attention(q, k, v, …)  # in Transformers, attn_implementation="sdpa"'],
  // The finding has no action where the fused op is called already and falls back, which a mask's layout may cause.
  lead: ({ findings }) => leadOf(findings.find(({ fix }) => fix === 'fuse-attention')),
  obstacle: compiledAlready,
  needs: ({ facts }) => (facts.isSharded ? COMPILERS : null),
};

export const padVocabulary: Change = {
  kind: 'pad-vocabulary',
  title: () => 'padded vocabulary',
  python: { module: 'pad_vocabulary', make: () => 'PadVocabulary()' },
  byHand: () => ['F.linear(x, F.pad(head.weight, (0, 0, 0, -words % 64)))[..., :words]  # in place of head(x)'],
  // In fp32 an odd size costs little, so the recording may not show what it will cost under autocast.
  lead: (evidence) => paddingLead(evidence) ?? (evidence.facts.hasOddVocabulary && evidence.card ? UNPRICED : null),
  needs: () => COMPILERS,
};

export const withLoss: Change = {
  kind: 'with-loss',
  title: ({ facts }) => (facts.forwardFunction ? `all of ${facts.forwardFunction.name}()` : 'the loss with the model'),
  placement: ({ facts: { forwardFunction: found } }) =>
    `forward=Function(${pythonText(found!.file)}, ${pythonText(found!.name)})`,
  byHand: ({ facts }) => [`# Put these around all of ${facts.forwardFunction?.name}(), and not only the model.`],
  lead: ({ facts, ranks }) => (facts.forwardFunction && ranks === 1 ? UNPRICED : null),
  obstacle: ({ facts }) => (facts.forwardFunction ? null : 'no function holds the forward pass'),
  needs: () => ['compile', 'reduce-overhead', 'cuda-graph'],
  hinders: ['compile', 'reduce-overhead', 'cuda-graph', 'autocast'],
};
