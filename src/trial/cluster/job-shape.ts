// Tells from the command and the environment whether other warpsights were started for the same job, and how many.
import { readFileSync } from 'node:fs';
import { homedir, hostname } from 'node:os';
import { basename, join } from 'node:path';

export interface JobShape {
  /** How many warpsights there are: one for each node's launcher, or one for each task of a scheduler. */
  readonly members: number;
  /** This one's place among them, where the launcher says. */
  readonly index: number | null;
  /** Tasks with the same value share a node, and so a guard. Null where this warpsight has a node to itself. */
  readonly node: string | null;
  /** A name for --out that all members arrive at. */
  readonly folder: string;
}

type Environment = Readonly<Record<string, string | undefined>>;

const LAUNCHER =
  /^(torchrun|torch\.distributed\.(run|launch)|accelerate([.-](commands\.)?launch)?|deepspeed(\.launcher\.\w+)?)$/;

function accelerateSetting(name: string, file: string | undefined, env: Environment): string | undefined {
  const home = env.HF_HOME || join(env.XDG_CACHE_HOME || join(homedir(), '.cache'), 'huggingface');
  try {
    const text = readFileSync(file ?? join(home, 'accelerate', 'default_config.yaml'), 'utf8');
    return new RegExp(`^\\s*"?${name}"?:\\s*(\\d+)`, 'm').exec(text)?.[1];
  } catch {
    return undefined;
  }
}

/** The nodes that a launcher in `command` expects, and this one's number. */
export function launchedNodes(command: readonly string[], env: Environment): { count: number; index: number | null } {
  const start = command.findIndex((word) => LAUNCHER.test(basename(word)));
  const launcher = basename(command[start] ?? '');
  const after = start < 0 ? [] : command.slice(start + 1);
  // What follows the script's name is the script's own.
  const end = after.findIndex((word) => word.endsWith('.py'));
  const words = (end < 0 ? after : after.slice(0, end)).flatMap((word) => word.split(/(?<=^--[\w-]+)=/));
  const placeOf = (name: string): number => words.findLastIndex((word) => word.replaceAll('-', '_') === `__${name}`);
  const option = (name: string): string | undefined => (placeOf(name) < 0 ? undefined : words[placeOf(name) + 1]);
  const accelerate = (name: string) => option(name) ?? accelerateSetting(name, option('config_file'), env);
  const [count, index] = launcher.startsWith('torch')
    ? [option('nnodes') ?? env.PET_NNODES, option('node_rank') ?? env.PET_NODE_RANK]
    : launcher.startsWith('accelerate')
      ? [accelerate('num_machines'), accelerate('machine_rank')]
      : // Without --no_ssh, DeepSpeed starts the other nodes' ranks itself, which no guard could follow.
        [placeOf('no_ssh') < 0 ? undefined : option('num_nodes'), option('node_rank')];
  // An elastic job, "2:4", is waited for whole.
  return { count: Number(count?.split(':').at(-1)) || 1, index: /^\d+$/.test(index ?? '') ? Number(index) : null };
}

/** The variables that hold the number of tasks and a task's own. */
const TASK_VARIABLES = [
  ['WORLD_SIZE', 'RANK'],
  ['OMPI_COMM_WORLD_SIZE', 'OMPI_COMM_WORLD_RANK'],
  ['SLURM_STEP_NUM_TASKS', 'SLURM_PROCID'],
] as const;

/** Null where this warpsight is alone. `nodes` is the user's own count. */
export function jobShapeOf(command: readonly string[], env: Environment, nodes?: number): JobShape | null {
  const launched = launchedNodes(command, env);
  const folder = `warpsight-${env.SLURM_JOB_ID ?? 'job'}`;
  if (nodes !== undefined || launched.count > 1) {
    const members = nodes ?? launched.count;
    return members > 1 ? { members, index: launched.index, node: null, folder } : null;
  }
  // Under `srun --pty`, only the first task has the shell in which warpsight was typed.
  const variables = TASK_VARIABLES.slice(0, env.SLURM_PTY_PORT ? -1 : undefined);
  const [count, own] = variables.find(([size, rank]) => Number(env[size]) > 1 && env[rank]) ?? [];
  if (!count || !own) return null;
  return {
    members: Number(env[count]),
    index: Number(env[own]),
    node: `${hostname()} ${env.SLURM_NODEID ?? ''}`,
    folder: env.SLURM_STEP_ID ? `${folder}.${env.SLURM_STEP_ID}` : folder,
  };
}
