// Clears what a run left where its warden was killed before it could: processes, and under Landlock shared memory.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { lstat, readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

/** Within a run's folder, where its guard keeps the layers or the shadow. */
export const GUARD_FOLDER = 'guard';

const POLL_MS = 50;
const MOST_ROUNDS = 200;
const LONGEST_MAKING_MS = 1000;

function kill(id: number): void {
  try {
    process.kill(id, 'SIGKILL');
  } catch {
    // It has ended already.
  }
}

function inherited(id: string, variable: string): boolean {
  try {
    return readFileSync(`/proc/${id}/environ`).includes(variable);
  } catch {
    return false;
  }
}

/** With SIGKILL, since scripts answer gentler signals by saving a checkpoint. `variable` is `NAME=value`, or its start. */
async function endProcesses(variable: string): Promise<void> {
  const survivors = (): number[] =>
    (existsSync('/proc') ? readdirSync('/proc') : [])
      .filter((id) => /^\d+$/.test(id) && inherited(id, variable))
      .map(Number);
  for (let round = 0, ids = survivors(); ids.length > 0 && round < MOST_ROUNDS; round++, ids = survivors()) {
    ids.forEach(kill);
    await sleep(POLL_MS);
  }
}

/** The guard lists each name just before the run makes it. A later file of that name is another program's. */
async function removeSharedMemory(list: string): Promise<void> {
  const listed = await lstat(list).catch(() => null);
  for (const path of listed ? (await readFile(list, 'utf8')).split('\0') : []) {
    const facts = /^\/dev\/shm\/[^/]+$/.test(path) ? await lstat(path).catch(() => null) : null;
    if (listed && facts?.birthtimeMs && facts.birthtimeMs < listed.mtimeMs + LONGEST_MAKING_MS)
      await rm(path, { recursive: true, force: true }).catch(() => {});
  }
}

/** `folder` is the run's own. Its processes are known by a variable that they inherit, which points there. */
export async function clearAfter(folder: string): Promise<void> {
  await endProcesses(`WARPSIGHT_PLAN=${folder}/`);
  await removeSharedMemory(join(folder, GUARD_FOLDER, 'shared-memory'));
}
