import { ATTENTION_OPS } from './attention.ts';
import { COMPILED_OPS } from './compiled.ts';
import { CONVOLUTION_OPS } from './convolution.ts';
import { ELEMENTWISE_OPS, elementwiseCost } from './elementwise.ts';
import { INDEXING_OPS } from './indexing.ts';
import { MATMUL_OPS } from './matmul.ts';
import { spelledOut } from './names.ts';
import type { OpCall, OpCost, OpModel } from './op.ts';
import { OPTIMIZER_OPS } from './optimizers.ts';
import { REDUCTION_OPS } from './reductions.ts';
import { LAYER_OPS } from './serving/layers.ts';
import { PAGED_ATTENTION_OPS } from './serving/paged-attention.ts';
import { PRODUCT_OPS } from './serving/products.ts';

const OP_MODELS: readonly OpModel[] = [
  ...MATMUL_OPS,
  ...ATTENTION_OPS,
  ...CONVOLUTION_OPS,
  ...ELEMENTWISE_OPS,
  ...REDUCTION_OPS,
  ...INDEXING_OPS,
  ...OPTIMIZER_OPS,
  ...COMPILED_OPS,
  ...LAYER_OPS,
  ...PAGED_ATTENTION_OPS,
  ...PRODUCT_OPS,
];

const MODEL_BY_NAME = new Map(
  OP_MODELS.flatMap((model) => (model.names ? spelledOut(model.names).map((name) => [name, model] as const) : [])),
);

/** The least work that an op needs; null where it is not modelled or its record lacks a size. */
export function opCost(call: OpCall): OpCost | null {
  const model = MODEL_BY_NAME.get(call.name) ?? OP_MODELS.find(({ family }) => family && family === call.family);
  const mapsElements = call.hints.elementwiseKernel && call.family === 'aten';
  const cost = model ? model.cost(call) : mapsElements ? elementwiseCost(call) : null;
  if (!(cost && cost.bytes > 0 && Number.isFinite(cost.bytes + cost.flops) && cost.flops >= 0)) return null;
  return call.hints.atFullRate ? { ...cost, atFullRate: true } : cost;
}
