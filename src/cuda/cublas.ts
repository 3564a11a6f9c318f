// cuBLASLt, the baseline that the kernels are timed against.
import type { Device } from './device.ts';
import { GpuError, type NativeArgument, NativeLibrary, outHandle } from './library.ts';

const SIGNATURES = {
  cublasLtGetStatusString: 'i>s',
  cublasLtCreate: 'p',
  cublasLtDestroy: 'h',
  cublasLtMatmulDescCreate: 'pii',
  cublasLtMatmulDescDestroy: 'h',
  cublasLtMatmulDescSetAttribute: 'hiph',
  cublasLtMatrixLayoutCreate: 'pihhh',
  cublasLtMatrixLayoutDestroy: 'h',
  cublasLtMatrixLayoutSetAttribute: 'hiph',
  cublasLtMatmulPreferenceCreate: 'p',
  cublasLtMatmulPreferenceDestroy: 'h',
  cublasLtMatmulPreferenceSetAttribute: 'hiph',
  cublasLtMatmulAlgoGetHeuristic: 'hhhhhhhipp',
  cublasLtMatmul: 'hhphhhhphhhhphhh',
};
type Name = keyof typeof SIGNATURES;
type Descriptor = 'MatmulDesc' | 'MatrixLayout' | 'MatmulPreference';

const DATA_TYPE = { fp32: 0, tf32: 0, fp16: 2, bf16: 14, fp8: 28 };
const COMPUTE = { fp32: 68, tf32: 77 };
const OPERATION = { transposeFirst: 3, transposeSecond: 4, epilogue: 7, bias: 8, fastAccumulation: 25 };
const LAYOUT = { batch: 5, batchStride: 6 };
const EPILOGUE = { none: 1, relu: 2, bias: 4, gelu: 32 };
const MAX_WORKSPACE = 1;
const WORKSPACE_BYTES = 64 * 2 ** 20;
const HEURISTIC_RESULT_BYTES = 96;
const ALGORITHMS_TRIED = 8;

let library: NativeLibrary<Name> | undefined;

function loaded(): NativeLibrary<Name> {
  library ??= new NativeLibrary(
    ['libcublasLt.so.13', 'libcublasLt.so.12', 'cublasLt64_13.dll', 'cublasLt64_12.dll'],
    SIGNATURES,
    new GpuError(
      'cuBLAS (libcublasLt, CUDA 12 or 13) was not found: set CUDA_HOME, or activate a Python environment that has PyTorch',
    ),
  );
  return library;
}

function cublas(name: Name, ...args: NativeArgument[]): void {
  const status = loaded().call(name, ...args);
  if (status !== 0) throw new GpuError(`${name} failed: ${loaded().call('cublasLtGetStatusString', status)}`);
}

export interface GemmAddresses {
  readonly a: bigint;
  readonly b: bigint;
  readonly c: bigint;
}

/** Row-major, as everywhere else in warpsight. */
export interface CublasProduct {
  readonly m: number;
  readonly n: number;
  readonly k: number;
  readonly batch: number;
  readonly dtype: keyof typeof DATA_TYPE;
  readonly outputType: keyof typeof DATA_TYPE;
  readonly layout: string;
  readonly activation: 'none' | 'relu' | 'gelu';
  readonly biasAddress?: bigint;
  /** Adds fp8 sums into fp32 at intervals, which is slower. */
  readonly preciseFp8?: boolean;
}

/** Lasts until the device's current scope closes. */
export class Cublas {
  private readonly handle: bigint;
  private readonly workspace: bigint;

  constructor(private readonly device: Device) {
    this.handle = this.owned('');
    this.workspace = device.allocate(WORKSPACE_BYTES);
  }

  private owned(kind: '' | Descriptor, ...args: NativeArgument[]): bigint {
    const handle = outHandle((out) => cublas(`cublasLt${kind}Create`, out, ...args));
    this.device.onRelease(() => cublas(`cublasLt${kind}Destroy`, handle));
    return handle;
  }

  private described(kind: Descriptor, args: NativeArgument[], attributes: [number, ArrayBufferView | false][]): bigint {
    const handle = this.owned(kind, ...args);
    for (const [id, value] of attributes)
      if (value) cublas(`cublasLt${kind}SetAttribute`, handle, id, value, value.byteLength);
    return handle;
  }

  /** Its best few algorithms, its own first choice first. None where it cannot run the product. */
  algorithms({
    m,
    n,
    k,
    batch,
    dtype,
    outputType,
    layout,
    activation,
    biasAddress,
    preciseFp8,
  }: CublasProduct): ((at: GemmAddresses) => void)[] {
    const { handle, workspace, device } = this;
    const int32 = (value: number | boolean): Int32Array => Int32Array.of(Number(value));
    const int64 = (value: number | bigint): BigUint64Array => BigUint64Array.of(BigInt(value));
    const fused = (activation === 'none' ? 0 : EPILOGUE[activation]) | (biasAddress ? EPILOGUE.bias : 0);
    // cuBLAS is column-major, so it computes the transpose, with B first.
    const operation = this.described(
      'MatmulDesc',
      [dtype === 'tf32' ? COMPUTE.tf32 : COMPUTE.fp32, DATA_TYPE.fp32],
      [
        [OPERATION.transposeFirst, int32(layout[1] === 'T')],
        [OPERATION.transposeSecond, int32(layout[0] === 'T')],
        [OPERATION.epilogue, int32(fused || EPILOGUE.none)],
        [OPERATION.bias, biasAddress !== undefined && int64(biasAddress)],
        [OPERATION.fastAccumulation, dtype === 'fp8' && !preciseFp8 && Int8Array.of(1)],
      ],
    );
    const matrix = (type: keyof typeof DATA_TYPE, sizes: [number, number], transposed: boolean): bigint => {
      const [rows, columns] = transposed ? [sizes[1], sizes[0]] : sizes;
      return this.described(
        'MatrixLayout',
        [DATA_TYPE[type], columns, rows, columns],
        [
          [LAYOUT.batch, batch > 1 && int32(batch)],
          [LAYOUT.batchStride, batch > 1 && int64(rows * columns)],
        ],
      );
    };
    const [ofA, ofB, ofC] = [
      matrix(dtype, [m, k], layout[0] === 'T'),
      matrix(dtype, [k, n], layout[1] === 'T'),
      matrix(outputType, [m, n], false),
    ];
    const preference = this.described('MatmulPreference', [], [[MAX_WORKSPACE, int64(WORKSPACE_BYTES)]]);

    const [results, found] = [Buffer.alloc(ALGORITHMS_TRIED * HEURISTIC_RESULT_BYTES), int32(0)];
    const status = loaded().call(
      'cublasLtMatmulAlgoGetHeuristic',
      handle,
      operation,
      ofB,
      ofA,
      ofC,
      ofC,
      preference,
      ALGORITHMS_TRIED,
      results,
      found,
    );
    const [one, zero] = [Float32Array.of(1), Float32Array.of(0)];
    return Array.from({ length: status === 0 ? found[0]! : 0 }, (_, index) => ({ a, b, c }) => {
      const matrices = [one, b, ofB, a, ofA, zero, c, ofC, c, ofC];
      cublas(
        'cublasLtMatmul',
        handle,
        operation,
        ...matrices,
        results.subarray(index * HEURISTIC_RESULT_BYTES),
        workspace,
        WORKSPACE_BYTES,
        device.stream,
      );
    });
  }
}
