// cuBLASLt, the baseline that the kernels are timed against.
import type { Device } from './device.ts';
import { GpuError, type NativeArgument, NativeLibrary, outHandle, outInteger } from './library.ts';

const SIGNATURES = {
  cublasLtGetStatusString: 'i>s',
  cublasLtCreate: 'p',
  cublasLtDestroy: 'h',
  cublasLtMatmulDescCreate: 'pii',
  cublasLtMatmulDescDestroy: 'h',
  cublasLtMatmulDescSetAttribute: 'hiph',
  cublasLtMatrixLayoutCreate: 'pihhh',
  cublasLtMatrixLayoutDestroy: 'h',
  cublasLtMatmulPreferenceCreate: 'p',
  cublasLtMatmulPreferenceDestroy: 'h',
  cublasLtMatmulPreferenceSetAttribute: 'hiph',
  cublasLtMatmulAlgoGetHeuristic: 'hhhhhhhipp',
  cublasLtMatmul: 'hhphhhhphhhhphhh',
};
type Name = keyof typeof SIGNATURES;

const DATA_TYPE = { fp32: 0, bf16: 14 };
const COMPUTE_32F = 68;
const TRANSPOSE_FIRST = 3;
const MAX_WORKSPACE = 1;
const WORKSPACE_BYTES = 64 * 2 ** 20;
const HEURISTIC_RESULT_BYTES = 96;
const ALGORITHMS_TRIED = 6;

let library: NativeLibrary<Name> | undefined;

function cublas(name: Name, ...args: NativeArgument[]): void {
  library ??= new NativeLibrary(
    ['libcublasLt.so.13', 'libcublasLt.so.12', 'cublasLt64_13.dll', 'cublasLt64_12.dll'],
    SIGNATURES,
    'cuBLAS (libcublasLt, CUDA 12 or 13) was not found: set CUDA_HOME, or activate a Python environment that has PyTorch',
  );
  const status = library.call(name, ...args);
  if (status !== 0) throw new GpuError(`${name} failed: ${library.call('cublasLtGetStatusString', status)}`);
}

export interface GemmAddresses {
  readonly a: bigint;
  readonly b: bigint;
  readonly c: bigint;
}

/** cuBLAS's best few algorithms for row-major bf16 C[m,n] = A[m,k] × B[n,k]ᵀ, its own first choice first. */
export function cublasGemms(
  device: Device,
  { m, n, k }: { m: number; n: number; k: number },
): ((at: GemmAddresses) => void)[] {
  const owned = (kind: '' | 'MatmulDesc' | 'MatrixLayout' | 'MatmulPreference', ...args: NativeArgument[]): bigint => {
    const handle = outHandle((out) => cublas(`cublasLt${kind}Create`, out, ...args));
    device.onRelease(() => cublas(`cublasLt${kind}Destroy`, handle));
    return handle;
  };
  const handle = owned('');
  // cuBLAS is column-major, so it computes the transpose, with B first.
  const operation = owned('MatmulDesc', COMPUTE_32F, DATA_TYPE.fp32);
  cublas('cublasLtMatmulDescSetAttribute', operation, TRANSPOSE_FIRST, Int32Array.of(1), 4);
  const layout = (rows: number, columns: number): bigint =>
    owned('MatrixLayout', DATA_TYPE.bf16, columns, rows, columns);
  const [layoutA, layoutB, layoutC] = [layout(m, k), layout(n, k), layout(m, n)];
  const preference = owned('MatmulPreference');
  cublas(
    'cublasLtMatmulPreferenceSetAttribute',
    preference,
    MAX_WORKSPACE,
    BigUint64Array.of(BigInt(WORKSPACE_BYTES)),
    8,
  );
  const workspace = device.allocate(WORKSPACE_BYTES);

  const results = Buffer.alloc(ALGORITHMS_TRIED * HEURISTIC_RESULT_BYTES);
  const found = outInteger((out) =>
    cublas(
      'cublasLtMatmulAlgoGetHeuristic',
      handle,
      operation,
      layoutB,
      layoutA,
      layoutC,
      layoutC,
      preference,
      ALGORITHMS_TRIED,
      results,
      out,
    ),
  );
  if (found === 0) throw new GpuError('cuBLAS has no algorithm for this product');
  const [one, zero] = [Float32Array.of(1), Float32Array.of(0)];
  return Array.from({ length: found }, (_, index) => {
    const algorithm = results.subarray(index * HEURISTIC_RESULT_BYTES);
    return ({ a, b, c }) =>
      cublas(
        'cublasLtMatmul',
        handle,
        operation,
        one,
        b,
        layoutB,
        a,
        layoutA,
        zero,
        c,
        layoutC,
        c,
        layoutC,
        algorithm,
        workspace,
        WORKSPACE_BYTES,
        device.stream,
      );
  });
}
