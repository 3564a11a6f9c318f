// A product as warpsight's own kernels run it: C = activation(scale × A × B + bias).
import { InputError, requireInteger, requireOneOf } from '../../../core/input-error.ts';
import { type GemmProblem, INPUT_BYTES, LAYOUTS, requireGroups } from '../problem.ts';

export const INPUT_TYPES = ['bf16', 'fp16', 'tf32', 'fp32', 'fp8'] as const;
export const OUTPUT_TYPES = ['bf16', 'fp16', 'fp32'] as const;
export const ACTIVATIONS = ['none', 'relu', 'gelu', 'silu'] as const;
export type InputType = (typeof INPUT_TYPES)[number];
export type OutputType = (typeof OUTPUT_TYPES)[number];
export type Activation = (typeof ACTIVATIONS)[number];

/** Its `groups` guide the choice of kernel. The kernel itself reads their sizes on the device. */
export interface FusedGemm extends GemmProblem {
  readonly dtype: InputType;
  readonly outputType: OutputType;
  readonly activation: Activation;
  readonly bias: boolean;
  /** B is a gate's n rows, then an up projection's, and C is activation(A × gate) times A × up: SwiGLU or GeGLU. */
  readonly gated?: boolean;
}

export type FusedGemmRequest = Pick<FusedGemm, 'm' | 'n' | 'k'> & Partial<FusedGemm>;

export const MOST_SIZE = 2 ** 30;

const defaultOutputType = (dtype: InputType): OutputType =>
  dtype === 'fp8' ? 'bf16' : dtype === 'tf32' ? 'fp32' : dtype;

function checkedGated(matmul: FusedGemm, hasGroups: boolean): FusedGemm {
  const { k, dtype, outputType, layout, batch, bias, activation } = matmul;
  const needs = [
    (INPUT_BYTES[dtype] !== 2 || outputType !== dtype) && 'bf16 or fp16, in and out',
    layout !== 'NT' && 'the layout NT',
    k % 8 !== 0 && 'a K that is a multiple of 8',
    activation === 'none' && 'an activation, such as silu or gelu',
    (bias || batch > 1 || hasGroups) && 'no bias, batch or groups',
  ].filter(Boolean);
  if (needs.length > 0) throw new InputError(`a gated product takes ${needs.join('; and ')}`);
  return matmul;
}

export function checkedMatmul(request: FusedGemmRequest): FusedGemm {
  const { m, n, k, groups, batch = 1, dtype = 'bf16', layout = 'NT', bias = false } = request;
  const { activation = request.gated ? 'silu' : 'none', outputType = defaultOutputType(dtype) } = request;
  for (const [name, size] of Object.entries({ M: m, N: n, K: k, batch })) requireInteger(name, size, 1, MOST_SIZE);
  requireOneOf('the type', dtype, INPUT_TYPES);
  requireOneOf('the output type', outputType, OUTPUT_TYPES);
  requireOneOf('the layout', layout, LAYOUTS);
  requireOneOf('the activation', activation, ACTIVATIONS);
  const matmul = { m, n, k, batch, dtype, layout, outputType, activation, bias };
  if (request.gated) return checkedGated({ ...matmul, gated: true }, Boolean(groups));
  if (!groups) return matmul;
  requireGroups(groups, m, batch);
  if (layout[0] === 'T') throw new InputError('groups are runs of rows in A, so their layout must be NT or NN');
  return { ...matmul, groups };
}

export const evenGroups = (rows: number, count: number): number[] =>
  Array.from({ length: count }, (_, group) => Math.floor(rows / count) + (group < rows % count ? 1 : 0));

/** A linear layer's product, then those for the gradients of its input and of its weights. */
export function withGradients(forward: FusedGemm): FusedGemm[] {
  const { m, n, k, dtype } = forward;
  return [
    forward,
    checkedMatmul({ m, n: k, k: n, dtype, layout: 'NN' }),
    checkedMatmul({ m: n, n: k, k: m, dtype, layout: 'TN' }),
  ];
}

/** Which size counts a linear layer's rows: M, or K in the gradient of its weights. */
export const rowAxis = ({ layout, groups, batch }: FusedGemm): 'm' | 'k' | null =>
  groups || batch > 1 || layout === 'TT' ? null : layout === 'TN' ? 'k' : 'm';

/** The plain product that does a gated one's multiplications. */
export const ungated = (matmul: FusedGemm): FusedGemm =>
  matmul.gated ? { ...matmul, n: 2 * matmul.n, activation: 'none', gated: false } : matmul;

export function operandBytes(matmul: FusedGemm): Record<'a' | 'b' | 'c', number> {
  const { m, n, k, batch, groups, dtype, outputType } = matmul;
  return {
    a: batch * m * k * INPUT_BYTES[dtype],
    b: (groups?.length ?? batch) * ungated(matmul).n * k * INPUT_BYTES[dtype],
    c: batch * m * n * INPUT_BYTES[outputType],
  };
}

/** Such as `4096x4096x4096 bf16 NT bias gelu`. Equal for products that run the same code. */
export function matmulName({
  m,
  n,
  k,
  batch,
  groups,
  dtype,
  layout,
  outputType,
  activation,
  bias,
  gated,
}: FusedGemm): string {
  const words = [
    `${m}x${n}x${k} ${dtype} ${layout}`,
    batch > 1 && `batch ${batch}`,
    groups && `${groups.length} groups`,
    bias && 'bias',
    gated && 'gated',
    activation !== 'none' && activation,
    outputType !== defaultOutputType(dtype) && `to ${outputType}`,
  ];
  return words.filter(Boolean).join(' ');
}
