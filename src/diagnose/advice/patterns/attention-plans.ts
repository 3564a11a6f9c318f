// cuDNN builds a kernel for each shape of attention that it has not seen. In generation every token has a new one.
import { sumBy } from '../../../core/numbers.ts';
import { planningSpanOf } from '../../replay/driver-spans.ts';
import type { OpRun, Span, Workload } from '../../replay/workload.ts';

export interface Plan extends Span {
  readonly op: OpRun;
}

/** What is planned once or twice may be a shape's first use, and never come again. */
const FEWEST_PLANS = 2;

export function attentionPlans({ ops, trace, steps }: Workload): Plan[] {
  const plans = ops.flatMap((op) => {
    const span = op.tags.has('cudnnAttention') && planningSpanOf(trace, op.row);
    return span ? { ...span, op } : [];
  });
  // One sampled step may stand for many.
  const isOfManySteps = steps.length > 1 && sumBy(plans, ({ op }) => op.weight) >= 0.5;
  return plans.length >= FEWEST_PLANS || isOfManySteps ? plans : [];
}
