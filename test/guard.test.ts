// The guard around a script's runs, and what is said when a run fails. Only folders and servers made here are touched.
import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import {
  cpSync,
  existsSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { createServer } from 'node:net';
import { basename, dirname, join, resolve } from 'node:path';
import { describe, expect, it, vi } from 'vitest';
import { exceptionIn } from '../src/trial/exceptions.ts';
import { trialFailure } from '../src/trial/failures.ts';
import { openCaches } from '../src/trial/guard/caches.ts';
import { withGuard } from '../src/trial/guard/guard.ts';
import { withResults } from '../src/trial/guard/results-folder.ts';
import { runScript } from '../src/trial/run-script.ts';
import { available, hasTorch, PYTHON, scratch } from './support/environment.ts';
import { ended, processesWith } from './support/processes.ts';

const WITHOUT_NAMESPACES =
  'echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all --inh-caps=-all "$@"';
const WITH_A_MOUNT = 'mount --bind mounted mounted; exec unshare --map-user=1000 --map-group=1000 "$@"';
/** What to start warpsight in, so that it chooses each guard. */
const GUARDS = {
  'an overlay': [],
  'an overlay without privileges, over a mount': ['unshare', '-rm', 'sh', '-c', WITH_A_MOUNT, 'sh'],
  Landlock: ['unshare', '-r', 'sh', '-c', WITHOUT_NAMESPACES, 'sh'],
};
const BOTH = ['an overlay', 'Landlock'];
const canGuard = hasTorch() && available('user namespaces', spawnSync('unshare', ['-rm', 'true']).status === 0);
const DEBIANS_PYTHON = '/usr/bin/python3';
const hasMpi = available('mpi4py', spawnSync(DEBIANS_PYTHON, ['-c', 'import mpi4py']).status === 0);

const FILES = [
  ...'config.yaml best.pt train.log mode.txt times.txt cut.txt emptied.txt linked.txt named.txt'.split(' '),
  ...'out/model.pt runs/one/model.pt runs/one/deep/a.txt mounted/note.txt ../outside/model.pt'.split(' '),
  ...['large.bin', 'runs/one/large.bin'],
];

function project() {
  const root = mkdtempSync(join(scratch, 'p'));
  const [cwd, tmp, home] = ['project', 'tmp', 'home'].map((name) => join(root, name));
  for (const file of FILES) {
    mkdirSync(dirname(join(cwd, file)), { recursive: true });
    writeFileSync(join(cwd, file), file);
    if (file.endsWith('large.bin')) truncateSync(join(cwd, file), 2 ** 30);
  }
  symlinkSync(join(root, 'outside'), join(cwd, 'checkpoints'));
  cpSync('test/scripts/writes.py', join(cwd, 'writes.py'));
  execFileSync('git', ['init', '-q', '-b', 'trunk', cwd]);
  execFileSync('git', ['-C', cwd, '-c', 'user.name=a', '-c', 'user.email=a@b', 'commit', '-qm', 'a', '--allow-empty']);
  mkdirSync(tmp);
  // Any change to a file, or to its mode or times, moves its ctime.
  const state = () =>
    [cwd, join(root, 'outside')].flatMap((top) =>
      ['.', ...readdirSync(top, { recursive: true })].map((name) => `${name} ${lstatSync(join(top, name)).ctimeMs}`),
    );
  const before = state();
  function start(guard, options, ...command) {
    const line = [process.execPath, resolve('dist/cli.js'), 'record', '--out', join(root, 'results'), ...options];
    const [program, ...args] = [...(GUARDS[guard] ?? guard), ...line, '--', ...command];
    const env = { ...process.env, HOME: home, TMPDIR: tmp, XDG_CACHE_HOME: '', WARPSIGHT_TEST: root };
    return spawn(program, args, { cwd, env });
  }
  const leftovers = () => [
    ...readdirSync(tmp).filter((name) => name.startsWith('warpsight')),
    ...processesWith(`WARPSIGHT_TEST=${root}`),
    ...(existsSync(join(root, 'results')) ? readdirSync(join(root, 'results')) : []),
  ];
  const record = (...args) => ended(start(...args));
  return { root, cwd, home, start, record, leftovers, changed: () => state().filter((each) => !before.includes(each)) };
}

const python = (source, ...args) => [PYTHON, '-c', source, ...args];

describe.skipIf(!canGuard).concurrent('the guard', () => {
  it.for(Object.keys(GUARDS))('lets a script read back its writes, and changes no file, under %s', async (guard) => {
    const { root, cwd, record, changed, leftovers } = project();
    const memory = `warpsight-test-${basename(root)}`;
    const { stderr } = await record(guard, [], PYTHON, 'writes.py', cwd, memory);
    expect(stderr).toContain('all was read back');
    expect(stderr.includes('in a shadow')).toBe(guard === 'Landlock');
    expect([changed(), leftovers(), existsSync(`/dev/shm/${memory}`)]).toEqual([[], [], false]);
  });

  it('refuses under Landlock each kind of change outside the project, and names the path', async () => {
    const { root, record, changed } = project();
    const script = `
import os, subprocess, sys
path = sys.argv[1]
for change in (
    lambda: os.chmod(path, 0o600), lambda: os.fchmod(os.open(path, os.O_RDONLY), 0o600), lambda: os.utime(path),
    lambda: os.truncate(path, 0), lambda: os.open(path, os.O_RDONLY | os.O_TRUNC), lambda: os.link(path, "twin"),
    lambda: os.setxattr(path, "user.a", b"a"), lambda: os.rename(path, "mine"), lambda: os.remove(path),
):
    try: change()
    except OSError: print("refused", end=" ")
sys.exit(subprocess.call(["cp", "config.yaml", path]))`;
    const path = join(root, 'outside/model.pt');
    const { status, stderr } = await record('Landlock', [], ...python(script, path));
    expect(stderr).toContain('refused '.repeat(9));
    expect(stderr).toContain(`It may not write ${path}`);
    expect([status, changed()]).toEqual([2, []]);
  });

  it.for(BOTH)("keeps a script from the test's server under %s, but not from its own", async (guard) => {
    let connections = 0;
    const server = createServer((socket) => socket.end(String(++connections))).listen(0, '127.0.0.1');
    await once(server, 'listening');
    const script = `
import socket, sys
own = socket.create_server(("127.0.0.1", 0))
socket.create_connection(own.getsockname())
print("reached its own")
socket.create_connection(("127.0.0.1", int(sys.argv[1]))).recv(1)`;
    const command = python(script, String(server.address().port));
    const { stderr } = await project().record(guard, [], ...command);
    expect(stderr).toMatch(/reached its own.*--allow-network/s);
    expect(connections).toBe(0);
    await project().record(guard, ['--allow-network'], ...command);
    expect(connections).toBe(1);
    server.close();
  });

  it.for(BOTH)(
    'enters a Python whose wrapper has replaced PYTHONPATH, and leaves nothing after SIGKILL, under %s',
    async (guard) => {
      const { root, start, leftovers, changed } = project();
      const memory = `/dev/shm/warpsight-test-${basename(root)}`;
      const script = `
import os, subprocess, sys, time
assert "warpsight_probe" in sys.modules and sys.path[2].endswith("/out"), sys.path
open(sys.argv[1], "w").close()
subprocess.Popen(["sleep", "600"], start_new_session=True, env={**os.environ, "STARTED": sys.argv[1]})
time.sleep(600)`;
      const child = start(guard, [], 'sh', '-c', 'rm best.pt; PYTHONPATH=out "$@"', 'sh', ...python(script, memory));
      await vi.waitFor(() => expect(processesWith(`STARTED=${memory}`)).toHaveLength(1), 60_000);
      child.kill('SIGKILL');
      await vi.waitFor(() => expect(leftovers()).toEqual([]), 60_000);
      expect([changed(), existsSync(memory)]).toEqual([[], false]);
    },
  );

  it('clears at the next start what is left when the guard is killed too', async () => {
    const { root, start, record, leftovers } = project();
    const memory = `/dev/shm/warpsight-test-${basename(root)}`;
    const child = start('Landlock', [], 'sh', '-c', `touch ${memory}; STARTED=${memory} sleep 600 & wait`);
    await vi.waitFor(() => expect(processesWith(`STARTED=${memory}`)).toHaveLength(1), 60_000);
    const helpers = readFileSync(`/proc/${child.pid}/task/${child.pid}/children`, 'utf8').trim().split(' ');
    const all = [child.pid, ...helpers].map(Number);
    for (const signal of ['SIGSTOP', 'SIGKILL']) for (const id of all) process.kill(id, signal);
    await once(child, 'exit');
    expect(existsSync(memory)).toBe(true);
    await record('an overlay', [], 'true');
    expect([leftovers(), existsSync(memory)]).toEqual([[], false]);
  });

  it("never makes PyTorch's lock on a build, which a killed run would leave", async () => {
    const script = `
import os, runpy, sys, importlib.util, types
from warpsight_probe import shim
torch = os.path.dirname(importlib.util.find_spec("torch").origin)
batons = types.SimpleNamespace(**runpy.run_path(f"{torch}/utils/file_baton.py"))
shim.lock_builds_without_a_file(batons)
folder = os.path.expanduser("~/.cache/torch_extensions")
print("acquired", batons.FileBaton(f"{folder}/lock").try_acquire(), os.listdir(folder))`;
    expect((await project().record('an overlay', [], ...python(script))).stderr).toContain('acquired True []');
  });

  it('takes Landlock where only network namespaces are forbidden, as Apptainer advises', async () => {
    const around = ['unshare', '-r', 'sh', '-c', 'echo 0 >/proc/sys/user/max_net_namespaces; exec "$@"', 'sh'];
    expect((await project().record(around, [], 'true')).stderr).toContain('in a shadow');
  });

  it.skipIf(!hasMpi)('lets Open MPI start, as Lightning does wherever mpi4py is installed', async () => {
    const script = 'from mpi4py import MPI; print("ranks:", MPI.COMM_WORLD.size); raise SystemExit(1)';
    expect((await project().record('an overlay', [], DEBIANS_PYTHON, '-c', script)).stderr).toContain('ranks: 1');
  });

  it('says that the disk is full', async () => {
    const small = ['unshare', '-rm', 'sh', '-c', 'mount -t tmpfs -o size=8m tmpfs "$TMPDIR"; exec "$@"', 'sh'];
    const { status, stderr } = await project().record(small, [], ...python('open("a.pt", "wb").write(bytes(2**24))'));
    expect([status, stderr]).toEqual([2, expect.stringMatching(/The disk is full under .*tmp/)]);
  });

  it('refuses to run where there is no guard, unless told to', async () => {
    // A filter under which Landlock's first call does not exist, as on a kernel before 5.13.
    const old = `
import ctypes, os, struct, sys
code = ctypes.create_string_buffer(struct.pack("HBBI" * 4, 32, 0, 0, 0, 21, 0, 1, 444, 6, 0, 0, 0x50026, 6, 0, 0, 0x7FFF0000))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])`;
    const { cwd, record } = project();
    const around = [...GUARDS.Landlock, ...python(old)];
    const refused = await record(around, [], 'rm', 'best.pt');
    expect([refused.status, existsSync(join(cwd, 'best.pt'))]).toEqual([2, true]);
    expect(refused.stderr).toMatch(/cannot be guarded here.*namespace.*not implemented.*--unguarded/);
    const { stderr } = await record(around, ['--unguarded'], 'rm', 'best.pt');
    expect([stderr, existsSync(join(cwd, 'best.pt'))]).toEqual([expect.stringContaining('not guarded'), false]);
  });

  it('keeps compiled code, but nothing else that is written to ~/.cache', async () => {
    const { home, record } = project();
    const script = `
import os
os.environ["TORCH_EXTENSIONS_DIR"] = "elsewhere"
os.system("touch ~/.cache/model.pt $TORCH_EXTENSIONS_DIR/built")`;
    await record('an overlay', [], ...python(script));
    expect(['model.pt', 'torch_extensions/built'].map((name) => existsSync(join(home, '.cache', name)))).toEqual([
      false,
      true,
    ]);
  });

  it('compiles a module once for all runs, and ends one that hangs', async () => {
    const { cwd } = project();
    writeFileSync(join(cwd, 'model.py'), 'print(1 is 1)');
    const command = python('import model, os, time; print(os.environ["WANDB_MODE"]); time.sleep(600)');
    const [first, second] = await withGuard({ command, cwd }, {}, async (guard) => {
      const run = (script, limitUs) => runScript({ guard, ...script }, { traces: scratch, changes: null }, limitUs);
      return [await run({ command: python('import model') }), await run({ command }, 3e6)];
    });
    // Only the compiler warns of `is` with a number.
    expect([first.output, second.output]).toEqual([expect.stringContaining('SyntaxWarning'), 'True\ndisabled\n']);
    expect([trialFailure(second), existsSync(join(cwd, '__pycache__'))]).toEqual([
      expect.stringMatching(/^hung/),
      false,
    ]);
  });

  it.for([
    [python('print("loading"); {}["batch"]'), /loading.*Traceback.*the script failed: KeyError: 'batch'/s],
    [python('pass'), /without importing PyTorch/],
    [python('import sys; sys.path.clear(); import torch'), /has no PyTorch/],
    [python('open("large.bin", "r+b")'), /opened \S+large.bin for writing, which is too large/],
    [[PYTHON, '-I', '-c', 'import time, torch; time.sleep(600)'], /cannot enter .* because of python -I/],
    [['train.py'], /put the interpreter first/],
    [
      ['sh', '-c', `${PYTHON} -m torch.distributed.run --nnodes=3 --rdzv-endpoint 127.0.0.1 a.py`],
      /3 nodes.*--nodes 3/,
    ],
    [
      ['env', 'CUDA_VISIBLE_DEVICES=', ...python('import torch; torch.nn.Linear(1, 1)(torch.ones(1))')],
      /no GPU.*--allow-cpu/,
    ],
  ])('says why %j cannot be recorded', async ([command, message]) => {
    const { root, record } = project();
    const { status, stderr } = await record('an overlay', [], ...command);
    expect(stderr).toMatch(message);
    expect([status, existsSync(join(root, 'results'))]).toEqual([2, false]);
  });
});

it("opens no cache whose variable names a folder with the user's files", async () => {
  const [mine, own] = [mkdtempSync(join(scratch, 'mine')), mkdtempSync(join(scratch, 'own'))];
  vi.stubEnv('HOME', own).stubEnv('TORCHINDUCTOR_CACHE_DIR', mine);
  mkdirSync(join(mine, 'fxgraph'));
  expect((await openCaches(own, own)).doors).toContain(mine);
  writeFileSync(join(mine, 'model.pt'), '');
  expect((await openCaches(own, own)).doors).not.toContain(mine);
  vi.unstubAllEnvs();
});

it('replaces earlier results only with --force, and only on success', async () => {
  const out = mkdtempSync(join(scratch, 'out'));
  for (const name of ['a.result', 'b.result', 'notes']) writeFileSync(join(out, name), 'old');
  const attempt = (force, fails) =>
    withResults({ out, force, isOutput: (name) => name.endsWith('.result') }, async (staging) => {
      writeFileSync(join(staging, 'a.result'), 'new');
      if (fails) throw new Error('failed');
    });
  const content = () => readdirSync(out).map((name) => `${name} ${readFileSync(join(out, name), 'utf8')}`);
  await expect(attempt(false, false)).rejects.toThrow('--force');
  await expect(attempt(true, true)).rejects.toThrow('failed');
  expect(content()).toEqual(['a.result old', 'b.result old', 'notes old']);
  await attempt(true, false);
  expect(content()).toEqual(['a.result new', 'notes old']);
});

it("names the exception of the rank that failed, not its peers' or the launcher's", () => {
  const output = `[rank1]: ValueError: bad batch
[rank0]: RuntimeError: [pair.cc:547] Connection closed by peer [127.0.0.1]:4000
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:`;
  expect(exceptionIn(output)).toBe('ValueError: bad batch');
});
