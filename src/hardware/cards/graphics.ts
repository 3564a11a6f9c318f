// NVIDIA's graphics chips from Turing on. Their peaks follow from the SMs, the clock and how much of the tensor cores'
// rate the product is allowed.
import { mapPeaks, peaksAtFullRate } from '../sm-rates.ts';
import { type CardRow, type Chip, PCIE_3, PCIE_4, PCIE_5, withUpperBound } from './row.ts';

const ORIGINS: Readonly<Record<string, string>> = {
  '7.5': "the Turing whitepaper's rates for an SM, at this card's size and clock",
  '8.6': "the GA102 whitepaper's rates for an SM, at this card's size and clock",
  '8.9': "the Ada whitepaper's rates for an SM, at this card's size and clock",
  '12.0': "the RTX Blackwell whitepaper's rates for an SM, at this card's size and clock",
  '12.1': "the driver's attributes",
};

function fullRate(computeCapability: string, smCount: number, boostMhz: number, l2Mib: number, lanes = 16): Chip {
  return {
    computeCapability,
    smCount,
    boostMhz,
    l2Mib,
    hostLinkGbPerSecond: ((Number(computeCapability) < 12 ? PCIE_4 : PCIE_5) * lanes) / 16,
    peakTflops: peaksAtFullRate(computeCapability, smCount, boostMhz)!,
    origin: ORIGINS[computeCapability]!,
  };
}

/** Floating-point products that add up in fp32 run at half rate, but for Blackwell's block-scaled ones. */
function geForce(...figures: Parameters<typeof fullRate>): Chip {
  const chip = fullRate(...figures);
  const { fp16, fp8 } = chip.peakTflops;
  return {
    ...chip,
    peakTflops: mapPeaks(chip.peakTflops, 0.5, ['tf32', 'bf16', 'fp16', 'fp8']),
    fp16SumTflops: { fp16, ...(fp8 && { fp8 }) },
  };
}

/** Every tensor rate is halved. */
function halfRate(...figures: Parameters<typeof fullRate>): Chip {
  const chip = fullRate(...figures);
  return { ...chip, peakTflops: mapPeaks(chip.peakTflops, 0.5, ['tf32', 'bf16', 'fp16', 'fp8', 'int8']) };
}

