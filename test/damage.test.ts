// Every reader's input, cut and mutated. The result is a sound report or a refusal in words.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { analyzeFile, InputError } from '../src/index.ts';
import { reportText } from '../src/report/report-text.ts';
import { terminal } from '../src/report/terminal.ts';
import { reportSchema } from '../src/result/report-schema.ts';
import { hasSamples, SAMPLES, saved, scratch, warpsight } from './support/environment.ts';
import { bf16, TraceBuilder } from './support/trace-builder.ts';

// DAMAGE_RUNS=1000 tries more mutations.
const RUNS = Number(process.env.DAMAGE_RUNS ?? 25);

const trace = Buffer.from(
  new TraceBuilder()
    .step((step) => step.run('aten::mm', [bf16(512, 1001), bf16(1001, 512)], 'gemm', 90).kernel('k', 20), { count: 3 })
    .text(),
);
const unpacked = (path) => (path.endsWith('.gz') ? gunzipSync(readFileSync(path)) : readFileSync(path));
const sample = (file) => [file, () => unpacked(`${SAMPLES}/${file}`)];

const INPUTS = [
  ['a PyTorch trace', () => trace],
  ['a gzipped trace', () => gzipSync(trace)],
  ['a saved report', async () => Buffer.from(JSON.stringify(await analyzeFile(saved('clean', trace))))],
  ['an Nsight Compute report', () => unpacked('test/data/bank-conflicts.ncu-rep.gz')],
  ['a report with lines', () => unpacked('examples/stages.ncu-rep.gz')],
  [
    'a source page',
    () =>
      Buffer.from(
        /"File Path"[^\n]*\n"Function Name","stage8".*/s.exec(String(unpacked('test/data/stages.source.csv.gz')))[0],
      ),
  ],
  ...(hasSamples()
    ? [
        'measured/workloads/jax-mlp-train.json.gz',
        'measured/counters/basic-set-stdout.csv.gz',
        'measured/counters/planted.raw.csv.gz',
        'measured/counters/planted.ptxas.log',
        'measured/counters/planted.res-usage.txt',
        'public/ncu-csv/a100-details-de_DE.csv.gz',
        'public/ncu-csv/h800-gui-export.csv',
        'public/ncu-text/a100-details-usecond.txt',
        'public/nsys-stats/cuda_gpu_kern_sum.csv',
        'public/nsys-stats/cuda_gpu_kern_sum-nvtx.txt',
        'public/nsys-sqlite/gtx1060-2022.1-windows.sqlite.gz',
      ].map(sample)
    : []),
];

/** Null for a refusal. */
async function soundReport(bytes) {
  const report = await analyzeFile(saved('input', bytes)).catch((error) => {
    if (!(error instanceof InputError)) throw error;
    return null;
  });
  if (!report) return null;
  reportSchema.parse(report);
  expect(reportText(report, 'input', true, terminal(120, false)).join('\n')).not.toMatch(
    /\b(NaN|Infinity|undefined)\b/,
  );
  return report;
}

const total = ({ kernels }, field) => kernels.reduce((sum, kernel) => sum + kernel[field], 0);
const hasNewWarning = (report, clean) =>
  report.warnings.some(
    ({ code }) =>
      /cut|damage|^no-(time|dur)|incomplete/.test(code) && !clean.warnings.some((known) => known.code === code),
  );

