// A job of several warpsights, which its scheduler has started. One leads: it alone searches, reports and writes the
// results. They agree through a board in the shared --out folder.
import { mkdir, realpath, rmdir } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { InputError } from '../../core/input-error.ts';
import { aboutFile } from '../../node/file-errors.ts';
import { type Guard, type GuardSettings, withGuard } from '../guard/guard.ts';
import { Board, POLL_MS } from './board.ts';
import type { JobShape } from './job-shape.ts';
import { Leader } from './leader.ts';
import { leaderOf, serve, type Team } from './member.ts';

export interface Job {
  readonly shape: JobShape;
  readonly command: readonly string[];
  readonly out: string;
  readonly settings: GuardSettings;
  /** Aborted with the cause, by a signal to this process, or here when another member is lost. */
  readonly stopper: AbortController;
  readonly onNote: (note: string) => void;
}

const LONGEST_FAREWELL_MS = 30_000;
const WATCH_MS = 500;

const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

async function follow(team: Team, { command, settings, stopper: { signal } }: Job): Promise<void> {
  const quit = (cause: string): void => team.board.post({ quit: cause });
  if (signal.aborted) quit(signal.reason);
  signal.addEventListener('abort', () => quit(signal.reason));
  const error = await withGuard({ command }, settings, (guard) => serve(team, guard, command)).catch((own: unknown) => {
    quit(messageOf(own));
    return serve(team, null, command);
  });
  if (error !== null) throw new InputError(error);
}

async function lead<Result>(team: Team, job: Job, work: (guard: Guard, leader: Leader) => Promise<Result>) {
  const { board, members } = team;
  const { command, stopper } = job;
  const leader = new Leader(team);
  const watch = setInterval(() => leader.loss().then((loss) => loss && stopper.abort(loss)), WATCH_MS);
  function close(error: string | null): void {
    clearInterval(watch);
    board.post({ verdict: { error } });
  }
  try {
    return await withGuard({ command }, job.settings, async (guard) => {
      const serving = serve(team, guard, command).catch((error: unknown) => {
        stopper.abort(messageOf(error));
        return serve(team, null, command);
      });
      try {
        const result = await work(guard, leader);
        close(null);
        return result;
      } catch (error) {
        close(messageOf(error));
        throw error;
      } finally {
        await serving;
      }
    });
  } catch (error) {
    close(messageOf(error));
    throw error;
  } finally {
    const others = members.slice(1).map(([id]) => id);
    for (const untilMs = performance.now() + LONGEST_FAREWELL_MS; performance.now() < untilMs; await sleep(POLL_MS)) {
      await board.read(others);
      if (!others.some((id) => board.isThere(id))) break;
    }
  }
}

/** Only the leader does `work`. The others make its runs, and give null when it has succeeded. */
export async function withJob<Result>(
  job: Job,
  work: (guard: Guard, leader: Leader) => Promise<Result>,
): Promise<{ result: Result } | null> {
  const { out, shape } = job;
  let isOutNew = (await aboutFile(out, () => mkdir(out, { recursive: true }))) !== undefined;
  const board = await aboutFile(out, async () => new Board(await realpath(out), shape));
  try {
    board.post({ hasMadeOut: isOutNew });
    const team = { board, members: await board.gather(shape.members, job.stopper.signal, job.onNote) };
    // The member that made the folder is not always the last to leave it.
    isOutNew = team.members.some(([, { hasMadeOut }]) => hasMadeOut);
    const spansNodes = new Set(team.members.map(([, { node }]) => node)).size > 1;
    const own = { ...job, settings: { ...job.settings, spansNodes } };
    if (leaderOf(team) === board.id) return { result: await lead(team, own, work) };
    await follow(team, own);
    return null;
  } finally {
    await board.leave();
    // This fails where there are results.
    if (isOutNew || out === shape.folder) await rmdir(out).catch(() => {});
  }
}
