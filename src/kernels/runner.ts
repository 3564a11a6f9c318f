// Runs launch plans on one device. It keeps their kernels loaded, and the workspace that their copies need.
import { getOrCreate } from '../core/collections.ts';
import type { GemmAddresses } from '../cuda/cublas.ts';
import { Device } from '../cuda/device.ts';
import type { DeviceKernel, KernelArgument } from '../cuda/kernel.ts';
import { encodeTensorMap, MAP_BYTES } from '../cuda/tensor-map.ts';
import type { Gpu } from '../hardware/gpu.ts';
import type { KernelConfig } from '../model/gemm/own/configs.ts';
import type { FusedGemm } from '../model/gemm/own/matmul.ts';
import { cardOf } from './card.ts';
import { type Argument, launchPlanFor, type Pointer } from './launch-plan.ts';
import { compile, type KernelSource } from './sources.ts';

export interface MatmulAddresses extends GemmAddresses {
  readonly bias?: bigint;
  readonly groupEnds?: bigint;
  readonly scale?: number;
}

export type Multiply = (at: MatmulAddresses) => void;

const PRODUCT_BYTES = 80;

export class Runner {
  readonly device: Device;
  /** For choosing kernels. On a card outside the catalogue its peaks are estimates. */
  readonly gpu: Gpu;
  private readonly modules = new Map<string, (name: string) => DeviceKernel>();
  private readonly kernels = new Map<string, DeviceKernel>();
  private workspace = { address: 0n, bytes: 0 };

  constructor(deviceIndex = 0) {
    this.device = new Device(deviceIndex);
    try {
      this.gpu = cardOf(this.device);
    } catch (error) {
      this.device.close();
      throw error;
    }
  }

  close(): void {
    if (this.workspace.bytes > 0) this.device.free(this.workspace.address);
    this.device.close();
  }

  kernel(source: KernelSource, entry: string): DeviceKernel {
    const { device } = this;
    const key = JSON.stringify(source);
    const module = getOrCreate(this.modules, key, () => device.loadModule(compile(source, device.computeCapability)));
    return getOrCreate(this.kernels, entry + key, () => module(entry));
  }

  private reserve(bytes: number): void {
    if (bytes <= this.workspace.bytes) return;
    const address = this.device.allocateUnscoped(bytes);
    if (this.workspace.bytes > 0) this.device.free(this.workspace.address);
    this.workspace = { address, bytes };
  }

  private valueOf(argument: Argument, at: MatmulAddresses): KernelArgument {
    const addressOf = ({ buffer, offsetBytes }: Pointer): bigint =>
      (buffer === 'workspace' ? this.workspace.address : at[buffer === 'up' ? 'b' : buffer]) + BigInt(offsetBytes);
    switch (argument.kind) {
      case 'int64':
        return BigInt(argument.value);
      case 'pointer':
        return addressOf(argument.at);
      case 'noMap':
        return new Uint8Array(MAP_BYTES);
      case 'tensorMap':
        return encodeTensorMap(addressOf(argument.at), argument.tiling);
      case 'product': {
        const bytes = new ArrayBuffer(PRODUCT_BYTES);
        const wide = [
          ...argument.at.map(addressOf),
          at.c,
          at.bias ?? 0n,
          at.groupEnds ?? 0n,
          ...argument.pitches.map(BigInt),
        ];
        new BigUint64Array(bytes).set(wide);
        new Int32Array(bytes, 8 * wide.length).set(argument.sizes);
        new Float32Array(bytes, 8 * wide.length)[argument.sizes.length] = at.scale ?? 1;
        return new Uint8Array(bytes);
      }
    }
  }

  /** Preparing may move the workspace, so capture graphs only after the last of these. */
  prepare(matmul: FusedGemm, config: KernelConfig): Multiply & { readonly registers: number } {
    const { launches, workspaceBytes } = launchPlanFor(matmul, config);
    const kernels = launches.map(({ source, entry }) => this.kernel(source, entry));
    this.reserve(workspaceBytes);
    const multiply: Multiply = (at) => {
      for (const [index, launch] of launches.entries())
        kernels[index]!.launch(launch, ...launch.args.map((argument) => this.valueOf(argument, at)));
    };
    return Object.assign(multiply, { registers: kernels.at(-1)!.registers });
  }
}

export function withRunner<Result>(deviceIndex: number | undefined, work: (runner: Runner) => Result): Result {
  const runner = new Runner(deviceIndex);
  try {
    return work(runner);
  } finally {
    runner.close();
  }
}
