// The `warpsight/gpu` entry. Everything here keeps working in every later release, so it is kept small.
export { GpuError } from './cuda/library.ts';
export type { MatmulOptions } from './kernels/matmul-shapes.ts';
export { type GpuHandle, openGpu } from './kernels/open-gpu.ts';
export type { Tensor, TensorType } from './kernels/tensor.ts';