describe.each(INPUTS)('%s', (_, load) => {
  test('cut at any byte, it is whole, warns or is refused', async () => {
    const bytes = await load();
    const clean = await soundReport(bytes);
    await fc.assert(
      fc.asyncProperty(fc.noBias(fc.nat(bytes.length)), async (length) => {
        const report = await soundReport(bytes.subarray(0, length));
        if (!report || hasNewWarning(report, clean)) return;
        // Text that ends with a whole line, cell or sentence is also what a shorter run would have printed.
        const mayBeWhole =
          !clean.hasTimeline &&
          (/([\r\n]|",*)$|\.\s*$/.test(bytes.toString('latin1', length - 8, length)) ||
            /^ *[\r\n]/.test(bytes.toString('latin1', length, length + 200)));
        // A summary's shares are rounded, so its smallest rows can go unseen.
        if (clean.format === 'nsight-systems-summary')
          expect(total(report, 'totalUs') / total(clean, 'totalUs')).toBeCloseTo(1, 2);
        else if (mayBeWhole) expect(total(report, 'totalUs')).toBeLessThanOrEqual(total(clean, 'totalUs') * 1.0001);
        else
          expect([total(report, 'launches'), total(report, 'totalUs')]).toEqual([
            total(clean, 'launches'),
            total(clean, 'totalUs'),
          ]);
      }),
      { seed: 11, numRuns: RUNS, endOnFailure: true },
    );
  });

  test('mutated, it loses no more than what was hit without saying so', async () => {
    const bytes = await load();
    const clean = await soundReport(bytes);
    const inserted = fc.oneof(
      fc
        .constantFrom('', '"', '\\', '{', '}', '[', ']', ',', '\n', '-', '0', '9'.repeat(30), 'e999', '\0')
        .map((text) => Buffer.from(text)),
      fc.uint8Array({ maxLength: 4 }),
    );
    await fc.assert(
      fc.asyncProperty(
        fc.noBias(fc.nat(bytes.length)),
        fc.nat(4),
        inserted,
        fc.boolean(),
        async (at, removed, added, overwrites) => {
          const report = await soundReport(
            Buffer.concat([bytes.subarray(0, at), added, bytes.subarray(at + (overwrites ? added.length : removed))]),
          );
          if (!report || hasNewWarning(report, clean)) return;
          // A summary's row is many launches.
          const countOf = (each) =>
            clean.format === 'nsight-systems-summary' || (clean.hasTimeline && bytes.includes('"generator"'))
              ? each.kernels.length
              : total(each, 'launches');
          expect(Math.abs(countOf(report) - countOf(clean))).toBeLessThanOrEqual(1);
        },
      ),
      { seed: 12, numRuns: RUNS, endOnFailure: true },
    );
  });
});

describe('limits', () => {
  test('a file that unpacks without end is refused', async () => {
    const spaces = gzipSync(Buffer.alloc(2 ** 24, ' '));
    const bomb = gzipSync(Buffer.concat([gzipSync('{"traceEvents": ['), ...Array(4000).fill(spaces)]));
    await expect(analyzeFile(saved('bomb.gz', bomb))).rejects.toThrow(/unpacks to over 400 times/);
  });

  test('ops that nest without end keep their kernels', async () => {
    const nested = new TraceBuilder();
    for (let depth = 0; depth < 3000; depth++) nested.run('aten::add', null, 'k', 1);
    for (const event of nested.events) if (event.cat === 'cpu_op') event.dur = nested.hostUs - event.ts;
    expect((await nested.report()).kernels).toMatchObject([{ op: 'aten::add', launches: 3000 }]);
  });

  test.each([
    'occupancy --gpu h100 --block 1e99 --registers 32',
    'occupancy --gpu h100 --block 128 --registers 999999999999',
    'gemm plan 99999999999x1x1 --gpu h100',
    'gemm plan 8x8x8 --gpu h100 --groups 999999999',
    'gemm plan 8x8x8 --gpu h100 --sweep n=1:2000000000:1',
    'simulate copy --warps-per-sm 999999999',
    'simulate gemm-tma --stages 999999999',
    'analyze examples --jobs 0',
  ])('%s is refused', (command) => {
    expect(warpsight(...command.split(' '))).toMatchObject({
      status: 2,
      stderr: expect.not.stringMatching(/\n\s+at /),
    });
  });
});

test('a trace large enough for a second thread reads as it does through a pipe, damage included', () => {
  const [, head, events] = /^(.*?"traceEvents": \[)(.*\})\s*\]/s.exec(
    String(unpacked('examples/llama-1b-train.json.gz')),
  );
  const stored = gzipSync(head + events.replace('aten::mm', 'a "b" c'), { level: 0 }).subarray(0, -100_000);
  const path = saved('large.gz', stored);
  const piped = spawnSync(
    'sh',
    ['-c', 'cat "$1" | "$0" dist/cli.js analyze /dev/stdin --json', process.execPath, path],
    { encoding: 'utf8' },
  );
  const report = warpsight('analyze', path, '--json').json();
  expect(report).toEqual(JSON.parse(piped.stdout));
  expect(report.warnings.map(({ code }) => code)).toEqual(expect.arrayContaining(['damaged-file', 'cut-short']));
});

test('Ctrl-C ends a read at once, and leaves no file', async () => {
  const [folder, pipe] = [join(scratch, 'interrupted'), join(scratch, 'pipe')];
  mkdirSync(folder);
  spawnSync('mkfifo', [pipe]);
  const child = spawn(process.execPath, ['dist/cli.js', 'analyze', pipe, '--html', join(folder, 'out.html')], {
    env: { ...process.env, TMPDIR: folder },
  });
  const writer = await open(pipe, 'w');
  await writer.write(trace.subarray(0, 1000));
  child.kill('SIGINT');
  expect(await once(child, 'exit')).toEqual([null, 'SIGINT']);
  await writer.close();
  expect(readdirSync(folder)).toEqual([]);
});
