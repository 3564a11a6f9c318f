// Events of the PyTorch profiler (Kineto), from 1.8 on, for CUDA and ROCm. Reads kernels, copies, memsets, ops,
// annotations, API calls, Python frames, allocations and the loading of kernels.
// Ignores flows, GPU-side annotations and counter ranges.
import { getOrCreate } from '../../../core/collections.ts';
import type { ProfileBuilder } from '../../builder.ts';
import { CopyDirection, GpuEventKind, HostEventKind, HostMemory } from '../../profile.ts';
import { NONE } from '../../table.ts';
import { type EventFields, Field, PHASE_INSTANT, PHASE_SPAN } from './fields.ts';
import { GraphNodes } from './kineto-graph-nodes.ts';
import { parseInputs, parseLaunchSizes, parseWholeSizes } from './kineto-inputs.ts';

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

const COLLECTIVE_FIELDS = [
  Field.collective,
  Field.elementType,
  Field.groupSize,
  Field.groupName,
  Field.groupRanks,
  Field.inputElements,
  Field.outputElements,
  Field.inputSplits,
  Field.outputSplits,
  Field.groupDescription,
  Field.placeInGroup,
  Field.peer,
  Field.collectiveNumber,
];

const FALSE = 0x66; // f

const DIRECTIONS: Readonly<Record<string, number>> = {
  HtoD: CopyDirection.toDevice,
  DtoH: CopyDirection.toHost,
  DtoD: CopyDirection.onDevice,
  PtoP: CopyDirection.betweenDevices,
};

/** This format has a copy's facts only in its name: "Memcpy HtoD (Pageable -> Device)". */
function copyFacts(name: string): { direction: number; hostMemory: number } {
  const memory = /Pageable|Pinned/.exec(name)?.[0];
  return {
    direction: DIRECTIONS[/[HDP]to[HDP]/.exec(name)?.[0] ?? ''] ?? CopyDirection.unknown,
    hostMemory: !memory ? HostMemory.unknown : memory === 'Pinned' ? HostMemory.pinned : HostMemory.pageable,
  };
}

function firstNumberIn(list: string | null): number | null {
  const digits = /\d{1,9}/.exec(list ?? '');
  return digits && Number(digits[0]);
}

export class KinetoEvents {
  /** Whether any event had a category of this profiler's. */
  recognised = false;
  private originUs = Number.NaN;
  private withoutTimestamp = 0;
  private withoutDuration = 0;
  private readonly gpuKinds: Map<number, number>;
  private readonly hostKinds: Map<number, number>;
  private readonly copies = new Map<number, ReturnType<typeof copyFacts>>();
  private readonly framesByCallStack = new Map<number, number>();
  private readonly graphNodes: GraphNodes;
  private readonly overhead: number;
  private lastThread = { process: NONE, thread: NONE, index: NONE };

  constructor(private readonly builder: ProfileBuilder) {
    const byId = (kinds: Record<string, number>): Map<number, number> =>
      new Map(Object.entries(kinds).map(([category, kind]) => [builder.strings.intern(category), kind]));
    this.graphNodes = new GraphNodes(builder.nodeLabels);
    this.overhead = builder.strings.intern('overhead');
    this.gpuKinds = byId(GPU_CATEGORIES);
    this.hostKinds = byId(HOST_CATEGORIES);
  }

