// A cluster's blocks run on different SMs of one GPC. GPC sizes differ from card to card, so this is an estimate.
import { sumBy } from '../core/numbers.ts';
import type { SmArray } from '../hardware/gpu.ts';

const MAX_CLUSTERED_BLOCKS_PER_SM = 8;

/** Without a measured card: pairs of SMs dealt evenly to the fewest GPCs that hold them. */
function gpcSizes({ smsPerGpc, smCount, architecture }: SmArray): readonly number[] {
  if (smsPerGpc) return smsPerGpc;
  const fullGpcSms = { 9: 18, 10: 20 }[Math.floor(Number(architecture.computeCapability))] ?? 16;
  const gpcs = Math.ceil(smCount / fullGpcSms);
  const pairs = Math.floor(smCount / 2);
  return Array.from({ length: gpcs }, (_, gpc) => 2 * (Math.floor(pairs / gpcs) + (gpc < pairs % gpcs ? 1 : 0)));
}

export function activeClusters(sms: SmArray, clusterBlocks: number, residentBlocks: number): number {
  const blocksPerSm = Math.min(residentBlocks, MAX_CLUSTERED_BLOCKS_PER_SM);
  return sumBy(gpcSizes(sms), (size) => (size < clusterBlocks ? 0 : Math.floor((size * blocksPerSm) / clusterBlocks)));
}
