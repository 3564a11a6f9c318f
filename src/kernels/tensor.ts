// A contiguous, row-major array on the GPU.
import { InputError } from '../core/input-error.ts';
import { product } from '../core/numbers.ts';
import type { Device } from '../cuda/device.ts';
import { INPUT_TYPES } from '../model/gemm/own/matmul.ts';
import { INPUT_BYTES } from '../model/gemm/problem.ts';
import { decodeFloat, encodeFloat, type FloatFormat, SMALL_FLOATS } from './host-numbers.ts';

export const TENSOR_TYPES = [...INPUT_TYPES, 'int32'] as const;
/** `tf32` is stored as fp32 and multiplied on the tensor cores. `fp8` is e4m3. `int32` is for the ends of groups. */
export type TensorType = (typeof TENSOR_TYPES)[number];

export interface Tensor {
  readonly shape: readonly number[];
  readonly dtype: TensorType;
  /** Rounds the values to the tensor's type. */
  write(values: ArrayLike<number>): void;
  /** Waits for the work that is queued. */
  read(): Float32Array;
  /** Releases its memory now. Doing so again does nothing. */
  free(): void;
}

const elementBytes = (dtype: TensorType): number => (dtype === 'int32' ? 4 : INPUT_BYTES[dtype]);
const FORMATS: Partial<Record<TensorType, FloatFormat>> = SMALL_FLOATS;

export class DeviceTensor implements Tensor {
  readonly length: number;
  private memory: bigint | null;

  constructor(
    readonly device: Device,
    readonly shape: readonly number[],
    readonly dtype: TensorType,
    private readonly onFree: (tensor: DeviceTensor) => void,
  ) {
    this.length = product(shape);
    this.memory = device.allocateUnscoped(this.length * elementBytes(dtype));
  }

  get address(): bigint {
    if (this.memory === null) throw new InputError('the tensor has been freed');
    return this.memory;
  }

  private hostArray(): Uint8Array | Uint16Array | Int32Array | Float32Array {
    const Kind = this.dtype === 'int32' ? Int32Array : { 1: Uint8Array, 2: Uint16Array }[elementBytes(this.dtype)];
    return new (Kind ?? Float32Array)(this.length);
  }

  write(values: ArrayLike<number>): void {
    if (values.length !== this.length)
      throw new InputError(`a tensor of shape [${this.shape}] takes ${this.length} values, not ${values.length}`);
    const [address, stored, format] = [this.address, this.hostArray(), FORMATS[this.dtype]];
    for (let index = 0; index < stored.length; index++)
      stored[index] = format ? encodeFloat(values[index]!, format) : values[index]!;
    this.device.activate();
    this.device.upload(address, stored);
  }

  read(): Float32Array {
    const [address, format] = [this.address, FORMATS[this.dtype]];
    this.device.activate();
    const stored = this.device.download(address, this.hostArray());
    if (!format) return stored instanceof Float32Array ? stored : new Float32Array(stored);
    const values = new Float32Array(stored.length);
    for (let index = 0; index < stored.length; index++) values[index] = decodeFloat(stored[index]!, format);
    return values;
  }

  free(): void {
    if (this.memory === null) return;
    this.device.activate();
    this.device.free(this.memory);
    this.memory = null;
    this.onFree(this);
  }
}
