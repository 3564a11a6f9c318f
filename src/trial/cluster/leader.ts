// The leader's side of a job: it orders each run, and makes one run of what the members say of their parts.
import { existsSync } from 'node:fs';
import { cp, mkdir, mkdtemp, readdir, readFile } from 'node:fs/promises';
import { basename, dirname, join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ownExceptionIn } from '../exceptions.ts';
import { type Launch, type Remains, type Running, remainsSchema } from '../guard/guarded-run.ts';
import { POLL_MS, type Post } from './board.ts';
import { remainsPath, type Team } from './member.ts';

const NO_REMAINS: Remains = { output: '', refusals: [], fullDisk: null };

/** The file of changes, and what it may import from beside it. */
async function copyChanges(file: string, to: string): Promise<void> {
  await mkdir(to);
  for (const entry of await readdir(dirname(file), { withFileTypes: true })) {
    const path = join(dirname(file), entry.name);
    if (!entry.isDirectory() || existsSync(join(path, '__init__.py')))
      await cp(path, join(to, entry.name), { recursive: true });
  }
}

export class Leader {
  readonly #team: Team;
  #runs = 0;

  constructor(team: Team) {
    this.#team = team;
  }

  #posts(): Promise<Map<string, Post>> {
    return this.#team.board.read(this.#team.members.map(([id]) => id));
  }

  /** Why the job cannot go on, if a member has quit or died. */
  async loss(): Promise<string | null> {
    const causes = [...(await this.#posts())].map(([id, { name, quit }]) =>
      quit ? `${name}: ${quit}` : this.#team.board.lossOf(id),
    );
    return causes.find(Boolean) ?? null;
  }

  /** A folder for one run, which every node sees. */
  async newExchange(): Promise<string> {
    await mkdir(this.#team.board.runs, { recursive: true });
    return mkdtemp(join(this.#team.board.runs, 'run-'));
  }

  async start({ plan, exchange }: Pick<Launch, 'plan' | 'exchange'>): Promise<Running> {
    const { board } = this.#team;
    if (plan.changes) await copyChanges(plan.changes, join(exchange, 'changes'));
    const changes = plan.changes && join('changes', basename(plan.changes));
    const order = { number: ++this.#runs, exchange: relative(board.folder, exchange), changes, plan, isOver: false };
    board.post({ order });

    let parts: (NonNullable<Post['run']> & { id: string; name: string })[] = [];
    const look = async (): Promise<void> => {
      parts = [...(await this.#posts())].map(([id, { name, run }]) => ({
        ...(run?.number === order.number ? run : { number: 0 }),
        ...{ id, name },
      }));
    };
    const failures = () =>
      parts
        .filter(({ stop }) => stop && (stop.kind !== 'ended' || stop.code !== 0))
        .sort((a, b) => a.stoppedAtMs! - b.stoppedAtMs!);
    return {
      async stop() {
        await look();
        return (failures()[0] ?? (parts.every(({ stop }) => stop) ? parts[0] : null))?.stop ?? null;
      },
      unreached: () => parts.find(({ unreached }) => unreached)?.unreached,
      async end() {
        const [failed] = failures();
        board.post({ order: { ...order, isOver: true } });
        // The next run needs their cards and ports.
        for (await look(); parts.some(({ id, hasEnded }) => !hasEnded && !board.lossOf(id)); await look())
          await sleep(POLL_MS);
        await readdir(exchange);
        const all = await Promise.all(
          (failed ? [failed, ...parts] : parts.slice(0, 1)).map(async ({ id, name }) => {
            const text = await readFile(remainsPath(exchange, id), 'utf8').catch(() => null);
            return { ...(text ? remainsSchema.parse(JSON.parse(text)) : NO_REMAINS), ...(failed && { member: name }) };
          }),
        );
        // The ranks that lost a peer may have ended sooner than the launcher of the rank that failed.
        return all.find(({ output }) => ownExceptionIn(output)) ?? all[0]!;
      },
    };
  }
}
