// Chooses, compiles and launches cu/gemm_hopper.cu.
import { maxBy } from '../core/collections.ts';
import { InputError } from '../core/input-error.ts';
import type { GemmAddresses } from '../cuda/cublas.ts';
import type { Device } from '../cuda/device.ts';
import { GpuError } from '../cuda/library.ts';
import { encodeTensorMap } from '../cuda/tensor-map.ts';
import { findArchitecture, maxSharedBytesPerBlock } from '../hardware/architectures.ts';
import type { GemmProblem } from '../model/gemm/problem.ts';
import { compile, type KernelSource } from './sources.ts';

export type GemmShape = Pick<GemmProblem, 'm' | 'n' | 'k'>;

export interface HopperConfig {
  readonly tileM: number;
  readonly tileN: number;
  readonly stages: number;
  readonly clusterBlocks: number;
}

const TILE_M = 128;
const THREADS = 384;
const STORE_BUFFER_BYTES = 32 * 1024;
const MAX_STAGES = 8;

const stageBytes = (tileN: number): number => (TILE_M + tileN) * 128 + 16;

export const HOPPER_CONFIGS: readonly HopperConfig[] = [256, 192, 128, 64].flatMap((tileN) => {
  const roomBytes = maxSharedBytesPerBlock(findArchitecture('9.0')!) - STORE_BUFFER_BYTES;
  const stages = Math.min(MAX_STAGES, Math.floor(roomBytes / stageBytes(tileN)));
  return [2, 1].map((clusterBlocks) => ({ tileM: TILE_M, tileN, stages, clusterBlocks }));
});

const clusterTiles = ({ m, n }: GemmShape, { tileN, clusterBlocks }: HopperConfig): number =>
  Math.ceil(m / (TILE_M * clusterBlocks)) * Math.ceil(n / tileN);

/** The fewest waves, each costing its tile's width plus a share that does not shrink with it. */
export const chooseConfig = (shape: GemmShape, smCount: number): HopperConfig =>
  maxBy(
    HOPPER_CONFIGS,
    (config) => -Math.ceil((clusterTiles(shape, config) * config.clusterBlocks) / smCount) * (config.tileN + 48),
  )!;

export const hopperSource = ({ tileN, stages, clusterBlocks }: HopperConfig): KernelSource => ({
  fileName: 'gemm_hopper.cu',
  defines: { TILE_N: tileN, STAGES: stages, CLUSTER: clusterBlocks },
});

export function requireSupportedShape({ m, n, k }: GemmShape): void {
  if (Math.max(m, n, k) >= 2 ** 30) throw new InputError('each size must be under 2^30');
  if (n % 8 || k % 8)
    throw new InputError(
      `N and K must be multiples of 8, so that rows are 16-byte aligned for TMA; they are ${n} and ${k}`,
    );
}

export function loadHopperGemm(device: Device, shape: GemmShape, config: HopperConfig): (at: GemmAddresses) => void {
  if (device.computeCapability !== '9.0')
    throw new GpuError(
      `the kernel needs a Hopper GPU (compute capability 9.0); ${device.name} has ${device.computeCapability}`,
    );
  const { m, n, k } = shape;
  const sharedBytes = config.stages * stageBytes(config.tileN) + STORE_BUFFER_BYTES;
  const kernel = device.loadKernel(compile(hopperSource(config), device.computeCapability), 'gemm_hopper', sharedBytes);
  const block = { threads: THREADS, sharedBytes };
  const clusters = Math.min(
    clusterTiles(shape, config),
    kernel.activeClusters({ ...block, grid: [config.clusterBlocks] }),
  );
  const map = (address: bigint, rows: number, columns: number, boxRows: number): Uint8Array =>
    encodeTensorMap({ address, elementBytes: 2, rows, columns, boxRows });
  return ({ a, b, c }) =>
    kernel.launch(
      { ...block, grid: [clusters * config.clusterBlocks] },
      map(a, m, k, TILE_M),
      map(b, n, k, config.tileN / config.clusterBlocks),
      map(c, m, n, 16),
      m,
      n,
      k,
    );
}
