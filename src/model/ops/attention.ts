// Fused attention. The scores never reach memory, and the backward pass computes them again.
import { matrixType, numbersAt, type OpCall, type OpCost, type OpModel, tensorAt, traffic } from './op.ts';
import { denseTensor, type Tensor } from './tensor.ts';

export interface AttentionShape {
  /** Batch times query heads. */
  readonly heads: number;
  readonly queries: number;
  readonly keys: number;
  readonly keyDim: number;
  readonly valueDim: number;
  readonly causal: boolean;
}

function attentionFlops({ heads, queries, keys, keyDim, valueDim, causal }: AttentionShape, backward: boolean): number {
  const side = Math.min(queries, keys);
  const pairs = queries * keys - (causal ? (side * (side - 1)) / 2 : 0);
  return 2 * heads * pairs * (backward ? 3 * keyDim + 2 * valueDim : keyDim + valueDim);
}

/** Where the sequence axis is: 1 in [batch, sequence, heads, dim], 2 in [batch, heads, sequence, dim]. */
type SequenceAxis = 1 | 2;

function attentionCost(
  call: OpCall,
  sequenceAxis: SequenceAxis,
  causalAt: (call: OpCall) => boolean | null,
): OpCost | null {
  const backward = call.name.includes('backward');
  const [query, key, value] = [0, 1, 2].map((position) => tensorAt(call, position + Number(backward)));
  // Three dimensions mean packed sequences, whose lengths are on the device.
  if (query?.dims.length !== 4 || key?.dims.length !== 4 || value?.dims.length !== 4) return null;
  const shape: AttentionShape = {
    heads: query.dims[0]! * query.dims[3 - sequenceAxis]!,
    queries: query.dims[sequenceAxis]!,
    keys: key.dims[sequenceAxis]!,
    keyDim: query.dims[3]!,
    valueDim: value.dims[3]!,
    // Where the mask was not recorded, the cheaper case keeps the floor a bound.
    causal: causalAt(call) ?? true,
  };
  const output = denseTensor(query.type, [...query.dims.slice(0, 3), shape.valueDim]);
  const inputs: Tensor[] = [query, key, value];
  const copyOf = (tensor: Tensor): Tensor => denseTensor(tensor.type, tensor.dims);
  const flops = attentionFlops(shape, backward);
  return {
    ...(backward
      ? traffic('attention', [...inputs, output, copyOf(output)], inputs.map(copyOf))
      : traffic('attention', inputs, [output])),
    attention: shape,
    flops,
    modelFlops: backward ? 2 * attentionFlops(shape, false) : flops,
    numberType: matrixType(query.type, true) ?? 'fp32',
  };
}

/** In every signature the mask's flag or kind comes right after the dropout probability, the first fraction. */
function flagAfterDropout(call: OpCall): boolean | null {
  const dropout = call.inputs.findIndex(({ value }) => /^\d\.\d*$/.test(value));
  // The memory-efficient backward has its random state in between.
  const flag = call.inputs.findIndex(({ value }, position) => position > dropout && value !== '');
  const numbers = dropout < 0 ? null : numbersAt(call, flag);
  return numbers && numbers[0] !== 0;
}

export const ATTENTION_OPS: readonly OpModel[] = [
  {
    names: /^_(flash|efficient)_attention_(forward|backward)$/,
    cost: (call) => attentionCost(call, 1, flagAfterDropout),
  },
  {
    names: /^(_cudnn_attention_(forward|backward)|_scaled_dot_product_\w+_attention(_backward)?)$/,
    cost: (call) => attentionCost(call, 2, flagAfterDropout),
  },
  {
    names: /^(flash_attn(_3)?::_flash_attn_(forward|backward))$/,
    cost: (call) =>
      attentionCost(call, 1, () => {
        const flag = call.inputs.find(({ value }) => value === 'True' || value === 'False');
        return flag ? flag.value === 'True' : null;
      }),
  },
];
