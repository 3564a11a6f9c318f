// Rows that are not whole multiples of 16 bytes keep cuBLAS from its fast kernels.
import { addTo, rankedKeys } from '../../core/collections.ts';
import { listed } from '../../core/format.ts';
import { misalignedAxes, paddedSize, withAlignedRows } from '../../model/gemm/problem.ts';
import { gpuUsOf } from '../workload.ts';
import { type Fix, perStep } from './fix.ts';
import { achievedTflops, costliest, describeProduct, productsIn, repriced, workOfProducts } from './products.ts';

export const padDimension: Fix = {
  id: 'pad-dimension',
  propose(context) {
    // The plain fp32 kernels load one value at a time anyway.
    const products = productsIn(context).filter(({ gemm }) => gemm.dtype !== 'fp32' && misalignedAxes(gemm).length > 0);
    if (products.length === 0) return null;
    const usBySize = new Map<number, number>();
    for (const { op, gemm } of products)
      for (const axis of misalignedAxes(gemm)) addTo(usBySize, gemm[axis], gpuUsOf(op.work));
    const { gemm } = costliest(products);
    const sizes = rankedKeys(usBySize).slice(0, 3);
    const [size, padded] = [sizes[0]!, paddedSize(sizes[0]!, gemm.dtype)];
    const touched = workOfProducts(products);
    return {
      title: `Pad ${listed(sizes.map((each) => `${each} to ${paddedSize(each, gemm.dtype)}`))} in matrix products`,
      evidence:
        `Rows of ${size} values are not 16-byte aligned, so cuBLAS falls back to older kernels: ` +
        `${describeProduct(gemm)} and its like take ${perStep(touched, context)}, at ${achievedTflops(products)} TFLOP/s.`,
      code: [`nn.Linear(..., ${padded})  # wherever a layer has size ${size}`],
      catch: 'Weights change shape, so pad checkpoints too. Padded inputs must be zero, and padded outputs ignored.',
      touched,
      change: (gpu) => repriced(gpu, products, withAlignedRows),
      newTimeSpread: 0.15,
      savingSpread: 0.04,
    };
  },
};
