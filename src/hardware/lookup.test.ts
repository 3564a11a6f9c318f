import { expect, test } from 'vitest';
import { describeGpu } from './gpu-file.ts';
import { findGpu, identifyDevice, listGpus } from './lookup.ts';

test.each([
  ['H100', 'h100-sxm'],
  ['h100 sxm5', 'h100-sxm'],
  ['NVIDIA H100 80GB HBM3', 'h100-sxm'],
  ['H100_PCIe', 'h100-pcie'],
  ['NVIDIA A100-SXM4-40GB', 'a100-sxm-40gb'],
  ['a100 80gb pcie', 'a100-pcie-80gb'],
  ['NVIDIA GeForce RTX 4090', 'rtx-4090'],
  ['rtx5090', 'rtx-5090'],
  ['Tesla T4', 't4'],
  ['NVIDIA GH200 480GB', 'gh200-96gb'],
  ['h200', 'h200-sxm'],
])('%s is %s', (name, id) => expect(findGpu(name).id).toBe(id));

test.each(['A10G', 'L40', 'H20', 'RTX 4090 D', 'RTX 3090 Ti', 'GB200', ''])(
  '%j is not taken for a neighbour',
  (name) => {
    expect(() => findGpu(name)).toThrow(/unknown GPU/);
  },
);

test('every fp32 peak is what its SMs, lanes and clock give', () => {
  for (const gpu of listGpus()) {
    const lanes = Number(gpu.architecture.computeCapability) <= 8 ? 64 : 128;
    expect(gpu.peakTflops.fp32 / ((2 * lanes * gpu.smCount * gpu.boostMhz) / 1e6), gpu.id).toBeCloseTo(1, 1);
    expect(findGpu(gpu.id)).toEqual(gpu);
  }
});

const h100 = {
  name: 'NVIDIA H100 80GB HBM3',
  vendor: 'nvidia',
  computeCapability: '9.0',
  smCount: 132,
  memoryBytes: 85e9,
};

test.each([
  [{ name: 'NVIDIA H100 80GB HBM3 MIG 3g.40gb', smCount: 60 }, /MIG/, 60],
  [{ smCount: 60 }, /60 SMs/, 60],
  [{ name: 'NVIDIA H20', smCount: 78 }, /not in the catalogue/, 78],
  [{ vendor: 'amd', name: 'AMD Instinct MI210' }, /AMD/, undefined],
])("%j gets no other card's peaks", (differences, reason, smCount) => {
  const { gpu, sms, unknownReason } = identifyDevice({ ...h100, ...differences });
  expect([gpu, sms?.smCount, unknownReason]).toEqual([null, smCount, expect.stringMatching(reason)]);
});

test('a chosen card may not contradict the profile', () => {
  expect(() => identifyDevice(h100, findGpu('a100'))).toThrow(/compute capability 9.0, not 8.0/);
});

test('a described card is checked field by field', () => {
  const card = {
    name: 'A10G',
    computeCapability: 8.6,
    smCount: 80,
    boostMhz: 1710,
    memoryGb: 24,
    memoryGbPerSecond: 600,
    l2Mib: 6,
    peakTflops: { fp32: 35, bf16: 70 },
  };
  expect(describeGpu(card)).toMatchObject({ id: 'a10g', l2Bytes: 6_291_456, architecture: { maxWarpsPerSm: 48 } });
  expect(() => describeGpu({ ...card, smCount: undefined })).toThrow('smCount: missing');
  expect(() => describeGpu({ ...card, memoryGbPerSecond: 6e11 })).toThrow(/memoryGbPerSecond/);
  expect(() => describeGpu({ ...card, computeCapability: '6.1' })).toThrow(/6.1 is not one of/);
});
