// The step's matrix products by shape, and whether warpsight's own kernels are likely to beat cuBLAS on them.
import { groupBy } from '../../core/collections.ts';
import { duration } from '../../core/format.ts';
import { sumBy } from '../../core/numbers.ts';
import type { Gpu } from '../../hardware/gpu.ts';
import { rankConfigs } from '../../model/gemm/own/choose.ts';
import { checkedMatmul, type FusedGemm, INPUT_TYPES, MOST_SIZE } from '../../model/gemm/own/matmul.ts';
import { priceConfig } from '../../model/gemm/own/price.ts';
import { misalignedAxes } from '../../model/gemm/problem.ts';
import type { Warning } from '../../profile/profile.ts';
import type { Report } from '../../result/report.ts';
import { describeProduct, type GemmCall, productsIn, workOfProducts } from '../advice/patterns/products.ts';
import { countPerStep, gpuUsPerStep, type Workload } from '../replay/workload.ts';

export type ProductRow = Report['products'][number];

const WORTHWHILE_SHARE_OF_STEP = 0.02;
/** With autograd, the emitted op costs the host a few microseconds more than PyTorch's own, which a gain must exceed. */
const OP_OVERHEAD_US = 5;

const hasBias = ({ op: { call } }: GemmCall): boolean =>
  call.name.includes('addmm') && call.inputs[0]?.tensor?.dims.length === 1;

export function productTable(workload: Workload): ProductRow[] {
  return [...groupBy(productsIn(workload), (product) => JSON.stringify([product.gemm, hasBias(product)])).values()]
    .map((alike): ProductRow => {
      const { m, n, k, batch, dtype, layout } = alike[0]!.gemm;
      return {
        m,
        n,
        k,
        batch,
        dtype,
        layout,
        bias: hasBias(alike[0]!),
        callsPerStep: countPerStep(alike.map(({ op }) => op)),
        perStepUs: gpuUsPerStep(workOfProducts(alike)),
      };
    })
    .sort((a, b) => b.perStepUs - a.perStepUs);
}

export interface Prospect {
  readonly row: ProductRow;
  readonly matmul: FusedGemm;
  /** Its traced time in a step, less what the model gives warpsight's kernel. */
  readonly gainUs: number;
}

/** The products that an emitted op can take, the most promising first. */
export function prospects(gpu: Gpu, rows: readonly ProductRow[]): Prospect[] {
  return rows
    .flatMap((row) => {
      const { m, n, k, batch, layout, bias } = row;
      const dtype = INPUT_TYPES.find((type) => type === row.dtype);
      if (!dtype || batch !== 1 || Math.min(m, n, k) < 1 || Math.max(m, n, k) > MOST_SIZE) return [];
      const matmul = checkedMatmul({ m, n, k, dtype, layout, bias });
      return {
        row,
        matmul,
        gainUs: row.perStepUs - row.callsPerStep * priceConfig(gpu, matmul, rankConfigs(gpu, matmul)[0]!).us,
      };
    })
    .sort((a, b) => b.gainUs - a.gainUs);
}

/** Only misaligned products on Hopper: there the gain was measured, and is far beyond the model's error. */
export function tuningNote(gpu: Gpu | null, rows: readonly ProductRow[], stepUs: number): Warning[] {
  if (gpu?.architecture.family !== 'hopper') return [];
  const misaligned = rows.filter((row) => row.dtype !== 'fp32' && misalignedAxes(row).length > 0);
  const likely = prospects(gpu, misaligned).filter(
    ({ row, gainUs }) => gainUs > Math.max(0.3 * row.perStepUs, OP_OVERHEAD_US * row.callsPerStep),
  );
  const gainUs = sumBy(likely, (prospect) => prospect.gainUs);
  if (gainUs < WORTHWHILE_SHARE_OF_STEP * stepUs) return [];
  const message =
    `To keep the sizes as they are, \`warpsight gemm tune --from TRACE --out DIR\` builds PyTorch ops for ${describeProduct(likely[0]!.matmul)}` +
    `${likely.length > 1 ? ` and ${likely.length - 1} more` : ''}, which should take about ${duration(gainUs)} of GPU time off a step.`;
  return [{ code: 'own-kernels', message }];
}
