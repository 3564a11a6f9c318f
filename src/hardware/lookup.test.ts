import { expect, test } from 'vitest';
import { describeGpu } from './gpu-file.ts';
import { findGpu, identifyDevice, listGpus } from './lookup.ts';

test.each([
  ['H100', 'h100-sxm'],
  ['h100 sxm5', 'h100-sxm'],
  ['NVIDIA H100 80GB HBM3', 'h100-sxm'],
  ['H100_PCIe', 'h100-pcie'],
  ['H100-PCIE-80GB', 'h100-pcie'],
  ['H200-141GB', 'h200-sxm'],
  ['NVIDIA A100-SXM4-40GB', 'a100-sxm-40gb'],
  ['a100 80gb pcie', 'a100-pcie-80gb'],
  ['NVIDIA GeForce RTX 4090', 'rtx-4090'],
  ['rtx5090', 'rtx-5090'],
  ['Tesla T4', 't4'],
  ['NVIDIA GH200 480GB', 'gh200-96gb'],
  ['h200', 'h200-sxm'],
  ['4070ti', 'rtx-4070-ti'],
  ['RTX 4080 Super', 'rtx-4080-super'],
  ['NVIDIA RTX 6000 Ada Generation', 'rtx-6000-ada'],
  ['NVIDIA H20-3e', 'h20-3e'],
  ['AMD Instinct MI300X', 'mi300x'],
])('%s is %s', (name, id) => expect(findGpu(name).id).toBe(id));

test.each(['A16', 'L2', 'RTX 4090 D', 'RTX 4070 Ti SUPER', 'RTX 4080 Laptop GPU', 'MI300A', ''])(
  '%j is not taken for a neighbour',
  (name) => {
    expect(() => findGpu(name)).toThrow(/unknown GPU/);
  },
);

test('every fp32 peak is what its SMs, lanes and clock give', () => {
  for (const gpu of listGpus().filter(({ vendor }) => vendor === 'nvidia')) {
    const lanes = Number(gpu.architecture.computeCapability) <= 8 ? 64 : 128;
    expect(gpu.peakTflops.fp32 / ((2 * lanes * gpu.smCount * gpu.boostMhz) / 1e6), gpu.id).toBeCloseTo(1, 1);
    expect(findGpu(gpu.id)).toEqual(gpu);
  }
});

// From the makers' tables: tf32, bf16, int8, and fp16 with fp16 sums.
test.each([
  ['rtx-3090', 35.6, 71, 284, 142],
  ['rtx-3080', 29.8, 59.5, 238, 119],
  ['rtx-4090', 82.6, 165.2, 660.6, 330.3],
  ['rtx-5090', 104.8, 209.5, 838, 419],
  ['a10g', 35, 70, 140, undefined],
  ['a40', 74.8, 149.7, 299.3, undefined],
  ['l40', 90.5, 181, 362, undefined],
  ['rtx-6000-ada', 182.1, 364.2, 728.5, undefined],
  ['rtx-pro-6000', 251.9, 503.8, 1007.6, undefined],
])('%s has its published peaks', (id, ...published) => {
  const { peakTflops, fp16SumTflops } = findGpu(id);
  [peakTflops.tf32, peakTflops.bf16, peakTflops.int8, fp16SumTflops?.fp16].forEach((peak, index) => {
    if (published[index]) expect(peak / published[index]).toBeCloseTo(1, 2);
    else expect(peak).toBeUndefined();
  });
});

const GIB = 2 ** 30;
const instinct = (name, computeCapability, smCount, gib) =>
  identifyDevice({ name, vendor: 'amd', computeCapability, smCount, memoryBytes: gib * GIB });

test.each([
  [['AMD Instinct MI300X VF', '9.4', 304, 191], 'mi300x'],
  [[null, '9.4', 304, 192], 'mi300x'],
  [['AMD Radeon Graphics', '9.4', 304, 256], 'mi325x'],
  [['AMD Instinct MI250X/MI250', '9.0', 104, 64], 'mi250'],
  [['AMD Instinct MI250X/MI250', '9.0', 110, 64], 'mi250x'],
])('%j is an %s, without occupancy', (recorded, id) => {
  expect(instinct(...recorded)).toMatchObject({ gpu: { id, vendor: 'amd' }, sms: null });
});

