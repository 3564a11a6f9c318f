import { readFileSync } from 'node:fs';
import fc from 'fast-check';
import Papa from 'papaparse';
import { describe, expect, test } from 'vitest';
import { stepSavingOf } from '../src/diff/prediction.ts';
import { analyzeFile, diffReports } from '../src/index.ts';
import { hasSamples, records, SAMPLES, saved, scratch, warpsight } from './support/environment.ts';
import { bf16, ELEMENTWISE, TraceBuilder } from './support/trace-builder.ts';

function stepsOf(kernelUs, pausesUs = [0, 0, 0], name = 'work') {
  const trace = new TraceBuilder();
  for (const us of pausesUs) trace.step((t) => t.pause(us).kernel(name, kernelUs));
  return trace;
}

test.each([
  ['a clear regression', stepsOf(1200), 'step', 'slower', 'failed'],
  ['a slowdown under the gate', stepsOf(1025), 'gpu', 'slower', 'passed'],
  ['no change', stepsOf(1000), 'step', 'unchanged', 'passed'],
  ['a gain', stepsOf(700), 'step', 'faster', 'passed'],
  ['two steps that wait for the host', stepsOf(1000, [1000, 1000]), 'step', 'slower', 'failed'],
  ['one that waits a little', stepsOf(1000, [50]), 'step', 'slower', 'inconclusive'],
  ['one step whose kernels alone outlast the old step', stepsOf(2000, [0]), 'step', 'slower', 'failed'],
  ['the same amid scatter', stepsOf(1200, [0, 9000, 20]), 'step', 'slower', 'failed'],
  ['scattered steps', stepsOf(1000, [0, 900, 20]), 'step', 'inconclusive', 'inconclusive'],
  ['the same by GPU time', stepsOf(1000, [0, 900, 20]), 'gpu', 'unchanged', 'passed'],
])('%s', async (_, after, metric, verdict, outcome) => {
  expect(diffReports(await stepsOf(1000).report(), await after.report(), { metric, failOver: 0.05 })).toMatchObject({
    verdict,
    gate: { outcome },
  });
});

describe('the gate', () => {
  const MIRRORED = { faster: 'slower', slower: 'faster', unchanged: 'unchanged', inconclusive: 'inconclusive' };
  const side = fc.tuple(fc.integer({ min: 700, max: 1400 }), fc.array(fc.nat(1500), { minLength: 1, maxLength: 4 }));

  test('gives the same verdict either way round, and passes two equal runs', () =>
    fc.assert(
      fc.asyncProperty(side, side, fc.constantFrom('step', 'gpu'), async (first, second, metric) => {
        const [a, b] = [await stepsOf(...first).report(), await stepsOf(...second).report()];
        expect(diffReports(b, a, { metric }).verdict).toBe(MIRRORED[diffReports(a, b, { metric }).verdict]);
        expect(diffReports(a, a, { metric, failOver: 0.01 }).gate.outcome).toBe('passed');
      }),
      { seed: 24, numRuns: 60 },
    ));

  const oneStep = (name, kernelUs, pauseUs) => saved(name, stepsOf(kernelUs, [pauseUs]).text());

  test('stops a build where it cannot tell and its estimate is over the limit', () => {
    const [before, after] = [oneStep('a', 100, 1000), oneStep('b', 129, 1000)];
    expect(warpsight('diff', before, after, '--fail-over', '1%')).toMatchObject({
      status: 1,
      stdout: expect.stringMatching(/inconclusive[\s\S]*Record more steps/),
    });
    expect(warpsight('diff', after, before, '--fail-over', '1%').status).toBe(0);
  });

  test('judges given step times', () => {
    const trace = oneStep('c', 100, 1000);
    const { step, gate } = warpsight(
      'diff',
      trace,
      trace,
      '--step-time',
      '500us:0.6ms',
      '--fail-over',
      '5%',
      '--json',
    ).json();
    expect([step.beforeUs, step.afterUs, gate.outcome]).toEqual([500, 600, 'failed']);
  });

  test('takes the shapes of a graph from an eager run', () => {
    const graph = 'examples/decode-graph.json.gz';
    const { ops } = warpsight('diff', graph, graph, '--shapes-from', 'examples/decode-eager.json.gz', '--json').json();
    expect(ops[0].op).toMatch(/^aten::/);
  });
});

test('ops are matched across a renamed kernel and a padded shape, and the advice is scored', async () => {
  const model = (vocabulary, kernel, us, other) =>
    new TraceBuilder().step((t) =>
      t
        .run('aten::mm', [bf16(8192, 768), bf16(768, vocabulary)], kernel, us)
        .run(other, [bf16(2 ** 26)], ELEMENTWISE, 90),
    );
  const diff = diffReports(
    await model(50_257, 'cutlass_tensorop_gemm_align1', 6600, 'aten::relu').report(),
    await model(50_304, 'nvjet', 870, 'aten::gelu').report(),
  );
  expect(diff.ops.map(({ op, status }) => `${op} ${status}`)).toEqual([
    'aten::mm faster',
    'aten::relu gone',
    'aten::gelu new',
  ]);
  expect(diff.prediction).toMatchObject({ fixes: ['pad-dimension'], achievedGpuSavingUs: 5730 });
});

