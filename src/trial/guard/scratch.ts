// Folders that must not outlive warpsight, however it ends. A janitor process removes them if warpsight is killed, and
// if the janitor is killed too, the next start does.
import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { readlinkSync } from 'node:fs';
import { lstat, mkdtemp, readdir, rm } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { clearAfter } from '../processes.ts';

/** A script or an overlay may leave folders that even their owner cannot list. Neither command follows a link. */
const REMOVE = 'rm -rf -- "$@" || { chmod -R u+rwX -- "$@"; rm -rf -- "$@"; }';
const SYSTEM_TOOLS = { PATH: `/usr/bin:/bin:${process.env.PATH}` };

/** A process's number means something only on one machine, and in one container. */
const placeOfProcesses = (): string =>
  createHash('sha256')
    .update(hostname() + (process.platform === 'linux' ? readlinkSync('/proc/self/ns/pid') : ''))
    .digest('hex')
    .slice(0, 6);

function hasEnded(id: number): boolean {
  try {
    return !process.kill(id, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ESRCH';
  }
}

export const removeFolder = (path: string): Promise<unknown> =>
  rm(path, { recursive: true, force: true }).catch(() =>
    promisify(execFile)('/bin/sh', ['-c', REMOVE, 'sh', path], { env: SYSTEM_TOOLS }),
  );

/** Removes the folders that `ownedFolder` made in `parent` for processes that have ended, and what still runs there. */
export async function sweep(parent: string, prefix: string): Promise<void> {
  const start = `${prefix}${placeOfProcesses()}-`;
  for (const name of await readdir(parent).catch(() => [])) {
    const owner = name.startsWith(start) && /^(\d+)-\w{6}$/.exec(name.slice(start.length))?.[1];
    const facts = owner && hasEnded(Number(owner)) ? await lstat(join(parent, name)).catch(() => null) : null;
    if (facts?.isDirectory() && facts.uid === process.getuid?.()) {
      for (const run of await readdir(join(parent, name)).catch(() => [])) await clearAfter(join(parent, name, run));
      await removeFolder(join(parent, name)).catch(() => {});
    }
  }
}

/** A new folder whose name says which process it belongs to. */
export async function ownedFolder(parent: string, prefix: string): Promise<string> {
  await sweep(parent, prefix);
  return mkdtemp(join(parent, `${prefix}${placeOfProcesses()}-${process.pid}-`));
}

/** Removes `paths` when its input closes: when it is dismissed, or when all who hold that input have died. */
export class Janitor {
  readonly #paths: readonly string[];
  readonly #process: ChildProcess;
  readonly #exited: Promise<unknown>;

  /** `emptied` is removed after them, if nothing else is in it. */
  constructor(paths: readonly string[], emptied = '') {
    const script = `trap '' INT TERM HUP; read -r _; ${REMOVE}; rmdir -- "$0"`;
    this.#paths = paths;
    this.#process = spawn('/bin/sh', ['-c', script, emptied, ...paths], {
      ...{ cwd: '/', env: SYSTEM_TOOLS, detached: true },
      stdio: ['pipe', 'ignore', 'ignore'],
    });
    this.#exited = once(this.#process, 'exit');
  }

  /** A process that inherits this keeps the janitor waiting. */
  get input(): NonNullable<ChildProcess['stdin']> {
    return this.#process.stdin!;
  }

  async dismiss(): Promise<void> {
    this.input.on('error', () => {}).end();
    await this.#exited;
    // It may have been killed.
    await Promise.all(this.#paths.map(removeFolder));
  }
}
