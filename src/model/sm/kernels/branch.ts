import type { KernelDescription, Step } from '../kernel.ts';

/** Two arms of 8,192 dependent FMAs, chosen by the parity of the lane or of the warp. */
export function branch(name: string, by: 'lane' | 'warp'): KernelDescription {
  const body: Step[] = [
    {
      op: 'loop',
      times: 256,
      body: [
        { op: 'fma', count: 32, uses: ['value'], to: 'value' },
        { op: 'int', count: 3 },
      ],
    },
  ];
  const arm = { size: by === 'lane' ? 16 : 1, body };
  return {
    name,
    blocks: 4224,
    threadsPerBlock: 256,
    registersPerThread: 12,
    body: [
      { op: 'branch', by, arms: [arm, arm] },
      { op: 'store', space: 'global', uses: ['value'] },
    ],
  };
}
