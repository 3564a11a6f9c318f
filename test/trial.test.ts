// `record` and `optimize` on real scripts, with PyTorch on the CPU.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import { optimizeScript } from '../src/trial/optimize.ts';
import { hasTorch, PYTHON, saved, scratch } from './support/environment.ts';

// Its loader is slow and draws random numbers. Its model adds 1000 and takes it off again, which bf16 does not survive.
const TRAIN = `
import time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 1000
    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.randn(8, 16)
class Net(torch.nn.Linear):
    def forward(self, x): return super().forward(x) + 1000 - 1000
model = Net(16, 1)
try:
    for x in torch.utils.data.DataLoader(Slow(), shuffle=True):
        (model(x) - x[..., :1]).square().mean().backward()
        time.sleep(0.02)
        torch.save(model.state_dict(), "model.pt")
finally:
    open("model.pt", "w").write("interrupted")
`;

describe.skipIf(!hasTorch())('a script in Python', () => {
  it('keeps a change that wins, refuses one that spoils the loss, and overwrites nothing', async () => {
    const [cwd, out] = [join(scratch, 'project'), join(scratch, 'optimized')];
    mkdirSync(cwd);
    const command = [PYTHON, saved('project/train.py', TRAIN)];
    saved('project/model.pt', 'precious');
    const finding = (action, us) => ({ action, unprofiledStepSavingUs: { expected: us }, gpuSavingUs: null });
    const stopper = new AbortController();
    const result = await optimizeScript(
      { command, cwd, signal: stopper.signal },
      {
        out,
        needsGpu: false,
        budgetUs: 600e6,
        tolerance: 0.01,
        diagnose: async () => [
          finding({ kind: 'autocast', dtype: 'bf16' }, 30e3),
          finding({ kind: 'loader-workers' }, 20e3),
        ],
        onTrial: ({ changes }) => changes.includes('loader-workers') && stopper.abort(),
      },
    );
    const [autocast, workers] = result.trials;
    expect(autocast).toMatchObject({ verdict: 'numbers-differ', reason: expect.stringContaining('the losses differ') });
    expect(workers.numbers).toMatchObject([{ quantity: 'losses', difference: 0 }]);
    // Whether it wins is up to the machine's load, and the file must follow the verdict.
    expect(existsSync(join(out, 'speedups.py'))).toBe(workers.verdict === 'kept');
    expect([readdirSync(cwd), readFileSync(join(cwd, 'model.pt'), 'utf8')]).toEqual([
      ['model.pt', 'train.py'],
      'precious',
    ]);
    const trace = JSON.parse(gunzipSync(readFileSync(join(out, 'trace-before/trace.json.gz'))));
    expect(trace.warpsight).toMatchObject({ version: 1, versions: { torch: expect.any(String) } });
    expect(Math.min(...trace.warpsight.stepsUs)).toBeGreaterThan(40e3);
  }, 600_000);

  it('passes the tests of the probe and the changes', () => {
    const { status, stdout, stderr } = spawnSync(PYTHON, ['-m', 'pytest', '-q'], { cwd: 'python', encoding: 'utf8' });
    expect(status, stdout + stderr).toBe(0);
  }, 600_000);
});
