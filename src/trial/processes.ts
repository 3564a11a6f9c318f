// Ends what a run started, where its warden was killed before it could. The processes are known by a variable that they
// inherit.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

const POLL_MS = 50;
const MOST_ROUNDS = 200;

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
export async function endProcesses(variable: string): Promise<void> {
  const survivors = (): number[] =>
    (existsSync('/proc') ? readdirSync('/proc') : [])
      .filter((id) => /^\d+$/.test(id) && inherited(id, variable))
      .map(Number);
  for (let round = 0, ids = survivors(); ids.length > 0 && round < MOST_ROUNDS; round++, ids = survivors()) {
    ids.forEach(kill);
    await sleep(POLL_MS);
  }
}
