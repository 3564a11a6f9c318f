// Kernels with a planted fault, each with a mended twin that was timed on an H100.

import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { Readings } from '../src/diagnose/counters/readings.ts';
import { judge } from '../src/diagnose/counters/verdict.ts';
import { analyzeFile, diffReports, findGpu, modelLaunch } from '../src/index.ts';
import { hasSamples, records, SAMPLES, saved, warpsight } from './support/environment.ts';
import { bf16, findingFor, TraceBuilder } from './support/trace-builder.ts';

const folder = `${SAMPLES}/measured/counters`;
const named = (report, name) => report.kernels.find((kernel) => kernel.name.split('(')[0] === name);
const verdicts = ({ kernels }) => kernels.map((kernel) => `${kernel.bottleneck} ${kernel.occupancyVerdict}`).sort();

describe.skipIf(!hasSamples())('counters', () => {
  const reports = {};
  beforeAll(async () => {
    for (const set of ['planted', 'library'])
      reports[set] = await analyzeFile(
        saved(set, execFileSync('xz', ['-dc', `${folder}/${set}.ncu-rep.xz`], { maxBuffer: 2 ** 30 })),
      );
  }, 60_000);

  test('each planted fault is named, and its saving is near what its twin won', () => {
    const rows = records(readFileSync(`${SAMPLES}/measured/counters.csv`, 'utf8'));
    expect(rows.length).toBeGreaterThan(18);
    for (const row of rows.filter(({ bottleneck }) => bottleneck)) {
      const kernel = named(reports.planted, row.kernel);
      expect(row.bottleneck.split('|'), row.kernel).toContain(kernel.bottleneck);
      expect(row.occupancy_verdict.split('|'), row.kernel).toContain(kernel.occupancyVerdict);
      const twin = rows.find((other) => other.kernel === row.fixed_twin);
      if (twin) expect(Math.abs(kernel.savingUs / kernel.totalUs - 1 + twin.time_us / row.time_us)).toBeLessThan(0.06);
    }
  });

  test.each(['planted', 'library'].flatMap((set) => ['raw.csv', 'details.csv', 'txt'].map((form) => [set, form])))(
    '%s.%s gives the verdicts of the report file',
    async (set, form) =>
      expect(verdicts(await analyzeFile(`${folder}/${set}.${form}.gz`))).toEqual(verdicts(reports[set])),
  );

  test("a library's kernels are not told to raise occupancy, and no saving is promised for them", () => {
    expect(reports.library.kernels.map((kernel) => kernel.occupancyVerdict)).not.toContain('lever');
    expect(reports.library.findings.map((finding) => finding.gpuSavingUs.low)).toEqual([0, 0]);
  });

  // 14 kernels of 7 to 15 us on an A100, which has 108 SMs. The text gives waves, but not that count.
  test('the idle start of a short kernel is no tail wave', async () => {
    const { device, kernels } = await analyzeFile(`${SAMPLES}/public/ncu-text/a100-details-usecond.txt`);
    expect(device.smCount).toBe(108);
    expect(kernels.map(({ bottleneck }) => bottleneck)).not.toContain('tail-wave');
  });

  test('the basic set names the command for the rest', async () => {
    const { warnings } = await analyzeFile(`${folder}/basic-set-stdout.csv.gz`);
    expect(warnings.map(({ message }) => message).join()).toContain('ncu --set full');
  });

  test('a trace is joined with counters and a log by name, launch and time', async () => {
    const launch = { blocks: 65536, threads: 256, registers: 18 };
    const trace = new TraceBuilder().step((step) => {
      step.kernel('poly_double_literals', 558, launch);
      step.kernel('poly_double_literals', 30, { ...launch, blocks: 4096 });
    });
    const report = await analyzeFile([
      saved('trace.json', trace.text()),
      `${folder}/planted.raw.csv.gz`,
      `${folder}/planted.ptxas.log`,
    ]);
    expect(report.kernels.map(({ bottleneck, counters }) => [bottleneck === 'fp64', counters !== null])).toEqual([
      [true, true],
      [false, false],
    ]);
    expect(report.kernels[0].build.registersPerThread).toBe(18);
    // Its twin took 71 us.
    expect(findingFor(report, 'avoid-fp64').stepSavingUs.expected / (558 - 71)).toBeCloseTo(1, 1);
  });

  test('diff matches the kernels of two exports that spell names differently', async () => {
    const diff = diffReports(reports.library, await analyzeFile(`${folder}/library.raw.csv.gz`));
    expect(JSON.stringify(diff)).not.toMatch(/"(new|gone|faster|slower)"/);
  });
});

