// Starts python/probe/warpsight_guard, which puts a command inside the guard, and hears what it reports.
import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { z } from 'zod';
import { pythonFolder } from '../environment.ts';
import type { Janitor } from './scratch.ts';

export type Mode = 'overlay' | 'landlock' | 'none';

/** spec.py explains the fields. */
export interface Spec {
  readonly mode: Mode;
  readonly supervised: boolean;
  readonly command: readonly string[];
  readonly cwd: string;
  readonly env: NodeJS.ProcessEnv;
  readonly plan: string;
  readonly folder: string;
  readonly doors: readonly string[];
  readonly live: readonly string[];
  readonly shadowed: readonly string[];
  readonly network: 'open' | 'isolated' | 'filtered';
  readonly peers: readonly string[];
  readonly addresses: readonly string[];
  readonly hostnames: readonly string[];
  readonly startedS: number;
  readonly join: number | null;
}

export const refusalSchema = z.object({ reason: z.enum(['outside', 'large', 'network', 'socket']), what: z.string() });

const eventSchema = z.discriminatedUnion('event', [
  z.object({ event: z.literal('ready'), process: z.number() }),
  z.object({ event: z.literal('failed'), stage: z.enum(['guard', 'command']), cause: z.string() }),
  z.object({ event: z.literal('ended'), code: z.union([z.number(), z.string()]) }),
  z.object({ event: z.literal('unentered'), obstacle: z.string() }),
  z.object({ event: z.literal('delegated'), program: z.string() }),
  z.object({ event: z.literal('launcher'), command: z.array(z.string()) }),
  z.object({ event: z.literal('over'), output: z.string(), freeBytes: z.number() }),
  refusalSchema.extend({ event: z.literal('refused') }),
]);
export type WardenEvent = z.output<typeof eventSchema>;

export interface Warden {
  /** All so far. The last is a failure if the warden has died. */
  readonly events: readonly WardenEvent[];
  /** Resolves when the command's processes are gone, and its writes with them. */
  end(): Promise<void>;
}

const START = 'import sys; sys.path.insert(0, sys.argv[1]); from warpsight_guard.warden import main; main()';

export function startWarden(python: string, janitor: Janitor, spec: Spec): Warden {
  const probe = pythonFolder('probe');
  const child = spawn(python, ['-I', '-S', '-B', '-X', 'utf8', '-c', START, probe], {
    cwd: '/',
    detached: true,
    stdio: ['pipe', 'pipe', 'pipe', janitor.input],
  });
  const events: WardenEvent[] = [];
  let complaint = '';
  child.stderr!.on('data', (text: Buffer) => {
    complaint += text;
  });
  createInterface(child.stdout!).on('line', (line) => events.push(eventSchema.parse(JSON.parse(line))));
  child.stdin!.on('error', () => {}).write(`${JSON.stringify({ ...spec, probe })}\n`);
  const closed = new Promise((resolve) => child.on('close', resolve).on('error', resolve)).then(() => {
    events.push({ event: 'failed', stage: 'guard', cause: complaint.trim().split('\n').at(-1) || 'it was killed' });
  });
  return {
    events,
    async end() {
      child.stdin!.end();
      await closed;
    },
  };
}
