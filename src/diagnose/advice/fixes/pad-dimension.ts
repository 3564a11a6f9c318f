// Rows that are not whole multiples of 16 bytes keep cuBLAS from its fast kernels.

import { getOrCreate, maxBy, unique } from '../../../core/collections.ts';
import { listed } from '../../../core/format.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { predictGemmUs } from '../../../model/gemm/predict.ts';
import {
  type GemmProblem,
  INPUT_BYTES,
  misalignedAxes,
  VECTOR_BYTES,
  withAlignedRows,
} from '../../../model/gemm/problem.ts';
import { type GpuWork, gpuUsOf, gpuUsPerStep } from '../../replay/workload.ts';
import { type Fix, type FixContext, type Found, perStep, type Recipe } from '../fix.ts';
import {
  achievedTflops,
  costliest,
  describeProduct,
  type GemmCall,
  misalignedProducts,
  repriced,
  workOfProducts,
} from '../patterns/products.ts';
import { type Padding, paddingOf, paddingRecipe } from './pad-dimension-recipes.ts';

const typeOf = ({ traits }: GpuWork): GemmProblem['dtype'] => (traits.elementType === 'fp32' ? 'tf32' : 'fp16');

/** CUTLASS kernels name the alignment that they assume. */
const isNarrowKernel = (item: GpuWork): boolean =>
  item.traits.tensorCores === true && (item.traits.alignment ?? Infinity) * INPUT_BYTES[typeOf(item)] < VECTOR_BYTES;

/** Without shapes: the ratio for a product of middling size with this kernel's alignment. */
function alignedShare(gpu: Gpu, item: GpuWork): number {
  const size = 2048 + item.traits.alignment!;
  const typical: GemmProblem = { m: 4096, n: size, k: size, batch: 1, dtype: typeOf(item), layout: 'NT' };
  return predictGemmUs(gpu, withAlignedRows(typical)) / predictGemmUs(gpu, typical);
}

interface Facts extends Found {
  readonly products: readonly GemmCall[];
  /** Kernels for unaligned rows whose shapes were not recorded. */
  readonly unsized: readonly GpuWork[];
  /** The sizes to pad, the costliest first. Empty where most of the time has no shapes. */
  readonly sizes: readonly Padding[];
}

/** A size with less of the costliest one's time is not named. */
const NOTABLE_SHARE = 0.05;
const MOST_SIZES = 3;

function sizesToPad(products: readonly GemmCall[], context: FixContext): Padding[] {
  const bySize = new Map<number, GemmCall[]>();
  for (const each of products)
    for (const size of unique(misalignedAxes(each.gemm).map((axis) => each.gemm[axis])))
      getOrCreate(bySize, size, () => []).push(each);
  const ranked = [...bySize]
    .map(([size, having]) => ({ size, having, us: gpuUsPerStep(workOfProducts(having)) }))
    .sort((a, b) => b.us - a.us);
  return ranked
    .filter(({ us }) => us > NOTABLE_SHARE * ranked[0]!.us)
    .slice(0, MOST_SIZES)
    .map(({ size, having }) => paddingOf(size, having, context));
}

function sizesText(sizes: readonly Padding[]): string[] {
  const lengths = sizes.filter(({ role }) => role === 'keys');
  const named = lengths.length > 1 ? sizes.filter(({ role }) => role !== 'keys') : sizes;
  return [
    ...named.map(({ size, padded }) => `${size} to ${padded}`),
    ...(lengths.length > 1 ? [`sequence lengths such as ${lengths[0]!.size}`] : []),
  ];
}

const ROUND_UP: Recipe = {
  code: ['# round the sizes of the matrices up to multiples of 8'],
  catch: 'Padded inputs must be zero, and padded outputs cut off before anything else reads them.',
};

export const padDimension: Fix<Facts> = {
  id: 'pad-dimension',
  vendor: 'nvidia',
  detect(context) {
    const products = misalignedProducts(context);
    const sized = workOfProducts(products);
    const unsized = context.work.filter((item) => !item.op?.cost && isNarrowKernel(item));
    const touched = [...sized, ...unsized];
    if (gpuUsOf(touched) === 0) return null;
    return {
      products,
      unsized,
      touched,
      sizes: gpuUsOf(sized) > gpuUsOf(unsized) ? sizesToPad(products, context) : [],
    };
  },
  change({ products, unsized }, { gpu }) {
    if (!gpu) return null;
    const change = repriced(gpu, products, withAlignedRows);
    for (const item of unsized) change.retime([item], item.durationUs * alignedShare(gpu, item));
    return change;
  },
  spreads: ({ sizes }) =>
    sizes.length > 0 ? { newTimeSpread: 0.15, savingSpread: 0.06 } : { newTimeSpread: 0.3, savingSpread: 0.2 },
  word({ sizes, unsized, touched }) {
    const [main] = sizes;
    if (main)
      return {
        title: `Pad ${listed(sizesText(sizes))} in matrix products`,
        evidence:
          `Rows of ${main.size} values are not 16-byte aligned, so ${describeProduct(costliest(main.products).gemm)} and its like run slower kernels, ` +
          `at ${achievedTflops(main.products)} TFLOP/s. Unaligned products take ${perStep(touched)}.`,
      };
    const worst = maxBy(unsized, ({ durationUs }) => durationUs)!;
    const suspect = worst.op?.call.inputs
      .flatMap(({ tensor }) => tensor?.dims.at(-1) ?? [])
      .find((size) => size > 8 && size % 4);
    return {
      title: 'Pad the sizes of matrix products to multiples of 8',
      evidence:
        `Kernels such as ${worst.traits.shortName} serve rows that are not 16-byte aligned: ${perStep(touched)}. ` +
        `Their shapes were not recorded, so the saving is rough${suspect ? `, but the op around them has a size of ${suspect}` : ''}.`,
    };
  },
  recipes: ({ sizes }) => ({
    pytorch:
      sizes.length > 0
        ? paddingRecipe(sizes)
        : { ...ROUND_UP, code: ['# profile with record_shapes=True, and graphs off, to see which size it is'] },
    jax: ROUND_UP,
    tensorflow: ROUND_UP,
    native: { ...ROUND_UP, code: ['// round the leading dimensions of the matrices up to multiples of 8'] },
  }),
};