describe('advice and work', () => {
  const product = (m, n, us) =>
    new TraceBuilder().step((t) => t.run('aten::mm', [bf16(m, 4096), bf16(4096, n)], 'nvjet', us)).report();

  test('a graph is not credited where slower kernels hid the waits', async () => {
    const launches = (us) =>
      new TraceBuilder()
        .step((t) => {
          for (let index = 0; index < 100; index++) t.run('custom::op', null, 'k', us, { hostUs: 40 });
        })
        .report();
    const [before, after] = [await launches(3), await launches(300)];
    expect([before, after].map(({ findings }) => findings.map(({ fix }) => fix))).toEqual([['cuda-graph'], []]);
    expect(diffReports(before, after).prediction).toBeNull();
  });

  test('a fusion is not credited while its ops take as long', async () => {
    const x = bf16(2 ** 28);
    const model = (otherUs) =>
      new TraceBuilder()
        .step((t) =>
          t
            .run('aten::relu', [x], ELEMENTWISE, 352)
            .run('aten::mul', [x, x], ELEMENTWISE, 528)
            .kernel('other', otherUs),
        )
        .report();
    expect(diffReports(await model(100), await model(100_000)).prediction).toBeNull();
  });

  test('a larger batch is scored for the same work, and a wider layer is no larger batch', async () => {
    const before = await product(1, 28_672, 83);
    const diff = diffReports(before, await product(32, 28_672, 96));
    expect(diff).toMatchObject({
      workScale: 32,
      prediction: { fixes: ['increase-batch'], perSample: true, achievedGpuSavingUs: 83 - 96 / 32 },
      ops: [{ status: 'slower' }],
    });
    expect(diffReports(before, await product(8, 28_672, 85))).toMatchObject({ workScale: 8, prediction: null });
    expect(diffReports(before, await product(1, 57_344, 166)).workScale).toBeNull();
  });

  test('unrelated workloads are flagged', async () => {
    const { warnings } = diffReports(await product(4096, 4096, 175), await product(100, 50_304, 150));
    expect(warnings.map(({ code }) => code)).toEqual(['different-work']);
  });
});

describe('the command', () => {
  const [before, after] = [saved('before', stepsOf(1000).text()), saved('after', stepsOf(1200).text())];

  test('gates by its exit code, and takes a saved report as it takes a trace', () => {
    const report = saved('report.json', warpsight('analyze', before, '--json').stdout);
    const [fromTrace, fromReport] = [before, report].map((first) =>
      warpsight('diff', first, after, '--fail-over', '5%', '--json'),
    );
    expect([fromTrace.status, fromReport.stdout]).toEqual([1, fromTrace.stdout]);
    expect(warpsight('diff', before, after, '--fail-over', '50%').status).toBe(0);
  });

  test('a trace that lost events cannot pass the gate', () => {
    const cut = saved('cut', stepsOf(500, [0, 0, 0, 0]).text().slice(0, -200));
    expect(warpsight('diff', before, cut, '--fail-over', '5%', '--strict')).toMatchObject({
      status: 1,
      stdout: expect.stringContaining('lost events'),
    });
  });

  test('names stay text in a spreadsheet and in Markdown', () => {
    const hostile = saved('hostile', stepsOf(900, [0], '=cmd|x!A1 @team [a] `b` www.c.d').text());
    for (const command of [
      ['analyze', hostile],
      ['diff', before, hostile],
    ]) {
      const markdown = warpsight(...command, '--csv', `${scratch}/out.csv`, '--markdown', '-').stdout;
      const cells = Papa.parse(readFileSync(`${scratch}/out.csv`, 'utf8'))
        .data.flat()
        .filter((cell) => cell.includes('cmd'));
      expect(new Set(cells.map((cell) => cell.slice(0, 3)))).toEqual(new Set(["'=c"]));
      expect(markdown).toContain('=cmd\\|x!A1 @<!-- -->team \\[a\\] \\`b\\` www<!-- -->.c.d');
    }
  });

  test('an output never replaces an input', () => {
    expect(warpsight('analyze', before, '--csv', before)).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('also an input'),
    });
  });
});

test.skipIf(!hasSamples())('changes that were really made are named, with savings near the measured ones', async () => {
  const errors = [];
  for (const row of records(readFileSync(`${SAMPLES}/measured/fixes.csv`, 'utf8'))) {
    const { findings } = await analyzeFile(`${SAMPLES}/measured/fixes/${row.pair}.before.json.gz`);
    const finding = findings.slice(0, 3).find(({ fix }) => fix === row.fix);
    expect(finding, row.pair).toBeDefined();
    const side = row.judged_by;
    if (side !== 'named')
      errors.push(
        Math.abs(finding[`${side}SavingUs`].expected / (row[`${side}_before_us`] - row[`${side}_after_us`]) - 1),
      );
  }
  expect(errors.reduce((a, b) => a + b) / errors.length).toBeLessThan(0.05);
});

test("the step savings of changes that lift each other's cap are not added up", async () => {
  const before = await analyzeFile('data/steps/t5.plain.json.gz', { stepTimeUs: 34_626 });
  const [first, second] = ['fuse-elementwise', 'enable-tf32'].map((name) =>
    before.findings.find(({ fix }) => fix === name),
  );
  expect(stepSavingOf([first, second], before, 'unprofiledStepSavingUs')).toEqual(second.paysWith.savingUs);
  // With autocast instead, the two alone won 5 ms and lost 3.5, and together they won 17.
  expect(stepSavingOf([first, before.heldBack[0]], before, 'unprofiledStepSavingUs')).toBeNull();
});
