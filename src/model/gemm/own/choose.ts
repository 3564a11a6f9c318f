// Which of warpsight's kernels can run a product on a card, the likely fastest first.
import { InputError } from '../../../core/input-error.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import { type KernelConfig, NAIVE, PLAIN_WGMMA, SHARED, warpMma } from './configs.ts';
import { FAMILIES, hasWarpMma, hasWgmma, pipelinedConfigs, REGISTER_TILED } from './families.ts';
import { generalConfigs } from './layer-designs.ts';
import type { FusedGemm } from './matmul.ts';
import { priceConfig } from './price.ts';

const USUAL_COUNT = 40;

/** Sharing A measures 1% faster than sharing a wider B, though it saves less traffic. So it is priced no higher. */
function rankingUs(gpu: Gpu, matmul: FusedGemm, config: KernelConfig): number {
  const own = priceConfig(gpu, matmul, config);
  const twin = config.cluster[1] === 2 && priceConfig(gpu, matmul, { ...config, cluster: [2, 1] });
  return twin && own.rounds <= twin.rounds ? Math.min(own.us, twin.us) : own.us;
}

const byPrice = (gpu: Gpu, matmul: FusedGemm, configs: readonly KernelConfig[]): KernelConfig[] =>
  configs
    .map((config) => ({ config, us: rankingUs(gpu, matmul, config) }))
    .sort((a, b) => a.us - b.us)
    .map(({ config }) => config);

export function rankConfigs(gpu: Gpu, matmul: FusedGemm, count = USUAL_COUNT): KernelConfig[] {
  if (!hasWgmma(gpu, matmul)) {
    if (matmul.gated) throw new InputError('a gated product needs a Hopper GPU');
    if (matmul.groups) throw new InputError('groups in one launch need a Hopper GPU and a type other than fp32');
  }
  return Object.values(FAMILIES).flatMap((family) => {
    const configs = family.configs?.(gpu, matmul, count) ?? [];
    return family.model?.covers(gpu, matmul) ? configs : byPrice(gpu, matmul, configs);
  });
}

export interface Rung {
  readonly title: string;
  /** Null where the card or the type lacks its instructions. */
  readonly config: KernelConfig | null;
}

export function ladderRungs(gpu: Gpu, matmul: FusedGemm): Rung[] {
  const [warp, warpgroup] = [hasWarpMma(gpu, matmul), hasWgmma(gpu, matmul)];
  return [
    { title: 'naive', config: NAIVE },
    { title: 'shared-memory tiles', config: SHARED },
    { title: 'register tiles', config: REGISTER_TILED[0]! },
    { title: 'tensor cores', config: warp ? warpMma([128, 128], [64, 32], 1) : null },
    { title: 'pipelined', config: warp ? pipelinedConfigs(gpu.architecture)[0]! : null },
    { title: 'TMA and wgmma', config: warpgroup ? PLAIN_WGMMA : null },
    { title: 'persistent', config: warpgroup ? byPrice(gpu, matmul, generalConfigs(gpu, matmul))[0]! : null },
  ];
}
