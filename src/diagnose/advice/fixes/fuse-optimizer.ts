// An unfused optimiser makes a pass over every parameter for each arithmetic step. A fused one makes one in all.

import { groupBy } from '../../../core/collections.ts';
import { digits } from '../../../core/format.ts';
import { sumBy } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { elementCount, storedBytes } from '../../../model/ops/tensor.ts';
import { streamingUs } from '../../../model/roofline.ts';
import { optimizerClassOf } from '../../../recognize/op-roles.ts';
import { Change } from '../../replay/change.ts';
import {
  countPerStep,
  gpuUsOf,
  isBackward,
  isInOptimizer,
  type OpRun,
  type Span,
  spanOf,
  taggedSpans,
  workOf,
} from '../../replay/workload.ts';
import { type Fix, type FixContext, type Found, perStep } from '../fix.ts';
import { hasSparseGradients } from '../patterns/step-style.ts';

const FUSED_OPTIMIZERS: readonly unknown[] = ['Adam', 'AdamW', 'SGD'];

interface OptimizerStep {
  readonly optimizer: string;
  /** The host's time for it, without a closure that it calls. */
  readonly span: Span;
  readonly ops: readonly OpRun[];
  /** The ops that write the parameters, which each step does once. */
  readonly updates: readonly OpRun[];
  /** Reads and writes of parameter-sized tensors that a fused step needs. */
  readonly fusedPasses: number;
}

function unfusedSteps({ ops, trace }: FixContext): OptimizerStep[] {
  const stepRowOf = (op: OpRun): number | undefined =>
    trace
      .ancestry(op.row)
      .findLast(
        (row) => trace.hasTag(row, 'optimizerStep') && FUSED_OPTIMIZERS.includes(optimizerClassOf(trace.hostName(row))),
      );
  const closed = new Set(ops.filter(({ inClosure }) => inClosure).map(stepRowOf));
  const inside = ops.filter((op) => !isBackward(op) && isInOptimizer(op));
  return [...groupBy(inside, stepRowOf)].flatMap(([row, members]) => {
    if (row === undefined || members.some(({ tags }) => tags.has('fusedOptimizer'))) return [];
    const own = members.filter(({ tags }) => tags.has('optimizerArithmetic'));
    const optimizer = optimizerClassOf(trace.hostName(row))!;
    // Only SGD with momentum has anything to fuse, and it scales each buffer once.
    const updates = own.filter(({ tags }) => tags.has(optimizer === 'SGD' ? 'scalesInPlace' : 'adamUpdate'));
    const span = closed.has(row)
      ? { ...spanOf(trace, row), startUs: own[0]?.hostSpan.startUs ?? 0 }
      : spanOf(trace, row);
    return updates.length > 0 ? { optimizer, span, ops: own, updates, fusedPasses: optimizer === 'SGD' ? 5 : 7 } : [];
  });
}

const parameterBytes = ({ updates }: OptimizerStep): number =>
  sumBy(updates, ({ cost }) => (cost ? storedBytes(cost.writes[0]!) : 0));

const gradientsPerStep = (context: FixContext): number => countPerStep(taggedSpans(context, 'accumulatesGradient'));

interface Facts extends Found {
  readonly optimizer: string;
  readonly steps: readonly OptimizerStep[];
}

function fusedUs(gpu: Gpu, step: OptimizerStep): number {
  const elements = sumBy(step.updates, ({ cost }) => (cost ? elementCount(cost.writes[0]!) : 0));
  const mathUs =
    step.optimizer === 'SGD' ? 0 : (CALIBRATION.adamCyclesPerElement.value * elements) / gpu.smCount / gpu.boostMhz;
  const updatePasses = step.optimizer === 'SGD' ? 2 : 4;
  // Without sizes, the update's own time stands for its passes over memory.
  const streamUs = step.updates.every(({ cost }) => cost)
    ? streamingUs(gpu, step.fusedPasses * parameterBytes(step))
    : (gpuUsOf(workOf(step.updates)) * step.fusedPasses) / updatePasses;
  return Math.max(mathUs, streamUs / CALIBRATION.fusedOptimizerEfficiency.value);
}

const NEEDS = 'Parameters must be floating-point and on the GPU, with dense gradients. Rounding differs slightly.';
const RESETS = 'A checkpoint brings back the setting that it was saved with.';

export const fuseOptimizer: Fix<Facts> = {
  id: 'fuse-optimizer',
  detect(context) {
    const steps = unfusedSteps(context);
    const optimizer = steps[0]?.optimizer;
    // The fused kernels refuse sparse gradients, which of these optimisers only SGD takes.
    if (!optimizer || (optimizer === 'SGD' && hasSparseGradients(context))) return null;
    return { optimizer, steps, touched: workOf(steps.flatMap(({ ops }) => ops)) };
  },
  change({ steps }, context) {
    const { gpu } = context;
    if (!gpu) return null;
    const change = new Change();
    const parameterCount = gradientsPerStep(context);
    for (const step of steps) {
      const tensors = Math.max(step.updates.length, parameterCount);
      change
        .fuse(workOf(step.ops), fusedUs(gpu, step))
        .cutHost(
          step.span,
          CALIBRATION.fusedOptimizerHostUs.value + CALIBRATION.fusedOptimizerHostUsPerTensor.value * tensors,
        );
    }
    return change;
  },
  spreads: () => ({ newTimeSpread: 0.1, savingSpread: 0.05 }),
  action: () => ({ kind: 'fuse-optimizer' }),
  word({ optimizer, steps, touched }) {
    const first = steps[0]!;
    const passes = sumBy(first.ops, ({ cost }) => cost?.bytes ?? 0) / parameterBytes(first);
    const traffic = Number.isFinite(passes)
      ? ` It reads or writes the parameters' size ${digits(Math.round(passes))} times; fused, ${first.fusedPasses} times.`
      : '';
    return {
      title: `Use the fused ${optimizer}`,
      evidence: `${optimizer}.step takes ${perStep(touched)}.${traffic}`,
    };
  },
  recipes({ optimizer }) {
    const fused = `torch.optim.${optimizer}(..., fused=True)`;
    return {
      pytorch: {
        code: [
          `optimizer = ${fused}`,
          'for group in saved["param_groups"]: group.update(fused=True, foreach=None)  # before load_state_dict(saved)',
        ],
        catch: `${NEEDS} ${RESETS} The second line is for that.`,
      },
      transformers: {
        code: [
          optimizer === 'AdamW'
            ? 'args = TrainingArguments(..., optim="adamw_torch_fused")'
            : `trainer = Trainer(..., optimizers=(${fused}, None))`,
        ],
        catch: `${NEEDS} ${RESETS}`,
      },
      lightning: {
        code: [`optimizer = ${fused}  # in configure_optimizers`],
        catch: `${NEEDS} ${RESETS} Under mixed precision, Lightning may refuse gradient_clip_val with a fused optimiser.`,
      },
    };
  },
};
