// What the names of PyTorch's ops, ranges and frames say about a model: its modules, its weights and its optimiser.
import { hasHostTag } from './host.ts';

export interface ModuleMark {
  /** Tells one module from every other: `Linear_7`, or a path such as `model.layers.3`. */
  readonly instance: string;
  /** What repeated layers share: `Linear`, or `model.layers.*`. */
  readonly type: string;
  /** A whole call, or the range with which FSDP opens or closes one. */
  readonly role: 'call' | 'opens' | 'closes';
}

const MODULE_CALL = /^nn\.Module: (.+)$/s;
const SHARDED_CALL = /^FSDP::(pre|post)_forward(?: \((.+?)\))?(?: \[|$)/;

const typeOf = (instance: string): string => instance.replace(/_\d+$/, '').replace(/(?<=^|\.)\d+(?=\.|$)/g, '*');

export function moduleMarkOf(name: string): ModuleMark | null {
  const called = MODULE_CALL.exec(name)?.[1];
  if (called) return { instance: called, type: typeOf(called), role: 'call' };
  const sharded = SHARDED_CALL.exec(name);
  if (!sharded) return null;
  const instance = sharded[2] ?? 'FSDP root';
  return { instance, type: typeOf(instance), role: sharded[1] === 'pre' ? 'opens' : 'closes' };
}

/** Older traces show the node that stores a gradient without the engine's op around it. */
export const isAutogradNode = (name: string): boolean =>
  hasHostTag(name, 'backwardNode') || hasHostTag(name, 'accumulatesGradient');

/** The name of an autograd node, from that of the op in which the engine runs it. */
export const withoutEngine = (name: string): string => name.replace(/^autograd::engine::evaluate_function: /, '');

/** Places in an op's arguments. */
export interface LayerSignature {
  readonly data: number;
  readonly weights: readonly number[];
  /** Whether its table may be the output layer's weight as well. */
  readonly isEmbedding?: boolean;
}

const LAYERS: readonly (readonly [RegExp, LayerSignature])[] = [
  [/^aten::(linear|conv(_transpose)?[123]d|convolution|batch_norm|instance_norm)$/, { data: 0, weights: [1, 2] }],
  [/^aten::(layer_norm|group_norm|rms_norm)$/, { data: 0, weights: [2, 3] }],
  [/^aten::embedding(_bag)?$/, { data: 1, weights: [0], isEmbedding: true }],
];

export const layerSignatureOf = (opName: string): LayerSignature | null =>
  LAYERS.find(([pattern]) => pattern.test(opName))?.[1] ?? null;
