// One GPU with one stream. What is made through it is released, newest first, when its scope or the device closes.
import { byteSize } from '../core/format.ts';
import { DriverError, driver, OUT_OF_MEMORY } from './driver.ts';
import { type DeviceKernel, kernelOf } from './kernel.ts';
import { cString, GpuError, outHandle, outInteger } from './library.ts';

// biome-ignore format: a table
const ATTRIBUTE = { clockKhz: 13, smCount: 16, memoryClockKhz: 36, memoryBusBits: 37, l2Bytes: 38, computeMajor: 75, computeMinor: 76 };
const NON_BLOCKING_STREAM = 1;
const RELAXED_CAPTURE = 2;
const OLDEST_DRIVER = 12_000;

type Release = () => void;

function releaseAll(releases: Release[]): void {
  for (const release of releases.reverse()) {
    try {
      release();
    } catch (error) {
      // After a kernel's fault every call fails alike, and the fault has been reported already.
      if (!(error instanceof GpuError)) throw error;
    }
  }
}

export class Device {
  readonly name: string;
  readonly computeCapability: string;
  readonly smCount: number;
  readonly l2Bytes: number;
  readonly memoryBytes: number;
  readonly boostMhz: number;
  readonly memoryGbPerSecond: number;
  readonly stream: bigint;
  private readonly context: bigint;
  /** The first lasts as long as the device. */
  private readonly scopes: Release[][] = [[]];
  private readonly events: readonly [bigint, bigint];

  constructor(index = 0) {
    const version = outInteger((out) => driver('cuDriverGetVersion', out));
    if (version < OLDEST_DRIVER)
      throw new GpuError(
        `the NVIDIA driver supports CUDA ${Math.floor(version / 1000)}.${(version % 1000) / 10}, and 12.0 or later is needed; update it`,
      );
    driver('cuInit', 0);
    const device = outInteger((out) => driver('cuDeviceGet', out, index));
    const attribute = (id: number): number => outInteger((out) => driver('cuDeviceGetAttribute', out, id, device));
    const name = Buffer.alloc(256);
    driver('cuDeviceGetName', name, name.length, device);
    this.name = cString(name);
    this.computeCapability = `${attribute(ATTRIBUTE.computeMajor)}.${attribute(ATTRIBUTE.computeMinor)}`;
    this.smCount = attribute(ATTRIBUTE.smCount);
    this.l2Bytes = attribute(ATTRIBUTE.l2Bytes);
    this.boostMhz = attribute(ATTRIBUTE.clockKhz) / 1e3;
    this.memoryGbPerSecond = (2 * attribute(ATTRIBUTE.memoryClockKhz) * attribute(ATTRIBUTE.memoryBusBits)) / 8e6;
    this.memoryBytes = Number(outHandle((out) => driver('cuDeviceTotalMem_v2', out, device)));

    this.context = outHandle((out) => driver('cuDevicePrimaryCtxRetain', out, device));
    this.onRelease(() => driver('cuDevicePrimaryCtxRelease_v2', device));
    this.activate();
    this.stream = this.owned((out) => driver('cuStreamCreate', out, NON_BLOCKING_STREAM), 'cuStreamDestroy_v2');
    const event = (): bigint => this.owned((out) => driver('cuEventCreate', out, 0), 'cuEventDestroy_v2');
    this.events = [event(), event()];
  }

  /** The driver's calls go to whichever device did this last. */
  activate(): void {
    driver('cuCtxSetCurrent', this.context);
  }

  onRelease(release: Release): void {
    this.scopes.at(-1)!.push(release);
  }

  private owned(create: (out: BigUint64Array) => void, destroy: Parameters<typeof driver>[0]): bigint {
    const handle = outHandle(create);
    this.onRelease(() => driver(destroy, handle));
    return handle;
  }

  scoped<Result>(work: () => Result): Result {
    this.scopes.push([]);
    try {
      return work();
    } finally {
      releaseAll(this.scopes.pop()!);
    }
  }

  close(): void {
    releaseAll(this.scopes.splice(0).flat());
  }

  /** Memory that only `free` releases. */
  allocateUnscoped(bytes: number): bigint {
    try {
      return outHandle((out) => driver('cuMemAlloc_v2', out, Math.max(1, Math.min(bytes, Number.MAX_SAFE_INTEGER))));
    } catch (error) {
      if (!(error instanceof DriverError && error.status === OUT_OF_MEMORY)) throw error;
      const freeBytes = Number(outHandle((out) => driver('cuMemGetInfo_v2', out, new BigUint64Array(1))));
      throw new GpuError(
        `the GPU is out of memory: ${byteSize(bytes)} more were needed, and ${byteSize(freeBytes)} of ${byteSize(this.memoryBytes)} are free`,
      );
    }
  }

  /** Waits for the work that may still use it. */
  free(address: bigint): void {
    releaseAll([() => driver('cuMemFree_v2', address), () => this.synchronize()]);
  }

  allocate(bytes: number): bigint {
    const address = this.allocateUnscoped(bytes);
    this.onRelease(() => this.free(address));
    return address;
  }

  fill(address: bigint, byte: number, bytes: number): void {
    driver('cuMemsetD8Async', address, byte, bytes, this.stream);
  }

  upload(address: bigint, from: ArrayBufferView): void {
    driver('cuMemcpyHtoDAsync_v2', address, from, from.byteLength, this.stream);
    this.synchronize();
  }

  download<View extends ArrayBufferView>(address: bigint, into: View): View {
    driver('cuMemcpyDtoHAsync_v2', into, address, into.byteLength, this.stream);
    this.synchronize();
    return into;
  }

  synchronize(): void {
    driver('cuStreamSynchronize', this.stream);
  }

  /** Returns a way to get its kernels, which stay loaded until the device closes. */
  loadModule(cubin: Uint8Array): (name: string) => DeviceKernel {
    const module = outHandle((out) => driver('cuModuleLoadData', out, cubin));
    this.scopes[0]!.push(() => driver('cuModuleUnload', module));
    return (name) => kernelOf(module, name, this.stream);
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
