// The caches of compiled code, which a run really writes so that they serve later runs and the user's own.
import { mkdir, readdir, realpath } from 'node:fs/promises';
import { homedir, tmpdir, userInfo } from 'node:os';
import { dirname, join, resolve } from 'node:path';
import { cachePath } from '../../node/cache.ts';

function userName(): string {
  const { LOGNAME, USER, LNAME, USERNAME } = process.env;
  try {
    return LOGNAME || USER || LNAME || USERNAME || userInfo().username;
  } catch {
    // A container may run as a user that has no name.
    return `uid_${process.getuid?.()}`;
  }
}

const userCache = (): string => process.env.XDG_CACHE_HOME || join(homedir(), '.cache');

/** Each cache's variable, its usual place, and the names that its tool gives the entries at its top. */
const CACHES: readonly (readonly [string, () => string, RegExp])[] = [
  [
    'TORCHINDUCTOR_CACHE_DIR',
    () => join(tmpdir(), `torchinductor_${userName()}`),
    /^([a-z2-7]{2}|fxgraph|aotautograd|aotinductor|triton|cache|locks|dynamo|cutlass|precompiled_headers|inductor\w*)$/,
  ],
  [
    'TRITON_CACHE_DIR',
    () => join(process.env.TRITON_HOME || homedir(), '.triton', 'cache'),
    /^([0-9a-f]{32,64}|[A-Z2-7]{52}|[\w-]{43})$/,
  ],
  ['TORCH_EXTENSIONS_DIR', () => join(userCache(), 'torch_extensions'), /^py\d+t?_\w+$/],
  ['PYTORCH_KERNEL_CACHE_PATH', () => join(userCache(), 'torch', 'kernels'), /_arch\d+\.\d+_nvrtc/],
  ['CUDA_CACHE_PATH', () => join(homedir(), '.nv', 'ComputeCache'), /^([0-9a-f]|index)$/],
];

export interface Caches {
  /** The folders that a run may really write. */
  readonly doors: readonly string[];
  /** Where each tool must keep its cache. */
  readonly places: Readonly<Record<string, string>>;
  /** The variables that have to be set for that. */
  readonly variables: Readonly<Record<string, string>>;
  /** The folder of the cards' locks. */
  readonly locks: string;
}

const made = (folder: string): Promise<string | null> =>
  mkdir(folder, { recursive: true })
    .then(() => realpath(folder))
    .catch(() => null);

/** A variable may name any folder, even the project. One that holds anything but the tool's entries stays guarded. */
async function holdsOnly(folder: string, entry: RegExp): Promise<boolean> {
  const isEntry = async (name: string): Promise<boolean> =>
    entry.test(name) || (await readdir(join(folder, name)).catch((): string[] => [])).includes('build.ninja');
  const names = await readdir(folder).catch(() => null);
  return names !== null && (await Promise.all(names.map(isEntry))).every(Boolean);
}

/** A cache that cannot be opened is replaced by one in `scratch`, which still serves this command's later runs. */
export async function openCaches(scratch: string, project: string): Promise<Caches> {
  async function open(name: string, folder: string, entry: RegExp | null): Promise<string> {
    const real = await made(resolve(project, folder));
    const isSafe = real && !`${project}/`.startsWith(join(real, '/')) && (!entry || (await holdsOnly(real, entry)));
    return isSafe ? real : (await made(join(scratch, name)))!;
  }
  const [places, variables]: [Record<string, string>, Record<string, string>] = [{}, {}];
  for (const [name, usual, entry] of CACHES) {
    const named = process.env[name];
    const place = await open(name, named || usual(), named ? entry : null);
    places[name] = place;
    // Setting these two moves what PyTorch would keep in a subfolder of its own choice, out of the real run's sight.
    const isLeftAlone = !named && ['TRITON_CACHE_DIR', 'TORCH_EXTENSIONS_DIR'].includes(name);
    if (!isLeftAlone || place.startsWith(scratch)) variables[name] = place;
  }
  const ours = (section: string): Promise<string> => open(section, dirname(cachePath(section, '', '')), null);
  const [locks, emitted] = [await ours('turns'), await ours('emitted')];
  return { doors: [...Object.values(places), locks, emitted], places, variables, locks };
}
