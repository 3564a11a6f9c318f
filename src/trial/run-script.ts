// Runs the user's command once, guarded and with the probe in it, until it reports, ends, hangs or is stopped.
import { cp, mkdir, mkdtemp, readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import type { Leader } from './cluster/leader.ts';
import { type Guard, withGuard } from './guard/guard.ts';
import { type Remains, type Running, type Stop, startGuarded } from './guard/guarded-run.ts';
import { removeFolder } from './guard/scratch.ts';
import {
  type Exit,
  exitSchema,
  type Measured,
  type Plan,
  resultSchema,
  type Status,
  statusSchema,
} from './protocol.ts';

export interface Script {
  readonly command: readonly string[];
  readonly cwd?: string;
  /** Without one, each run sets up its own, with the default settings. */
  readonly guard?: Guard;
  /** In a job of several warpsights, this makes each run on all of them. */
  readonly leader?: Leader;
  readonly signal?: AbortSignal;
  /** Gives the run's mailbox, a folder that the caller and every rank may read and write while the run lives. */
  readonly onStart?: (mailbox: string) => void;
  /** Null until the first step. */
  readonly onStatus?: (status: Status | null) => void;
  readonly onNote?: (note: string) => void;
}

type Failure = Exclude<z.output<typeof resultSchema>, Measured>;

type Ending =
  /** `measured` is the first rank's. The ranks of a job keep step with each other. */
  | { readonly kind: 'measured'; readonly measured: Measured; readonly ranks: readonly Measured[] }
  | (Extract<Stop, { kind: 'ended' }> & { readonly exits: readonly Exit[] })
  | Extract<Stop, { kind: 'blocked' }>
  | (Failure & { readonly kind: Failure['failure'] })
  | { readonly kind: 'hung' | 'stopped' };

/** `wallUs` leaves out the wait for a card that was in use. */
export type Outcome = Ending & Remains & { readonly wallUs: number; readonly isOffline: boolean };

const POLL_MS = 50;

const byRank = new Intl.Collator('en', { numeric: true }).compare;

async function messages<Schema extends z.ZodType>(mailbox: string, prefix: string, schema: Schema, most?: number) {
  const names = (await readdir(mailbox)).filter((name) => name.startsWith(prefix) && name.endsWith('.json'));
  const read = async (name: string) => schema.parse(JSON.parse(await readFile(join(mailbox, name), 'utf8')));
  return Promise.all(names.sort(byRank).slice(0, most).map(read));
}

async function reported(mailbox: string, isWholeJobs: boolean): Promise<Ending | null> {
  const results = await messages(mailbox, 'result-', resultSchema);
  for (const result of results) if ('failure' in result) return { ...result, kind: result.failure };
  const ranks = results as Measured[];
  const [first] = ranks;
  if (!first) return null;
  const [job] = isWholeJobs ? await messages(mailbox, 'result-', z.object({ worldSize: z.number() }), 1) : [];
  return ranks.length >= (job?.worldSize ?? first.ranksHere) ? { kind: 'measured', measured: first, ranks } : null;
}

async function follow(running: Running, mailbox: string, script: Script, limitUs: number) {
  let [startedMs, polledMs] = [performance.now(), performance.now()];
  let isNoted = false;
  const at = (ending: Ending) => ({ ending, startedMs });
  for (; ; await sleep(POLL_MS)) {
    const stop = await running.stop();
    const result = await reported(mailbox, script.leader !== undefined);
    if (result) return at(result);
    if (script.signal?.aborted) return at({ kind: 'stopped' });
    if (stop)
      return at(stop.kind === 'ended' ? { ...stop, exits: await messages(mailbox, 'exit-', exitSchema) } : stop);
    const [status = null] = await messages(mailbox, 'status-', statusSchema, 1);
    script.onStatus?.(status);
    if (status?.stage === 'waiting') startedMs += performance.now() - polledMs;
    polledMs = performance.now();
    if (1e3 * (polledMs - startedMs) > limitUs) return at({ kind: 'hung' });
    const server: string | undefined = status || isNoted ? undefined : running.unreached();
    if (server) script.onNote?.(`The script keeps trying to reach ${server}. It may need --allow-network.`);
    isNoted ||= server !== undefined;
  }
}

/** Traces come out in `plan.traces` only if the run is measured. Nothing else of it stays, and no process. */
export async function runScript(script: Script, plan: Plan, limitUs = Number.POSITIVE_INFINITY): Promise<Outcome> {
  const { guard, leader, command } = script;
  if (!guard) return withGuard(script, {}, (own) => runScript({ ...script, guard: own }, plan, limitUs));
  const exchange = await (leader?.newExchange() ?? mkdtemp(join(guard.scratch, 'run-')));
  const [mailbox, traces] = [join(exchange, 'mailbox'), join(exchange, 'traces')];
  try {
    await Promise.all([mkdir(mailbox), mkdir(traces)]);
    script.onStart?.(mailbox);
    const launch = { command, plan: { ...plan }, exchange };
    const running = await (leader?.start(launch) ?? startGuarded(guard, launch));
    const { ending, startedMs } = await follow(running, mailbox, script, limitUs).catch(async (error: unknown) => {
      await running.end();
      throw error;
    });
    const remains = await running.end();
    const wallUs = 1e3 * (performance.now() - startedMs);
    if (ending.kind === 'measured') await cp(traces, plan.traces, { recursive: true });
    return { ...ending, ...remains, wallUs, isOffline: guard.network !== 'open' };
  } finally {
    await removeFolder(exchange);
  }
}

/** Whether two runs may be alive at once. Ranks meet at a fixed port, which only a network namespace has for each run. */
export const canRunSideBySide = ({ guard, leader }: Script, ranks: number): boolean =>
  !leader && guard?.mode !== 'none' && (ranks === 1 || guard?.network === 'isolated');
