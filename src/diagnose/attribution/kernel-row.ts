import { rankedKeys } from '../../core/collections.ts';
import type { IdentifiedDevice } from '../../hardware/lookup.ts';
import { type Launch, modelLaunch } from '../../model/launch.ts';
import { adviseOnOccupancy, type OccupancyAdvice } from '../../model/occupancy-verdict.ts';
import { arithmeticUs, transferUs, uncachedTransferUs } from '../../model/roofline.ts';
import type { LaunchConfig } from '../../profile/profile.ts';
import { isMatrixKind, type KernelKind } from '../../recognize/kernel.ts';
import type { Kernel } from '../../result/report.ts';
import { bottleneckOf, type TimedKernel } from './bottleneck.ts';
import type { KernelGroup } from './groups.ts';

const MAX_SOURCES = 3;

/**
 * A kernel's kind comes from its op where that is known. A helper that runs beside the op's main kernel keeps the kind
 * of its name.
 */
export function kindOf({ isCommunication, traits, op }: KernelGroup): KernelKind {
  if (isCommunication) return 'communication';
  return traits.changesLayout ? 'copy' : (op?.cost?.kind ?? traits.kind);
}

/** Recomputed, since the profiler writes 0 for every kernel with over 48 KiB of shared memory. */
export function launchOf({ sms }: IdentifiedDevice, config: LaunchConfig | null): Launch | null {
  if (!sms || !config?.block || config.registersPerThread === null || config.sharedBytes === null) return null;
  return modelLaunch(sms, {
    ...config,
    block: config.block,
    registersPerThread: config.registersPerThread,
    sharedBytes: config.sharedBytes,
  });
}

function occupancyAdvice(timed: TimedKernel, bottleneck: Kernel['bottleneck'], kind: KernelKind): OccupancyAdvice {
  if (bottleneck === 'communication')
    return { verdict: 'sideshow', reason: 'a collective waits on links and ranks, not on warps' };
  if (bottleneck === 'launch-overhead')
    return { verdict: 'sideshow', reason: 'it is too short for residency to matter' };
  if (!timed.launch) return { verdict: 'unknown', reason: 'its occupancy is not known' };
  const advice = adviseOnOccupancy(timed.launch, timed);
  // Only a single-pass kernel is known to move no more than its op's least traffic.
  if (advice.verdict !== 'lever' || kind === 'elementwise' || kind === 'copy') return advice;
  return {
    verdict: 'unknown',
    reason: 'it is below the ceilings, but may be rereading its data; only counters can tell',
  };
}

/** `savingShare` is what its best single change takes off its time; `stepCount` is 0 off the main device. */
export function kernelRow(
  group: KernelGroup,
  device: IdentifiedDevice,
  stepCount: number,
  savingShare: number,
): Kernel {
  const { gpu } = device;
  const { op, plausibleUs, traits } = group;
  const cost = plausibleUs > 0 ? op?.cost : null;
  const flops = cost ? cost.flops * group.opCalls : null;
  const bytes = cost ? cost.bytes * group.opCalls : null;
  const timed: TimedKernel = {
    meanUs: plausibleUs / group.launches,
    launch: launchOf(device, group.config),
    isCommunication: group.isCommunication,
    bandwidthShare: gpu && bytes ? transferUs(bytes, gpu.memoryGbPerSecond) / plausibleUs : null,
    computeShare:
      gpu && cost && flops ? arithmeticUs(gpu, flops, cost.numberType, cost.atFullRate) / plausibleUs : null,
    floorCountsOnL2: Boolean(gpu && cost && uncachedTransferUs(gpu, cost) !== null),
    tiled: isMatrixKind(traits.kind),
  };
  const { bottleneck, reason } = bottleneckOf(group, timed, gpu);
  const occupancy = occupancyAdvice(timed, bottleneck, traits.kind);
  // A card's clock can run a little above its datasheet's.
  const floorUs = op?.floor && cost ? Math.min(plausibleUs, op.floor.us * group.opCalls) : null;
  const whyNoFloor = group.isCommunication
    ? 'collectives have no floor'
    : !gpu
      ? "the card's peaks are not known"
      : (op?.noFloorReason ?? 'no op was recorded for it');
  return {
    name: group.name,
    shortName: traits.shortName,
    kind: kindOf(group),
    device: group.device,
    op: op?.name ?? null,
    shapes: op?.shapes ?? null,
    product: op?.cost?.gemm ?? null,
    sources: rankedKeys(group.usBySource).slice(0, MAX_SOURCES),
    launches: group.launches,
    totalUs: group.totalUs,
    launchesPerStep: stepCount > 0 ? group.launchesInSteps / stepCount : null,
    perStepUs: stepCount > 0 ? group.usInSteps / stepCount : null,
    floorUs,
    noFloorReason: floorUs === null ? whyNoFloor : null,
    savingUs: gpu ? savingShare * plausibleUs : null,
    tflopPerSecond: flops ? flops / plausibleUs / 1e6 : null,
    gbPerSecond: bytes ? bytes / plausibleUs / 1e3 : null,
    numberType: flops ? cost!.numberType : null,
    tensorCores: traits.tensorCores,
    grid: group.config?.grid ?? null,
    block: group.config?.block ?? null,
    registersPerThread: group.config?.registersPerThread ?? null,
    sharedBytes: group.config?.sharedBytes ?? null,
    launch: timed.launch,
    bottleneck,
    bottleneckReason: reason,
    occupancyVerdict: occupancy.verdict,
    occupancyReason: occupancy.reason,
    cublas: null,
    counters: null,
    build: null,
    lines: null,
    listing: null,
  };
}
