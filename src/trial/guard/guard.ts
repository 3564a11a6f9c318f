// Chooses how this machine can guard a command's runs: by an overlay, or else by Landlock, or else not at all.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { access, constants, mkdir, realpath, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { InputError } from '../../core/input-error.ts';
import { aboutFile } from '../../node/file-errors.ts';
import { type Caches, openCaches } from './caches.ts';
import { Janitor, ownedFolder } from './scratch.ts';
import { type Mode, type Spec, startWarden } from './warden.ts';

export interface GuardSettings {
  readonly unguarded?: boolean;
  readonly allowNetwork?: boolean;
  /** Given in a job of several warpsights. Ranks on other nodes cannot be reached from a network namespace. */
  readonly spansNodes?: boolean;
}

export interface Guard extends Pick<Spec, 'mode' | 'supervised' | 'network'> {
  /** The Python that runs the warden. The script runs in its own. */
  readonly python: string;
  /** The real path of the folder that the command starts in. */
  readonly project: string;
  /** A folder for all of one command's runs, which is removed however warpsight ends. */
  readonly scratch: string;
  readonly janitor: Janitor;
  readonly caches: Caches;
  /** Whether no other warpsight takes part in the job. */
  readonly isAlone: boolean;
  readonly spansNodes: boolean;
}

const CHECK_POLL_MS = 10;
const LONGEST_CHECK_MS = 30_000;
const PRINT_PYTHON = 'import sys, ctypes; assert sys.version_info >= (3, 9); print(sys.executable)';

const run = promisify(execFile);

async function findPython(program: string, project: string): Promise<string> {
  const { WARPSIGHT_PYTHON, CONDA_PYTHON_EXE } = process.env;
  const own = /^python[\d.]*$/.test(basename(program)) ? program : undefined;
  for (const python of [own, WARPSIGHT_PYTHON, 'python3', 'python', CONDA_PYTHON_EXE, '/usr/bin/python3']) {
    const found =
      python && (await run(python, ['-I', '-S', '-B', '-c', PRINT_PYTHON], { cwd: project }).catch(() => null));
    if (found) return found.stdout.trim();
  }
  throw new InputError('the guard needs Python 3.9 or later; put one on the PATH, or name it in WARPSIGHT_PYTHON');
}

/** Sets the guard up around no command. Gives the reason where that fails, or where the project cannot be written. */
async function obstacleTo(guard: Guard): Promise<string | null> {
  const { mode, supervised, network, scratch } = guard;
  const isWritable = await access(guard.project, constants.W_OK).then(
    () => true,
    () => false,
  );
  const door = join(scratch, 'check');
  const plan = join(door, 'plan');
  await mkdir(door, { recursive: true });
  await writeFile(plan, '');
  const warden = startWarden(guard.python, guard.janitor, {
    ...{ mode, supervised, network, command: [], env: {}, plan, folder: join(scratch, mode) },
    // A shadow of the project would take time and show nothing.
    cwd: mode === 'overlay' && isWritable ? guard.project : door,
    ...{ doors: [door], live: [], shadowed: [], peers: [], addresses: [], hostnames: [], startedS: 0, join: null },
  });
  try {
    for (const startedMs = performance.now(); performance.now() - startedMs < LONGEST_CHECK_MS; ) {
      for (const event of warden.events) {
        if (event.event === 'failed') return event.cause;
        if (event.event === 'ended') return event.code === 0 ? null : 'a write in it fails';
      }
      await sleep(CHECK_POLL_MS);
    }
    return 'a file system does not answer';
  } finally {
    await warden.end();
  }
}

async function chosen(base: Omit<Guard, 'mode' | 'supervised' | 'network'>, settings: GuardSettings): Promise<Guard> {
  function guardOf(mode: Mode, supervised: boolean): Guard {
    const isolates = mode === 'overlay' && !settings.spansNodes;
    const network = settings.allowNetwork ? 'open' : isolates ? 'isolated' : supervised ? 'filtered' : 'open';
    return { ...base, mode, supervised, network };
  }
  const obstacles: Partial<Record<Mode, string>> = {};
  const wanted = [guardOf('overlay', true), guardOf('overlay', false), guardOf('landlock', true)].filter(
    ({ network }) => network !== 'open' || settings.allowNetwork,
  );
  if (settings.unguarded) wanted.push(guardOf('none', true));
  for (const guard of process.platform === 'linux' ? wanted : []) {
    const obstacle = await obstacleTo(guard);
    if (obstacle === null) return guard;
    if (obstacle.includes('No space left'))
      throw new InputError(`${tmpdir()}: the disk is full; name another in TMPDIR`);
    obstacles[guard.mode] = obstacle;
  }
  if (settings.unguarded) return guardOf('none', false);
  const reason =
    process.platform === 'linux'
      ? `an overlay fails with "${obstacles.overlay}", and Landlock with "${obstacles.landlock}"`
      : 'that takes Linux';
  throw new InputError(
    `your files cannot be guarded here: ${reason}. With --unguarded the script runs anyway, many times, and what it writes or deletes is real`,
  );
}

/** Nothing in the guard may create the driver's device files, as a first CUDA program otherwise would. */
async function prepareDriver(): Promise<void> {
  if (existsSync('/proc/driver/nvidia') && !existsSync('/dev/nvidia-uvm'))
    for (const [program, ...args] of [
      ['nvidia-smi', '-L'],
      ['nvidia-modprobe', '-u', '-c=0'],
    ])
      await run(program!, args).catch(() => {});
}

export async function withGuard<Result>(
  { command, cwd = '.' }: { readonly command: readonly string[]; readonly cwd?: string },
  settings: GuardSettings,
  work: (guard: Guard) => Promise<Result>,
): Promise<Result> {
  const project = await realpath(cwd);
  const scratch = await aboutFile(tmpdir(), async () => ownedFolder(await realpath(tmpdir()), 'warpsight-'));
  const janitor = new Janitor([scratch]);
  try {
    const [python, caches] = await Promise.all([
      findPython(command[0] ?? '', project),
      aboutFile(tmpdir(), () => openCaches(scratch, project)),
      prepareDriver(),
    ]);
    const [isAlone, spansNodes] = [settings.spansNodes === undefined, settings.spansNodes ?? false];
    return await work(await chosen({ python, project, scratch, janitor, caches, isAlone, spansNodes }, settings));
  } finally {
    await janitor.dismiss();
  }
}

/** What the user should know before the first run, where the guard is less than whole. */
export function guardNotes({ mode, network, spansNodes }: Guard, { allowNetwork }: GuardSettings): string[] {
  const files = {
    overlay: [],
    landlock: ['No overlay can be made here, so the script runs in a shadow of its project; a write outside it fails.'],
    none: ['Your files are not guarded: what the script writes or deletes is real.'],
  }[mode];
  const open = spansNodes ? "any port of the job's nodes, " : '';
  const connections = {
    isolated: [],
    filtered: [
      `Its connections are stopped one by one. That leaves open ${open}name look-ups, InfiniBand and raw UDP.`,
    ],
    open: allowNetwork ? [] : ['The script can reach other machines.'],
  }[network];
  return [...files, ...connections];
}
