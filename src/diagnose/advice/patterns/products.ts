// What the fixes that act on matrix products share.

import { maxBy } from '../../../core/collections.ts';
import { digits } from '../../../core/format.ts';
import { sumBy } from '../../../core/numbers.ts';
import type { Gpu, NumberType } from '../../../hardware/gpu.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { predictGemmUs } from '../../../model/gemm/predict.ts';
import { type GemmProblem, gemmWork, misalignedAxes } from '../../../model/gemm/problem.ts';
import { peakTflops } from '../../../model/roofline.ts';
import { Change } from '../../replay/change.ts';
import { type GpuWork, gpuUsOf, isBackward, type OpRun, type Workload, workOf } from '../../replay/workload.ts';

export interface GemmCall {
  readonly op: OpRun;
  readonly gemm: GemmProblem;
}

export const productsIn = ({ ops }: Workload): GemmCall[] =>
  ops.flatMap((op) => (op.cost?.gemm ? { op, gemm: op.cost.gemm } : []));

/** The plain fp32 kernels load one value at a time anyway. */
export const misalignedProducts = (workload: Workload): GemmCall[] =>
  productsIn(workload).filter(({ gemm }) => gemm.dtype !== 'fp32' && misalignedAxes(gemm).length > 0);

/** The products of forward layers, whose n and k are the layers' widths. */
export const forwardLayers = (products: readonly GemmCall[]): GemmProblem[] =>
  products.flatMap(({ op, gemm }) => (gemm.batch === 1 && !isBackward(op) ? gemm : []));

export const workOfProducts = (products: readonly GemmCall[]): GpuWork[] => workOf(products.map(({ op }) => op));

export const costliest = (products: readonly GemmCall[]): GemmCall => maxBy(products, ({ op }) => gpuUsOf(op.work))!;

export const describeProduct = ({ m, n, k, batch, dtype }: GemmProblem): string =>
  `${batch > 1 ? `${batch} of ` : ''}${m}×${n}×${k} ${dtype}`;

export const achievedTflops = (products: readonly GemmCall[]): string =>
  digits(sumBy(products, ({ gemm }) => gemmWork(gemm).flops) / gpuUsOf(workOfProducts(products)) / 1e6);

/** Each product takes the time that cuBLAS needs for what `alter` makes of it. */
export function repriced(gpu: Gpu, products: readonly GemmCall[], alter: (gemm: GemmProblem) => GemmProblem): Change {
  const change = new Change();
  for (const { op, gemm } of products) change.retime(op.work, predictGemmUs(gpu, alter(gemm)));
  return change;
}

/** Without shapes: what plain fp32 products that take `plainUs` would take on tensor cores, going by the peaks. */
export function unsizedTensorUs(gpu: Gpu, plainUs: number, type: NumberType): number {
  const fixedUs = Math.min(plainUs, CALIBRATION.unsizedFixedUs.value);
  const ratio = peakTflops(gpu, 'fp32') / peakTflops(gpu, type) / CALIBRATION.unsizedPeakShare.value;
  return fixedUs + Math.min(1, ratio) * (plainUs - fixedUs);
}
