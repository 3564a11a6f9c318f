// Kernels that move memory: copy, add and transpose.
import { InputError, requireInteger } from '../../../core/input-error.ts';
import { MAX_THREADS_PER_BLOCK, WARP_THREADS } from '../../../hardware/architectures.ts';
import type { Gpu } from '../../../hardware/gpu.ts';
import type { KernelDescription, Step } from '../kernel.ts';

export interface CopyOptions {
  readonly warpsPerSm: number;
  readonly bytesPerLoad: number;
  readonly loadsInFlight: number;
}

const COPY_BYTES = 512 * 2 ** 20;

/** The fewest equal blocks that make up the warps. */
function blocksFor(warps: number, { architecture }: Gpu): number {
  for (let blocks = 1; blocks <= architecture.maxBlocksPerSm; blocks++)
    if (warps % blocks === 0 && (warps / blocks) * WARP_THREADS <= MAX_THREADS_PER_BLOCK) return blocks;
  throw new InputError(`${warps} warps do not divide into equal blocks that an SM can hold; try ${warps + 1}`);
}

/** A grid-stride copy of 512 MiB by one wave of blocks. */
export function copy(gpu: Gpu, { warpsPerSm, bytesPerLoad, loadsInFlight }: CopyOptions): KernelDescription {
  requireInteger('warps an SM', warpsPerSm, 1, gpu.architecture.maxWarpsPerSm);
  requireInteger('loads in flight', loadsInFlight, 1, 32);
  if (![1, 2, 4, 8, 16].includes(bytesPerLoad))
    throw new InputError(`a load is 1, 2, 4, 8 or 16 bytes, not ${bytesPerLoad}`);
  const blocksPerSm = blocksFor(warpsPerSm, gpu);
  const bytesPerTrip = gpu.smCount * warpsPerSm * WARP_THREADS * bytesPerLoad * loadsInFlight;
  const access = { space: 'global', bytesPerLane: bytesPerLoad, count: loadsInFlight } as const;
  return {
    name: 'copy',
    blocks: gpu.smCount * blocksPerSm,
    threadsPerBlock: (warpsPerSm / blocksPerSm) * WARP_THREADS,
    registersPerThread: 16 + loadsInFlight * Math.ceil(bytesPerLoad / 4),
    body: [
      {
        op: 'loop',
        times: Math.max(1, Math.round(COPY_BYTES / bytesPerTrip)),
        body: [
          { op: 'int', count: 2, uses: ['address'], to: 'address' },
          { op: 'load', ...access, uses: ['address'], to: 'value' },
          { op: 'store', ...access, uses: ['value'] },
        ],
      },
    ],
  };
}

/** c = a + b over floats, with one 4-byte load of each input in flight. */
export function add(elements: number, blocks: number): KernelDescription {
  const threadsPerBlock = 128;
  return {
    name: 'add',
    blocks,
    threadsPerBlock,
    registersPerThread: 16,
    body: [
      {
        op: 'loop',
        times: Math.round(elements / (blocks * threadsPerBlock)),
        body: [
          { op: 'int', count: 6, uses: ['address'], to: 'address' },
          { op: 'load', space: 'global', count: 2, uses: ['address'], to: 'inputs' },
          { op: 'int', count: 6 },
          { op: 'add', uses: ['inputs'], to: 'sum' },
          { op: 'store', space: 'global', uses: ['sum'] },
        ],
      },
    ],
  };
}

const SIDE = 8192;
const TILE = 32;

/** 8192 × 8192 floats, through a shared tile with rows of `tileRowFloats`, or with none where that is null. */
export function transpose(name: string, tileRowFloats: number | null): KernelDescription {
  const count = 4;
  const write: Step[] =
    tileRowFloats === null
      ? [{ op: 'store', space: 'global', strideBytes: 4 * SIDE, count, uses: ['row'] }]
      : [
          { op: 'store', space: 'shared', count, uses: ['row'] },
          { op: 'barrier' },
          { op: 'load', space: 'shared', strideBytes: 4 * tileRowFloats, count, to: 'column' },
          { op: 'int', count: 14 },
          { op: 'store', space: 'global', count, uses: ['column'] },
        ];
  return {
    name,
    blocks: (SIDE / TILE) ** 2,
    threadsPerBlock: (TILE * TILE) / count,
    registersPerThread: 22,
    sharedBytes: 4 * TILE * (tileRowFloats ?? 0),
    body: [
      { op: 'int', count: 20, to: 'address' },
      { op: 'load', space: 'global', count, uses: ['address'], to: 'row' },
      ...write,
    ],
  };
}
