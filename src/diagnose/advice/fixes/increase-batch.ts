// With a few rows, a product's time goes into reading its weights. More rows come almost free.
import { duration, percent } from '../../../core/format.ts';
import { clamp, sumBy } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { predictGemmUs } from '../../../model/gemm/predict.ts';
import type { GemmProblem } from '../../../model/gemm/problem.ts';
import { storedBytes } from '../../../model/ops/tensor.ts';
import { arithmeticUs, streamingUs } from '../../../model/roofline.ts';
import { Change } from '../../replay/change.ts';
import { gpuUsOf, gpuUsPerStep, isInOptimizer, type OpRun } from '../../replay/workload.ts';
import { type Fix, type Found, shareOfGpu } from '../fix.ts';
import { expertLoops } from '../patterns/expert-loops.ts';
import { costliest, describeProduct, productsIn, workOfProducts } from '../patterns/products.ts';
import { isTraining, mayBeGenerate } from '../patterns/step-style.ts';

const FEW_ROWS = 16;
const GOAL_ROWS = 32;
const SMALLEST_WEIGHT = 2 ** 18;
const DOMINANT_SHARE = 0.3;

/** The op's time for `scale` times as many samples. */
function scaledUs(gpu: Gpu, { cost, work }: OpRun, scale: number): number {
  const measuredUs = gpuUsOf(work);
  if (!cost) return measuredUs + (scale - 1) * Math.max(0, measuredUs - 3 * work.length);
  const { gemm } = cost;
  if (gemm) {
    // A weight's gradient sums over the rows.
    const axis = gemm.batch > 1 ? 'batch' : gemm.layout[0] === 'T' ? 'k' : 'm';
    return (measuredUs * predictGemmUs(gpu, { ...gemm, [axis]: scale * gemm[axis] })) / predictGemmUs(gpu, gemm);
  }
  const perSampleBytes = sumBy(
    [...cost.reads, ...cost.writes].filter(({ dims }) => dims.length > 1),
    storedBytes,
  );
  const moreUs = Math.max(
    streamingUs(gpu, (scale - 1) * perSampleBytes) - streamingUs(gpu, 0),
    2 * arithmeticUs(gpu, (scale - 1) * cost.flops, cost.numberType),
  );
  return measuredUs + moreUs;
}

interface Facts extends Found {
  readonly gemm: GemmProblem;
  readonly scale: number;
}

const RETUNE =
  'Fewer and larger updates train differently, so tune the learning rate again. Activations grow with the batch.';

export const increaseBatch: Fix<Facts> = {
  id: 'increase-batch',
  perSample: true,
  detect(context) {
    const inLoops = new Set(expertLoops(context).flatMap(({ forward }) => forward));
    const products = productsIn(context).filter(
      ({ op, gemm }) =>
        gemm.m <= FEW_ROWS && gemm.batch === 1 && gemm.n * gemm.k >= SMALLEST_WEIGHT && !inLoops.has(op),
    );
    const touched = workOfProducts(products);
    if (!(shareOfGpu(touched, context) >= DOMINANT_SHARE)) return null;
    const { gemm } = costliest(products);
    return { touched, gemm, scale: clamp(Math.round(GOAL_ROWS / gemm.m), 4, GOAL_ROWS) };
  },
  change({ scale }, { gpu, ops }) {
    if (!gpu) return null;
    const change = new Change();
    change.workScale = scale;
    for (const op of ops) if (!isInOptimizer(op)) change.setTime(op.work, scaledUs(gpu, op, scale));
    return change;
  },
  spreads: () => ({ newTimeSpread: 0.3, savingSpread: 0 }),
  word: ({ gemm, scale, touched }, context) => ({
    title: `Process ${scale} times as many samples at once`,
    evidence:
      `Products such as ${describeProduct(gemm)} read a whole weight for ${gemm.m === 1 ? 'one row' : `${gemm.m} rows`}: ` +
      `${percent(shareOfGpu(touched, context))} of the GPU's time, ${duration(gpuUsPerStep(touched))} a step. ` +
      'A step gets no shorter. The gain is in throughput: time for each token or sample.',
  }),
  recipes({ gemm, scale }, context) {
    const rows = scale * gemm.m;
    if (isTraining(context))
      return {
        pytorch: { code: [`loader = DataLoader(..., batch_size=${scale} * batch_size)`], catch: RETUNE },
        transformers: {
          code: [`args = TrainingArguments(..., per_device_train_batch_size=${scale} * batch_size)`],
          catch: RETUNE,
        },
      };
    return {
      pytorch: {
        code: mayBeGenerate(context)
          ? [
              'tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token',
              'batch = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt").to(model.device)',
              `outputs = model.generate(**batch, **options)  # ${scale} times as many prompts a call`,
            ]
          : [`outputs = model(torch.cat(requests)).split([len(each) for each in requests])  # ${rows} rows a step`],
        catch: `It needs that many requests at once, padded to one length and masked. Each waits a little longer, and activations and the KV cache grow with the batch.`,
      },
    };
  },
};
