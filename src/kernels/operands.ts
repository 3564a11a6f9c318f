// Random operands on the device, and the check of a product against an fp64 reference.
import { randomBytes } from 'node:crypto';
import type { GemmAddresses } from '../cuda/cublas.ts';
import type { Device, DeviceKernel } from '../cuda/device.ts';
import type { GemmShape } from './hopper-gemm.ts';
import { compile, type KernelSource } from './sources.ts';

export const CHECK_SOURCE: KernelSource = { fileName: 'check.cu', defines: {} };
const NAN_BYTE = 0xff;

export interface Accuracy {
  /** ‖output − reference‖ / ‖reference‖; null where an output is NaN. */
  readonly relativeError: number | null;
  readonly wrongOutputs: number;
}

export class Operands {
  private readonly fillRandom: DeviceKernel;
  private readonly compare: DeviceKernel;
  private readonly totals: bigint;

  constructor(private readonly device: Device) {
    const cubin = compile(CHECK_SOURCE, device.computeCapability);
    this.fillRandom = device.loadKernel(cubin, 'fill_random');
    this.compare = device.loadKernel(cubin, 'compare_with_reference');
    this.totals = device.allocate(24);
  }

  random({ m, n, k }: GemmShape): GemmAddresses {
    const matrix = (elements: number): bigint => {
      const address = this.device.allocate(2 * elements);
      this.fillRandom.launch(
        { grid: [1024], threads: 256 },
        address,
        BigInt(elements),
        randomBytes(8).readBigUInt64LE(),
      );
      return address;
    };
    return { a: matrix(m * k), b: matrix(n * k), c: this.device.allocate(2 * m * n) };
  }

  /** The output is poisoned first, so that an element that is never written is wrong. */
  check({ m, n, k }: GemmShape, at: GemmAddresses, multiply: (at: GemmAddresses) => void): Accuracy {
    const { device, totals } = this;
    device.fill(at.c, NAN_BYTE, 2 * m * n);
    device.fill(totals, 0, 24);
    multiply(at);
    this.compare.launch(
      { grid: [Math.ceil(m / 16) * Math.ceil(n / 16)], threads: 256 },
      at.a,
      at.b,
      at.c,
      m,
      n,
      k,
      totals,
    );
    const [squaredError, squaredReference, wrongOutputs] = device.download(totals, new Float64Array(3));
    const relativeError = Math.sqrt(squaredError! / squaredReference!);
    return { relativeError: Number.isFinite(relativeError) ? relativeError : null, wrongOutputs: wrongOutputs! };
  }
}
