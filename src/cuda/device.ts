// One GPU with one stream. What is made through it is released, newest first, when its scope or the device closes.
import { driver } from './driver.ts';
import { addressOf, cString, GpuError, outHandle, outInteger } from './library.ts';

const ATTRIBUTE = { smCount: 16, l2Bytes: 38, computeMajor: 75, computeMinor: 76 };
const FUNCTION_ATTRIBUTE = { registers: 4, maxDynamicSharedBytes: 8 };
const NON_BLOCKING_STREAM = 1;
const RELAXED_CAPTURE = 2;

export interface LaunchShape {
  readonly grid: readonly number[];
  readonly threads: number;
  readonly sharedBytes?: number;
}

/** A bigint is a pointer or a 64-bit integer, a number a 32-bit integer, and bytes a struct passed by value. */
export type KernelArgument = bigint | number | Uint8Array;

export interface DeviceKernel {
  readonly registers: number;
  launch(shape: LaunchShape, ...args: KernelArgument[]): void;
  /** For a kernel with a fixed cluster size. */
  activeClusters(shape: LaunchShape): number;
}

function parameterBytes(argument: KernelArgument): Buffer {
  if (argument instanceof Uint8Array) return Buffer.from(argument);
  const bytes = Buffer.alloc(8);
  bytes.writeBigInt64LE(BigInt.asIntN(64, BigInt(argument)));
  return bytes;
}

export class Device {
  readonly name: string;
  readonly computeCapability: string;
  readonly smCount: number;
  readonly l2Bytes: number;
  readonly memoryBytes: number;
  readonly stream: bigint;
  private readonly releases: (() => void)[] = [];
  private readonly events: readonly [bigint, bigint];

  constructor(index = 0) {
    driver('cuInit', 0);
    const device = outInteger((out) => driver('cuDeviceGet', out, index));
    const attribute = (id: number): number => outInteger((out) => driver('cuDeviceGetAttribute', out, id, device));
    const name = Buffer.alloc(256);
    driver('cuDeviceGetName', name, name.length, device);
    this.name = cString(name);
    this.computeCapability = `${attribute(ATTRIBUTE.computeMajor)}.${attribute(ATTRIBUTE.computeMinor)}`;
    this.smCount = attribute(ATTRIBUTE.smCount);
    this.l2Bytes = attribute(ATTRIBUTE.l2Bytes);
    this.memoryBytes = Number(outHandle((out) => driver('cuDeviceTotalMem_v2', out, device)));

    driver(
      'cuCtxSetCurrent',
      outHandle((out) => driver('cuDevicePrimaryCtxRetain', out, device)),
    );
    this.onRelease(() => driver('cuDevicePrimaryCtxRelease_v2', device));
    this.stream = this.owned((out) => driver('cuStreamCreate', out, NON_BLOCKING_STREAM), 'cuStreamDestroy_v2');
    const event = (): bigint => this.owned((out) => driver('cuEventCreate', out, 0), 'cuEventDestroy_v2');
    this.events = [event(), event()];
  }

  onRelease(release: () => void): void {
    this.releases.push(release);
  }

  private owned(create: (out: BigUint64Array) => void, destroy: Parameters<typeof driver>[0]): bigint {
    const handle = outHandle(create);
    this.onRelease(() => driver(destroy, handle));
    return handle;
  }

  private releaseDownTo(count: number): void {
    for (const release of this.releases.splice(count).reverse()) {
      try {
        release();
      } catch (error) {
        // After a kernel's fault every call fails alike, and the fault has been reported already.
        if (!(error instanceof GpuError)) throw error;
      }
    }
  }

  scoped<Result>(work: () => Result): Result {
    const count = this.releases.length;
    try {
      return work();
    } finally {
      this.releaseDownTo(count);
    }
  }

  close(): void {
    this.releaseDownTo(0);
  }

  allocate(bytes: number): bigint {
    return this.owned((out) => driver('cuMemAlloc_v2', out, Math.max(1, bytes)), 'cuMemFree_v2');
  }

  fill(address: bigint, byte: number, bytes: number): void {
    driver('cuMemsetD8Async', address, byte, bytes, this.stream);
  }

  download<View extends ArrayBufferView>(address: bigint, into: View): View {
    driver('cuMemcpyDtoHAsync_v2', into, address, into.byteLength, this.stream);
    this.synchronize();
    return into;
  }

  synchronize(): void {
    driver('cuStreamSynchronize', this.stream);
  }

  loadKernel(cubin: Uint8Array, name: string, maxSharedBytes = 0): DeviceKernel {
    const module = this.owned((out) => driver('cuModuleLoadData', out, cubin), 'cuModuleUnload');
    const kernel = outHandle((out) => driver('cuModuleGetFunction', out, module, name));
    driver('cuFuncSetAttribute', kernel, FUNCTION_ATTRIBUTE.maxDynamicSharedBytes, maxSharedBytes);
    const sizes = ({ grid, threads, sharedBytes = 0 }: LaunchShape): number[] => [
      grid[0]!,
      grid[1] ?? 1,
      grid[2] ?? 1,
      threads,
      1,
      1,
      sharedBytes,
    ];
    return {
      registers: outInteger((out) => driver('cuFuncGetAttribute', out, FUNCTION_ATTRIBUTE.registers, kernel)),
      launch: (shape, ...args) => {
        const parameters = args.map(parameterBytes);
        driver(
          'cuLaunchKernel',
          kernel,
          ...sizes(shape),
          this.stream,
          BigUint64Array.from(parameters, addressOf),
          null,
        );
        // Only their addresses were passed, so this keeps the buffers alive until the call has returned.
        parameters.length = 0;
      },
      activeClusters: (shape) => {
        const launchConfig = new Uint32Array(14);
        launchConfig.set(sizes(shape));
        return outInteger((out) => driver('cuOccupancyMaxActiveClusters', out, kernel, launchConfig));
      },
    };
  }

  /** Records what `enqueue` launches, and returns a function that launches it all again with one call. */
  captureGraph(enqueue: () => void): () => void {
    driver('cuStreamBeginCapture_v2', this.stream, RELAXED_CAPTURE);
    let graph: bigint;
    try {
      enqueue();
    } finally {
      graph = this.owned((out) => driver('cuStreamEndCapture', this.stream, out), 'cuGraphDestroy');
    }
    const executable = this.owned((out) => driver('cuGraphInstantiateWithFlags', out, graph, 0), 'cuGraphExecDestroy');
    return () => driver('cuGraphLaunch', executable, this.stream);
  }

  /** The GPU's time for what `enqueue` launches. */
  timeUs(enqueue: () => void): number {
    const [start, end] = this.events;
    driver('cuEventRecord', start, this.stream);
    enqueue();
    driver('cuEventRecord', end, this.stream);
    this.synchronize();
    const elapsedMs = new Float32Array(1);
    driver('cuEventElapsedTime', elapsedMs, start, end);
    return 1000 * elapsedMs[0]!;
  }
}
