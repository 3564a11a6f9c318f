// Random operands on the device, and the check of a product against an fp64 reference.
import { randomBytes } from 'node:crypto';
import { clamp, sum } from '../core/numbers.ts';
import { float32 } from '../cuda/kernel.ts';
import { ACTIVATIONS, type FusedGemm, type InputType, operandBytes } from '../model/gemm/own/matmul.ts';
import { INPUT_BYTES } from '../model/gemm/problem.ts';
import type { MatmulAddresses, Multiply, Runner } from './runner.ts';
import type { KernelSource } from './sources.ts';

export const CHECK_SOURCE: KernelSource = { fileName: 'check.cu', defines: {} };
const TYPE_CODE = { bf16: 0, fp16: 1, fp32: 2, tf32: 2, fp8: 3 };
const NAN_BYTE = 0xff;
const GUARD_BYTES = 512;
const MOST_SETS = 256;
const GRID_STRIDE = { blocks: 1024, threads: 256 };

/** Half a step of each output type, and a little for the approximate tanh. */
const ROUNDING = { bf16: 4e-3, fp16: 6e-4, fp32: 1e-6 };

/** What summing may lose, over the root of the terms' squares. Tensor cores truncate, so their loss grows with k. */
function summingError({ dtype, k }: FusedGemm): number {
  if (dtype === 'fp8') return 2e-3 + 1.5e-5 * k;
  return (dtype === 'tf32' ? 3e-3 : 2e-5) + 3e-8 * k;
}

export interface Accuracy {
  /** ‖output − reference‖ / ‖reference‖; null where an output is NaN. */
  readonly relativeError: number | null;
  /** Those beyond their tolerance, and bytes written past the end. */
  readonly wrongOutputs: number;
  /** Whether two more runs gave the same bits. */
  readonly repeats: boolean;
}

export const isRight = ({ wrongOutputs, repeats }: Accuracy): boolean => wrongOutputs === 0 && repeats;

export function fillRandom(runner: Runner, address: bigint, type: InputType, elements: number): void {
  runner
    .kernel(CHECK_SOURCE, 'fill_random')
    .launch(GRID_STRIDE, address, BigInt(elements), TYPE_CODE[type], randomBytes(8).readBigUInt64LE());
}

/** Each matrix of a batch, or each group that has rows, as a product of its own. */
export function piecesOf(matmul: FusedGemm, at: MatmulAddresses): { rows: number; at: MatmulAddresses }[] {
  const { m, n, k, batch, groups, dtype, outputType } = matmul;
  let top = 0;
  return (groups ?? Array<number>(batch).fill(m)).flatMap((rows, index) => {
    const [a, b] = [at.a + BigInt(top * k * INPUT_BYTES[dtype]), at.b + BigInt(index * n * k * INPUT_BYTES[dtype])];
    const c = at.c + BigInt(top * n * INPUT_BYTES[outputType]);
    top += rows;
    return rows > 0 ? { rows, at: { ...at, a, b, c } } : [];
  });
}

/** Lasts until the device's current scope closes. */
export class Operands {
  readonly sets: readonly MatmulAddresses[];
  private readonly totals: bigint;

  /** `cold` makes enough sets that none is still in L2 when its turn comes again. */
  constructor(
    private readonly runner: Runner,
    private readonly matmul: FusedGemm,
    cold: boolean,
  ) {
    const { device } = runner;
    const { n, groups, dtype, outputType } = matmul;
    const bytes = operandBytes(matmul);
    const random = (type: InputType, size: number): bigint => {
      const address = device.allocate(size);
      fillRandom(runner, address, type, size / INPUT_BYTES[type]);
      return address;
    };
    this.totals = device.allocate(24);
    const bias = matmul.bias ? random(outputType, n * INPUT_BYTES[outputType]) : undefined;
    const groupEnds = groups && device.allocate(4 * groups.length);
    if (groups)
      device.upload(
        groupEnds!,
        Int32Array.from(groups, (_, index) => sum(groups.slice(0, index + 1))),
      );
    const count = cold ? clamp(Math.ceil((4 * device.l2Bytes) / sum(Object.values(bytes))), 1, MOST_SETS) : 1;
    this.sets = Array.from({ length: count }, () => ({
      a: random(dtype, bytes.a),
      b: random(dtype, bytes.b),
      c: device.allocate(bytes.c + GUARD_BYTES),
      bias,
      groupEnds,
    }));
    device.synchronize();
  }

  rotating(multiply: Multiply): (index: number) => void {
    return (index) => multiply(this.sets[index % this.sets.length]!);
  }

  /** The output is poisoned first, so that an element that is never written is wrong. Returns its digest. */
  private run(multiply: Multiply, at: MatmulAddresses): bigint {
    const { device } = this.runner;
    const bytes = operandBytes(this.matmul).c;
    device.fill(at.c, NAN_BYTE, bytes + GUARD_BYTES);
    device.fill(this.totals, 0, 8);
    multiply(at);
    this.runner.kernel(CHECK_SOURCE, 'digest').launch(GRID_STRIDE, at.c, BigInt(bytes), this.totals);
    return device.download(this.totals, new BigUint64Array(1))[0]!;
  }

  check(multiply: Multiply, scale = 1): Accuracy {
    const { runner, matmul, totals } = this;
    const { n, k, layout, dtype, outputType } = matmul;
    const at = { ...this.sets[0]!, scale };
    const digests = new Set([1, 2, 3].map(() => this.run(multiply, at)));

    runner.device.fill(totals, 0, 24);
    const kinds = [
      layout[0] === 'N',
      layout[1] === 'T',
      TYPE_CODE[dtype],
      TYPE_CODE[outputType],
      ACTIVATIONS.indexOf(matmul.activation),
      matmul.gated ?? false,
    ].map(Number);
    const limits = [scale, ROUNDING[outputType], summingError(matmul)].map(float32);
    for (const {
      rows,
      at: { a, b, c, bias = 0n },
    } of piecesOf(matmul, at))
      runner
        .kernel(CHECK_SOURCE, 'compare_with_reference')
        .launch(
          { blocks: Math.ceil(rows / 16) * Math.ceil(n / 16), threads: 256 },
          a,
          b,
          c,
          bias,
          rows,
          n,
          k,
          ...kinds,
          ...limits,
          totals,
        );
    const [squaredError, squaredReference, wrong] = runner.device.download(totals, new Float64Array(3));
    const guard = runner.device.download(at.c + BigInt(operandBytes(matmul).c), new Uint8Array(GUARD_BYTES));
    const relativeError = squaredError === 0 ? 0 : Math.sqrt(squaredError! / squaredReference!);
    return {
      relativeError: Number.isFinite(relativeError) ? relativeError : null,
      wrongOutputs: wrong! + guard.filter((byte) => byte !== NAN_BYTE).length,
      repeats: digests.size === 1,
    };
  }
}
