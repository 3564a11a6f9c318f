import type { OpRun } from '../workload.ts';

/** A batch norm over NCHW images, by its strides or else by its kernels' names. */
export function isChannelsFirstNorm({ name, call, work }: OpRun): boolean {
  const input = call.inputs[0]?.tensor;
  if (!name.includes('batch_norm') || (input && input.dims.length < 4)) return false;
  return input?.strides
    ? input.strides.at(-1) === 1 && input.strides[1] !== 1
    : !work.some((item) => /nhwc|channels_last|semiPersist/i.test(item.name));
}
