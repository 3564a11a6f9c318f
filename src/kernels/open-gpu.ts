// The library's handle on one GPU. It owns every tensor made through it.
import { getOrCreate } from '../core/collections.ts';
import { InputError, requireInteger, requireOneOf } from '../core/input-error.ts';
import { INPUT_TYPES, type InputType, MOST_SIZE, matmulName } from '../model/gemm/own/matmul.ts';
import { type MatmulOptions, matmulOf } from './matmul-shapes.ts';
import { fillRandom } from './operands.ts';
import { type Multiply, Runner } from './runner.ts';
import { DeviceTensor, TENSOR_TYPES, type Tensor, type TensorType } from './tensor.ts';
import { configFor } from './tuning.ts';

export interface GpuHandle {
  readonly name: string;
  /** Without values, its contents are undefined. */
  tensor(shape: readonly number[], dtype: TensorType, values?: ArrayLike<number>): Tensor;
  /** Uniform in [-1, 1). */
  random(shape: readonly number[], dtype: InputType): Tensor;
  /** Queues activation(scale × A × B + bias) and returns at once. */
  matmul(a: Tensor, b: Tensor, options?: MatmulOptions): Tensor;
  /** Frees the tensors that `work` makes, but for one that it returns. `work` may not be async. */
  scope<Result>(work: () => Result): Result;
  synchronize(): void;
  /** Frees everything. Doing so again does nothing. */
  close(): void;
}

class OpenGpu implements GpuHandle {
  readonly name: string;
  /** Each with its number in the order of making. */
  private readonly tensors = new Map<DeviceTensor, number>();
  private made = 0;
  private readonly prepared = new Map<string, Multiply>();

  constructor(private open: Runner | null) {
    this.name = open!.device.name;
  }

  private get runner(): Runner {
    if (!this.open) throw new InputError('the GPU has been closed');
    this.open.device.activate();
    return this.open;
  }

  private addressOf(tensor: Tensor): bigint {
    if (!(tensor instanceof DeviceTensor) || tensor.device !== this.open?.device)
      throw new InputError('the tensor was not made by this GPU');
    return tensor.address;
  }

  tensor(shape: readonly number[], dtype: TensorType, values?: ArrayLike<number>): DeviceTensor {
    requireOneOf('the type', dtype, TENSOR_TYPES);
    requireInteger("a tensor's number of sizes", shape.length, 1, 3);
    for (const size of shape) requireInteger("a tensor's size", size, 1, MOST_SIZE);
    return this.scope(() => {
      const tensor = new DeviceTensor(this.runner.device, Object.freeze([...shape]), dtype, (freed) =>
        this.tensors.delete(freed),
      );
      this.tensors.set(tensor, this.made++);
      if (values) tensor.write(values);
      return tensor;
    });
  }

  random(shape: readonly number[], dtype: InputType): Tensor {
    requireOneOf('the type', dtype, INPUT_TYPES);
    const tensor = this.tensor(shape, dtype);
    fillRandom(this.runner, tensor.address, dtype, tensor.length);
    this.synchronize();
    return tensor;
  }

  matmul(a: Tensor, b: Tensor, options: MatmulOptions = {}): Tensor {
    const { runner } = this;
    const optional = (tensor?: Tensor): bigint | undefined => tensor && this.addressOf(tensor);
    const inputs = {
      a: this.addressOf(a),
      b: this.addressOf(b),
      bias: optional(options.bias),
      groupEnds: optional(options.groupEnds),
    };
    const { matmul, shape } = matmulOf(a, b, options);
    const multiply = getOrCreate(this.prepared, matmulName(matmul), () =>
      runner.prepare(matmul, configFor(runner.gpu, matmul)),
    );
    const out = options.out ?? this.tensor(shape, matmul.outputType);
    multiply({ ...inputs, c: this.addressOf(out), scale: options.scale });
    return out;
  }

  scope<Result>(work: () => Result): Result {
    const first = this.made;
    let result: Result | undefined;
    try {
      result = work();
      if (result instanceof Promise)
        throw new InputError('a scope cannot wait for an async function; free its tensors one by one');
      return result;
    } finally {
      for (const [tensor, number] of this.tensors) if (number >= first && tensor !== result) tensor.free();
    }
  }

  synchronize(): void {
    this.runner.device.synchronize();
  }

  close(): void {
    for (const tensor of this.tensors.keys()) tensor.free();
    if (this.open) this.runner.close();
    this.open = null;
  }
}

/** Throws a GpuError that names the cause where there is no usable GPU. */
export const openGpu = (deviceIndex = 0): GpuHandle =>
  new OpenGpu(new Runner(requireInteger('the device index', deviceIndex, 0, 1023)));
