// `record` and `optimize` on real scripts, with PyTorch on the CPU.
import { spawnSync } from 'node:child_process';
import { mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { gunzipSync } from 'node:zlib';
import { describe, expect, it } from 'vitest';
import { shellWords } from '../src/core/format.ts';
import { CHANGES } from '../src/trial/changes/index.ts';
import { writeSpeedups } from '../src/trial/speedups-file.ts';
import { hasTorch, PYTHON, saved, scratch, warpsight } from './support/environment.ts';

// Its loader is slow. Its model adds 1000 and takes it off again, which bf16 does not survive.
const TRAIN = `
import sys, time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return int(sys.argv[1])
    def __getitem__(self, index):
        time.sleep(0.1)
        return torch.randn(8, 16, generator=torch.Generator().manual_seed(index))
class Net(torch.nn.Linear):
    def forward(self, x): return super().forward(x) + 1000 - 1000
torch.manual_seed(0)
model, total = Net(16, 1), 0
try:
    for x in torch.utils.data.DataLoader(Slow(), shuffle=True):
        loss = (model(x) - x[..., :1]).square().mean()
        loss.backward()
        total += loss.item()
finally:
    open("model.pt", "w").write("overwritten")
print(total)
`;

describe.skipIf(!hasTorch())('a script in Python', () => {
  const cwd = join(scratch, 'project');
  mkdirSync(cwd);
  const script = saved('project/train.py', TRAIN);
  const optimize = (out, ...flags) => {
    const args = [
      resolve('dist/cli.js'),
      'optimize',
      '--allow-cpu',
      '--json',
      '--out',
      out,
      ...flags,
      '--',
      PYTHON,
      script,
      '1000',
    ];
    const { status, stdout, stderr } = spawnSync(process.execPath, args, { cwd, encoding: 'utf8' });
    expect(status, stderr).toBe(0);
    return JSON.parse(stdout);
  };

  it('goes from a recording to a kept change, which computes the same without warpsight', () => {
    const out = join(scratch, 'optimized');
    saved('project/model.pt', 'precious');
    const { kept, file } = optimize(out);
    // Workers sleep side by side, however loaded the machine is. A change that wins nothing is not kept.
    expect([kept.map(({ kind }) => kind), file]).toEqual([['loader-workers'], join(out, 'speedups.py')]);
    expect([readdirSync(cwd), readFileSync(join(cwd, 'model.pt'), 'utf8')]).toEqual([
      ['model.pt', 'train.py'],
      'precious',
    ]);
    expect(readdirSync(out)).toContain('speedups.html');
    const trace = JSON.parse(gunzipSync(readFileSync(join(out, 'trace-before/trace.json.gz'))));
    expect(trace.warpsight).toMatchObject({ version: 1, versions: { torch: expect.any(String) } });

    const twice = `import runpy; runpy.run_path(sys.argv[0]); import speedups; runpy.run_path(sys.argv[0])`;
    const code = `import sys; sys.argv = sys.argv[1:]; ${twice}; print(sys.modules["speedups_runtime.change"].installed[0].uses)`;
    const [plain, changed, uses] = spawnSync(PYTHON, ['-c', code, script, '10'], {
      cwd: out,
      encoding: 'utf8',
    }).stdout.split('\n');
    expect([changed, uses]).toEqual([plain, '8']);
  }, 600_000);

  it('refuses a change that spoils the numbers, even on request', () => {
    const { file, trials } = optimize(join(scratch, 'refused'), '--make', 'Autocast');
    expect([file, trials]).toMatchObject([null, [{ changes: ['autocast'], verdict: 'numbers-differ' }]]);
  }, 600_000);

  it('proves an edit on the weights and the batch of the unedited script', () => {
    const edited = saved(
      'edited.py',
      `
import sys, torch
words, scale = int(sys.argv[1]), float(sys.argv[2])
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, words), torch.nn.Dropout())
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
for _ in range(300):
    optimizer.zero_grad()
    (model(torch.randn(8, 4))[:, :5].square().mean() * scale).backward()
    optimizer.step()`,
    );
    const commands = ['5 1', '8 1.5'].map((args) => shellWords([PYTHON, edited, ...args.split(' ')]));
    const { status, stdout, stderr } = warpsight('prove', '--allow-cpu', '--json', ...commands);
    expect(status, stderr).toBe(1);
    const { verdict, reason, numbers } = JSON.parse(stdout);
    expect([
      verdict,
      reason,
      numbers.map(({ quantity, difference }) => `${quantity} ${difference.toFixed(2)}`),
    ]).toEqual([
      'numbers-differ',
      expect.stringContaining('the losses differ by 50%'),
      ['losses 0.50', 'gradients 0.50', 'gradient-norms 0.50', 'updates 0.00'],
    ]);
  }, 600_000);

  it('leaves each change with all the files that it imports', async () => {
    const found = { file: 'train.py', name: 'step' };
    const subject = { facts: { models: [], blocks: [], forwardFunction: found, stepFunction: found }, ranksHere: 1 };
    const folders = CHANGES.map(({ kind }) => join(scratch, kind));
    await Promise.all(CHANGES.map((change, index) => writeSpeedups(folders[index], [change], subject)));
    const code = `
import sys
for folder in sys.argv[1:]:
    sys.path[0] = folder
    import speedups
    for name in [name for name in sys.modules if name.startswith("speedups")]: del sys.modules[name]`;
    const { status, stderr } = spawnSync(PYTHON, ['-c', code, ...folders], { encoding: 'utf8' });
    expect(status, stderr).toBe(0);
  }, 600_000);

  it('passes the tests of the probe and the changes', () => {
    const { status, stdout, stderr } = spawnSync(PYTHON, ['-m', 'pytest', '-q'], { cwd: 'python', encoding: 'utf8' });
    expect(status, stdout + stderr).toBe(0);
  }, 600_000);
});

it.each([
  [['--make', 'graphs'], /must be loader-workers, .* or /],
  [['--make', 'compile', '--skip', 'autocast, compile'], /both name compile/],
  [['--make', 'compile', '--make', 'compile-blocks'], /exclude each other/],
])('says what is wrong with %j', (flags, message) => {
  const { status, stderr } = warpsight('optimize', ...flags, '--', 'python', 'train.py');
  expect([status, stderr]).toEqual([2, expect.stringMatching(message)]);
});
