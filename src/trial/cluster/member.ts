// What every warpsight of a job does, the leader too: it makes each run that the leader orders, and says how it goes.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Guard } from '../guard/guard.ts';
import { type GuardedRun, type SharedGuard, startGuarded } from '../guard/guarded-run.ts';
import { type Board, POLL_MS, type Post } from './board.ts';

export interface Team {
  readonly board: Board;
  /** Every member's id and first post. The first leads. */
  readonly members: readonly (readonly [string, Post])[];
}

type Order = NonNullable<Post['order']>;

export const leaderOf = ({ members }: Team): string => members[0]![0];
export const remainsPath = (exchange: string, id: string): string => join(exchange, `remains-${id}.json`);

async function takePart(team: Team, guard: Guard, command: readonly string[], order: Order): Promise<void> {
  const { board, members } = team;
  const { number } = order;
  const [leader, exchange] = [leaderOf(team), join(board.folder, order.exchange)];
  const node = members.find(([id]) => id === board.id)![1].node;
  // The first task on a node sets the guard up, and the others join it.
  const [host = board.id, ...guests] = members.filter(([, post]) => post.node === node).map(([id]) => id);
  const peers = members.flatMap(([, post]) => (post.node === node ? [] : post.addresses));
  const isHere = (addresses: readonly string[]) =>
    addresses.join() === members.find(([id]) => id === board.id)![1].addresses.join();
  const hasNodeOnThisMachine = members.some(([, post]) => post.node !== node && isHere(post.addresses));
  const start = (shared?: SharedGuard): Promise<GuardedRun> =>
    startGuarded(guard, {
      plan: { ...order.plan, changes: order.changes && join(exchange, order.changes) },
      peers: [...new Set(peers)].filter((address) => hasNodeOnThisMachine || !/^(127\.|::1$)/.test(address)),
      ...{ command, exchange, shared },
    });

  let part: NonNullable<Post['run']> = { number };
  let running = host === board.id ? await start() : null;
  try {
    for (; ; await sleep(POLL_MS)) {
      const posts = await board.read([leader, host]);
      const latest = posts.get(leader)!;
      if (latest.order?.number !== number || latest.order.isOver || latest.verdict || board.lossOf(leader)) break;
      const hosted = posts.get(host)!.run;
      if (!running && hosted?.number === number && hosted.shared) running = await start(hosted.shared);
      const stop = await running?.stop();
      const stoppedAtMs = part.stoppedAtMs ?? (stop ? Date.now() : undefined);
      const run = { number, shared: running?.shared(), stop, stoppedAtMs, unreached: running?.unreached() };
      if (JSON.stringify(run) !== JSON.stringify(part)) board.post({ run });
      part = run;
    }
    for (; host === board.id; await sleep(POLL_MS)) {
      const posts = await board.read(guests);
      const isBusy = (id: string, { run }: Post) => run?.number === number && !run.hasEnded && board.isThere(id);
      if (![...posts].some(([id, post]) => isBusy(id, post) && !board.lossOf(id))) break;
    }
  } finally {
    const remains = await running?.end();
    if (remains) await writeFile(remainsPath(exchange, board.id), JSON.stringify(remains)).catch(() => {});
    board.post({ run: { ...part, hasEnded: true } });
  }
}

/** Ends with the leader's verdict: null for success, or else the cause. With no guard it only waits for that. */
export async function serve(team: Team, guard: Guard | null, command: readonly string[]): Promise<string | null> {
  const leader = leaderOf(team);
  for (let served = 0; ; await sleep(POLL_MS)) {
    const { order, verdict } = (await team.board.read([leader])).get(leader)!;
    if (verdict) return verdict.error;
    const loss = team.board.lossOf(leader);
    if (loss) return loss;
    if (order && order.number > served) {
      served = order.number;
      if (guard && !order.isOver) await takePart(team, guard, command, order);
      else team.board.post({ run: { number: served, hasEnded: true } });
    }
  }
}
