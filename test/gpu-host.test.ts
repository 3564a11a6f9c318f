// The host's side of the GPU commands and library, on a stand-in for the driver.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { describeGpu, findGpu, planGemm } from '../src/index.ts';
import { decodeFloat, encodeFloat, SMALL_FLOATS } from '../src/kernels/host-numbers.ts';
import { hasGpu, scratch, warpsight } from './support/environment.ts';
import { buildFakeGpu, onFakeGpu, withLibrary } from './support/fake-gpu.ts';

beforeAll(buildFakeGpu);
const command = (line, settings) => onFakeGpu(['dist/cli.js', ...line.split(' ')], settings);
const kernelsOf = ({ calls }) => calls.filter((call) => /^(gemm_|pad_|transpose)/.test(call));

describe('the library', () => {
  test('rounds values as each type does', () => {
    const { stdout } = withLibrary(`for (const type of ['bf16', 'fp16', 'fp8', 'fp32'])
      console.log(gpu.tensor([4], type, [3.1413, -1e5, 257, 0.001]).read().join());`);
    expect(
      stdout
        .trim()
        .split('\n')
        .map((line) => line.split(',').map(Number)),
    ).toEqual([
      [3.140625, -99840, 256, 131 * 2 ** -17],
      [3.140625, -Infinity, 257, 1049 * 2 ** -20],
      [3.25, -448, 256, 2 ** -9],
      [3.1413, -1e5, 257, 0.001].map(Math.fround),
    ]);
  });

  test.each(Object.entries(SMALL_FLOATS))('every %s code comes back from its value', (_, format) => {
    const codes = Array.from({ length: 2 << (format.exponentBits + format.fractionBits) }, (_, code) => code);
    const numbers = codes.filter((code) => !Number.isNaN(decodeFloat(code, format)));
    expect(codes.length - numbers.length).toBe(format.finite ? 2 : 2 * (2 ** format.fractionBits - 1));
    expect(numbers.filter((code) => encodeFloat(decodeFloat(code, format), format) !== code)).toEqual([]);
  });

  test('releases memory at free, at the end of a scope, after an error and at close', () => {
    const { calls, stdout } = withLibrary(`
      const kept = gpu.scope(() => { gpu.tensor([8], 'fp32'); return gpu.tensor([8], 'fp32'); });
      fails(() => gpu.tensor([8], 'fp32', [1]));
      kept.free(); kept.free(); fails(() => kept.read());
      gpu.tensor([8], 'fp32'); gpu.close(); gpu.close(); fails(() => gpu.tensor([1], 'fp32'));`);
    expect(calls.join(' ')).toBe('allocate allocate free allocate free free allocate free');
    expect(stdout).toMatch(/takes 8 values, not 1\n.*has been freed\n.*has been closed/);
  });

  test('names a card that the installed CUDA cannot compile for', () => {
    const code = `const a = gpu.tensor([512, 512], 'fp16'); fails(() => gpu.matmul(a, a));`;
    expect(withLibrary(code, { FAKE_CAPABILITY: 100 }).stdout).toMatch(/cannot compile for .* capability 10\.0/);
  });

  test('names what does not fit', () => {
    const { stdout } = withLibrary(`const t = (...shape) => gpu.tensor(shape, 'bf16'), a = t(4, 8);
      fails(() => gpu.matmul(a, t(8, 5)));
      fails(() => gpu.matmul(a, gpu.tensor([5, 8], 'fp16')));
      fails(() => gpu.matmul(t(2, 4, 8), t(3, 5, 8)));
      fails(() => gpu.matmul(a, t(5, 8), { bias: t(4) }));
      fails(() => gpu.matmul(a, t(8, 8), { out: a }));
      fails(() => gpu.matmul(a, a, { activation: 'tanh' }));
      fails(() => t(2 ** 20, 2 ** 20));`);
    const causes = [
      /K differs: 8 and 5/,
      /one type/,
      /batches must be alike/,
      /bias must be bf16 \[5\]/,
      /not also be an input/,
      /not "tanh"/,
      /out of memory: 2 TiB more/,
    ];
    expect(stdout.trim().split('\n')).toEqual(causes.map((cause) => expect.stringMatching(cause)));
  });

  test.each([
    [90, "[512, 512], 'bf16'", 'TN', ['gemm_layer']],
    [90, "[512, 512], 'tf32'", 'TN', ['transpose', 'transpose', 'gemm_layer']],
    [90, "[512, 515], 'fp16'", 'NT', ['pad_rows', 'pad_rows', 'gemm_layer']],
    [90, "[16, 4096], 'bf16'", 'NT', ['gemm_layer']],
    [90, "[3, 512, 512], 'bf16'", 'NT', ['gemm_layer']],
    [90, "[512, 512], 'fp32'", 'NT', ['gemm_registers']],
    [80, "[512, 512], 'bf16'", 'NN', ['gemm_pipelined']],
    [120, "[512, 512], 'fp8'", 'NT', ['gemm_pipelined']],
    [75, "[512, 512], 'fp16'", 'NT', ['gemm_registers']],
  ])('on sm_%i, %s %s runs %j', (capability, tensor, layout, kernels) => {
    const run = withLibrary(
      `const a = gpu.tensor(${tensor}); gpu.matmul(a, a, { layout: '${layout}' }); gpu.close();`,
      { FAKE_CAPABILITY: capability },
    );
    expect(kernelsOf(run), run.stderr).toEqual(kernels);
    expect(run.count('free')).toBe(run.count('allocate'));
  });

  test('compiles once, and again where the cached file is damaged', () => {
    const settings = { WARPSIGHT_CACHE: join(scratch, 'fresh') };
    const compiles = () =>
      withLibrary("const a = gpu.tensor([256, 256], 'bf16'); gpu.matmul(a, a); gpu.matmul(a, a);", settings).count(
        'compile',
      );
    expect([compiles(), compiles()]).toEqual([1, 0]);
    const folder = join(settings.WARPSIGHT_CACHE, 'kernels');
    const path = join(folder, readdirSync(folder)[0]);
    writeFileSync(path, readFileSync(path).subarray(0, -1));
    expect(compiles()).toBe(1);
  });
});

