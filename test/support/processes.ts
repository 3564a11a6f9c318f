// For tests that start warpsight and watch what it leaves running.
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';

export async function ended(child) {
  const printed = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) child[name].on('data', (text) => (printed[name] += text));
  const [status] = await once(child, 'close');
  return { status, ...printed };
}

/** The ids of the processes that have `NAME=value` in their environment. */
export const processesWith = (variable) =>
  readdirSync('/proc').filter((id) => {
    try {
      return /^\d+$/.test(id) && readFileSync(`/proc/${id}/environ`).includes(`${variable}\0`);
    } catch {
      return false;
    }
  });
