import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from 'vitest';
import { z } from 'zod';
import { saved, scratch, warpsight } from './support/environment.ts';
import { TraceBuilder } from './support/trace-builder.ts';

const EXAMPLE = 'examples/llama-1b-train.json.gz';

describe('analyze', () => {
  test('the bundled trace fits one screen', () => {
    const lines = warpsight('analyze', EXAMPLE).stdout.split('\n');
    expect(lines).toContain('What limits it');
    expect(lines.join('\n')).toContain('Use the fused AdamW');
    expect(lines.length).toBeLessThan(46);
    expect(Math.max(...lines.map((line) => line.length))).toBeLessThanOrEqual(120);
  });

  test('--json follows the published schema and holds every launch', () => {
    const report = warpsight('analyze', EXAMPLE, '--json').json();
    const schema = z.fromJSONSchema(warpsight('schema').json());
    expect(schema.safeParse(report).error).toBeUndefined();
    expect(schema.safeParse({ ...report, kernels: [{}] }).success).toBe(false);
    expect(report.kernels.reduce((count, kernel) => count + kernel.launches, 0)).toBe(2443);
  });

  test('--kernel shows one in full', () => {
    expect(warpsight('analyze', EXAMPLE, '--kernel', 'attention_backward').stdout).toMatch(
      /Occupancy +19%.*limited by registers/,
    );
  });

  test('a cut gzip stream gives what is whole, with a warning', () => {
    const bytes = readFileSync(EXAMPLE);
    const report = warpsight('analyze', saved('cut', bytes.subarray(0, 0.8 * bytes.length)), '--json').json();
    expect(report.kernels.length).toBeGreaterThan(0);
    expect(report.warnings.map(({ code }) => code)).toEqual(expect.arrayContaining(['damaged-file', 'cut-short']));
  });

  test("a kernel's name cannot drive the terminal", () => {
    const file = saved('hostile', gzipSync(new TraceBuilder().kernel('evil\u001b[2J\u009b\u202e\nname', 9).text()));
    for (const args of [[], ['--kernel', '1']]) {
      const { stdout } = warpsight('analyze', file, ...args);
      expect(stdout).toContain('evil');
      expect(['\u001b', '\u009b', '\u202e'].filter((character) => stdout.includes(character))).toEqual([]);
    }
  });
});

describe('occupancy', () => {
  const one = ['occupancy', '--gpu', 'H100', '--block', '256', '--registers', '32'];

  test('judges an achieved rate', () => {
    expect(warpsight(...one, '--shared', '100KB', '--achieved-gbps', '900', '--json').json()).toMatchObject({
      residentBlocks: 2,
      occupancyVerdict: 'lever',
    });
  });

  test('a launch that cannot run is an answer', () => {
    expect(warpsight(...one, '--shared', '300KB')).toMatchObject({
      status: 0,
      stdout: expect.stringContaining('Cannot run'),
    });
  });

  test('--from reads what a spreadsheet saves', () => {
    const text =
      '\ufeffMy launches\r\n\r\nThreads;Registers;Dynamic shared bytes;Grid\r\n256;32;102.400;16x2\r\n;;;\r\n"1 024";64,0;0;\r\n';
    const launches = warpsight(
      'occupancy',
      '--gpu',
      'h100',
      '--from',
      saved('sheet.csv', Buffer.from(text, 'utf16le')),
      '--json',
    ).json();
    expect(launches).toMatchObject([
      { residentBlocks: 2, grid: [16, 2, 1] },
      { residentBlocks: 1, grid: null },
    ]);
  });
});

test.each([
  [['analyze', `${scratch}/absent`], /absent: no such file/],
  [['analyze', saved('notes.txt', 'hello')], /notes.txt: it is not/],
  [['analyze', EXAMPLE, '--kernel', '9999'], /no kernel matches/],
  [['gpus', 'h1000'], /unknown GPU "h1000"/],
  [['gpus', saved('card.json', '{"name": "x",}')], /card.json: not valid JSON/],
  [['occupancy', '--gpu', 'h100', '--block', 'many'], /--block/],
  [
    ['occupancy', '--gpu', 'h100', '--from', saved('bad.csv', 'threads,registers,shared\n1,2,3\n1,two,3')],
    /line 3: registers/,
  ],
  [['gemm', 'bench', '4096x4096'], /three sizes/],
])('%j gets one line and exit 2', (args, cause) => {
  const { status, stdout, stderr } = warpsight(...args);
  expect([status, stdout, stderr.trim().split('\n')]).toEqual([2, '', [expect.stringMatching(cause)]]);
});

// These files are never written again: they stand for what users have stored.
test.each(['job', 'counters'])('a saved %s report of schema version 1 opens whole', (kind) => {
  const path = `test/data/report-v1-${kind}.json`;
  expect(warpsight('analyze', path, '--json').json()).toMatchObject(JSON.parse(readFileSync(path, 'utf8')));
});

test('--save writes the JSON while the text is printed', () => {
  const path = `${scratch}/saved.json`;
  expect(warpsight('analyze', EXAMPLE, '--save', path).stdout).toContain('fused AdamW');
  expect(JSON.parse(readFileSync(path, 'utf8'))).toEqual(warpsight('analyze', EXAMPLE, '--json').json());
});

test('of a table, only the row labelled Total is left out, and it is named', () => {
  const table = saved('layers.csv', 'layer,m,n,k\nmean,64,192,64\nsum,64,256,64\nTOTAL:,128,448,128\n');
  const { json, stderr } = warpsight('gemm', 'plan', '--gpu', 'h100', '--from', table, '--json');
  expect(json().map(({ n }) => n)).toEqual([192, 256]);
  expect(stderr).toContain('line 4, a total (TOTAL:, 128, 448, 128)');
});
