// What an op must do, whatever kernels do it.
import { sumBy } from '../../core/numbers.ts';
import type { NumberType } from '../../hardware/gpu.ts';
import type { GemmProblem } from '../gemm/problem.ts';
import type { Work } from '../roofline.ts';
import type { AttentionShape } from './attention.ts';
import type { PagedContext } from './serving/paged-attention.ts';
import { type ElementType, storedBytes, type Tensor } from './tensor.ts';

export interface OpInput {
  readonly tensor: Tensor | null;
  readonly isTensorList: boolean;
  /** A list of tensors, by shape: its element type is not recorded. */
  readonly listDims: readonly (readonly number[])[];
  readonly value: string;
}

/** What the op's kernels and its neighbours tell that its own record does not. */
export interface OpHints {
  readonly elementType: ElementType | null;
  readonly tensorCores: boolean;
  /** Whether its kernel adds products up in fp16. */
  readonly atFullRate?: boolean;
  readonly elementwiseKernel: boolean;
  /** A Winograd or FFT convolution. */
  readonly transformed: boolean;
  /** Elements in each tensor list of a multi-tensor op, where the list was too long to record. */
  readonly listElements: number | null;
  /** The rows that a gather took, where its indices were not recorded but its launch has a block for each. */
  readonly gatheredRows?: number;
  readonly convolutionOutputDims: readonly number[] | null;
  readonly convolutionWeightDims: readonly number[] | null;
  readonly pagedContext?: PagedContext;
  /** Inductor's own count for one call. */
  readonly compilerEstimate?: { readonly bytes: number | null; readonly flops: number | null };
}

/** `aten` is an op of PyTorch's own that may map elements to elements. */
export type OpFamily = 'aten' | 'foreach' | 'inductor-kernel' | 'inductor-template' | 'emitted-product' | 'other';

export interface OpCall {
  /** Without `aten::`. */
  readonly name: string;
  readonly family: OpFamily;
  readonly inputs: readonly OpInput[];
  readonly hints: OpHints;
}

export const OP_KINDS = [
  'gemm',
  'attention',
  'convolution',
  'norm',
  'softmax',
  'reduction',
  'elementwise',
  'copy',
  'indexing',
  'pooling',
  'optimizer',
  'compiled',
] as const;
export type OpKind = (typeof OP_KINDS)[number];

export interface OpCost extends Work {
  readonly kind: OpKind;
  readonly reads: readonly Tensor[];
  readonly writes: readonly Tensor[];
  /** What MFU credits, where that is not `flops`: no recomputation, and no arithmetic saved by a transform. */
  readonly modelFlops?: number;
  /** Where `flops` is only the least that the record allows, as for packed sequences of unknown lengths. */
  readonly flopsAtMost?: number;
  /** The same for `bytes`, as where the record does not say which experts were read. */
  readonly bytesAtMost?: number;
  /** Where the op's name tells: the part of `bytes` that is weights or a cache of keys, which no recent op wrote. */
  readonly longLivedBytes?: number;
  readonly gemm?: GemmProblem;
  readonly attention?: AttentionShape;
}

export interface OpModel {
  /** Exact names without `aten::`, in the form that `spelledOut` reads. */
  readonly names?: string;
  readonly family?: OpFamily;
  /** Null where the record lacks something that the cost depends on. */
  cost(call: OpCall): OpCost | null;
}

/** A tensor that is in both lists is updated in place. */
export function traffic(kind: OpKind, reads: readonly Tensor[], writes: readonly Tensor[]): OpCost {
  return {
    kind,
    reads,
    writes,
    flops: 0,
    numberType: 'fp32',
    bytes: sumBy([...reads, ...writes], storedBytes),
    footprintBytes: sumBy(new Set([...reads, ...writes]), storedBytes),
  };
}

export const tensorAt = (call: OpCall, position: number): Tensor | null => call.inputs[position]?.tensor ?? null;

export const tensorsOf = (call: OpCall, before = call.inputs.length): Tensor[] =>
  call.inputs.slice(0, before).flatMap(({ tensor }) => tensor ?? []);

/** A recorded `3` or `[1, 2]` as numbers, and `True` or `False` as 1 or 0; null where not recorded. */
export function numbersAt(call: OpCall, position: number): number[] | null {
  const text = call.inputs[position]?.value;
  if (!text) return null;
  const words = text
    .replace(/[[\]\s]/g, '')
    .split(',')
    .filter(Boolean);
  const numbers = words.map((word) => (word === 'True' ? 1 : word === 'False' ? 0 : Number(word)));
  return numbers.every(Number.isFinite) ? numbers : null;
}

/** fp32 tensors are multiplied as tf32 where the kernels use tensor cores. */
export function matrixType(type: ElementType, tensorCores: boolean): NumberType | null {
  if (type === 'fp4x2') return 'fp4';
  if (type === 'fp32') return tensorCores ? 'tf32' : 'fp32';
  return type === 'bf16' || type === 'fp16' || type === 'fp8' || type === 'fp64' || type === 'int8' ? type : null;
}
