import { readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { groupBy } from '../src/core/collections.ts';
import { saved, scratch, warpsight } from './support/environment.ts';

const simulate = (...args) => warpsight('simulate', ...args);

test('a described built-in follows the schema, and simulates the same from a file', () => {
  const described = simulate('gemm-multicast', '--stages', 3, '--describe');
  const schema = z.fromJSONSchema(warpsight('schema', 'kernel').json());
  expect(schema.safeParse(described.json()).error).toBeUndefined();
  expect(described.json().formatVersion).toBe(1);
  expect(simulate(saved('gemm.json', described.stdout), '--json').json()).toEqual(
    simulate('gemm-multicast', '--stages', 3, '--json').json(),
  );
});

test('the example in the docs runs, and its name cannot drive the terminal', () => {
  const example = JSON.parse(/```json\n(.*?)```/s.exec(readFileSync('docs/simulator.md', 'utf8'))[1]);
  const { stdout } = simulate(saved('example.json', JSON.stringify({ ...example, name: 'a\u001b[2Jb' })));
  expect(stdout).toMatch(/Warp states +long_scoreboard/);
  expect(stdout).not.toContain('\u001b');
  expect(Math.max(...stdout.split('\n').map((line) => line.length))).toBeLessThanOrEqual(120);
});

test("a user's card sets the bandwidth", () => {
  const card = {
    name: 'Mine',
    computeCapability: '8.6',
    smCount: 40,
    boostMhz: 1500,
    memoryGb: 8,
    memoryGbPerSecond: 200,
    l2Mib: 4,
    peakTflops: { fp32: 15 },
  };
  const { gbPerSecond, accuracy } = simulate('add', '--gpu', saved('card.json', JSON.stringify(card)), '--json').json();
  expect(gbPerSecond).toBeGreaterThan(160);
  expect(gbPerSecond).toBeLessThan(200);
  expect(accuracy).toContain('only on the H100 SXM');
});

test('--sweep finds that a narrow copy wants more warps, and a wide one does not', () => {
  expect(simulate('copy', '--sweep').stdout).toMatch(/as given[\s\S]*Yes: going from 8 warps/);
  const wide = simulate(
    'copy',
    '--sweep',
    '--warps-per-sm',
    16,
    '--bytes-per-load',
    16,
    '--loads-in-flight',
    4,
    '--json',
  );
  expect(wide.json().moreWarpsHelp).toBe(false);
});

test('--trace writes a track for each warp, with slices that do not overlap', () => {
  simulate('transpose', '--trace', `${scratch}/trace.json`);
  const slices = JSON.parse(readFileSync(`${scratch}/trace.json`, 'utf8')).traceEvents.filter(({ ph }) => ph === 'X');
  const tracks = groupBy(slices, ({ tid }) => tid);
  expect(tracks.size).toBe(64);
  for (const track of tracks.values())
    expect(track.slice(1).every(({ ts }, index) => ts > track[index].ts + track[index].dur - 1e-6)).toBe(true);
  expect(readdirSync(scratch).filter((name) => name.endsWith('.tmp'))).toEqual([]);
});

test('--trace never replaces the description, even through a link', () => {
  const { stdout: description } = simulate('add', '--describe');
  const input = saved('add.json', description);
  symlinkSync(input, `${scratch}/link.json`);
  for (const output of [input, `${scratch}/link.json`])
    expect(simulate(input, '--trace', output)).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('also an input'),
    });
  expect(readFileSync(input, 'utf8')).toBe(description);
});

test.each([
  [['cpy'], 'no kernel is called "cpy"'],
  [['absent.json'], 'absent.json: no such file'],
  [['add', '--stages', 2], '--stages is only for gemm-pipelined'],
  [['copy', '--bytes-per-load', 3], '1, 2, 4, 8 or 16'],
  [['copy', '--warps-per-sm', 65], 'from 1 to 64'],
  [['add', '--trace', scratch], 'it is a folder'],
])('bad usage exits with 2: %j', (args, message) => {
  expect(simulate(...args)).toMatchObject({ status: 2, stdout: '', stderr: expect.stringContaining(message) });
});
