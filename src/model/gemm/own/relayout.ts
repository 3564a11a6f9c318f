// How each operand must be copied before a kernel can take it.
import { roundUp } from '../../../core/numbers.ts';
import { INPUT_BYTES, VECTOR_BYTES } from '../problem.ts';
import { type KernelConfig, usesTensorCores } from './configs.ts';
import type { FusedGemm } from './matmul.ts';

export interface OperandForm {
  readonly copy: 'transpose' | 'pad' | null;
  /** The rest is the operand as the kernel sees it. */
  readonly kMajor: boolean;
  readonly matrices: number;
  readonly rows: number;
  readonly columns: number;
  readonly pitchBytes: number;
}

export const LINE_BYTES = 128;

/** A copy's long rows start on cache lines, which makes them faster to load. */
export const copiedPitchBytes = (rowBytes: number): number =>
  roundUp(rowBytes, rowBytes > 1024 ? LINE_BYTES : VECTOR_BYTES);

export function operandForm(matmul: FusedGemm, config: KernelConfig, operand: 'a' | 'b'): OperandForm {
  const { m, n, k, batch, groups, dtype, layout } = matmul;
  const [extent, storedKMajor] = operand === 'a' ? [m, layout[0] === 'N'] : [n, layout[1] === 'T'];
  // Tensor cores can transpose only 16-bit values.
  const kMajor = storedKMajor || (usesTensorCores(config) && INPUT_BYTES[dtype] !== 2);
  const [rows, columns] = kMajor ? [extent, k] : [k, extent];
  const rowBytes = columns * INPUT_BYTES[dtype];
  const copy = kMajor !== storedKMajor ? 'transpose' : rowBytes % VECTOR_BYTES ? 'pad' : null;
  const pitchBytes = copy ? copiedPitchBytes(rowBytes) : rowBytes;
  return { copy, kMajor, matrices: operand === 'b' && groups ? groups.length : batch, rows, columns, pitchBytes };
}

export const formBytes = ({ matrices, rows, pitchBytes }: OperandForm): number => matrices * rows * pitchBytes;
