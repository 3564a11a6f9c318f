import { execFile, spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { describe, expect, test } from 'vitest';
import { hasGpu, hasNvcc, PYTHON, scratch, warpsight } from '../../test/support/environment.ts';
import { bf16, TraceBuilder } from '../../test/support/trace-builder.ts';
import { findGpu } from '../hardware/lookup.ts';
import { ladderRungs, rankConfigs } from '../model/gemm/own/choose.ts';
import { checkedMatmul, evenGroups } from '../model/gemm/own/matmul.ts';
import { CALIBRATE_SOURCE } from './calibrate.ts';
import { launchPlanFor } from './launch-plan.ts';
import { CHECK_SOURCE } from './operands.ts';
import { compilerFlags, SOURCE_FOLDER, targetFor } from './sources.ts';

const nvcc = async (...args) => (await promisify(execFile)('nvcc', args)).stderr;
const cube = { m: 4096, n: 4096, k: 4096 };

function compiled(card, request, rung) {
  const [gpu, matmul] = [findGpu(card), checkedMatmul({ ...cube, ...request })];
  const config = rung === undefined ? rankConfigs(gpu, matmul)[0] : ladderRungs(gpu, matmul)[rung].config;
  const { source } = launchPlanFor(matmul, config).launches.at(-1);
  return {
    label: `${config.name} for ${card} ${JSON.stringify(request).slice(0, 60)}`,
    source,
    config,
    target: targetFor(gpu.architecture.computeCapability),
  };
}

const KERNELS = [
  ...[0, 1, 2, 3, 4, 5, 6].map((rung) => compiled('h100', {}, rung)),
  ...[
    { layout: 'TN', dtype: 'fp16' },
    { dtype: 'tf32' },
    { dtype: 'fp8' },
    { dtype: 'fp32' },
    { bias: true, activation: 'gelu' },
    { n: 50257, k: 768 },
    { n: 768, k: 50257, layout: 'NN' },
    { m: 8192, groups: evenGroups(8192, 8) },
    { m: 1 },
    { m: 9, outputType: 'fp32' },
    { batch: 3, outputType: 'fp32' },
    { m: 6400, n: 1600, layout: 'TN' },
    { m: 160, n: 1152, k: 4608 },
    { m: 256, n: 14336, gated: true },
  ].map((request) => compiled('h100', request)),
  compiled('a100', { layout: 'NN' }),
  compiled('l40s', { dtype: 'fp8' }),
  compiled('t4', { dtype: 'bf16', activation: 'silu' }),
  ...[CHECK_SOURCE, CALIBRATE_SOURCE].map((source) => ({ label: source.fileName, source, target: 'sm_75' })),
];

describe.skipIf(!hasNvcc())('nvcc', () => {
  test.concurrent.for(KERNELS)(
    'compiles $label with no spill or serialised wgmma',
    { timeout: 120_000 },
    async ({ source, target, config }, { expect }) => {
      const flags = [
        `-gencode=arch=${target.replace('sm', 'compute')},code=${target}`,
        '-cubin',
        '-Xptxas=-v',
        '-o',
        '/dev/null',
      ];
      const log = await nvcc(...flags, ...compilerFlags(source), `${SOURCE_FOLDER}/${source.fileName}`);
      expect(log).toContain('0 bytes spill stores');
      expect(log).not.toMatch(/[1-9]\d* bytes spill|serializ|Performance Loss|warning/);
      if (config) expect(Math.abs(/Used (\d+) registers/.exec(log)[1] - config.registers)).toBeLessThanOrEqual(32);
    },
  );

  test.concurrent.for([
    ['h100', '4096x50257x768', 1, 'sm_90a'],
    ['a100', '512x512x515', 0, 'sm_80'],
  ])('links what is emitted for %s, alone', { timeout: 120_000 }, async ([card, shape, index, target], { expect }) => {
    const { folder, files } = warpsight(
      'gemm',
      'emit',
      shape,
      '--gpu',
      card,
      '--out',
      join(scratch, card),
      '--json',
    ).json();
    expect(
      await nvcc(
        `-arch=${target}`,
        '-shared',
        '-Xcompiler',
        '-fPIC',
        join(folder, files[index]),
        '-o',
        join(folder, 'product.so'),
      ),
    ).toBe('');
    expect(readFileSync(join(folder, 'product.so')).includes('warpsight_matmul')).toBe(true);
  });
});

test.each([
  [50257, 3333, true],
  [50304, 450, false],
])('with %i outputs in %i us, analyze points to tune: %s', async (n, us, points) => {
  const trace = new TraceBuilder().step(
    (step) => step.run('aten::mm', [bf16(4096, 768), bf16(768, n)], 'cutlass_gemm', us),
    { count: 2 },
  );
  const { products, warnings } = await trace.report();
  expect(products).toMatchObject([{ m: 4096, n, k: 768, callsPerStep: 1, perStepUs: us }]);
  expect(warnings.some(({ message }) => message.includes('gemm tune --from'))).toBe(points);
});

describe.skipIf(!hasGpu())('on the GPU', { timeout: 900_000 }, () => {
  const passes = (program, args, cwd) => {
    const { status, stdout, stderr } = spawnSync(program, args, { encoding: 'utf8', cwd });
    expect(status, stdout + stderr).toBe(0);
  };

  test('every kernel is right', () => passes(process.execPath, ['dist/cli.js', 'gemm', 'check']));
  test('memcheck is clean', () =>
    passes('compute-sanitizer', ['--error-exitcode', '1', process.execPath, 'dist/cli.js', 'gemm', 'check']));
  test('the library is right', () => passes(process.execPath, ['test/gpu/library.mjs']));
  test('the emitted op is right', () => {
    for (const layer of ['136x1031x200 --bias', '264x520x256', '264x520x256 --dtype tf32', '520x256 --gated'])
      warpsight(
        'gemm',
        'emit',
        ...layer.split(' '),
        '--gpu',
        process.env.GPU ?? 'h100',
        '--out',
        join(scratch, 'fast_ops'),
      );
    passes(PYTHON, [resolve('test/gpu/emitted_op.py')], scratch);
  });
});
