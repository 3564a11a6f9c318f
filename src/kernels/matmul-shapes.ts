// Works out the product that some tensors describe, or says what does not fit.
import { InputError, requireOneOf } from '../core/input-error.ts';
import {
  type Activation,
  checkedMatmul,
  evenGroups,
  type FusedGemm,
  type InputType,
  type OutputType,
} from '../model/gemm/own/matmul.ts';
import { LAYOUTS, type Layout } from '../model/gemm/problem.ts';
import type { Tensor } from './tensor.ts';

export interface MatmulOptions {
  /** `NT`, the default, is `a @ b.T` for A [m,k] and B [n,k]. With `NN` B is [k,n], and with `TN` A is also [k,m]. */
  readonly layout?: Layout;
  readonly scale?: number;
  /** n values of the output's type, added after the scale. */
  readonly bias?: Tensor;
  /** `gelu` is the tanh form. */
  readonly activation?: Activation;
  /** By default that of `out`, else the inputs' own; fp32 for tf32, and bf16 for fp8. */
  readonly outputType?: OutputType;
  /** Where to put the result, instead of a new tensor. */
  readonly out?: Tensor;
  /** int32: the row of A at which each of B's matrices stops being used. Rows after the last are not written. */
  readonly groupEnds?: Tensor;
}

function requireLike(what: string, tensor: Tensor | undefined, shape: readonly number[], dtype: string): void {
  const storage = (type: string): string => type.replace('tf32', 'fp32');
  if (tensor && (String(tensor.shape) !== String(shape) || storage(tensor.dtype) !== dtype))
    throw new InputError(`${what} must be ${dtype} [${shape}], not ${tensor.dtype} [${tensor.shape}]`);
}

export function matmulOf(a: Tensor, b: Tensor, options: MatmulOptions): { matmul: FusedGemm; shape: number[] } {
  const { layout = 'NT', scale = 1, bias, activation, out, groupEnds } = options;
  requireOneOf('the layout', layout, LAYOUTS);
  const shapes = `A is [${a.shape}] and B is [${b.shape}]`;
  if (!Number.isFinite(scale)) throw new InputError(`the scale must be a finite number, not ${scale}`);
  if (a.dtype !== b.dtype) throw new InputError(`A is ${a.dtype} and B is ${b.dtype}; they must have one type`);
  if (a.shape.length < 2 || b.shape.length < 2)
    throw new InputError(`${shapes}; each needs two sizes, or three for a batch`);
  const [m, k] = (layout[0] === 'N' ? a.shape.slice(-2) : a.shape.slice(-2).reverse()) as [number, number];
  const [depth, n] = (layout[1] === 'N' ? b.shape.slice(-2) : b.shape.slice(-2).reverse()) as [number, number];
  if (k !== depth) throw new InputError(`${shapes}, so in the layout ${layout} their K differs: ${k} and ${depth}`);

  const [batchA, batchB] = [a.shape.at(-3), b.shape.at(-3)];
  // One B for a whole batch is one product over all its rows.
  const isFolded = batchA !== undefined && batchB === undefined && layout[0] === 'N';
  if (groupEnds && (batchA || !batchB)) throw new InputError(`${shapes}; with groups, A has two sizes and B three`);
  if (!groupEnds && !isFolded && batchA !== batchB) throw new InputError(`${shapes}; their batches must be alike`);
  const matmul = checkedMatmul({
    ...(isFolded ? { m: batchA * m } : { m, batch: batchA }),
    n,
    k,
    layout,
    activation,
    dtype: a.dtype as InputType,
    outputType: options.outputType ?? (out?.dtype.replace('tf32', 'fp32') as OutputType | undefined),
    bias: Boolean(bias),
    groups: groupEnds && evenGroups(m, batchB!),
  });

  const shape = [...a.shape.slice(0, -2), m, n];
  requireLike('the bias', bias, [n], matmul.outputType);
  requireLike('groupEnds', groupEnds, [batchB!], 'int32');
  requireLike('out', out, shape, matmul.outputType);
  if (out && [a, b, bias].includes(out)) throw new InputError('out may not also be an input');
  return { matmul, shape };
}