  add(fields: EventFields): void {
    const phase = fields.firstByte(Field.phase);
    // The exporter that is written in Python gives allocations as spans.
    if ((phase === PHASE_INSTANT || phase === PHASE_SPAN) && fields.has(Field.allocatedBytes)) this.addMemory(fields);
    if (phase !== PHASE_SPAN) return;
    const category = fields.intern(Field.category, this.builder.strings);
    const hostKind = this.hostKinds.get(category);
    const gpuKind = hostKind === undefined ? this.gpuKinds.get(category) : undefined;
    if (category === this.overhead) this.addOverhead(fields);
    if (hostKind === undefined && gpuKind === undefined) return;
    this.recognised = true;

    const startUs = this.startOf(fields);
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

  private startOf(fields: EventFields): number {
    if (Number.isNaN(this.originUs) && fields.number(Field.start) > 0)
      this.originUs = Math.floor(fields.number(Field.start));
    return fields.number(Field.start, this.originUs);
  }

  private nameOf(fields: EventFields): number {
    const { strings } = this.builder;
    return fields.has(Field.name) ? fields.intern(Field.name, strings) : strings.intern('(unnamed)');
  }

  private addOverhead(fields: EventFields): void {
    if (!fields.text(Field.name)?.endsWith('Loading')) return;
    const startUs = this.startOf(fields);
    const endUs = startUs + fields.number(Field.duration);
    if (endUs > startUs) this.builder.kernelLoads.push({ startUs, endUs });
  }

  private addGpuEvent(fields: EventFields, kind: number, startUs: number): void {
    const { gpuEvents, hostEvents, strings } = this.builder;
    const row = gpuEvents.addRow();
    const { columns } = gpuEvents;
    const durationUs = fields.number(Field.duration);
    if (!(durationUs >= 0)) this.withoutDuration++;
    columns.kind[row] = kind;
    columns.name[row] = this.nameOf(fields);
    columns.startUs[row] = startUs;
    columns.durationUs[row] = Math.max(0, durationUs || 0);
    columns.lane[row] = fields.intern(Field.process, strings);
    columns.hostRowsBefore[row] = hostEvents.count;
    columns.device[row] = fields.numberOrNull(Field.device) ?? fields.number(Field.process);
    columns.stream[row] = fields.numberOrNull(Field.stream) ?? Number(fields.text(Field.thread)?.replace(/\D/g, ''));
    // Some exporters draw all of a graph's branches on one lane.
    if (fields.number(Field.originalStream) >= 0) columns.stream[row] = fields.number(Field.originalStream);
    columns.correlation[row] = fields.number(Field.correlation);
    columns.opId[row] = fields.number(Field.opId);
    columns.bytes[row] = fields.number(Field.bytes);
    if (kind === GpuEventKind.kernel) columns.config[row] = this.launchConfigOf(fields);
    if (fields.number(Field.graphNode) > 0) columns.graphNode[row] = this.graphNodes.nodeOf(fields);
    if (fields.has(Field.collective)) columns.collective[row] = this.collectiveOf(fields);
    if (kind !== GpuEventKind.copy) return;
    const copy = getOrCreate(this.copies, columns.name[row]!, () => copyFacts(fields.text(Field.name) ?? ''));
    columns.direction[row] = copy.direction;
    columns.hostMemory[row] = copy.hostMemory;
  }

  private collectiveOf(fields: EventFields): number {
    const { collectives, strings } = this.builder;
    const key = COLLECTIVE_FIELDS.map((field) => fields.intern(field, strings));
    return collectives.indexOf(key, () => ({
      name: fields.text(Field.collective)!,
      inputElements: fields.numberOrNull(Field.inputElements),
      outputElements: fields.numberOrNull(Field.outputElements),
      typeName: fields.text(Field.elementType),
      groupSize: fields.numberOrNull(Field.groupSize),
      groupName: fields.text(Field.groupName),
      groupRanks: parseWholeSizes(fields.text(Field.groupRanks)),
      firstRank: firstNumberIn(fields.text(Field.groupRanks)),
      groupDescription: fields.text(Field.groupDescription),
      place: fields.numberOrNull(Field.placeInGroup),
      peer: fields.numberOrNull(Field.peer),
      sequence: fields.numberOrNull(Field.collectiveNumber),
      inputSplits: parseWholeSizes(fields.text(Field.inputSplits)),
      outputSplits: parseWholeSizes(fields.text(Field.outputSplits)),
    }));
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
    if (fields.firstByte(Field.finished) === FALSE) columns.unfinished[row] = 1;
    if (fields.has(Field.inputDims)) columns.inputs[row] = this.inputsOf(fields);
    if (fields.has(Field.collective)) columns.collective[row] = this.collectiveOf(fields);
    if (fields.has(Field.kernelName)) columns.kernelName[row] = fields.intern(Field.kernelName, this.builder.strings);
    if (fields.has(Field.estimatedGb) || fields.has(Field.estimatedFlops))
      columns.estimate[row] = this.estimateOf(fields);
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

  private estimateOf(fields: EventFields): number {
    const positive = (value: number): number | null => (value > 0 ? value : null);
    const bytes = positive(Math.round(1e9 * fields.number(Field.estimatedGb)));
    const flops = positive(fields.number(Field.estimatedFlops));
    return this.builder.opEstimates.indexOf([bytes, flops], () => ({ bytes, flops }));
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
      const index = this.builder.threadIndex(fields.text(Field.process) ?? '', fields.text(Field.thread) ?? '');
      this.lastThread = { process, thread, index };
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
    const [address, bytes] = [fields.number(Field.address), fields.number(Field.changedBytes)];
    const timeUs = this.startOf(fields);
    if (!bytes || Number.isNaN(address + timeUs)) return;
    const row = this.builder.allocations.addRow();
    const { columns } = this.builder.allocations;
    columns.timeUs[row] = timeUs;
    columns.thread[row] = this.threadOf(fields);
    columns.device[row] = device;
    columns.address[row] = address;
    columns.bytes[row] = bytes;
    columns.totalBytes[row] = allocatedBytes;
  }
}
