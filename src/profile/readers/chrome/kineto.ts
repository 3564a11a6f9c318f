// Events of the PyTorch profiler (Kineto), from 1.8 on, for CUDA and ROCm. Reads kernels, copies, memsets, ops,
// annotations, API calls, Python frames and memory totals. Ignores flows, GPU-side annotations and counter ranges.
import type { ProfileBuilder } from '../../builder.ts';
import { GpuEventKind, HostEventKind } from '../../profile.ts';
import { NONE } from '../../table.ts';
import { type EventFields, Field, PHASE_INSTANT, PHASE_SPAN } from './fields.ts';
import { parseInputs, parseLaunchSizes } from './kineto-inputs.ts';

const GPU_CATEGORIES = {
  kernel: GpuEventKind.kernel,
  Kernel: GpuEventKind.kernel,
  gpu_memcpy: GpuEventKind.copy,
  Memcpy: GpuEventKind.copy,
  gpu_memset: GpuEventKind.memset,
  Memset: GpuEventKind.memset,
};

const HOST_CATEGORIES = {
  cpu_op: HostEventKind.op,
  Operator: HostEventKind.op,
  user_annotation: HostEventKind.annotation,
  cuda_runtime: HostEventKind.apiCall,
  cuda_driver: HostEventKind.apiCall,
  Runtime: HostEventKind.apiCall,
  python_function: HostEventKind.frame,
};

const BUILT_IN_FRAME = 0x3c; // "<built-in method ...>" names no source line

export class KinetoEvents {
  /** Whether any event had a category of this profiler's. */
  recognised = false;
  private originUs = Number.NaN;
  private withoutTimestamp = 0;
  private withoutDuration = 0;
  private readonly gpuKinds: Map<number, number>;
  private readonly hostKinds: Map<number, number>;
  private readonly threads = new Map<string, number>();
  private readonly framesByCallStack = new Map<number, number>();
  private lastThread = { process: NONE, thread: NONE, index: NONE };

  constructor(private readonly builder: ProfileBuilder) {
    const byId = (kinds: Record<string, number>): Map<number, number> =>
      new Map(Object.entries(kinds).map(([category, kind]) => [builder.strings.intern(category), kind]));
    this.gpuKinds = byId(GPU_CATEGORIES);
    this.hostKinds = byId(HOST_CATEGORIES);
  }

  add(fields: EventFields): void {
    const phase = fields.firstByte(Field.phase);
    if (phase === PHASE_INSTANT && fields.has(Field.allocatedBytes)) this.addMemory(fields);
    if (phase !== PHASE_SPAN) return;
    const category = fields.intern(Field.category, this.builder.strings);
    const hostKind = this.hostKinds.get(category);
    const gpuKind = hostKind === undefined ? this.gpuKinds.get(category) : undefined;
    if (hostKind === undefined && gpuKind === undefined) return;
    this.recognised = true;

    if (Number.isNaN(this.originUs) && fields.number(Field.start) > 0)
      this.originUs = Math.floor(fields.number(Field.start));
    const startUs = fields.number(Field.start, this.originUs);
    if (!(startUs > -this.originUs)) this.withoutTimestamp += Number(gpuKind !== undefined);
    else if (gpuKind !== undefined) this.addGpuEvent(fields, gpuKind, startUs);
    else this.addHostEvent(fields, hostKind!, startUs);
  }

  finish(): void {
    this.builder.warnOf(this.withoutTimestamp, 'GPU event', 'no-timestamp', 'with no timestamp left out.');
    this.builder.warnOf(
      this.withoutDuration,
      'GPU event',
      'no-duration',
      'with no usable duration counted as taking no time.',
    );
  }

  private nameOf(fields: EventFields): number {
    const { strings } = this.builder;
    return fields.has(Field.name) ? fields.intern(Field.name, strings) : strings.intern('(unnamed)');
  }

  private addGpuEvent(fields: EventFields, kind: number, startUs: number): void {
    const { gpuEvents, collectives } = this.builder;
    const row = gpuEvents.addRow();
    const { columns } = gpuEvents;
    const durationUs = fields.number(Field.duration);
    if (!(durationUs >= 0)) this.withoutDuration++;
    columns.kind[row] = kind;
    columns.name[row] = this.nameOf(fields);
    columns.startUs[row] = startUs;
    columns.durationUs[row] = Math.max(0, durationUs || 0);
    columns.device[row] = fields.numberOrNull(Field.device) ?? fields.number(Field.process);
    columns.stream[row] = fields.numberOrNull(Field.stream) ?? Number(fields.text(Field.thread)?.replace(/\D/g, ''));
    columns.correlation[row] = fields.number(Field.correlation);
    columns.opId[row] = fields.number(Field.opId);
    columns.bytes[row] = fields.number(Field.bytes);
    if (kind === GpuEventKind.kernel) columns.config[row] = this.launchConfigOf(fields);
    if (!fields.has(Field.collective)) return;
    const collective = {
      name: fields.text(Field.collective)!,
      inputElements: fields.numberOrNull(Field.inputElements),
      outputElements: fields.numberOrNull(Field.outputElements),
      typeName: fields.text(Field.elementType),
      groupSize: fields.numberOrNull(Field.groupSize),
    };
    columns.collective[row] = collectives.indexOf(Object.values(collective), () => collective);
  }