describe('the commands', () => {
  test.each([
    ['', { FAKE_DRIVER: 11080 }, /supports CUDA 11\.8, and 12\.0 or later/],
    ['', { FAKE_CAPABILITY: 61, FAKE_NAME: 'GTX 1080' }, /GTX 1080 has compute capability 6\.1/],
    [' --device 3', {}, /no GPU with that index/],
    [' --batch 100000000', {}, /out of memory/],
    [' --groups 2', { FAKE_CAPABILITY: 80 }, /need a Hopper GPU/],
  ])('bench%s with %j gives the cause in one line', (options, settings, cause) => {
    const { status, stderr } = command(`gemm bench 64x64x64${options}`, settings);
    expect([status, stderr.split('\n').length]).toEqual([2, 2]);
    expect(stderr).toMatch(cause);
  });

  test.skipIf(hasGpu())('without a GPU, bench says so and the ladder gives the model', () => {
    expect(warpsight('gemm', 'bench', '64x64x64')).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(/^warpsight: no NVIDIA GPU.*\n$/),
    });
    const { rungs } = warpsight('gemm', 'ladder', '2048x2048x2048', '--json').json();
    // On an H100 SXM.
    const measuredUs = [18656, 2043, 363, 73, 52.9, 32.9, 24.9];
    expect(rungs.map(({ measured }) => measured)).toEqual(measuredUs.map(() => null));
    for (const [index, us] of measuredUs.entries()) expect(Math.abs(rungs[index].model.us / us - 1)).toBeLessThan(0.15);
  });

  test('a remembered winner is used, and a damaged record is not', () => {
    const { storedAt, trials } = command('gemm tune 512x512x512 --json').json();
    const chosen = () => command('gemm bench 512x512x512 --json').json().trials[0].config;
    writeFileSync(
      storedAt,
      JSON.stringify({ ...JSON.parse(readFileSync(storedAt, 'utf8')), config: trials[3].config }),
    );
    expect(chosen()).toBe(trials[3].config);
    writeFileSync(storedAt, '{"config":');
    expect(chosen()).toBe(trials[0].config);
  });
});

describe('a calibrated card', () => {
  const file = JSON.parse(readFileSync('test/data/h100-calibrated.json', 'utf8'));
  const slowed = (changes) => describeGpu({ ...file, measured: { ...file.measured, ...changes } });
  const cube = { m: 4096, n: 4096, k: 4096 };

  test('is predicted at the rates that it measured, with its floors unchanged', () => {
    const plan = planGemm(slowed({ burstTflops: { bf16: 500 } }), cube);
    expect(plan.tflopPerSecond / 500).toBeCloseTo(1, 1);
    expect(plan.floorUs).toBeCloseTo(planGemm(findGpu('h100'), cube).floorUs);
    const streamed = planGemm(slowed({ readGbPerSecond: 1000 }), { m: 1, n: 32768, k: 8192 });
    expect(streamed.predictedUs / ((2 * 32768 * 8192) / 1e6)).toBeCloseTo(1, 1);
  });

  test.each([
    'analyze examples/llama-1b-train.json.gz',
    'occupancy --block 128 --registers 32',
    'simulate copy',
    'gemm ladder 512x512x512',
  ])('%s takes its file', (line) => {
    expect(warpsight(...line.split(' '), '--gpu', 'test/data/h100-calibrated.json')).toMatchObject({
      status: 0,
      stderr: '',
    });
  });
});
