// Timings of many designs of gemm_layer on an H100 SXM, as bench/layer-designs.ts writes them.
import { groupBy } from '../../src/core/collections.ts';
import { findGpu } from '../../src/hardware/lookup.ts';
import { type LayerConfig, layerConfig } from '../../src/model/gemm/own/layer.ts';
import { checkedMatmul, type FusedGemm } from '../../src/model/gemm/own/matmul.ts';
import type { Layout } from '../../src/model/gemm/problem.ts';

export const LAYER_TIMINGS = 'data/layer/h100-sxm.csv.gz';

export const TIMINGS_HEADER =
  'layout,m,n,k,gated,cublas_us,us,swapped,warpgroups,slabs,fine,split,cluster_m,cluster_n,resident,depth,staged,persistent';

export interface TimedProduct {
  readonly matmul: FusedGemm;
  readonly cublasUs: number;
  readonly timings: readonly { readonly config: LayerConfig; readonly us: number }[];
}

export function timingRow(matmul: FusedGemm, cublasUs: number, us: number, { design }: LayerConfig): string {
  const { swapped, warpgroups, slabs, fine, splitK, cluster, resident, depth, staged, persistent } = design;
  const product = [matmul.m, matmul.n, matmul.k, matmul.gated ?? false, cublasUs.toPrecision(4), us.toPrecision(4)];
  const choices = [swapped, warpgroups, slabs, fine, splitK, ...cluster, resident, depth, staged, persistent];
  return [matmul.layout, ...[...product, ...choices].map(Number)].join();
}

export function readLayerTimings(text: string): TimedProduct[] {
  const gpu = findGpu('h100');
  const rows = text
    .trim()
    .split('\n')
    .slice(1)
    .map((line) => line.split(','));
  return [...groupBy(rows, (cells) => cells.slice(0, 5).join()).values()].map((alike) => {
    const [m, n, k, gated, cublasUs] = alike[0]!.slice(1).map(Number) as [number, number, number, number, number];
    const layout = alike[0]![0] as Layout;
    const matmul = checkedMatmul({ m, n, k, layout, ...(gated ? { gated: true, activation: 'silu' } : {}) });
    const timings = alike.flatMap((cells) => {
      const at = (column: string): number => Number(cells[TIMINGS_HEADER.split(',').indexOf(column)]);
      const config = layerConfig(gpu, matmul, {
        swapped: at('swapped') > 0,
        warpgroups: at('warpgroups'),
        slabs: at('slabs'),
        fine: at('fine'),
        splitK: at('split'),
        cluster: [at('cluster_m'), at('cluster_n')],
        resident: at('resident'),
        depth: at('depth'),
        staged: at('staged') > 0,
        persistent: at('persistent') > 0,
      });
      return config ? { config, us: at('us') } : [];
    });
    return { matmul, cublasUs, timings };
  });
}
