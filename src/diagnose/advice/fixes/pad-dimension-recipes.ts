// What an unaligned size is in the model, and the lines that pad it without changing the model's results.

import { unique } from '../../../core/collections.ts';
import { paddedSize } from '../../../model/gemm/problem.ts';
import { gpuUsOf, type Workload } from '../../replay/workload.ts';
import type { Recipe } from '../fix.ts';
import { costliest, forwardLayers, type GemmCall, workOfProducts } from '../patterns/products.ts';

/** A layer's outputs, its inputs or both; the keys of attention; or some other size of a batched product. */
type Role = 'outputs' | 'inputs' | 'hidden' | 'keys' | 'batched';

export interface Padding {
  readonly size: number;
  readonly padded: number;
  readonly role: Role;
  readonly products: readonly GemmCall[];
}

function roleOf(size: number, products: readonly GemmCall[], { ops }: Workload): Role {
  const isNormalised = ops.some(({ cost }) => cost?.kind === 'softmax' && cost.reads[0]?.dims.at(-1) === size);
  const batched = products.filter(({ gemm }) => gemm.batch > 1);
  if (gpuUsOf(workOfProducts(batched)) > gpuUsOf(workOfProducts(products)) / 2)
    return isNormalised ? 'keys' : 'batched';
  const layers = forwardLayers(products);
  const [isOutput, isInput] = [layers.some(({ n }) => n === size), layers.some(({ k }) => k === size)];
  if (isOutput && (isNormalised || !isInput)) return 'outputs';
  return isInput && !isOutput ? 'inputs' : 'hidden';
}

export const paddingOf = (size: number, products: readonly GemmCall[], workload: Workload): Padding => ({
  size,
  padded: paddedSize(size, costliest(products).gemm.dtype),
  role: roleOf(size, products, workload),
  products,
});

const widenOutputs = (layer: string, size: number, more: number): string[] => [
  `${layer}.weight.data = F.pad(${layer}.weight.data, (0, 0, 0, ${more}))  # once: the layer with ${size} outputs`,
  `if ${layer}.bias is not None: ${layer}.bias.data = F.pad(${layer}.bias.data, (0, ${more}))`,
];
const widenInputs = (layer: string, size: number, more: number): string =>
  `${layer}.weight.data = F.pad(${layer}.weight.data, (0, ${more}))  # once: the layer with ${size} inputs`;

const RESHAPES =
  'Pad after loading the weights and before making the optimiser; new checkpoints have the padded shape.';

const RECIPES: Readonly<Record<Role, (size: number, more: number) => { code: string[]; catches: string[] }>> = {
  outputs: (size, more) => ({
    code: [...widenOutputs('head', size, more), `out = head(x)[..., :${size}]  # the padding must not reach a softmax`],
    catches: [RESHAPES, 'The slice may cost a copy, which the saving leaves out.'],
  }),
  inputs: (size, more) => ({
    code: [widenInputs('layer', size, more), `out = layer(F.pad(x, (0, ${more})))  # better, pad the data once`],
    catches: [RESHAPES],
  }),
  hidden: (size, more) => ({
    code: [...widenOutputs('up', size, more), widenInputs('down', size, more)],
    catches: [RESHAPES, `A norm or softmax over the ${size} values would count the padding, so slice before it.`],
  }),
  // Lengths often vary, so these lines work the padding out.
  keys: () => ({
    code: [
      'length = k.size(-2); k, v = (F.pad(each, (0, 0, 0, -length % 8)) for each in (k, v))  # pad a mask alike',
      'scores = q @ k.mT; scores[..., length:] = -torch.inf  # then scale and softmax as before',
    ],
    catches: ['Fused attention needs no padding.'],
  }),
  batched: (size, more) => ({
    code: [
      `# ${size} is a size of a batched product: add ${more} zeros to that axis of its operands, and slice the result`,
    ],
    catches: ['Padding each step costs copies, which the saving leaves out.'],
  }),
};

export function paddingRecipe(paddings: readonly Padding[]): Recipe {
  const parts = paddings.map(({ role, size, padded }) => RECIPES[role](size, padded - size));
  return {
    code: unique(parts.flatMap(({ code }) => code)),
    catch: unique(parts.flatMap(({ catches }) => catches)).join(' '),
  };
}
