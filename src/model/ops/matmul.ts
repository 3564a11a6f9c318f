import { product } from '../../core/numbers.ts';
import type { GemmProblem, Layout } from '../gemm/problem.ts';
import { matrixType, type OpCall, type OpCost, type OpModel, tensorAt, traffic } from './op.ts';
import { denseTensor, elementCount, type Tensor } from './tensor.ts';

const isTransposed = ({ dims, strides }: Tensor): boolean | null =>
  strides && strides.at(-1) !== 1 && strides.at(-2) === 1 && dims.length > 1;

/** Without strides, assume a linear layer's forward pass. */
const layoutOf = (a: Tensor, b: Tensor): Layout =>
  `${isTransposed(a) ? 'T' : 'N'}${(isTransposed(b) ?? true) ? 'T' : 'N'}`;

function productCost(call: OpCall, a: Tensor | null, b: Tensor | null, addend: Tensor | null): OpCost | null {
  const dtype = a && matrixType(a.type, call.hints.tensorCores);
  if (!a || !b || !dtype || a.dims.length === 0) return null;
  const [m, k] = [a.dims.at(-2) ?? 1, a.dims.at(-1)!];
  const n = b.dims.length > 1 ? b.dims.at(-1)! : 1;
  if (k !== b.dims.at(b.dims.length > 1 ? -2 : -1)) return null;
  const gemm: GemmProblem = { m, n, k, batch: product(a.dims.slice(0, -2)), dtype, layout: layoutOf(a, b) };
  const outputType = a.type === 'fp8' ? 'bf16' : a.type === 'int8' ? 'int32' : a.type;
  const output = denseTensor(outputType, gemm.batch > 1 && call.name !== 'addbmm' ? [gemm.batch, m, n] : [m, n]);
  // A full-size addend is read only where beta is not 0, so it is left out of a lower bound.
  const bias = addend && elementCount(addend) < elementCount(output) ? [addend] : [];
  return { ...traffic('gemm', [a, b, ...bias], [output]), flops: 2 * gemm.batch * m * n * k, numberType: dtype, gemm };
}

/** The groups' sizes are on the device, but they always add up to the ragged dimension. */
function groupedCost(call: OpCall): OpCost | null {
  const [a, b] = [tensorAt(call, 0), tensorAt(call, 1)];
  const numberType = a && matrixType(a.type, true);
  if (!a || !b || !numberType || a.dims.length < 2 || b.dims.length < 2) return null;
  const [m, k, n] = [a.dims.at(-2)!, a.dims.at(-1)!, b.dims.at(-1)!];
  const batch = a.dims.length === 3 && b.dims.length === 3 ? a.dims[0]! : 1;
  const output = denseTensor(a.type === 'fp8' ? 'bf16' : a.type, [batch, m, n]);
  return { ...traffic('gemm', [a, b], [output]), flops: 2 * batch * m * n * k, numberType };
}

/** The op of `gemm emit`. It names no `gemm`, since advice about cuBLAS's kernels does not apply to it. */
function emittedCost(call: OpCall): OpCost | null {
  const cost = productCost(call, tensorAt(call, 0), tensorAt(call, 1), tensorAt(call, 2));
  return cost && { ...cost, gemm: undefined };
}

export const MATMUL_OPS: readonly OpModel[] = [
  {
    names: /^(mm|bmm|mv|dot|vdot|_int_mm|_scaled_mm(_v2)?)$/,
    cost: (call) => productCost(call, tensorAt(call, 0), tensorAt(call, 1), null),
  },
  {
    names: /^(addmm_?|_addmm_activation|baddbmm_?|addbmm|addmv_?)$/,
    cost: (call) => productCost(call, tensorAt(call, 1), tensorAt(call, 2), tensorAt(call, 0)),
  },
  { names: /^_(scaled_)?grouped_mm(_v2)?$/, cost: groupedCost },
  { names: /^(warpsight_\w+::mm|GeneratedBackwardFor_warpsight_\w+_mm_default)$/, cost: emittedCost },
];
