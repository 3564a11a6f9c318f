// With a few rows, a product's time goes into reading its weight. A weight of 8 bits is read in half the time.

import { groupBy } from '../../../core/collections.ts';
import { byteSize, digits, percent } from '../../../core/format.ts';
import { sumBy } from '../../../core/numbers.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { isHalf } from '../../../model/ops/tensor.ts';
import { streamingUs } from '../../../model/roofline.ts';
import { kernelTraits } from '../../../recognize/kernel.ts';
import { SERVER_FLAGS } from '../../../recognize/server-flags.ts';
import { hasQuantizedWeights } from '../../../recognize/serving-roles.ts';
import type { Server } from '../../../recognize/setup.ts';
import type { Report } from '../../../result/report.ts';
import { Change } from '../../replay/change.ts';
import { type GpuWork, gpuUsOf, gpuUsPerStep, meanPerStep } from '../../replay/workload.ts';
import type { Recipe } from '../fix.ts';
import { type Fix, type FixContext, type Found, isAmd, perStep, shareOfGpu } from '../fix.ts';
import { costliest, describeProduct, type GemmCall, productsIn, workOfProducts } from '../patterns/products.ts';
import { isTraining, serverStepsOf } from '../patterns/step-style.ts';

interface Facts extends Found {
  readonly products: readonly GemmCall[];
  /** The products of a server's small decode steps, where no shapes were recorded. */
  readonly unsized: readonly GpuWork[];
}

/** Up to this many rows, reading 16-bit weights takes longer than the arithmetic on any current card. */
const FEW_ROWS = 64;
const SMALLEST_WEIGHT = 2 ** 20;
const DOMINANT_SHARE = 0.3;

const hasFp8 = ({ gpu, computeCapability }: FixContext): boolean =>
  gpu ? gpu.peakTflops.fp8 !== undefined : (computeCapability ?? 0) >= 8.9;

const isQuantized = ({ name, traits }: Pick<GpuWork, 'name' | 'traits'>): boolean =>
  traits.kind === 'gemm' &&
  (hasQuantizedWeights(name) || traits.elementType === 'fp8' || traits.elementType === 'int8');

function unsizedDecodeProducts(context: FixContext): GpuWork[] {
  const isSmallDecode = serverStepsOf(context).map(
    (mark) => mark?.kind === 'decode' && (mark.tokens ?? Infinity) <= FEW_ROWS,
  );
  return context.work.filter(
    ({ step, op, traits }) =>
      isSmallDecode[step] && !op?.cost && traits.kind === 'gemm' && isHalf(traits.elementType ?? ''),
  );
}

/** Servers leave the vocabulary's layer, which runs once a step, in 16 bits. */
function repeatedWork(work: readonly GpuWork[]): Set<GpuWork> {
  const alike = groupBy(work, ({ step, group }) => `${step} ${group?.rank}`);
  return new Set([...alike.values()].filter((launches) => launches.length > 1).flat());
}

/** Its activations are cast by one small kernel more. */
const quantizedUs = (gpu: Gpu, measuredUs: number): number =>
  (measuredUs + CALIBRATION.productFixedUs.value) / 2 + streamingUs(gpu, 0);

function quantizedShare({ kernels }: Report): number {
  const products = kernels.filter(({ kind }) => kind === 'gemm');
  const quantized = products.filter(
    ({ name, numberType }) =>
      numberType === 'fp8' || numberType === 'int8' || isQuantized({ name, traits: kernelTraits(name) }),
  );
  return sumBy(quantized, ({ totalUs }) => totalUs ?? 0) / sumBy(products, ({ totalUs }) => totalUs ?? 0);
}

const ACCURACY = 'Each weight keeps only a few digits, so outputs change: check accuracy on your own task.';

export const quantizeWeights: Fix<Facts> = {
  id: 'quantize-weights',
  detect(context) {
    const { server } = context.trace.setup;
    // A server cannot quantise the rest of a checkpoint that is quantised in part.
    if (isTraining(context) || (server && context.work.some(isQuantized))) return null;
    const all = productsIn(context).filter(
      ({ op, gemm }) =>
        isHalf(gemm.dtype) &&
        gemm.batch === 1 &&
        gemm.m <= FEW_ROWS &&
        gemm.n * gemm.k >= SMALLEST_WEIGHT &&
        !op.work.some(isQuantized),
    );
    const repeated = server && repeatedWork(context.work);
    const isReached = (item: GpuWork): boolean => !repeated || repeated.has(item);
    const products = all.filter(({ op }) => op.work.some(isReached));
    const unsized = server ? unsizedDecodeProducts(context).filter(isReached) : [];
    const touched = [...workOfProducts(products), ...unsized];
    return shareOfGpu(touched, context) >= DOMINANT_SHARE ? { products, unsized, touched } : null;
  },
  change({ products, unsized }, { gpu }) {
    if (!gpu) return null;
    const change = new Change();
    for (const work of [...products.map(({ op }) => op.work), ...unsized.map((item) => [item])])
      change.retime(work, quantizedUs(gpu, gpuUsOf(work)));
    return change;
  },
  spreads: ({ unsized }, context) => ({
    newTimeSpread: unsized.length > 0 || !hasFp8(context) || isAmd(context) ? 0.3 : 0.1,
    savingSpread: 0.05,
  }),
  word({ products, unsized, touched }, context) {
    const takes = `${perStep(touched)}, ${percent(shareOfGpu(touched, context))} of the GPU's time`;
    const title = 'Store the weights in 8 bits';
    if (gpuUsOf(unsized) > gpuUsOf(touched) / 2)
      return {
        title,
        evidence: `In decode steps of at most ${FEW_ROWS} tokens, products with 16-bit weights take ${takes}. With so few rows they mostly read their weights. No shapes were recorded, so the saving is rough.`,
      };
    const bytes = meanPerStep(
      products.map(({ op, gemm }) => ({ weight: op.weight, gemm })),
      ({ gemm }) => 2 * gemm.n * gemm.k,
    );
    const gbPerSecond = bytes / gpuUsPerStep(workOfProducts(products)) / 1e3;
    return {
      title,
      evidence:
        `Products such as ${describeProduct(costliest(products).gemm)} take ${takes}. They read ${byteSize(bytes)} of weights a step at ${digits(gbPerSecond)} GB/s` +
        `${context.gpu ? `, ${percent(Math.min(1, gbPerSecond / context.gpu.memoryGbPerSecond))} of the memory's peak` : ''}. In 8 bits that is half as much to read.`,
    };
  },
  recipes(_, context) {
    const config = hasFp8(context) ? 'Float8DynamicActivationFloat8WeightConfig' : 'Int8WeightOnlyConfig';
    // Without fp8 arithmetic, NVIDIA's cards from Ampere on still get kernels that widen fp8 weights as they read them.
    const serves = hasFp8(context) || (context.computeCapability ?? 0) >= 8;
    const flagOf = (server: Server): Recipe | null =>
      serves ? { code: [SERVER_FLAGS[server].weightsFp8.name], catch: ACCURACY } : null;
    return {
      pytorch: {
        code: [
          `from torchao.quantization import ${config}, quantize_`,
          `quantize_(model, ${config}()); model.compile()`,
        ],
        catch: `${ACCURACY} Without the compiler, the casts cost more than they win.`,
      },
      vllm: flagOf('vllm'),
      sglang: flagOf('sglang'),
    };
  },
  // Its products change their names and kernels, so their times cannot be matched.
  wasMade: (before, after) => (quantizedShare(after) > quantizedShare(before) + DOMINANT_SHARE ? true : null),
};
