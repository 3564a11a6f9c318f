// fp32 products run on the plain FMA units unless PyTorch is told that tf32 will do.

import { digits } from '../../../core/format.ts';
import { sumBy } from '../../../core/numbers.ts';
import { type GpuWork, type OpRun, workOf } from '../../replay/workload.ts';
import { type Fix, type Found, isAmd, perStep } from '../fix.ts';
import {
  achievedTflops,
  costliest,
  describeProduct,
  type GemmCall,
  productsIn,
  repriced,
  unsizedTensorUs,
  workOfProducts,
} from '../patterns/products.ts';

interface Facts extends Found {
  readonly products: readonly GemmCall[];
  /** Products without shapes, known by their kernels' names. */
  readonly unsized: readonly OpRun[];
}

/** A product with a vector has no tensor kernel. */
const isPlainProduct = ({ name, traits }: GpuWork): boolean =>
  traits.kind === 'gemm' &&
  traits.isLibrary &&
  traits.elementType === 'fp32' &&
  traits.tensorCores === false &&
  !traits.isHelper &&
  !/gemv/i.test(name);
/** The setting does not reach the products of cuDNN's convolutions and recurrent layers. */
const isUnsizedPlainProduct = ({ cost, tags, work }: OpRun): boolean =>
  !cost && (tags.has('plainProduct') || tags.has('batchedProduct')) && work.some(isPlainProduct);

const CATCH = 'Inputs are rounded to 10 bits of mantissa, so results differ by about 1e-3. Sums stay fp32.';

export const enableTf32: Fix<Facts> = {
  id: 'enable-tf32',
  detect(context) {
    const { gpu, computeCapability } = context;
    if (!(gpu ? gpu.peakTflops.tf32 : !isAmd(context) && (computeCapability ?? 0) >= 8)) return null;
    const products = productsIn(context).filter(({ gemm }) => gemm.dtype === 'fp32' && Math.min(gemm.m, gemm.n) > 1);
    const unsized = context.ops.filter(isUnsizedPlainProduct);
    const touched = [...workOfProducts(products), ...workOf(unsized)];
    return touched.length > 0 ? { products, unsized, touched } : null;
  },
  change({ products, unsized }, { gpu }) {
    if (!gpu) return null;
    const change = repriced(gpu, products, (gemm) => ({ ...gemm, dtype: 'tf32' }));
    for (const { work } of unsized) {
      const main = work.filter(isPlainProduct);
      change.retime(
        main,
        sumBy(main, ({ durationUs }) => unsizedTensorUs(gpu, durationUs, 'tf32')),
      );
    }
    return change;
  },
  spreads: ({ products }) => ({ newTimeSpread: products.length > 0 ? 0.15 : 0.35, savingSpread: 0.04 }),
  action: () => ({ kind: 'allow-tf32' }),
  word({ products, touched }, context) {
    const peak = context.gpu?.peakTflops.tf32;
    const cores = isAmd(context) ? 'matrix cores' : 'tensor cores';
    return {
      title: `Let fp32 matrix products use ${cores} (tf32)`,
      evidence:
        products.length === 0
          ? `fp32 products without ${cores} take ${perStep(touched)}. No shapes were recorded, so the saving is rough.`
          : `fp32 products such as ${describeProduct(costliest(products).gemm)} take ${perStep(touched)}, ` +
            `at ${achievedTflops(products)} TFLOP/s.${peak ? ` The tf32 peak is ${digits(peak)}.` : ''}`,
    };
  },
  recipes(_, context) {
    const code = ['torch.set_float32_matmul_precision("high")'];
    if (isAmd(context))
      return {
        pytorch: { code, catch: `${CATCH} Some ROCm builds also need HIPBLASLT_ALLOW_TF32=1 in the environment.` },
      };
    return {
      pytorch: { code, catch: CATCH },
      transformers: { code: ['args = TrainingArguments(..., tf32=True)'], catch: CATCH },
    };
  },
};
