// One start of the command on this machine, inside its guard.
import { mkdir, mkdtemp, realpath, writeFile } from 'node:fs/promises';
import { hostname, networkInterfaces } from 'node:os';
import { dirname, join } from 'node:path';
import { z } from 'zod';
import { launchedNodes } from '../cluster/job-shape.ts';
import { heldVariables, scriptEnvironment, shadowedFolders } from '../environment.ts';
import { clearAfter, GUARD_FOLDER } from '../processes.ts';
import type { Guard } from './guard.ts';
import { removeFolder } from './scratch.ts';
import { refusalSchema, startWarden, type WardenEvent } from './warden.ts';

/** A launcher's start looks a few names up and gets over it. The guard reports a repeated try every few seconds. */
const STUBBORN_TRIES = 6;
const NEARLY_FULL_BYTES = 2 ** 20;

export const stopSchema = z.union([
  z.object({ kind: z.literal('ended'), code: z.union([z.number(), z.string()]) }),
  /** The guard could not start the command, or had to stop it. */
  z.object({ kind: z.literal('blocked'), cause: z.string() }),
]);
export type Stop = z.output<typeof stopSchema>;

export const remainsSchema = z.object({
  /** The end of what the script printed. */
  output: z.string(),
  refusals: z.array(refusalSchema),
  /** The folder that took the run's writes, if its disk ran full. */
  fullDisk: z.string().nullable(),
  /** In a job that failed, the member whose words these are. */
  member: z.string().optional(),
});
export type Remains = z.output<typeof remainsSchema>;

/** A run, on one machine or on all of a job's. */
export interface Running {
  /** Null while the command goes on. */
  stop(): Promise<Stop | null>;
  /** What it keeps trying to reach in vain. */
  unreached(): string | undefined;
  end(): Promise<Remains>;
}

/** What another task on the same node needs to start its command in a guard that is already set up. */
export const sharedGuardSchema = z.object({ folder: z.string(), process: z.number(), startedS: z.number() });
export type SharedGuard = z.output<typeof sharedGuardSchema>;

export interface GuardedRun extends Running {
  /** Null until the guard is set up. */
  shared(): SharedGuard | null;
}

export interface Launch {
  readonly command: readonly string[];
  readonly plan: Readonly<Record<string, unknown>> & { readonly changes: string | null };
  /** The folder that holds `mailbox` and `traces`. */
  readonly exchange: string;
  readonly peers?: readonly string[];
  readonly shared?: SharedGuard;
}

export const ownAddresses = (): string[] =>
  Object.values(networkInterfaces()).flatMap((each = []) => each.map(({ address }) => address));

function stopIn(event: WardenEvent, program: string, { isAlone }: Guard): Stop | null {
  const blocked = (cause: string): Stop => ({ kind: 'blocked', cause });
  if (event.event === 'ended') return { kind: 'ended', code: event.code };
  if (event.event === 'unentered')
    return blocked(`warpsight cannot enter the script's Python, because of ${event.obstacle}`);
  if (event.event === 'delegated')
    return blocked(`${event.program} would start the script outside the guard; have it start warpsight instead`);
  const nodes = event.event === 'launcher' && isAlone ? launchedNodes(event.command, process.env).count : 1;
  if (nodes > 1)
    return blocked(
      `the command starts a job of ${nodes} nodes; run warpsight on each, with --nodes ${nodes} and one shared --out`,
    );
  if (event.event !== 'failed') return null;
  if (event.stage === 'guard') return blocked(`the guard failed: ${event.cause}`);
  const hint = program.endsWith('.py') ? `; put the interpreter first, as in python ${program}` : '';
  return blocked(
    `cannot run ${program}: ${/No such file/.test(event.cause) ? 'no such command' : 'not executable'}${hint}`,
  );
}

export async function startGuarded(
  guard: Guard,
  { command, plan, exchange, peers = [], shared }: Launch,
): Promise<GuardedRun> {
  const own = await mkdtemp(join(guard.scratch, 'start-'));
  // All of a node's tasks see the same folders, since only the first one's are let into the view.
  const [folder, startedS] = [shared?.folder ?? join(own, GUARD_FOLDER), shared?.startedS ?? Date.now() / 1e3];
  const [door, bytecode] = [join(dirname(folder), 'open'), join(dirname(dirname(folder)), 'bytecode')];
  const places = { mailbox: join(exchange, 'mailbox'), traces: join(exchange, 'traces'), locks: guard.caches.locks };
  const shim = { bytecode, shadow: join(folder, 'shadow'), variables: heldVariables(guard) };
  for (const each of [door, bytecode]) await mkdir(each, { recursive: true });
  const planPath = join(await mkdtemp(join(door, 'plan')), 'warpsight-plan.json');
  await writeFile(planPath, JSON.stringify({ ...plan, ...places, shim }));

  const env = scriptEnvironment(guard, door, planPath);
  const warden = startWarden(guard.python, guard.janitor, {
    ...{ mode: guard.mode, supervised: guard.supervised, network: guard.network, cwd: guard.project },
    ...{ command, env, plan: planPath, folder, startedS, peers, join: shared?.process ?? null },
    doors: [door, bytecode, exchange, ...guard.caches.doors],
    live: plan.changes ? [await realpath(dirname(plan.changes))] : [],
    shadowed: Object.keys(shadowedFolders(guard)),
    addresses: ownAddresses(),
    hostnames: [hostname(), hostname().split('.')[0]!, ...(process.env.MASTER_ADDR?.match(/^[a-z][\w.-]*$/i) ?? [])],
  });
  const refusals = () => warden.events.flatMap((each) => (each.event === 'refused' ? [refusalSchema.parse(each)] : []));
  return {
    stop: async () => warden.events.map((event) => stopIn(event, command[0]!, guard)).find(Boolean) ?? null,
    unreached: () => refusals().filter(({ reason }) => reason === 'network')[STUBBORN_TRIES]?.what,
    shared() {
      const ready = warden.events.find((each) => each.event === 'ready');
      return ready ? { folder, process: ready.process, startedS } : null;
    },
    async end() {
      await warden.end();
      const over = warden.events.find((each) => each.event === 'over');
      // A warden that was killed has ended nothing.
      if (!over) await clearAfter(dirname(folder));
      await removeFolder(own);
      return {
        output: over?.output.replaceAll(shim.shadow, '') ?? '',
        refusals: refusals(),
        fullDisk: over && over.freeBytes < NEARLY_FULL_BYTES ? dirname(guard.scratch) : null,
      };
    },
  };
}
