import { execFileSync, spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { hasTorch, PYTHON, scratch, warpsight } from '../../../test/support/environment.ts';
import { findGpu } from '../../hardware/lookup.ts';
import { rankConfigs } from '../../model/gemm/own/choose.ts';
import { checkedMatmul } from '../../model/gemm/own/matmul.ts';
import { launchPlanFor, launchPlanForAnyRows } from '../launch-plan.ts';
import { sizeText } from '../sizes.ts';
import { rowRanges } from './row-ranges.ts';

const h100 = findGpu('h100');
const emit = (folder, ...more) =>
  warpsight('gemm', 'emit', '--gpu', 'h100', '--out', join(scratch, folder), '--json', ...more);

test('emit writes a layer with its gradients, and keeps edits unless forced', () => {
  expect(emit('layer', '96x40x24').json().files.slice(0, 3)).toEqual([
    '96x40x24_bf16_nt.cu',
    '96x24x40_bf16_nn.cu',
    '40x24x96_bf16_tn.cu',
  ]);
  writeFileSync(join(scratch, 'layer', 'check.py'), 'mine');
  expect(emit('layer', '40x24')).toMatchObject({ status: 2, stderr: expect.stringContaining('--force') });
  expect(readFileSync(join(scratch, 'layer', 'check.py'), 'utf8')).toBe('mine');
  expect(emit('layer', '40x24', '--force').json().files[0]).toBe('40x24_bf16_nt.cu');
});

test.each([
  [['64x64', '--dtype', 'fp32'], /likely to beat cuBLAS.*give its rows/],
  [['64x64', '--groups', '4'], /all three sizes/],
  [['64x64', '--activation', 'gelu'], /only with --gated/],
])('emit %j names the cause', (args, cause) => {
  expect(emit('refused', ...args)).toMatchObject({ status: 2, stderr: expect.stringMatching(cause) });
});

test('a layer has one kernel for each of 1 to 256 rows and for its own, and leaves other large batches', () => {
  const matmul = checkedMatmul({ m: 5000, n: 4096, k: 4096 });
  const config = rankConfigs(h100, matmul)[3];
  const ranges = rowRanges(h100, { matmul, config });
  const at = (rows) => ranges.filter(({ first, last }) => first <= rows && rows <= last);
  expect(Array.from({ length: 256 }, (_, index) => at(index + 1).length)).toEqual(Array(256).fill(1));
  expect([at(5000).map((range) => range.config.name), at(2048)]).toEqual([[config.name], []]);
});

test.each([
  [{ n: 1031, k: 203 }, 'm'],
  [{ n: 4096, k: 512, gated: true }, 'm'],
  [{ m: 1031, n: 203, layout: 'TN' }, 'k'],
  [{ m: 512, n: 512, layout: 'TN', dtype: 'tf32' }, 'k'],
])('the launches of %j for rows at run time are those for each fixed number', (request, axis) => {
  const config = rankConfigs(h100, checkedMatmul({ [axis]: 3000, ...request }))[0];
  const open = JSON.stringify(launchPlanForAnyRows(checkedMatmul({ [axis]: 3000, ...request }), config));
  for (const rows of [257, 3000, 70_001]) {
    const evaluated = (_, value) =>
      value === 'rows' || ['plus', 'times', 'dividedUp'].includes(value?.[0])
        ? new Function('rows', 'divided_up', `return ${sizeText(value)}`)(rows, (a, b) => Math.ceil(a / b))
        : value;
    const fixed = launchPlanFor(checkedMatmul({ [axis]: rows, ...request }), config);
    expect(JSON.parse(open, evaluated)).toEqual(fixed);
  }
});

test.skipIf(!hasTorch())('a folder can be added to, and its op chooses rightly', { timeout: 120_000 }, () => {
  expect(emit('mixed_ops', '512x256').status).toBe(0);
  expect(emit('mixed_ops', '512x256', '--gated').status).toBe(0);
  const { status, stderr } = spawnSync(PYTHON, [resolve('test/gpu/emitted_op_host.py')], {
    cwd: scratch,
    encoding: 'utf8',
  });
  expect(status, stderr).toBe(0);
});

test("an earlier release's folder is left whole, even when forced, and still works", { timeout: 60_000 }, () => {
  const folder = join(scratch, 'released_ops');
  mkdirSync(folder);
  execFileSync('tar', ['-xzf', 'test/data/emitted-0.1.tar.gz', '-C', folder]);
  const contents = () => readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), 'utf8')]);
  const before = contents();
  const refusal = { status: 2, stderr: expect.stringContaining('emit into a new folder') };
  expect(emit('released_ops', '512x256', '--force')).toMatchObject(refusal);
  expect(contents()).toEqual(before);
  if (!hasTorch()) return;
  const use = 'import released_ops as r, torch; print(len(r.kernels.KERNELS), r.linear(*torch.ones(2, 1, 3)).item())';
  expect(execFileSync(PYTHON, ['-c', use], { cwd: scratch, encoding: 'utf8' })).toBe('1 3.0\n');
});
