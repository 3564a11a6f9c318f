// How a step is driven, which decides the lines that a change takes.

import { groupBy, unique } from '../../../core/collections.ts';
import type { HostTag } from '../../../recognize/host.ts';
import { isMatrixKind } from '../../../recognize/library.ts';
import { optimizerClassOf } from '../../../recognize/op-roles.ts';
import type { ServerStep } from '../../../recognize/server-steps.ts';
import { isBackward, isWithin, type OpRun, type Workload } from '../../replay/workload.ts';
import { serverStepFinder } from '../../steps/server-marks.ts';
import type { FixContext, Recipe } from '../fix.ts';

/** A key and a value in each of at least two layers. A classifier joins tensors once or twice. */
const FEWEST_CATS_PER_TOKEN = 4;

export const isTraining = ({ ops }: Workload): boolean => ops.some(isBackward);

/** How often the user's code calls an op, however many kernels it launches. */
const callsOf = ({ ops }: Workload, tag: HostTag): number =>
  new Set(ops.filter((op) => op.tags.has(tag) || isWithin(op, tag)).map(({ hostSpan }) => hostSpan.startUs)).size;

/** Whether it picks tokens, and grows a KV cache by concatenation for each. */
export function decodesWithGrowingCache(workload: Workload): boolean {
  const tokens = callsOf(workload, 'picksToken');
  return (
    tokens > 0 &&
    !isTraining(workload) &&
    callsOf(workload, 'embeds') > 0 &&
    callsOf(workload, 'concatenates') >= FEWEST_CATS_PER_TOKEN * tokens
  );
}

/** Whether it decodes as Transformers' generate does, and nothing shows that the model is another library's. */
export const mayBeGenerate = (workload: Workload): boolean =>
  workload.trace.setup.transformersModel !== false && decodesWithGrowingCache(workload);

export function optimizerOf({ trace }: Workload): string | null {
  const [row] = trace.hostRowsTagged('optimizerStep');
  return row === undefined ? null : optimizerClassOf(trace.hostName(row));
}

export const hasSparseGradients = ({ trace }: Workload): boolean => trace.hostRowsTagged('sparseGradient').length > 0;

/** Whether nothing runs as compiled code, or as a graph or its capture. */
export const isEager = ({ work, trace }: Workload): boolean =>
  trace.hostRowsTagged('beginsCapture').length === 0 &&
  !work.some(({ traits, call }) => traits.kind === 'compiled' || call?.tags.has('launchesGraph'));

/** Whether two steps give their matrix ops different shapes. */
export function shapesVary({ ops }: Workload): boolean {
  const matrixOps = ops.filter(({ cost }) => cost && isMatrixKind(cost.kind));
  const shapesOf = (inStep: readonly OpRun[]): string =>
    unique(inStep.map(({ shapes }) => shapes))
      .sort()
      .join(';');
  return unique([...groupBy(matrixOps, ({ step }) => step).values()].map(shapesOf)).length > 1;
}

/** A model of Transformers has a switch for some changes. Without stacks, a trace does not say whose the model is. */
export function orInTransformers({ trace }: Workload, lines: readonly string[], setting: string): string[] {
  const { transformersModel, trainer } = trace.setup;
  if (transformersModel ?? trainer === 'transformers') return [setting];
  return transformersModel === false ? [...lines] : [...lines, `# or in Transformers: ${setting}`];
}

/** For each sampled step, what a server's mark says of it. Null for a step with no such mark. */
export function serverStepsOf({ trace, steps }: Workload): (ServerStep | null)[] {
  const find = serverStepFinder(trace);
  return steps.map(({ markRow }) => find(markRow)?.step ?? null);
}

/** The sampled steps that launch no graph. */
export function ungraphedSteps({ steps, calls }: Workload): Set<number> {
  const graphed = new Set(calls.filter(({ tags }) => tags.has('launchesGraph')).map(({ step }) => step));
  return new Set([...steps.keys()].filter((step) => !graphed.has(step)));
}

/** From Hopper on, PyTorch sends 16-bit attention to cuDNN, which plans each new shape afresh on the host. */
export function withoutAttentionPlanning(recipe: Recipe, context: FixContext): Recipe {
  if ((context.computeCapability ?? 0) < 9 || !shapesVary(context)) return recipe;
  return {
    code: [...recipe.code, 'torch.backends.cuda.enable_cudnn_sdp(False)  # once'],
    catch: `${recipe.catch} Shapes vary here, and cuDNN's attention would stall on each new one, so the last line turns it off.`,
  };
}
