// How far someone's own matrix product is from what cuBLAS is predicted to take for it.

import { counted, digits, duration, listed, whole } from '../../core/format.ts';
import type { Warning } from '../../core/warnings.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { predictGemmUs } from '../../model/gemm/predict.ts';
import { GEMM_TYPES, type GemmProblem, type GemmType } from '../../model/gemm/problem.ts';
import { kernelTraits } from '../../recognize/kernel.ts';
import type { Kernel } from '../../result/report.ts';
import { applicableWarnings } from '../../result/warnings.ts';
import type { KernelGroup } from '../attribution/groups.ts';

type Cublas = Kernel['cublas'];

/** Scaling the result, and loops over a padded edge, add a little arithmetic to a cube's. */
const CUBE = { step: 128, slack: 0.005, leastSide: 64 };
const MOST_NAMED = 3;

function typeOf({ name, tensorCores }: Kernel, gpu: Gpu): GemmType {
  const { elementType } = kernelTraits(name);
  if (!tensorCores) return 'fp32';
  if (elementType === 'fp32' && gpu.peakTflops.tf32) return 'tf32';
  return (elementType === 'fp8' || elementType === 'bf16') && gpu.peakTflops[elementType] ? elementType : 'fp16';
}

/** Counters know the arithmetic and not the sizes, so the product is taken to be a cube. */
function countedProduct(kernel: Kernel, gpu: Gpu): GemmProblem | null {
  const side = Math.cbrt((kernel.counters?.flops ?? 0) / 2);
  const roundSide = CUBE.step * Math.round(side / CUBE.step);
  const isCube = Math.abs(side / roundSide - 1) < CUBE.slack / 3;
  // A name such as `warptiling` says nothing, but other work seldom counts exactly a cube's operations.
  if (
    side < CUBE.leastSide ||
    !(kernel.kind === 'gemm' || (kernel.kind === 'other' && isCube && roundSide >= 4 * CUBE.step))
  )
    return null;
  const size = isCube ? roundSide : 8 * Math.round(side / 8);
  return { m: size, n: size, k: size, batch: 1, dtype: typeOf(kernel, gpu), layout: 'NN' };
}

/** The product of an op with this one kernel. Someone's own op is taken to multiply its first two matrices, if they fit. */
export function productOfOp({ op, opKernels, traits }: KernelGroup): GemmProblem | null {
  if (!op || opKernels.length > 1) return null;
  if (op.cost) return op.cost.gemm ?? null;
  const [a, b] = op.call.inputs.flatMap(({ tensor }) => (tensor?.dims.length === 2 ? tensor : []));
  const [m, k] = a?.dims ?? [];
  if (!a || !b || !m || !k || a.type !== b.type || !b.dims.includes(k)) return null;
  const dtype = GEMM_TYPES.find((type) => type === (a.type === 'fp32' && traits.tensorCores ? 'tf32' : a.type));
  const isTransposed = b.dims[0] !== k;
  const n = b.dims[isTransposed ? 0 : 1];
  return dtype && n ? { m, n, k, batch: 1, dtype, layout: isTransposed ? 'NT' : 'NN' } : null;
}

/** `recorded` is the product that the op's shapes show. `mhz` is the clock under Nsight Compute, which lowers it. */
export function cublasFor(kernel: Kernel, gpu: Gpu | null, recorded: GemmProblem | null, mhz: number | null): Cublas {
  if (gpu?.vendor !== 'nvidia' || !kernel.totalUs || kernelTraits(kernel.name).isLibrary) return null;
  const product = kernel.kind === 'gemm' && recorded ? recorded : countedProduct(kernel, gpu);
  if (!product || !gpu.peakTflops[product.dtype]) return null;
  const { m, n, k, batch, dtype, layout } = product;
  const us = predictGemmUs(gpu, product) * (mhz ? Math.max(1, gpu.boostMhz / mhz) : 1);
  return { product: { m, n, k, batch, dtype, layout }, isGuessed: product !== recorded, us };
}

export function ownProductWarnings(kernels: readonly Kernel[]): Warning[] {
  const own = kernels.filter(({ cublas }) => cublas);
  const parts = own.slice(0, MOST_NAMED).map(({ shortName, cublas, totalUs, launches }) => {
    const { m, n, k, dtype } = cublas!.product;
    return `${shortName} takes ${digits(totalUs! / launches / cublas!.us)} times its ${duration(cublas!.us)} for ${[m, n, k].map(whole).join('×')} ${dtype}`;
  });
  return applicableWarnings({
    'own-products':
      own.length > 0 &&
      `Against what cuBLAS is predicted to take, ${listed(parts)}.` +
        (own.some(({ cublas }) => cublas!.isGuessed)
          ? ' Counters show no sizes, so those are a cube of as much arithmetic; `warpsight gemm plan` takes others.'
          : '') +
        (own.length > MOST_NAMED ? ` --kernel N has this for ${counted(own.length - MOST_NAMED, 'more kernel')}.` : ''),
  });
}
