// The CUDA driver's functions, with every result checked.
import { GpuError, type NativeArgument, NativeLibrary, NoGpuError } from './library.ts';

const SIGNATURES = {
  cuInit: 'u',
  cuDriverGetVersion: 'p',
  cuDeviceGet: 'pi',
  cuDeviceGetName: 'pii',
  cuDeviceGetAttribute: 'pii',
  cuDeviceTotalMem_v2: 'pi',
  cuDevicePrimaryCtxRetain: 'pi',
  cuDevicePrimaryCtxRelease_v2: 'i',
  cuCtxSetCurrent: 'h',
  cuMemAlloc_v2: 'ph',
  cuMemFree_v2: 'h',
  cuMemGetInfo_v2: 'pp',
  cuMemsetD8Async: 'huhh',
  cuMemcpyDtoHAsync_v2: 'phhh',
  cuMemcpyHtoDAsync_v2: 'hphh',
  cuModuleLoadData: 'pp',
  cuModuleUnload: 'h',
  cuModuleGetFunction: 'phs',
  cuFuncSetAttribute: 'hii',
  cuFuncGetAttribute: 'pih',
  cuLaunchKernelEx: 'phpp',
  cuTensorMapEncodeTiled: 'piuhppppiiii',
  cuStreamCreate: 'pu',
  cuStreamDestroy_v2: 'h',
  cuStreamSynchronize: 'h',
  cuStreamBeginCapture_v2: 'hi',
  cuStreamEndCapture: 'hp',
  cuGraphInstantiateWithFlags: 'phh',
  cuGraphLaunch: 'hh',
  cuGraphDestroy: 'h',
  cuGraphExecDestroy: 'h',
  cuEventCreate: 'pu',
  cuEventDestroy_v2: 'h',
  cuEventRecord: 'hh',
  cuEventElapsedTime: 'phh',
};

const NO_GPU = 'no NVIDIA GPU was found; this command needs one, though analysis and planning do not';

const CAUSES: Readonly<Record<number, string>> = {
  1: 'an argument was refused',
  2: 'the GPU is out of memory',
  34: NO_GPU,
  35: 'the NVIDIA driver is too old for this CUDA library',
  46: 'the GPU is in use by another process',
  100: NO_GPU,
  101: 'there is no GPU with that index',
  200: 'the driver is older than the NVRTC that compiled the kernel; update it, or point CUDA_HOME at an older CUDA',
  209: 'the kernel was not compiled for this GPU',
  700: 'a kernel accessed memory that is not its own',
  701: 'the launch needs more registers or shared memory than the GPU has',
  715: 'a kernel ran an illegal instruction',
  803: "the NVIDIA driver's library and kernel module do not match",
};

export const OUT_OF_MEMORY = 2;

export class DriverError extends GpuError {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

let library: NativeLibrary<keyof typeof SIGNATURES> | undefined;

export function driver(name: keyof typeof SIGNATURES, ...args: NativeArgument[]): void {
  library ??= new NativeLibrary(['libcuda.so.1', 'nvcuda.dll'], SIGNATURES, new NoGpuError(NO_GPU));
  const status = Number(library.call(name, ...args));
  if (status === 0) return;
  const cause = CAUSES[status] ?? 'the driver reported an error';
  throw cause === NO_GPU ? new NoGpuError(cause) : new DriverError(`${cause} (${name} returned ${status})`, status);
}
