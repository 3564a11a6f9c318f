// Launches one loaded kernel.
import { driver } from './driver.ts';
import { addressOf, outHandle, outInteger } from './library.ts';

const FUNCTION_ATTRIBUTE = { registers: 4, maxDynamicSharedBytes: 8 };
const DEPENDENT_LAUNCH = 6;

export interface LaunchShape {
  readonly blocks: number;
  readonly threads: number;
  readonly sharedBytes?: number;
  /** Lets it start before the kernel ahead of it ends. It must then wait for that one itself. */
  readonly dependent?: boolean;
}

/** A bigint is a pointer or a 64-bit integer, a number a 32-bit integer, and bytes a value as it lies in memory. */
export type KernelArgument = bigint | number | Uint8Array;

export const float32 = (value: number): Uint8Array => new Uint8Array(Float32Array.of(value).buffer);

export interface DeviceKernel {
  readonly registers: number;
  launch(shape: LaunchShape, ...args: KernelArgument[]): void;
}

function parameterBytes(argument: KernelArgument): Buffer {
  if (argument instanceof Uint8Array) return Buffer.from(argument);
  const bytes = Buffer.allocUnsafe(8);
  bytes.writeBigInt64LE(BigInt.asIntN(64, BigInt(argument)));
  return bytes;
}

// A CUlaunchAttribute.
const DEPENDENT_ATTRIBUTE = Buffer.alloc(72);
DEPENDENT_ATTRIBUTE.writeInt32LE(DEPENDENT_LAUNCH, 0);
DEPENDENT_ATTRIBUTE.writeInt32LE(1, 8);

/** A CUlaunchConfig. */
function launchConfig({ blocks, threads, sharedBytes = 0, dependent }: LaunchShape, stream: bigint): Uint32Array {
  const words = Uint32Array.of(blocks, 1, 1, threads, 1, 1, sharedBytes, 0, 0, 0, 0, 0, dependent ? 1 : 0, 0);
  new BigUint64Array(words.buffer).set([stream, addressOf(DEPENDENT_ATTRIBUTE)], 4);
  return words;
}

export function kernelOf(module: bigint, name: string, stream: bigint): DeviceKernel {
  const kernel = outHandle((out) => driver('cuModuleGetFunction', out, module, name));
  let allowedSharedBytes = 0;
  return {
    registers: outInteger((out) => driver('cuFuncGetAttribute', out, FUNCTION_ATTRIBUTE.registers, kernel)),
    launch(shape, ...args) {
      if ((shape.sharedBytes ?? 0) > allowedSharedBytes) {
        allowedSharedBytes = shape.sharedBytes!;
        driver('cuFuncSetAttribute', kernel, FUNCTION_ATTRIBUTE.maxDynamicSharedBytes, allowedSharedBytes);
      }
      const parameters = args.map(parameterBytes);
      driver('cuLaunchKernelEx', launchConfig(shape, stream), kernel, BigUint64Array.from(parameters, addressOf), null);
      // Only their addresses were passed, so this keeps the buffers alive until the call has returned.
      parameters.length = 0;
    },
  };
}