// biome-ignore format: a table
export const GRAPHICS_CARDS: readonly CardRow[] = [
  ['a10g', 'A10G', halfRate('8.6', 80, 1710, 6), 24, 600, /^A10G$/],
  ['a40', 'A40', fullRate('8.6', 84, 1740, 6), 48, 696, /^A40$/],
  ['l20', 'L20', halfRate('8.9', 92, 2520, 96), 48, 864, /^L20$/],
  ['l40', 'L40', halfRate('8.9', 142, 2490, 96), 48, 864, /^L40$/],
  ['rtx-a4000', 'RTX A4000', fullRate('8.6', 48, 1560, 4), 16, 448, /^RTX A4000$/, 'a4000'],
  ['rtx-a4500', 'RTX A4500', withUpperBound('L2', fullRate('8.6', 56, 1650, 6)), 20, 640, /^RTX A4500$/, 'a4500'],
  ['rtx-a5000', 'RTX A5000', fullRate('8.6', 64, 1695, 6), 24, 768, /^RTX A5000$/, 'a5000'],
  ['rtx-a6000', 'RTX A6000', fullRate('8.6', 84, 1800, 6), 48, 768, /^RTX A6000$/, 'a6000'],
  ['rtx-6000-ada', 'RTX 6000 Ada', fullRate('8.9', 142, 2505, 96), 48, 960, /^RTX 6000 ADA GENERATION$/, '6000-ada'],
  ['rtx-pro-6000', 'RTX PRO 6000 Workstation', fullRate('12.0', 188, 2617, 128), 96, 1792, /^RTX PRO 6000 BLACKWELL WORKSTATION EDITION$/],
  ['rtx-pro-6000-max-q', 'RTX PRO 6000 Max-Q', withUpperBound('bandwidth', fullRate('12.0', 188, 2280, 128)), 96, 1792, /^RTX PRO 6000 BLACKWELL MAX-Q WORKSTATION EDITION$/],
  ['rtx-pro-6000-server', 'RTX PRO 6000 Server', fullRate('12.0', 188, 2430, 128), 96, 1597, /^RTX PRO 6000 BLACKWELL SERVER EDITION$/],
  // It shares the host's memory.
  ['gb10', 'GB10', withUpperBound('tensor peaks', { ...fullRate('12.1', 48, 2418, 24), hostLinkGbPerSecond: 273 }), 128, 273, /^GB10$/, 'dgx-spark'],

  ['rtx-2080-ti', 'RTX 2080 Ti', { ...geForce('7.5', 68, 1545, 5.5), hostLinkGbPerSecond: PCIE_3 }, 11, 616, /^RTX 2080 TI$/, '2080-ti'],
  ['rtx-3060', 'RTX 3060', geForce('8.6', 28, 1777, 2.25), 12, 360, /^RTX 3060$/, '3060'],
  ['rtx-3060-8gb', 'RTX 3060 8GB', withUpperBound('L2', geForce('8.6', 28, 1777, 2.25)), 8, 240, /^RTX 3060$/],
  ['rtx-3070', 'RTX 3070', geForce('8.6', 46, 1725, 4), 8, 448, /^RTX 3070$/, '3070'],
  ['rtx-3080', 'RTX 3080', geForce('8.6', 68, 1710, 5), 10, 760, /^RTX 3080$/, '3080'],
  ['rtx-3080-ti', 'RTX 3080 Ti', geForce('8.6', 80, 1665, 6), 12, 912, /^RTX 3080 TI$/, '3080-ti'],
  ['rtx-3090', 'RTX 3090', geForce('8.6', 82, 1695, 6), 24, 936, /^RTX 3090$/, '3090'],
  ['rtx-3090-ti', 'RTX 3090 Ti', geForce('8.6', 84, 1860, 6), 24, 1008, /^RTX 3090 TI$/, '3090-ti'],
  ['rtx-4060', 'RTX 4060', geForce('8.9', 24, 2460, 24, 8), 8, 272, /^RTX 4060$/, '4060'],
  ['rtx-4060-ti', 'RTX 4060 Ti', geForce('8.9', 34, 2535, 32, 8), 16, 288, /^RTX 4060 TI$/, '4060-ti'],
  ['rtx-4070', 'RTX 4070', geForce('8.9', 46, 2475, 36), 12, 504, /^RTX 4070$/, '4070'],
  ['rtx-4070-ti', 'RTX 4070 Ti', geForce('8.9', 60, 2610, 48), 12, 504, /^RTX 4070 TI$/, '4070-ti'],
  ['rtx-4080', 'RTX 4080', geForce('8.9', 76, 2505, 64), 16, 717, /^RTX 4080$/, '4080'],
  ['rtx-4080-super', 'RTX 4080 SUPER', geForce('8.9', 80, 2550, 64), 16, 736, /^RTX 4080 SUPER$/, '4080-super'],
  ['rtx-4090', 'RTX 4090', geForce('8.9', 128, 2520, 72), 24, 1008, /^RTX 4090$/, '4090'],
  ['rtx-5060-ti', 'RTX 5060 Ti', geForce('12.0', 36, 2572, 32, 8), 16, 448, /^RTX 5060 TI$/, '5060-ti'],
  ['rtx-5070', 'RTX 5070', geForce('12.0', 48, 2512, 48), 12, 672, /^RTX 5070$/, '5070'],
  ['rtx-5070-ti', 'RTX 5070 Ti', geForce('12.0', 70, 2452, 48), 16, 896, /^RTX 5070 TI$/, '5070-ti'],
  ['rtx-5080', 'RTX 5080', geForce('12.0', 84, 2617, 64), 16, 960, /^RTX 5080$/, '5080'],
  ['rtx-5090', 'RTX 5090', geForce('12.0', 170, 2407, 96), 32, 1792, /^RTX 5090$/, '5090'],
];
