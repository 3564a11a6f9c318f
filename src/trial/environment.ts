// The environment of a script's run: our probe first on its path, its trackers off, and its caches still in use.
import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Guard } from './guard/guard.ts';

/** A folder of python/, which the build copies beside the bundle. */
export const pythonFolder = (name: 'probe' | 'changes'): string =>
  fileURLToPath(new URL(import.meta.url.endsWith('.ts') ? `../../python/${name}` : `./${name}`, import.meta.url));

/** The guard writes a Python's PYTHONPATH into these spaces where a wrapper has replaced ours. */
const ROOM = ' '.repeat(4096);

const trackersOff = (scratch: string) => ({
  WANDB_MODE: 'disabled',
  SWANLAB_MODE: 'disabled',
  NEPTUNE_MODE: 'debug',
  CLEARML_OFFLINE_MODE: '1',
  COMET_START_ONLINE: '0',
  COMET_OFFLINE_DIRECTORY: join(scratch, 'comet'),
  // Trainer fails if MLflow is switched off while `report_to` names it. So it gets an empty store, without the real one's runs.
  MLFLOW_TRACKING_URI: join(scratch, 'mlruns'),
  MLFLOW_ALLOW_FILE_STORE: 'true',
  MLFLOW_RUN_ID: undefined,
  MLFLOW_EXPERIMENT_ID: undefined,
});

/** These tools then use what they have cached, instead of failing to ask whether it is the newest. */
const OFFLINE = { HF_HUB_OFFLINE: '1', HF_DATASETS_OFFLINE: '1', UV_OFFLINE: '1', PIP_DISABLE_PIP_VERSION_CHECK: '1' };

/** Where torchrun has started warpsight, its store would hand each run the addresses of the run before. */
const ownStore = () =>
  process.env.TORCHELASTIC_USE_AGENT_STORE === 'True' && {
    TORCHELASTIC_USE_AGENT_STORE: 'False',
    MASTER_PORT: String(Number(process.env.MASTER_PORT) + 1),
  };

/** Open MPI refuses to start with only loopback unless it is named, and Lightning starts it wherever mpi4py is installed. */
const OVER_LOOPBACK = {
  NCCL_SOCKET_IFNAME: 'lo',
  GLOO_SOCKET_IFNAME: 'lo',
  TP_SOCKET_IFNAME: 'lo',
  OMPI_MCA_oob_tcp_if_include: 'lo',
  OMPI_MCA_btl_tcp_if_include: 'lo',
};

/** What the probe holds these variables to, whatever a wrapper or the script sets them to. */
export const heldVariables = ({ caches, network }: Guard): Record<string, string> => ({
  ...caches.places,
  ...(network === 'isolated' && OVER_LOOPBACK),
});

/** Folders outside the project that ordinary scripts write, by their variables. Under Landlock they get a shadow too. */
export function shadowedFolders({ mode }: Guard): Record<string, string> {
  if (mode !== 'landlock') return {};
  const cache = process.env.XDG_CACHE_HOME || join(homedir(), '.cache');
  const huggingFace = process.env.HF_HOME || join(cache, 'huggingface');
  const usual = {
    TMPDIR: '/tmp',
    HF_HOME: huggingFace,
    HF_HUB_CACHE: undefined,
    HF_DATASETS_CACHE: undefined,
    HF_MODULES_CACHE: undefined,
    TORCH_HOME: join(cache, 'torch'),
    MPLCONFIGDIR: undefined,
    UV_CACHE_DIR: join(cache, 'uv'),
  };
  return Object.fromEntries(
    Object.entries(usual).flatMap(([name, folder]) => {
      const place = process.env[name] || folder;
      return place ? [[name, place]] : [];
    }),
  );
}

/** `scratch` is a folder that the run may write. */
export const scriptEnvironment = (guard: Guard, scratch: string, planPath: string): NodeJS.ProcessEnv => ({
  PYTHONHASHSEED: '0',
  ...(guard.network !== 'open' && OFFLINE),
  // InfiniBand would pass the namespace by, and one node's ranks do not need it.
  ...(guard.network === 'isolated' && { NCCL_IB_DISABLE: '1' }),
  // uv would install the project again for each shadow's path.
  ...(guard.mode === 'landlock' && existsSync(join(guard.project, '.venv')) && { UV_NO_SYNC: '1' }),
  ...process.env,
  ...trackersOff(scratch),
  ...ownStore(),
  ...guard.caches.variables,
  // For mpirun too, which is no Python. Open MPI takes no list of interfaces to leave out beside one to use.
  ...(guard.network === 'isolated' && {
    ...OVER_LOOPBACK,
    OMPI_MCA_oob_tcp_if_exclude: undefined,
    OMPI_MCA_btl_tcp_if_exclude: undefined,
  }),
  ...shadowedFolders(guard),
  WARPSIGHT_PLAN: planPath,
  WARPSIGHT_ROOM: ROOM,
  PYTHONPATH: [pythonFolder('probe'), process.env.PYTHONPATH || []].flat().join(delimiter),
  // The probe keeps bytecode in a place of its own.
  PYTHONDONTWRITEBYTECODE: '1',
  PYTHONUNBUFFERED: '1',
});
