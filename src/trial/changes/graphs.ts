import {
  actionLead,
  type Change,
  type Evidence,
  type Lead,
  needsGpu,
  pythonText,
  type Subject,
  UNPRICED,
} from './change.ts';

const OTHER_CHANGES_LEAVE = 0.3;
const LONGEST_HOST_STEP_US = 50e3;

/** A step that the GPU limits today may wait for the host once the other changes are made. */
function graphLead(evidence: Evidence): Lead | null {
  const { findings, busyUs, stepUs, facts } = evidence;
  const waitsForHost = busyUs !== null && busyUs < (1 - OTHER_CHANGES_LEAVE) * stepUs && facts.loadingShare < 0.5;
  const getsFaster = findings.some(({ action }) => action) && OTHER_CHANGES_LEAVE * stepUs < LONGEST_HOST_STEP_US;
  return actionLead(evidence, 'cuda-graph') ?? (waitsForHost || getsFaster ? UNPRICED : null);
}

const graphObstacle = (subject: Subject): string | null =>
  needsGpu(subject) ?? (subject.facts.isSharded ? 'a sharded model gathers its weights in each pass' : null);
const VARYING = 'the shapes change from step to step';

export const cudaGraph: Change = {
  kind: 'cuda-graph',
  title: () => 'CUDA graphs',
  python: { module: 'cuda_graph', make: () => 'CudaGraph()' },
  byHand: () => ['model = torch.cuda.make_graphed_callables(model, (inputs,))  # under autocast, cache_enabled=False'],
  lead: graphLead,
  obstacle: (subject) =>
    graphObstacle(subject) ?? (subject.facts.shapesVary && !subject.facts.takesMask ? VARYING : null),
  needs: ({ facts }) => (facts.shapesVary ? ['pad-lengths'] : null),
  hidesOps: true,
};

export const graphStep: Change = {
  kind: 'graph-step',
  title: ({ facts }) => `one CUDA graph of ${facts.stepFunction ? `${facts.stepFunction.name}()` : 'the step'}`,
  python: { module: 'graph_step', make: () => 'GraphStep()' },
  placement: ({ facts: { stepFunction: found } }) =>
    `step=Function(${pythonText(found!.file)}, ${pythonText(found!.name)})`,
  byHand: ({ facts }) => [
    `with torch.cuda.graph(graph): ${facts.stepFunction?.name}(…)  # once; then copy each batch in, and graph.replay()`,
  ],
  lead(evidence) {
    const lead = evidence.facts.stepFunction && graphLead(evidence);
    return lead && { ...lead, preference: 1 };
  },
  obstacle(subject) {
    if (!subject.facts.stepFunction) return 'no function holds the whole step and nothing else';
    if (subject.ranks > 1) return 'the ranks exchange gradients within the step';
    return graphObstacle(subject) ?? (subject.facts.shapesVary ? VARYING : null);
  },
  // Only a fused optimiser can read its rate from the GPU.
  needs: ({ facts }) => (facts.hasPlainOptimizer ? ['fuse-optimizer'] : null),
  excludes: ['cuda-graph', 'stop-recomputing'],
  hidesOps: true,
};

export const padLengths: Change = {
  kind: 'pad-lengths',
  title: () => 'lengths in buckets',
  python: { module: 'pad_lengths', make: () => 'PadLengths()' },
  byHand: () => ['pad_to_multiple_of=128  # in the collator, with one graph for each length'],
  lead: ({ facts }) => (facts.shapesVary && facts.takesMask ? UNPRICED : null),
  obstacle: ({ facts }) => (facts.takesMask ? null : 'the model is not told which tokens are padding'),
  needs: () => ['cuda-graph'],
};
