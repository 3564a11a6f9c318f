// A loop over experts launches many products that are each too small for the card. One grouped product does them all.

import { groupBy, maxBy } from '../../../core/collections.ts';
import { sumBy } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { predictGemmUs } from '../../../model/gemm/predict.ts';
import { streamingUs } from '../../../model/roofline.ts';
import { Change } from '../../replay/change.ts';
import { gpuUsOf, hostSpanOf, type OpRun, workOf } from '../../replay/workload.ts';
import { type Fix, type FixContext, type Found, perStep } from '../fix.ts';
import { type ExpertLoop, expertLoops } from '../patterns/expert-loops.ts';
import { orInTransformers } from '../patterns/step-style.ts';

/** Groups one pass through the loop, forward or backward. */
function groupPass(change: Change, gpu: Gpu, { calls }: FixContext, loop: ExpertLoop, ops: readonly OpRun[]): void {
  const products = ops.filter(({ cost }) => cost?.gemm);
  // Each gradient moves and computes as much as the forward product.
  const passes = products.length / (loop.experts * loop.grouped.length);
  change.fuse(workOf(products), passes * sumBy(loop.grouped, (gemm) => predictGemmUs(gpu, gemm)));

  const rowCounts = new Set(loop.grouped[0]!.groups);
  const isPerRow = ({ cost }: OpRun): boolean =>
    Boolean(cost && [...cost.reads, ...cost.writes].some(({ dims }) => rowCounts.has(dims[0]!)));
  const others = groupBy(
    ops.filter(({ cost }) => !cost?.gemm),
    (op) => `${op.name} ${isPerRow(op)}`,
  );
  // Work on an expert's own rows is done once for all rows. Work on whole tensors was repeated for each expert.
  for (const same of others.values())
    change.fuse(
      workOf(same),
      isPerRow(same[0]!)
        ? streamingUs(
            gpu,
            sumBy(same, ({ cost }) => cost!.bytes),
          )
        : gpuUsOf(workOf(same)) / loop.experts,
    );

  const span = hostSpanOf(ops);
  change.cutHost(span, (CALIBRATION.fusedCallHostUs.value * (ops.length + products.length)) / loop.experts);
  for (const call of calls) if (call.startUs >= span.startUs && call.endUs <= span.endUs) change.unblocked.add(call);
}

interface Facts extends Found {
  readonly loops: readonly ExpertLoop[];
}

const LINES = [
  'experts, order = expert_of_row.sort(stable=True)  # weights: [experts, out, in]',
  'ends = torch.searchsorted(experts, torch.arange(len(weights), device=x.device), right=True, out_int32=True)',
  'y = F.grouped_mm(x[order], weights.mT, offs=ends)[order.argsort()]  # torch._grouped_mm in older PyTorch',
];

export const groupExperts: Fix<Facts> = {
  id: 'group-experts',
  detect(context) {
    const loops = expertLoops(context);
    const touched = workOf(loops.flatMap(({ forward, backward }) => [...forward, ...backward]));
    return loops.length > 0 ? { loops, touched } : null;
  },
  change({ loops }, context) {
    if (!context.gpu) return null;
    const change = new Change();
    for (const loop of loops)
      for (const ops of [loop.forward, loop.backward])
        if (ops.length > 0) groupPass(change, context.gpu, context, loop, ops);
    return change;
  },
  spreads: () => ({ newTimeSpread: 0.2, savingSpread: 0.06 }),
  word({ loops, touched }) {
    const { experts, grouped } = maxBy(loops, ({ forward }) => gpuUsOf(workOf(forward)))!;
    const { m, n, k } = grouped[0]!;
    return {
      title: 'Run the experts as one grouped product',
      evidence:
        `A loop runs ${experts} products of about ${Math.round(m / experts)}×${n}×${k} one by one, ` +
        `each too small to fill the card: ${perStep(touched)}.`,
    };
  },
  recipes: (_, context) => ({
    pytorch: {
      code: orInTransformers(context, LINES, 'model.set_experts_implementation("grouped_mm")'),
      catch:
        'The products must not feed each other, which a trace cannot prove. It needs bf16 and the weights in one tensor.',
    },
  }),
};