  private launchConfigOf(fields: EventFields): number {
    const { strings, launchConfigs } = this.builder;
    const count = (field: number, most: number): number | null => {
      const value = fields.number(field);
      return Number.isInteger(value) && value >= 0 && value <= most ? value : null;
    };
    const [registersPerThread, sharedBytes] = [count(Field.registers, 2 ** 16), count(Field.sharedBytes, 2 ** 30)];
    const key = [
      registersPerThread,
      sharedBytes,
      fields.intern(Field.block, strings),
      fields.intern(Field.grid, strings),
    ];
    return launchConfigs.indexOf(key, () => ({
      grid: parseLaunchSizes(fields.text(Field.grid)),
      block: parseLaunchSizes(fields.text(Field.block)),
      registersPerThread,
      sharedBytes,
    }));
  }

  private addHostEvent(fields: EventFields, kind: number, startUs: number): void {
    if (kind === HostEventKind.frame && fields.firstByte(Field.name) === BUILT_IN_FRAME) return;
    const { hostEvents } = this.builder;
    const frame = fields.has(Field.callStack) ? this.framesOfCallStack(fields) : NONE;
    const row = hostEvents.addRow();
    const { columns } = hostEvents;
    columns.kind[row] = kind;
    columns.name[row] = this.nameOf(fields);
    columns.startUs[row] = startUs;
    columns.durationUs[row] = Math.max(0, fields.number(Field.duration) || 0);
    columns.thread[row] = this.threadOf(fields);
    columns.frame[row] = frame;
    columns.linkId[row] = fields.number(kind === HostEventKind.apiCall ? Field.correlation : Field.opId);
    columns.sequence[row] = fields.numberOrNull(Field.sequence) ?? NONE;
    if (fields.has(Field.inputDims)) columns.inputs[row] = this.inputsOf(fields);
  }

  /** PyTorch 1.9 wrote each op's stack as text, innermost first. Its frames belong to no thread or time. */
  private framesOfCallStack(fields: EventFields): number {
    const { hostEvents, strings } = this.builder;
    const stack = fields.intern(Field.callStack, strings);
    let caller = this.framesByCallStack.get(stack);
    if (caller !== undefined) return caller;
    caller = NONE;
    for (const name of strings.strings[stack]!.split(';').filter(Boolean).reverse()) {
      const row = hostEvents.addRow();
      hostEvents.columns.kind[row] = HostEventKind.frame;
      hostEvents.columns.name[row] = strings.intern(name);
      hostEvents.columns.parent[row] = caller;
      caller = row;
    }
    this.framesByCallStack.set(stack, caller);
    return caller;
  }

  private inputsOf(fields: EventFields): number {
    const { strings, opInputs } = this.builder;
    const dims = fields.intern(Field.inputDims, strings);
    const types = fields.intern(Field.inputTypes, strings);
    const strides = fields.intern(Field.inputStrides, strings);
    const values = fields.intern(Field.inputValues, strings);
    const text = (id: number): string | null => strings.strings[id] ?? null;
    return opInputs.indexOf([types, values, strides, dims], () =>
      parseInputs(text(dims), text(types), text(strides), text(values)),
    );
  }

  private threadOf(fields: EventFields): number {
    const process = fields.intern(Field.process, this.builder.strings);
    const thread = fields.intern(Field.thread, this.builder.strings);
    if (process !== this.lastThread.process || thread !== this.lastThread.thread || this.lastThread.index === NONE) {
      const key = `${process} ${thread}`;
      if (!this.threads.has(key)) this.threads.set(key, this.threads.size);
      this.lastThread = { process, thread, index: this.threads.get(key)! };
    }
    return this.lastThread.index;
  }

  private addMemory(fields: EventFields): void {
    const device = fields.number(Field.device);
    const allocatedBytes = fields.number(Field.allocatedBytes);
    if (!(device >= 0 && allocatedBytes >= 0)) return;
    const peak = this.builder.peakMemoryByDevice.get(device);
    this.builder.peakMemoryByDevice.set(device, {
      allocatedBytes: Math.max(allocatedBytes, peak?.allocatedBytes ?? 0),
      reservedBytes: Math.max(fields.number(Field.reservedBytes) || 0, peak?.reservedBytes ?? 0) || null,
    });
  }
}
