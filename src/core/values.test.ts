import fc from 'fast-check';
import { expect, test } from 'vitest';
import * as values from './values.ts';

const type = (text) => values.parseChoice(text, ['bf16', 'fp16', 'fp32', 'fp8', 'NT']);
const PARSERS = { ...values, type };

const TAKEN = {
  parseCount: [
    [4096, '4096', ' 4,096 ', '4.096', '4\u202f096', "4'096", '4_096', '4096.0', '4,096.00', '４０９６', '\u200e4096'],
    [4096, '4Ki', '2^12', '2**12', '4 * 1024', '0x1000', '4.096e3', '="4096"', '+4096'],
    [1_234_567, '1,234,567', '12,34,567', '1.234.567'],
  ],
  parseBytes: [
    [12_544, '12544', '12,544', '12544 bytes', '12544B', '12.25 KiB', '12,25KB', '0x3100'],
    [8325, '8.13 KiB'],
    [49_152, '48k', '48 kb', '48*1024'],
    [80 * 2 ** 30, '80GB'],
    [0x1b, '0x1b'],
  ],
  parseTimeUs: [
    [1_100, '1.1ms', '1,1 ms', '1100 µs', '1100μs', '1.100 MS', '0.0011s', '1.1 ms/step', '1,100,000 ns'],
    [90e6, '1m30s', '1 min 30 s', '1.5min', '90 seconds'],
  ],
  parseShare: [[0.055, '5.5%', '5,5 %', '5.5 percent', '5.5％']],
  parseWholePercent: [[50, '50', '50%', '50 %']],
  parseGbPerSecond: [[2900, '2900', '2900 GB/s', '2.9TB/s', '2,900.0']],
  parseSizes: [
    [[16, 32, 1], '16,32,1', '16×32×1', '16 X 32 X 1', '[16, 32, 1]', 'dim3(16, 32, 1)', '16 32 1', '16*32*1'],
    [[1024], '1024', '1,024', '1 024', '0x400', '2**10', '(1024,)'],
    [[4096, 768], '4,096x768', '4,096, 768'],
    [[512, 0, 37], '512,0,37'],
    [[1, 128], '1,128'],
  ],
  parseGrid: [[[16, 384], '16x384', '16, 384', '(16,384)']],
  parseGridInCell: [
    [[16_384], '16,384', '16\u00a0384'],
    [[16, 32, 1], '16,32,1'],
  ],
  parseShape: [[{ m: 4096, n: 50_257, k: 768 }, '4,096 × 50,257 × 768', 'K=768, M=4096, N=50,257', '4096,50257,768']],
  type: [
    ['bf16', 'BF16', 'bfloat16', 'torch.bfloat16', '__nv_bfloat16'],
    ['fp16', 'half', 'Float16'],
    ['fp8', 'torch.float8_e4m3fn'],
    ['NT', 'nt'],
  ],
};

const REFUSED = {
  parseCount: ['', 'abc', '1.5', '1,5', '-1', '8x8', '122 registers', '2¹²', '1,2,3', '1e400', '4k', '4.000', '4*'],
  parseBytes: ['KB', '1.3 B', '12.54 Kbyte', '1,500 KB', '-1'],
  parseTimeUs: ['190', '0ms', '1,500 ms', '5 it/s', '1m30', 'ms', '1e999s'],
  parseShare: ['5', '0.05', '-5%', '%'],
  parseSizes: ['1,024,1', '16,,1', '16x', '1.5x2', 'x'],
  parseGrid: ['16,384', '4,194,304'],
  parseShape: ['4,096x768', '4,096,768', '1x2x3x4', '0x8x8', 'm=1 m=2 k=3', 'big'],
  type: ['float8_e5m2', 'bf', 'constructor'],
};

test.each(Object.entries(TAKEN))('%s takes a value as it was meant', (name, groups) => {
  for (const [meant, ...texts] of groups) for (const text of texts) expect(PARSERS[name](text), text).toEqual(meant);
});

test.each(Object.entries(REFUSED))('%s refuses with an example or the possible meanings', (name, texts) => {
  for (const text of texts) expect(() => PARSERS[name](text), text).toThrow(/such as \d|could be \d.* or \d|bf16, /);
});

test('a count in the writing of any country is itself, or is refused', () => {
  const locales = fc.constantFrom('en-US', 'de-DE', 'fr-FR', 'de-CH', 'en-IN', 'sv-SE');
  fc.assert(
    fc.property(fc.nat(), locales, (count, locale) => {
      const text = count.toLocaleString(locale);
      if (!/^\d+\.000$/.test(text)) expect(values.parseCount(text)).toBe(count);
    }),
    { seed: 1 },
  );
});
