// The guard around a script's runs, and what is said when a run fails. Only folders and servers made here are touched.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { hasTorch, PYTHON, saved, scratch, warpsight } from './support/environment.ts';

describe.skipIf(!hasTorch())('a script that cannot be measured', () => {
  it.each([
    [[PYTHON, '-c', 'print("loading"); {}["batch"]'], /loading.*Traceback.*the script failed: KeyError: 'batch'/s],
    [[PYTHON, '-c', 'pass'], /without importing PyTorch/],
    [[PYTHON, '-c', 'import sys; sys.path.clear(); import torch'], /has no PyTorch/],
    [[PYTHON, '-I', '-c', 'pass'], /no Python that warpsight could enter/],
    [['train.py'], /put the interpreter first/],
    [
      ['env', 'CUDA_VISIBLE_DEVICES=', PYTHON, '-c', 'import torch; torch.nn.Linear(1, 1)(torch.ones(1))'],
      /finds no GPU/,
    ],
  ])('says why %j cannot be recorded', (command, message) => {
    const out = join(scratch, 'failed');
    const { status, stderr } = warpsight('record', '--out', out, '--', ...command);
    expect([status, existsSync(out)]).toEqual([2, false]);
    expect(stderr).toMatch(message);
  });
});

it('leaves earlier results alone', () => {
  const file = saved('speedups.py', 'edited');
  const { status, stderr } = warpsight('optimize', '--out', scratch, '--', 'python', 'train.py');
  expect([status, readFileSync(file, 'utf8')]).toEqual([2, 'edited']);
  expect(stderr).toContain('--force');
});
