import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { scratch } from '../../test/support/environment.ts';
import { findGpu } from '../hardware/lookup.ts';
import { checkedMatmul } from '../model/gemm/own/matmul.ts';
import { configFor } from './tuning.ts';

test('a tuning result that release 0.1 stored still chooses its kernel', () => {
  vi.stubEnv('WARPSIGHT_CACHE', join(scratch, 'tuned'));
  const choice = () => configFor(findGpu('h100'), checkedMatmul({ m: 4096, n: 4096, k: 4096 })).name;
  const config = 'hopper 128x192, stages 4, cluster 2x1';
  const today = 'layer 128x192, warpgroups 2, stages 4, cluster 2x1, persistent';
  expect(choice()).not.toBe(today);
  mkdirSync(join(scratch, 'tuned', 'tuning'), { recursive: true });
  const stored = { formatVersion: 1, device: 'H100', product: '4096x4096x4096 bf16 NT', config, us: 170 };
  writeFileSync(join(scratch, 'tuned', 'tuning', 'd671d300904771e01adab8fe68ac4673.json'), JSON.stringify(stored));
  expect(choice()).toBe(today);
});
