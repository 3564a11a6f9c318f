// Jobs of several warpsights. test/slurm/run tries the same under a real Slurm.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdtempSync, readdirSync } from 'node:fs';
import { createServer } from 'node:net';
import { join, resolve } from 'node:path';
import { describe, expect, it, vi } from 'vitest';
import { jobShapeOf } from '../src/trial/cluster/job-shape.ts';
import { hasTorch, PYTHON, saved, scratch } from './support/environment.ts';
import { ended, processesWith } from './support/processes.ts';

const SRUN = { SLURM_JOB_ID: '7', SLURM_STEP_ID: '0', SLURM_STEP_NUM_TASKS: '4', SLURM_PROCID: '3' };

it.each([
  ['torchrun --nproc_per_node 8 train.py --nnodes 2', {}, null],
  ['python train.py --num_nodes 2', {}, null],
  ['/opt/bin/torchrun --nnodes=2 --node-rank 1 train.py', {}, { members: 2, index: 1, node: null }],
  ['python -m torch.distributed.run --nnodes 2:4 train.py', SRUN, { members: 4, index: null, folder: 'warpsight-7' }],
  ['torchrun train.py', { PET_NNODES: '3', PET_NODE_RANK: '2' }, { members: 3, index: 2 }],
  ['accelerate launch --num_machines 2 --machine_rank 0 train.py', {}, { members: 2, index: 0 }],
  [
    `accelerate launch --config_file ${saved('a.yaml', 'machine_rank: 1\r\nnum_machines: 5\r\n')} a.py`,
    {},
    { members: 5, index: 1 },
  ],
  ['deepspeed --no_ssh --num_nodes 2 --node_rank 1 train.py', {}, { members: 2, index: 1 }],
  ['python train.py', SRUN, { members: 4, index: 3, node: expect.any(String), folder: 'warpsight-7.0' }],
  ['python train.py', { ...SRUN, SLURM_PTY_PORT: '1' }, null],
  ['python train.py', { SLURM_JOB_ID: '7', SLURM_NTASKS: '4', SLURM_PROCID: '0' }, null],
])('counts the warpsights of %s with %j', (command, env, shape) => {
  expect(jobShapeOf(command.split(' '), env)).toEqual(shape && expect.objectContaining(shape));
});

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  server.close();
  return String(port);
}

/** Starts two warpsights. `member` gives each one's command and variables. */
function job(args, member) {
  const cwd = mkdtempSync(join(scratch, 'job'));
  const children = [0, 1].map((index) => {
    const [command, env] = member(index);
    return spawn(process.execPath, [resolve('dist/cli.js'), ...args, '--allow-cpu', '--out', 'out', '--', ...command], {
      cwd,
      env: { ...process.env, OMP_NUM_THREADS: '1', WARPSIGHT_TEST: cwd, ...env },
    });
  });
  return {
    cwd,
    children,
    ends: Promise.all(children.map(ended)),
    left: () => [...readdirSync(cwd), ...processesWith(`WARPSIGHT_TEST=${cwd}`)],
  };
}

const tasks = (source) => (index) => [
  [PYTHON, '-c', source],
  { ...SRUN, SLURM_STEP_NUM_TASKS: '2', SLURM_PROCID: String(index) },
];

describe.skipIf(!hasTorch()).concurrent('a job', () => {
  it('of two torchrun nodes gives one report, with a trace of each rank', async () => {
    const port = await freePort();
    const torchrun = [
      PYTHON,
      '-m',
      'torch.distributed.run',
      '--nnodes=2',
      '--rdzv-backend=c10d',
      `--rdzv-endpoint=127.0.0.1:${port}`,
    ];
    const { cwd, ends, left } = job(['record', '--json'], () => [
      [...torchrun, resolve('test/scripts/ranks.py'), 'ddp'],
    ]);
    const [first, second] = (await ends).sort((a, b) => b.stdout.length - a.stdout.length);
    expect([first.status, second.status, second.stdout], first.stderr).toEqual([0, 0, '']);
    expect(JSON.parse(first.stdout)).toMatchObject({
      worldSize: 2,
      steps: { meanUs: expect.toSatisfy((us) => us > 20e3) },
    });
    expect(first.stderr).toContain("leaves open any port of the job's nodes");
    expect([left(), readdirSync(join(cwd, 'out'))]).toEqual([['out'], ['rank-0.json.gz', 'rank-1.json.gz']]);
  }, 300_000);

  it("shares one guard among a node's tasks, and ends them all with the cause when one fails", async () => {
    const { ends, left } = job(
      ['record'],
      tasks(`
import os, time
if os.environ["SLURM_PROCID"] == "0": open("first", "w").close(); time.sleep(600)
while not os.path.exists("first"): time.sleep(0.01)
raise ValueError("bad batch")`),
    );
    for (const { status, stderr } of await ends)
      expect([status, stderr]).toEqual([2, expect.stringMatching(/failed in task 1 on .*: ValueError: bad batch/)]);
    expect(left()).toEqual([]);
  });

  it.for([
    [1, 'SIGTERM', /task 1 on .*: warpsight was sent SIGTERM/],
    [0, 'SIGKILL', /task 0 on .* was killed/],
  ])('ends with the cause when task %i gets %s', async ([index, signal, cause]) => {
    const { cwd, children, ends, left } = job(
      ['record'],
      tasks('import os; os.execlpe("sleep", "sleep", "600", {**os.environ, "STARTED": os.environ["WARPSIGHT_TEST"]})'),
    );
    await vi.waitFor(() => expect(processesWith(`STARTED=${cwd}`)).toHaveLength(2), 60_000);
    children[index].kill(signal);
    expect((await ends)[1 - index]).toMatchObject({ status: 2, stderr: expect.stringMatching(cause) });
    await vi.waitFor(() => expect(left().filter((name) => name !== 'out')).toEqual([]), 60_000);
    expect(existsSync(join(cwd, 'out')) ? readdirSync(join(cwd, 'out')) : []).toEqual([]);
  });

  it.for([
    [{ LOCAL_WORLD_SIZE: '4', SLURM_STEP_TASKS_PER_NODE: '1(x2)' }, 8, 4],
    [{ LOCAL_SIZE: '2' }, 8, 2],
    [{ SLURM_STEP_TASKS_PER_NODE: '3(x2),1', SLURM_NODEID: '1' }, 7, 3],
    [{ SLURM_STEP_TASKS_PER_NODE: '3(x2),1', SLURM_NODEID: '2' }, 7, 1],
    [{}, 2, 2],
  ])("counts a node's ranks from %j", ([env, ranks, here]) => {
    const source = `from warpsight_probe.supervised import ranks_here; print(ranks_here(${ranks}))`;
    const { stdout } = spawnSync(PYTHON, ['-Bc', source], {
      env: { PATH: process.env.PATH, ...env },
      cwd: 'python/probe',
    });
    expect(Number(stdout)).toBe(here);
  });
});