test('an Instinct that could be one of two cards, or is a partition, gets no peaks', () => {
  expect(instinct(null, '9.5', 256, 288)).toMatchObject({
    gpu: null,
    unknownReason: expect.stringMatching(/mi350x or mi355x/),
  });
  expect(instinct('AMD Instinct MI300X', '9.4', 38, 24).unknownReason).toMatch(/38 compute units, not 304/);
});

test('boards of one name are told apart by their memory', () => {
  const board = { name: 'NVIDIA GeForce RTX 3060', vendor: 'nvidia', computeCapability: '8.6', smCount: 28 };
  const bandwidths = [7.7 * GIB, 11.6 * GIB, null].map(
    (memoryBytes) => identifyDevice({ ...board, memoryBytes }).gpu.memoryGbPerSecond,
  );
  expect(bandwidths).toEqual([240, 360, 360]);
});

test('an unlisted card gets its peaks from the figures in its profile', () => {
  const board = {
    name: 'NVIDIA RTX A2000',
    vendor: 'nvidia',
    computeCapability: '8.6',
    smCount: 26,
    memoryBytes: 6 * GIB,
  };
  const figures = { boostMhz: 1200, memoryGbPerSecond: 288, l2Bytes: 3 * 2 ** 20 };
  const { gpu } = identifyDevice({ ...board, figures });
  // Its datasheet gives 8 TFLOP/s in fp32, and 63.9 on tensor cores with sparsity.
  expect(gpu).toMatchObject({
    memoryGbPerSecond: 288,
    peakTflops: { fp32: expect.closeTo(8, 1), fp16: expect.closeTo(63.9 / 2, 1) },
  });
  expect(gpu.origin).toMatch(/the profile records/);
  expect(identifyDevice({ ...board, figures: { ...figures, memoryGbPerSecond: 2.88e11 } }).gpu).toBeNull();
  expect(identifyDevice({ ...board, name: 'NVIDIA A30 MIG 2g.12gb', figures }).gpu).toBeNull();
});

test("a listed card takes its profile's bandwidth and a higher clock, and says so", () => {
  const board = {
    name: 'NVIDIA GeForce RTX 4070',
    vendor: 'nvidia',
    computeCapability: '8.9',
    smCount: 46,
    memoryBytes: null,
  };
  const withFigures = (boostMhz, memoryGbPerSecond) =>
    identifyDevice({ ...board, figures: { boostMhz, memoryGbPerSecond, l2Bytes: null } }).gpu;
  expect(withFigures(2200, 504.2)).toEqual(findGpu('4070'));
  expect(withFigures(1.1 * 2475, 480)).toMatchObject({
    memoryGbPerSecond: 480,
    peakTflops: { bf16: expect.closeTo(1.1 * 58.3, 1) },
    origin: expect.stringMatching(/with the bandwidth and clock that the profile records/),
  });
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
  [{ name: 'NVIDIA H30', smCount: 78 }, /not in the catalogue/, 78],
  [{ vendor: 'amd', name: 'AMD Instinct MI300A' }, /not in the catalogue/, undefined],
])("%j gets no other card's peaks", (differences, reason, smCount) => {
  const { gpu, sms, unknownReason } = identifyDevice({ ...h100, ...differences });
  expect([gpu, sms?.smCount, unknownReason]).toEqual([null, smCount, expect.stringMatching(reason)]);
});

test('a chosen card may not contradict the profile', () => {
  expect(() => identifyDevice(h100, findGpu('a100'))).toThrow(/compute capability 9.0, not 8.0/);
  expect(() => identifyDevice(h100, findGpu('mi250'))).toThrow(/is an NVIDIA card/);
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
  expect(describeGpu({ ...card, computeCapability: 'gfx942' }).vendor).toBe('amd');
  expect(describeGpu({ ...card, computeCapability: '9.0' }).vendor).toBe('nvidia');
  expect(() => describeGpu({ ...card, computeCapability: 9.4 })).toThrow(/9.4 is not one of/);
  expect(() => describeGpu({ ...card, smCount: undefined })).toThrow('smCount: missing');
  expect(() => describeGpu({ ...card, memoryGbPerSecond: 6e11 })).toThrow(/memoryGbPerSecond/);
  expect(() => describeGpu({ ...card, computeCapability: '6.1' })).toThrow(/6.1 is not one of/);
});

test("the RTX 2080 Ti has its whitepaper's peaks", () =>
  expect(findGpu('NVIDIA GeForce RTX 2080 Ti').peakTflops).toMatchObject({
    fp32: expect.closeTo(13.4, 0),
    fp16: expect.closeTo(53.8, 1),
  }));
