import { product } from '../../core/numbers.ts';
import type { Layout } from '../gemm/problem.ts';
import { matrixType, numbersAt, type OpCall, type OpCost, type OpModel, tensorAt, traffic } from './op.ts';
import { denseTensor, type ElementType, elementCount, type Tensor } from './tensor.ts';

const isTransposed = ({ dims, strides }: Tensor): boolean | null =>
  strides && strides.at(-1) !== 1 && strides.at(-2) === 1 && dims.length > 1;

/** Without strides, assume a linear layer's forward pass. */
const layoutOf = (a: Tensor, b: Tensor): Layout =>
  `${isTransposed(a) ? 'T' : 'N'}${(isTransposed(b) ?? true) ? 'T' : 'N'}`;

/** A `dtype` argument is recorded as its number in PyTorch's ScalarType. */
// biome-ignore format: a table
const SCALAR_TYPES: Readonly<Record<number, ElementType>> = {
  3: 'int32', 5: 'fp16', 6: 'fp32', 7: 'fp64', 15: 'bf16', 23: 'fp8', 24: 'fp8', 25: 'fp8', 26: 'fp8',
};
const WIDENED_OUTPUTS: Partial<Record<ElementType, ElementType>> = { fp4x2: 'bf16', fp8: 'bf16', int8: 'int32' };

/** In these ops the only whole number after the operands is `out_dtype`. */
function namedOutputType(call: OpCall): ElementType | undefined {
  const position = call.inputs.findIndex(({ value }) => /^\d+$/.test(value));
  return SCALAR_TYPES[numbersAt(call, position)?.[0] ?? -1];
}

const outputTypeOf = (a: Tensor, named?: ElementType): ElementType => named ?? WIDENED_OUTPUTS[a.type] ?? a.type;

/** A tensor of fp4 pairs records half of K. */
const depthOf = ({ type, dims }: Tensor): number => dims.at(-1)! * (type === 'fp4x2' ? 2 : 1);

interface Operands {
  readonly a: Tensor | null;
  readonly b: Tensor | null;
  /** Addends and scales. */
  readonly extras: readonly (Tensor | null)[];
  readonly outputType?: ElementType;
}

function productCost(call: OpCall, { a, b, extras, outputType }: Operands): OpCost | null {
  const dtype = a && matrixType(a.type, call.hints.tensorCores);
  if (!a || !b || !dtype || a.dims.length === 0) return null;
  if (a.dims.at(-1) !== b.dims.at(b.dims.length > 1 ? -2 : -1)) return null;
  const [m, n, k] = [a.dims.at(-2) ?? 1, b.dims.length > 1 ? b.dims.at(-1)! : 1, depthOf(a)];
  const batch = product(a.dims.slice(0, -2));
  const output = denseTensor(outputTypeOf(a, outputType), batch > 1 && call.name !== 'addbmm' ? [batch, m, n] : [m, n]);
  // A full-size addend is read only where beta is not 0, so it is left out of a lower bound.
  const extrasRead = extras.filter((extra): extra is Tensor => !!extra && elementCount(extra) < elementCount(output));
  return {
    ...traffic('gemm', [a, b, ...extrasRead], [output]),
    flops: 2 * batch * m * n * k,
    numberType: dtype,
    // The planner has no fp4 kernels.
    gemm: dtype === 'fp4' ? undefined : { m, n, k, batch, dtype, layout: layoutOf(a, b) },
  };
}

const operandsAt = (call: OpCall, first: number, ...extras: number[]): Operands => ({
  a: tensorAt(call, first),
  b: tensorAt(call, first + 1),
  extras: extras.map((position) => tensorAt(call, position)),
});

/** Without an `out_dtype`, a scaled product keeps its operands' type. Its last flag shows that scalars were recorded. */
function scaledOutputType(call: OpCall): ElementType | undefined {
  const scalarsRecorded = call.inputs.some(({ value }) => value === 'True' || value === 'False');
  return namedOutputType(call) ?? (scalarsRecorded && tensorAt(call, 0)?.type === 'fp8' ? 'fp8' : undefined);
}

/** The groups' sizes are on the device, but they always add up to the ragged dimension. */
function groupedCost(call: OpCall): OpCost | null {
  const [a, b] = [tensorAt(call, 0), tensorAt(call, 1)];
  const numberType = a && matrixType(a.type, true);
  if (!a || !b || !numberType || a.dims.length < 2 || b.dims.length < 2) return null;
  const [m, k, n] = [a.dims.at(-2)!, depthOf(a), b.dims.at(-1)!];
  const batch = a.dims.length === 3 && b.dims.length === 3 ? a.dims[0]! : 1;
  // Where K is the ragged dimension, as in the weights' gradient, each group has an output of its own.
  const groups = call.inputs.find(({ tensor }) => tensor?.type === 'int32')?.tensor?.dims[0] ?? 1;
  const outputs = a.dims.length === 2 && b.dims.length === 2 ? groups : batch;
  const output = denseTensor(outputTypeOf(a, namedOutputType(call)), [outputs, m, n]);
  return { ...traffic('gemm', [a, b], [output]), flops: 2 * batch * m * n * k, numberType };
}

/** For products that cuBLAS does not run, since advice about its kernels does not apply to them. */
const withoutPlan = (cost: OpCost | null): OpCost | null => cost && { ...cost, gemm: undefined };

export const MATMUL_OPS: readonly OpModel[] = [
  {
    names: 'mm bmm mv dot vdot _int_mm',
    cost: (call) => productCost(call, { ...operandsAt(call, 0), outputType: namedOutputType(call) }),
  },
  {
    names: '_scaled_mm{,_v2}',
    cost(call) {
      const cost = productCost(call, { ...operandsAt(call, 0, 2, 3, 4), outputType: scaledOutputType(call) });
      // Only scales for blocks are themselves 8 bits wide.
      return cost && tensorAt(call, 2)?.type === 'fp8' ? { ...cost, atFullRate: true } : cost;
    },
  },
  {
    names: 'addmm{,_} _addmm_activation baddbmm{,_} addbmm addmv{,_}',
    cost: (call) => productCost(call, operandsAt(call, 1, 0)),
  },
  { names: '_{,scaled_}grouped_mm{,_v2}', cost: groupedCost },
  // vLLM's fp8 and int8 product, which takes its output first.
  {
    names: '_C::cutlass_scaled_mm',
    cost: (call) =>
      withoutPlan(productCost(call, { ...operandsAt(call, 1, 3, 4), outputType: tensorAt(call, 0)?.type })),
  },
  // The op of `gemm emit`.
  {
    family: 'emitted-product',
    cost: (call) => withoutPlan(productCost(call, operandsAt(call, 0, 2))),
  },
];
