// cuBLAS at its best on one product.
import { unique } from '../core/collections.ts';
import { Cublas, type CublasProduct } from '../cuda/cublas.ts';
import { type FusedGemm, operandBytes, ungated } from '../model/gemm/own/matmul.ts';
import { type Operands, piecesOf } from './operands.ts';
import type { Multiply, Runner } from './runner.ts';
import { type Rival, timeInBursts } from './timing.ts';

const CHOOSING_ROUNDS = 3;

/**
 * The fastest of its first few algorithms, or null where it has none. It has no SiLU, which is left out, and no groups,
 * which take a call each. Of a gated product it does the multiplications alone.
 */
export function fastestCublas(
  runner: Runner,
  matmul: FusedGemm,
  operands: Operands,
  options: Pick<CublasProduct, 'preciseFp8'> = {},
): Rival | null {
  const cublas = new Cublas(runner.device);
  const plain = ungated(matmul);
  const product = {
    ...plain,
    ...options,
    activation: plain.activation === 'silu' ? 'none' : plain.activation,
    biasAddress: operands.sets[0]!.bias,
  };
  if (matmul.groups) {
    const byRows = new Map(
      unique(matmul.groups)
        .filter(Boolean)
        .map((m) => [m, cublas.algorithms({ ...product, m })[0]]),
    );
    const loop: Multiply = (whole) => {
      for (const { rows, at } of piecesOf(matmul, whole)) byRows.get(rows)!(at);
    };
    return [...byRows.values()].every(Boolean) ? operands.rotating(loop) : null;
  }
  // Its output is then twice as wide as ours.
  const wide = new Map(
    matmul.gated ? operands.sets.map(({ c }) => [c, runner.device.allocate(operandBytes(plain).c)]) : [],
  );
  const rivals = cublas
    .algorithms(product)
    .map((multiply) => operands.rotating((at) => multiply({ ...at, c: wide.get(at.c) ?? at.c })));
  const trialsUs = timeInBursts(runner.device, rivals, CHOOSING_ROUNDS);
  return rivals[trialsUs.indexOf(Math.min(...trialsUs))] ?? null;
}
