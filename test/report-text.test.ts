import { expect, test } from 'vitest';
import { summaryText } from '../src/report/summary-text.ts';
import { table, terminal } from '../src/report/terminal.ts';
import { saved, warpsight } from './support/environment.ts';
import { bf16, ELEMENTWISE, fp32, TraceBuilder } from './support/trace-builder.ts';

const textOf = (trace, ...options) =>
  warpsight('analyze', saved('trace', trace.text()), ...options).stdout.replace(/\s+/g, ' ');

test('savings that rest on the host say so', () => {
  const x = bf16(1024);
  const text = textOf(
    new TraceBuilder().step((t) => {
      t.run('aten::mm', [fp32(4096, 4096), fp32(4096, 4096)], 'sgemm', 2700);
      for (let index = 0; index < 40; index++) t.run('aten::relu', [x], ELEMENTWISE, 2, { hostUs: 100 });
    }),
    '--details',
  );
  expect(text).toContain('is GPU time; the rest is host time');
  expect(text).toMatch(/It frees 2\.\d+ ms of GPU time, but the step is capped by the host/);
});

test("a helper kernel's rate is its op's, and the occupancy column has a legend", () => {
  const trace = new TraceBuilder().op('aten::mm', [bf16(4096, 4096), bf16(4096, 4096)], (t) =>
    t.kernel('nvjet', 180).kernel('splitKreduce', 20),
  );
  expect(textOf(trace, '--kernel', 'splitK')).toMatch(/Op's rate 687 TFLOP/); // 2 × 4096³ in 200 us
  expect(textOf(trace)).toContain('Occupancy is how full');
});

test('--gpu is doubted where the kernels are for another architecture', () => {
  const trace = new TraceBuilder({}).kernel('volta_sgemm_128x64_nn', 100);
  expect(textOf(trace, '--gpu', 'h100')).toContain('does not seem to be from');
  expect(textOf(trace, '--gpu', 't4')).toMatch(/^(?!.*does not seem).*volta_sgemm/);
});

test('the default report is one screen, however much there is to say, and --details has the rest', () => {
  const example = 'examples/llama-1b-train.json.gz';
  const report = warpsight('analyze', example, '--json').json();
  const [first] = report.findings;
  const text = warpsight('analyze', example).stdout;
  for (const part of ['What limits it', first.title, first.code[0], 'warpsight optimize --'])
    expect(text).toContain(part);
  expect(text).not.toContain('nvjet');
  expect(warpsight('analyze', example, '--details').stdout).toMatch(/Catch: [\s\S]*nvjet.*19% by design/);

  const long = 'a word and more '.repeat(30);
  const crowded = {
    ...report,
    findings: Array(12).fill({ ...first, evidence: long, code: Array(5).fill(long) }),
    warnings: Array(12).fill({ code: 'cut-short', message: long }),
  };
  const lines = summaryText(crowded, { label: long, files: 'trace' }, terminal(120, false));
  expect(lines.flatMap((line) => line.match(/.{1,120}|^$/g)).length).toBeLessThanOrEqual(45);
  expect(lines.join('\n')).toMatch(/\n3\. [\s\S]*9 more changes[\s\S]*Notes[\s\S]*more notes/);
});

test('what limits a step is the host where the GPU waits for it, and the next command quotes its file', () => {
  const waiting = new TraceBuilder().step((t) => {
    for (let index = 0; index < 40; index++) t.run('aten::relu', [bf16(1024)], ELEMENTWISE, 2, { hostUs: 100 });
  });
  expect(textOf(waiting)).toContain('What limits it The host.');
  const busy = new TraceBuilder().step((t) => t.run('aten::mm', [bf16(4096, 4096), bf16(4096, 4096)], 'nvjet', 180));
  const { stdout } = warpsight('analyze', saved("it's $(x)", busy.text()));
  expect(stdout).toMatch(/The kernels\.[\s\S]*warpsight analyze '.*it'\\''s \$\(x\)' --kernel 1/);
});

test('a reason in a table wraps, and is never cut', () => {
  const columns = [
    { heading: 'change', cell: () => 'compile' },
    { heading: 'verdict', wraps: true, cell: (reason) => reason },
  ];
  expect(table(['dropped, since its gradients differ from those of the script'], columns, terminal(40, false))).toEqual(
    [
      '  change   verdict',
      '  compile  dropped, since its gradients',
      '           differ from those of the',
      '           script',
    ],
  );
});
