// Each change that a trial can make: its name, its Python, and the lines that make it by hand.
import { availableParallelism } from 'node:os';
import type { Action } from '../result/report.ts';
import type { Measured } from './protocol.ts';

/** `reduce-overhead` is torch.compile with its own CUDA graphs, for a model that ours do not fit. */
export type Change =
  | Exclude<Action, { kind: 'no-grad' | 'keep-cache' | 'no-cudnn-attention' | 'stop-recomputing' }>
  | { readonly kind: 'reduce-overhead' };
export type ChangeKind = Change['kind'];
export type ScriptFacts = Pick<Measured, 'models' | 'datasets' | 'shapesVary' | 'ranksHere'>;

export interface Recipe {
  readonly title: string;
  readonly lowersPrecision?: true;
  /** A file of python/changes that the lines need. */
  readonly piece?: string;
  /** Lines that run at the import. */
  readonly atImport?: readonly string[];
  /** A line of `speed_up(model, call)`. */
  readonly onModel?: string;
  readonly byHand: readonly string[];
}

/** The order of the lines in the file. Each wrapper goes around those before it. */
export const NESTING: readonly ChangeKind[] = [
  'allow-tf32',
  'fuse-optimizer',
  'loader-workers',
  'pin-memory',
  'fuse-attention',
  'emit-kernels',
  'compile',
  'reduce-overhead',
  'channels-last',
  'autocast',
  'cuda-graph',
];

export const canBeMade = (action: Action): action is Action & Change => NESTING.some((kind) => kind === action.kind);

export const KERNELS_FOLDER = 'speedups_kernels';
const MOST_WORKERS = 8;

/** A JSON string is a Python string too, so a class's name stays text. */
export const pythonText = (text: string): string => JSON.stringify(text);

export function recipeOf(change: Change, { datasets, ranksHere, shapesVary }: ScriptFacts): Recipe {
  // Either change can lead attention to cuDNN, which takes longer to plan a new shape than a step takes.
  const noCudnn = shapesVary ? ['torch.backends.cuda.enable_cudnn_sdp(False)  # It plans each new shape afresh.'] : [];
  const loaders = (setting: string) => [`tune_loaders([${datasets.map(pythonText).join(', ')}], ${setting})`];
  switch (change.kind) {
    case 'allow-tf32': {
      const lines = ['torch.set_float32_matmul_precision("high")'];
      return { title: 'tf32', lowersPrecision: true, atImport: lines, byHand: lines };
    }
    case 'autocast': {
      const dtype = change.dtype === 'bf16' ? 'torch.bfloat16' : 'torch.float16';
      return {
        title: `autocast to ${change.dtype}`,
        lowersPrecision: true,
        piece: 'autocast',
        onModel: `call = with_autocast(model, call, ${dtype})`,
        atImport: noCudnn,
        byHand: [...noCudnn, `with torch.autocast("cuda", ${dtype}):  # around the forward pass`],
      };
    }
    case 'fuse-optimizer':
      return {
        title: 'fused optimiser',
        piece: 'fuse_optimizer',
        atImport: ['fuse_optimizers()'],
        byHand: ["fused=True  # in the optimiser's constructor"],
      };
    case 'fuse-attention':
      return {
        title: 'fused attention',
        piece: 'fuse_attention',
        onModel: 'fuse_attention(model)',
        atImport: noCudnn,
        byHand: [
          ...noCudnn,
          'attn_implementation="sdpa"  # where Transformers makes the model; in timm, set_fused_attn(True)',
        ],
      };
    case 'channels-last':
      return {
        title: 'channels-last',
        piece: 'channels_last',
        onModel: 'call = with_channels_last(call)',
        byHand: ['images = images.to(memory_format=torch.channels_last)'],
      };
    case 'compile':
      return {
        title: change.dynamic ? 'torch.compile, dynamic' : 'torch.compile',
        piece: 'compiled',
        onModel: `call = compiled(call${change.dynamic ? ', dynamic=True' : ''})`,
        byHand: [`model.compile(${change.dynamic ? 'dynamic=True' : ''})`],
      };
    case 'reduce-overhead':
      return {
        title: 'torch.compile with its graphs',
        piece: 'compiled',
        onModel: 'call = compiled(call, mode="reduce-overhead")',
        byHand: ['model.compile(mode="reduce-overhead")'],
      };
    case 'cuda-graph':
      return {
        title: 'CUDA graphs',
        piece: 'cuda_graph',
        onModel: 'call = Graphed(model, call)',
        byHand: ['model = torch.cuda.make_graphed_callables(model, (inputs,))  # under autocast, cache_enabled=False'],
      };
    case 'loader-workers': {
      const workers = Math.max(1, Math.min(MOST_WORKERS, Math.floor(availableParallelism() / ranksHere) - 1));
      return {
        title: `loader workers (${workers})`,
        piece: 'loaders',
        atImport: loaders(`workers=${workers}`),
        byHand: [`num_workers=${workers}  # in the DataLoader`],
      };
    }
    case 'pin-memory':
      return {
        title: 'pinned memory',
        piece: 'loaders',
        atImport: loaders('pin_memory=True'),
        byHand: ['pin_memory=True  # in the DataLoader'],
      };
    case 'emit-kernels': {
      const line = `${KERNELS_FOLDER}.patch(model)`;
      return {
        title: "warpsight's kernels",
        onModel: `import ${KERNELS_FOLDER}  # The folder beside this file.\n\n    ${line}`,
        byHand: [`import ${KERNELS_FOLDER}; ${line}`],
      };
    }
  }
}

/** Why a change cannot be made to this script from outside, if it cannot. */
export function obstacleTo(change: Change, facts: ScriptFacts): string | null {
  const { kind } = change;
  if (recipeOf(change, facts).onModel && facts.models.length === 0)
    return 'the script calls no module that could be changed';
  if ((kind === 'loader-workers' || kind === 'pin-memory') && facts.datasets.length === 0)
    return 'the script has no DataLoader';
  if (kind === 'cuda-graph' && facts.shapesVary) return 'the shapes change from step to step';
  if (kind === 'autocast' && change.dtype === 'fp16' && facts.models.some(({ withGradients }) => withGradients))
    return 'training in fp16 needs a GradScaler in the loop';
  return null;
}
