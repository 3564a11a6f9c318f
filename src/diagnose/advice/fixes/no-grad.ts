// Unless it is told otherwise, PyTorch prepares every forward pass for a backward pass, and keeps its activations.
import { groupBy } from '../../../core/collections.ts';
import { byteSize, counted } from '../../../core/format.ts';
import { largest } from '../../../core/numbers.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { NONE } from '../../../profile/table.ts';
import { Change } from '../../replay/change.ts';
import { isBackward, type OpRun, workOf } from '../../replay/workload.ts';
import { type Fix, type FixContext, type Found, roundedCount } from '../fix.ts';
import { keptForBackwardBytes } from '../patterns/activations.ts';

interface Facts extends Found {
  /** One op for each node of the graph that is built in vain. */
  readonly recorded: readonly OpRun[];
  readonly keptBytes: number;
  readonly trainsToo: boolean;
}

/** With gradients on and nothing to train, ops carry a number too, but it never counts up. */
const FEWEST_NODES = 4;

/** The ops of a step with which autograd's count went up, by that count. */
function nodesOf(ops: readonly OpRun[], { trace }: FixContext): Map<number, OpRun> {
  const nodes = new Map<number, OpRun>();
  for (const op of ops) {
    const numbered = trace.ancestry(op.row).find((row) => trace.profile.hostEvents.sequence[row] !== NONE);
    // Autocast keeps its copies of the weights differentiable even with gradients off.
    if (numbered !== undefined && !trace.hasTag(numbered, 'movesTensor')) nodes.set(trace.sequenceKeyOf(numbered), op);
  }
  return nodes;
}

export const noGrad: Fix<Facts> = {
  id: 'no-grad',
  freesMemory: true,
  detect(context) {
    const { trace, ops } = context;
    const forwardSteps = [...groupBy(ops, ({ step }) => step).values()].filter((inStep) => !inStep.some(isBackward));
    if (forwardSteps.length === 0 || trace.profile.cutShort) return null;
    const differentiated = new Set(trace.hostRowsTagged('backwardNode').map((row) => trace.sequenceKeyOf(row)));
    const trainsToo = differentiated.size > 0 || trace.hostRowsTagged('optimizerStep').length > 0;
    const passes = forwardSteps
      .map((inStep) => nodesOf(inStep, context))
      .filter((nodes) => nodes.size >= FEWEST_NODES && ![...nodes.keys()].some((key) => differentiated.has(key)))
      .map((nodes) => [...nodes.values()]);
    // In training, the recording may have stopped between a forward pass and its backward pass.
    const isLast = ([op]: OpRun[]): boolean => op!.step === context.steps.length - 1;
    if (passes.length === 0 || (trainsToo && (differentiated.size === 0 || passes.every(isLast)))) return null;
    const recorded = passes.flat();
    return { recorded, trainsToo, keptBytes: largest(passes.map(keptForBackwardBytes)), touched: workOf(recorded) };
  },
  change({ recorded }) {
    const change = new Change();
    for (const { hostSpan } of recorded) change.scaleHost(hostSpan, CALIBRATION.noGradHostShare.value);
    return change;
  },
  spreads: () => ({ newTimeSpread: 0, savingSpread: 0.5, hostSpread: 0.1 }),
  action: ({ trainsToo }) => (trainsToo ? null : { kind: 'no-grad' }),
  word: ({ recorded, keptBytes }) => ({
    title: 'Turn gradients off for inference',
    evidence:
      `${counted(roundedCount(recorded), 'op')} a step prepare for a backward pass that never comes. ` +
      `Their activations are kept for it${keptBytes > 0 ? `, about ${byteSize(keptBytes)}` : ''}; without them a larger batch fits.`,
  }),
  recipes: () => ({
    pytorch: {
      code: ['with torch.no_grad(): out = model(batch)'],
      catch:
        'Results stay the same, but have no gradients. If this is the forward half of training, leave it as it is.',
    },
  }),
};
