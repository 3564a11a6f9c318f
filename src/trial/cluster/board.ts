// How a job's warpsights talk: each keeps one file in a shared folder up to date, and reads the others'. A count in
// the file goes up all the time, which tells a live member from one that died, or from what an earlier job left.
import { randomUUID } from 'node:crypto';
import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { readdir, readFile, rmdir } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { InputError } from '../../core/input-error.ts';
import { ownAddresses, sharedGuardSchema, stopSchema } from '../guard/guarded-run.ts';
import { Janitor } from '../guard/scratch.ts';
import type { JobShape } from './job-shape.ts';

export const POLL_MS = 100;
const BEAT_MS = 500;
/** A leader that analyses large traces does not beat meanwhile. */
const LONGEST_SILENCE_MS = 300_000;
/** A killed member's janitor removes its file. Over NFS a file may also seem gone while it is being replaced. */
const LONGEST_ABSENCE_MS = 3000;
const [PATIENCE_MS, LONGEST_GATHERING_MS] = [20_000, 600_000];

const postSchema = z.object({
  beat: z.number(),
  name: z.string(),
  index: z.number().nullable(),
  node: z.string(),
  addresses: z.array(z.string()),
  /** Whether the --out folder was not there before this member came. */
  hasMadeOut: z.boolean().optional(),
  /** Why this member can go no further. */
  quit: z.string().optional(),
  /** Its part in the latest run. */
  run: z
    .object({
      number: z.number(),
      shared: sharedGuardSchema.nullish(),
      stop: stopSchema.nullish(),
      stoppedAtMs: z.number().optional(),
      unreached: z.string().optional(),
      hasEnded: z.boolean().optional(),
    })
    .optional(),
  /** The leader's: the run that all are to make. `exchange` is a path within the board, `changes` one within that. */
  order: z
    .object({
      number: z.number(),
      exchange: z.string(),
      changes: z.string().nullable(),
      plan: z.record(z.string(), z.unknown()),
      isOver: z.boolean(),
    })
    .optional(),
  /** The leader's: how the command ended. */
  verdict: z.object({ error: z.string().nullable() }).optional(),
});
export type Post = z.output<typeof postSchema>;

export class Board {
  readonly id = randomUUID();
  readonly folder: string;
  /** The leader's folder for the runs' mailboxes and traces. */
  readonly runs: string;
  readonly #janitor: Janitor;
  readonly #timer: NodeJS.Timeout;
  readonly #seen = new Map<string, { post: Post; changedMs: number; hasChanged: boolean; isThere: boolean }>();
  #own: Post;

  /** `out` is a real path. */
  constructor(out: string, { index, node }: JobShape) {
    this.folder = join(out, '.warpsight-job');
    this.runs = join(this.folder, this.id);
    const name = index === null ? hostname() : `${node === null ? 'node' : 'task'} ${index} on ${hostname()}`;
    this.#own = { beat: 0, name, index, node: node ?? this.id, addresses: ownAddresses() };
    this.post({});
    this.#janitor = new Janitor([this.runs, `${this.runs}.json`, `${this.runs}.part`]);
    this.#timer = setInterval(() => {
      try {
        this.post({ beat: this.#own.beat + 1 });
      } catch {
        // If the disk stays full, the others notice the silence.
      }
    }, BEAT_MS);
  }

  post(change: Partial<Post>): void {
    this.#own = { ...this.#own, ...change };
    mkdirSync(this.folder, { recursive: true });
    writeFileSync(`${this.runs}.part`, JSON.stringify(this.#own));
    renameSync(`${this.runs}.part`, `${this.runs}.json`);
  }

  /** The latest that is known of each of `ids`, or of all that have a file. */
  async read(ids?: readonly string[]): Promise<Map<string, Post>> {
    // Listing the folder also makes NFS forget what it remembers of it.
    const files = await readdir(this.folder).catch(() => []);
    const wanted = ids ?? files.filter((name) => name.endsWith('.json')).map((name) => name.slice(0, -'.json'.length));
    await Promise.all(
      wanted.map(async (id) => {
        const reading = readFile(join(this.folder, `${id}.json`), 'utf8');
        const post = await reading.then((text) => postSchema.parse(JSON.parse(text))).catch(() => null);
        const before = this.#seen.get(id);
        if (!post) return before && this.#seen.set(id, { ...before, isThere: false });
        const isNew = before?.post.beat !== post.beat;
        const changedMs = before && !isNew ? before.changedMs : performance.now();
        const hasChanged = before !== undefined && (isNew || before.hasChanged);
        return this.#seen.set(id, { post, changedMs, hasChanged, isThere: true });
      }),
    );
    return new Map(wanted.flatMap((id) => (this.#seen.has(id) ? [[id, this.#seen.get(id)!.post]] : [])));
  }

  /** As of the last reading. */
  isThere(id: string): boolean {
    return this.#seen.get(id)?.isThere ?? false;
  }

  /** Why a member counts as dead, as of the last reading. */
  lossOf(id: string): string | null {
    const { post, changedMs, isThere } = this.#seen.get(id)!;
    const silenceMs = performance.now() - changedMs;
    if (!isThere && silenceMs > LONGEST_ABSENCE_MS) return `${post.name} was killed`;
    return silenceMs > LONGEST_SILENCE_MS ? `${post.name} no longer answers` : null;
  }

  /** Waits until all are there. Gives them in an order on which all agree; the first leads. */
  async gather(members: number, signal: AbortSignal, onNote: (note: string) => void): Promise<[string, Post][]> {
    const startedMs = performance.now();
    for (let isNoted = false; ; await sleep(POLL_MS)) {
      const live = [...(await this.read())].filter(([id]) => this.#seen.get(id)!.hasChanged && !this.lossOf(id));
      const place = ([id, { index }]: [string, Post]): string => `${String(index ?? 0).padStart(9)}${id}`;
      if (live.length === members) return live.sort((a, b) => (place(a) < place(b) ? -1 : 1));
      const out = join(this.folder, '..');
      if (live.length > members)
        throw new InputError(`another job is using ${out}; name a folder of its own with --out`);
      const state = `${live.length} of the job's ${members} warpsights have come to ${out}`;
      const advice = 'each needs the same --out, on a disk that all nodes share';
      const waitedMs = performance.now() - startedMs;
      if (signal.aborted) throw new InputError(`${signal.reason} when ${state}`);
      if (waitedMs > LONGEST_GATHERING_MS) throw new InputError(`only ${state}; ${advice}`);
      if (waitedMs > PATIENCE_MS && !isNoted) onNote(`So far ${state}; ${advice}.`);
      isNoted ||= waitedMs > PATIENCE_MS;
    }
  }

  async leave(): Promise<void> {
    clearInterval(this.#timer);
    await this.#janitor.dismiss();
    // This succeeds for the last to leave.
    await rmdir(this.folder).catch(() => {});
  }
}
