import { expect, test } from 'vitest';
import { layerFaults } from '../scripts/check-layers.ts';

test.each([
  ['diagnose/counters/a.ts', "import { x } from '../tables/b.ts';", /counters\/ may not import from diagnose\/tables/],
  ['diff/a.ts', "export type { X } from '../job/b.ts';", /diff\/ may not import from job/],
  ['node/a.ts', "await import('../kernels/b.ts');", /node\/ may not import from kernels/],
  ['web/parts/a.tsx', "import '../../trial/guard/b.ts';", /runs in a browser/],
  ['report/a.ts', "import 'node:fs';", /runs in a browser/],
  ['unlisted/a.ts', '', /not among the layers/],
])('%s is refused: %s', (file, text, fault) => expect(layerFaults(file, text)).toEqual([expect.stringMatching(fault)]));

test.each([
  ['kernels/a.ts', "import '../node/cache.ts'; import 'node:fs';"],
  ['trial/guard/a.ts', "import '../cluster/b.ts';"],
  ['web/a.ts', "import '../model/sm/kernels/index.ts';"],
])('%s may: %s', (file, text) => expect(layerFaults(file, text)).toEqual([]));
