// A matrix product: row-major C[m,n] = A × B.
import { whole } from '../../core/format.ts';
import { InputError, requireInteger } from '../../core/input-error.ts';
import { roundUp, sum } from '../../core/numbers.ts';
import type { Work } from '../roofline.ts';

export const GEMM_TYPES = ['bf16', 'fp16', 'tf32', 'fp32', 'fp8', 'fp64', 'int8'] as const;
export type GemmType = (typeof GEMM_TYPES)[number];

/** N: as in the product, A [m,k] and B [k,n]. T: stored transposed. `x @ W.T` is NT. */
export const LAYOUTS = ['NT', 'NN', 'TN', 'TT'] as const;
export type Layout = (typeof LAYOUTS)[number];

export interface GemmProblem {
  readonly m: number;
  readonly n: number;
  readonly k: number;
  readonly batch: number;
  readonly dtype: GemmType;
  readonly layout: Layout;
  /** For a group of expert products in one launch: the rows of each, which add up to m. Each has a B of its own. */
  readonly groups?: readonly number[];
}

export const INPUT_BYTES: Readonly<Record<GemmType, number>> = {
  bf16: 2,
  fp16: 2,
  tf32: 4,
  fp32: 4,
  fp8: 1,
  fp64: 8,
  int8: 1,
};
export const OUTPUT_BYTES: Readonly<Record<GemmType, number>> = { ...INPUT_BYTES, fp8: 2, int8: 4 };

/** The widest load, and what the copy engine needs of every row. */
export const VECTOR_BYTES = 16;

export type GemmAxis = 'm' | 'n' | 'k';

/** The axis that is contiguous in A, in B and in C. */
export const contiguousAxes = (layout: Layout): [GemmAxis, GemmAxis, GemmAxis] => [
  layout[0] === 'N' ? 'k' : 'm',
  layout[1] === 'N' ? 'n' : 'k',
  'n',
];

/** The largest power of two, up to 16, that divides the bytes in a row of this many elements. */
function rowAlignmentBytes(elements: number, elementBytes: number): number {
  let alignment = VECTOR_BYTES;
  while ((elements * elementBytes) % alignment) alignment /= 2;
  return alignment;
}

/** The widest access that every row of A, B and C allows. A single row is always aligned. */
export function problemAlignmentBytes(problem: GemmProblem): number {
  const sizes = contiguousAxes(problem.layout).map((axis) => problem[axis]);
  return Math.min(
    ...sizes.map((size, operand) =>
      size === 1 ? VECTOR_BYTES : rowAlignmentBytes(size, (operand === 2 ? OUTPUT_BYTES : INPUT_BYTES)[problem.dtype]),
    ),
  );
}

/** The class of products for which errors are measured. */
export const productKind = (problem: GemmProblem): string =>
  problem.groups
    ? 'grouped'
    : problem.dtype !== 'fp32' && problemAlignmentBytes(problem) < VECTOR_BYTES
      ? 'misaligned'
      : problem.dtype.replace(/^(bf|fp)16$/, '16-bit');

export const misalignedAxes = (problem: GemmProblem): GemmAxis[] =>
  [...new Set(contiguousAxes(problem.layout))].filter(
    (axis) => problem[axis] > 1 && rowAlignmentBytes(problem[axis], INPUT_BYTES[problem.dtype]) < VECTOR_BYTES,
  );

/** Up to whole 128-byte lines where that adds little, else just to 16 bytes. */
export function paddedSize(size: number, dtype: GemmType): number {
  const toLines = roundUp(size, 64);
  return toLines <= 1.02 * size ? toLines : roundUp(size, Math.max(8, VECTOR_BYTES / INPUT_BYTES[dtype]));
}

export function withAlignedRows(problem: GemmProblem): GemmProblem {
  const padded = misalignedAxes(problem).map((axis) => [axis, paddedSize(problem[axis], problem.dtype)]);
  return { ...problem, ...Object.fromEntries(padded) };
}

export function gemmWork({ m, n, k, batch, dtype, groups }: GemmProblem): Work {
  const weights = groups?.filter((rows) => rows > 0).length ?? 1;
  const bytes = batch * ((m + weights * n) * k * INPUT_BYTES[dtype] + m * n * OUTPUT_BYTES[dtype]);
  return { flops: 2 * batch * m * n * k, numberType: dtype, bytes, footprintBytes: bytes };
}

export const MOST_GROUPS = 4096;

export function requireGroups(groups: readonly number[], m: number, batch: number): void {
  requireInteger('the number of groups', groups.length, 1, MOST_GROUPS);
  for (const rows of groups) requireInteger("a group's rows", rows, 0, 2 ** 31 - 1);
  if (sum(groups) !== m)
    throw new InputError(`the groups have ${whole(sum(groups))} rows in all, but M is ${whole(m)}`);
  if (batch > 1) throw new InputError('a product has groups or a batch, not both');
}
