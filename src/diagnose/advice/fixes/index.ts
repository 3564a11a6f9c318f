import type { Fix } from '../fix.ts';
import { channelsLast } from './channels-last.ts';
import { chooseAttention } from './choose-attention.ts';
import { cudaGraph } from './cuda-graph.ts';
import { decodeLoop } from './decode-loop.ts';
import { enableTf32 } from './enable-tf32.ts';
import { fitWaves } from './fit-waves.ts';
import { fuseAttention } from './fuse-attention.ts';
import { fuseElementwise } from './fuse-elementwise.ts';
import { fuseOptimizer } from './fuse-optimizer.ts';
import { groupExperts } from './group-experts.ts';
import { increaseBatch } from './increase-batch.ts';
import { keepCache } from './keep-cache.ts';
import { keepOnDevice } from './keep-on-device.ts';
import { KERNEL_FAULT_FIXES } from './kernel-faults.ts';
import { mixedPrecision } from './mixed-precision.ts';
import { noGrad } from './no-grad.ts';
import { overlapCommunication } from './overlap-communication.ts';
import { overlapScheduling } from './overlap-scheduling.ts';
import { padDimension } from './pad-dimension.ts';
import { pinMemory } from './pin-memory.ts';
import { prefetchData } from './prefetch-data.ts';
import { quantizeWeights } from './quantize-weights.ts';
import { removeSync } from './remove-sync.ts';
import { stopRecomputing } from './stop-recomputing.ts';
import { useKvCache } from './use-kv-cache.ts';

export const FIXES: readonly Fix[] = [
  padDimension,
  enableTf32,
  mixedPrecision,
  fuseAttention,
  fuseElementwise,
  fuseOptimizer,
  groupExperts,
  chooseAttention,
  stopRecomputing,
  noGrad,
  keepCache,
  useKvCache,
  decodeLoop,
  quantizeWeights,
  overlapScheduling,
  cudaGraph,
  removeSync,
  pinMemory,
  increaseBatch,
  fitWaves,
  channelsLast,
  keepOnDevice,
  prefetchData,
  overlapCommunication,
  ...KERNEL_FAULT_FIXES,
];
