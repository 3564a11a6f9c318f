// fp32 products run on the plain FMA units unless PyTorch is told that tf32 will do.
import { digits } from '../../../core/format.ts';
import { type Fix, type Found, isAmd, perStep } from '../fix.ts';
import {
  achievedTflops,
  costliest,
  describeProduct,
  type GemmCall,
  productsIn,
  repriced,
  workOfProducts,
} from '../patterns/products.ts';

interface Facts extends Found {
  readonly products: readonly GemmCall[];
}

const CATCH = 'Inputs are rounded to 10 bits of mantissa, so results differ by about 1e-3. Sums stay fp32.';

export const enableTf32: Fix<Facts> = {
  id: 'enable-tf32',
  detect(context) {
    const { gpu, computeCapability } = context;
    if (!(gpu ? gpu.peakTflops.tf32 : !isAmd(context) && (computeCapability ?? 0) >= 8)) return null;
    const products = productsIn(context).filter(({ gemm }) => gemm.dtype === 'fp32' && Math.min(gemm.m, gemm.n) > 1);
    return products.length > 0 ? { products, touched: workOfProducts(products) } : null;
  },
  change: ({ products }, { gpu }) => gpu && repriced(gpu, products, (gemm) => ({ ...gemm, dtype: 'tf32' })),
  spreads: () => ({ newTimeSpread: 0.15, savingSpread: 0.04 }),
  action: () => ({ kind: 'allow-tf32' }),
  word({ products, touched }, context) {
    const peak = context.gpu?.peakTflops.tf32;
    const cores = isAmd(context) ? 'matrix cores' : 'tensor cores';
    return {
      title: `Let fp32 matrix products use ${cores} (tf32)`,
      evidence:
        `fp32 products such as ${describeProduct(costliest(products).gemm)} take ${perStep(touched)}, ` +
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