describe('--fail-on spills', () => {
  const log = (bytes) =>
    saved(
      `build-${bytes}.log`,
      `[1/2] Building CUDA object
ptxas info    : Compiling entry function '_Z5scaleILi4EEvPf' for 'sm_90'
ptxas info    : Function properties for _Z5scaleILi4EEvPf
    ${bytes} bytes stack frame, ${bytes} bytes spill stores, ${bytes} bytes spill loads
ptxas info    : Used 128 registers, 1024 bytes smem
`,
    );

  test('fails a build that spills and passes one that does not', () => {
    expect(warpsight('analyze', log(24), '--fail-on', 'spills').status).toBe(1);
    const clean = warpsight('analyze', log(0), '--fail-on', 'spills', '--json');
    expect(clean.status).toBe(0);
    expect(clean.json().kernels[0].name).toBe('scale<4>(float*)');
  });

  test('is refused where it could not fail', () => {
    const usage = saved('usage.txt', 'arch = sm_90\n Function scale:\n  REG:64 STACK:128 SHARED:0 LOCAL:0\n');
    expect(warpsight('analyze', usage, '--fail-on', 'spills').status).toBe(2);
  });
});

test('an Nsight Systems report that cannot be converted gives the command, safely quoted', () => {
  const { status, stderr } = warpsight('analyze', saved('my $run.nsys-rep', 'NVIDIA Tegra Profiler Report 2025'));
  expect(status).toBe(2);
  expect(stderr).toMatch(/nsys export --type sqlite '\S+\/my \$run\.nsys-rep'/);
});

// The counters of a decode kernel on an H100: TMA streams its weights, and only its small output goes by lanes.
test('strided stores are no fault where they are a sliver of the traffic', () => {
  const counters = {
    smShare: 0.1,
    dramShare: 0.8,
    l2Share: 0.79,
    issueShare: 0.12,
    cyclesPerInstruction: 17,
    dramReadBytes: 114 * 2 ** 20,
    l2Sectors: (241 * 2 ** 20) / 32,
    globalSectors: 28_672,
    idealGlobalSectors: 14_336,
    stallCycles: { long_scoreboard: 11 },
  };
  const verdictOn = (changes) => judge(new Readings({ ...counters, ...changes }, 44.7, null, true));
  expect(verdictOn({})).toMatchObject({ bottleneck: 'memory-bandwidth', fault: null });
  expect(verdictOn({ globalSectors: 4e6, idealGlobalSectors: 2e6 }).bottleneck).toBe('uncoalesced');
});

describe('a saving from counters', () => {
  const launch = modelLaunch(findGpu('h100'), { grid: [8], block: [128], registersPerThread: 32, sharedBytes: 0 });
  const verdictOn = (counters) => judge(new Readings({ stallCycles: {}, ...counters }, 1000, launch, false));

  test.each([[{}], [{ smShare: 0.02 }], [{ dramShare: 0.02 }]])('is unknown with only %o', (counters) =>
    expect(verdictOn(counters)).toMatchObject({ savingShare: null, bottleneck: 'unknown' }),
  );

  test('leaves every unit the time that it is busy for', () => {
    const share = fc.double({ min: 0, max: 1, noNaN: true });
    const memory = fc.constantFrom('dramShare', 'l2Share', 'memoryShare', 'memoryAccessShare', 'memoryRequestShare');
    fc.assert(
      fc.property(
        share,
        memory,
        share,
        (smShare, level, busy) =>
          (verdictOn({ smShare, [level]: busy }).savingShare ?? 0) <= 1 - Math.max(smShare, busy),
      ),
      { seed: 24 },
    );
  });
});

test("someone's own product is compared with cuBLAS", async () => {
  const { kernels, warnings } = await new TraceBuilder()
    .step((t) => t.run('mine::multiply', [bf16(4096, 4096), bf16(4096, 4096)], 'my_gemm_kernel', 1000))
    .report();
  // cuBLAS reaches 650 to 800 TFLOP/s on this cube.
  expect(kernels[0].cublas.us).toSatisfy((us) => us > 170 && us < 212);
  expect(warnings.find(({ code }) => code === 'own-products').message).toMatch(/my_gemm_kernel takes [45]\.\d+ times/);
});
