// Collects a reader's events in file order, then links them into a Profile.

import { getOrCreate } from '../core/collections.ts';
import { counted } from '../core/format.ts';
import { InputError } from '../core/input-error.ts';
import type { WarningCode } from '../core/warnings.ts';
import { linkEvents, nestHostEvents } from './link.ts';
import { processesOfGpuEvents, separateDevices } from './processes.ts';
import {
  ALLOCATION_COLUMNS,
  type Collective,
  GPU_EVENT_COLUMNS,
  HOST_EVENT_COLUMNS,
  type LaunchConfig,
  type NodeLabel,
  type OpEstimate,
  type PeakMemory,
  type Profile,
  type RecordedInput,
  type Warning,
} from './profile.ts';
import { StringTable } from './string-table.ts';
import { NONE, TableBuilder } from './table.ts';

/** A trie: one node for each prefix of a key. */
type Trie = Map<number | string | null, Trie | number>;

const newTrie = (): Trie => new Map();

const MOST_POOLED = 1_000_000;

/** Values that many events share, stored once. A key is looked up part by part, which is faster than joining it. */
class Pool<Value> {
  readonly values: Value[] = [];
  private readonly root: Trie = new Map();

  /** All keys of one pool have as many parts. */
  indexOf(key: readonly (number | string | null)[], create: () => Value): number {
    let node = this.root;
    for (let part = 0; part < key.length - 1; part++) node = getOrCreate(node, key[part]!, newTrie) as Trie;
    let index = node.get(key[key.length - 1]!) as number | undefined;
    if (index === undefined) {
      if (this.values.length === MOST_POOLED)
        throw new InputError(`it has over ${MOST_POOLED / 1e6} million different shapes or launches`);
      index = this.values.push(create()) - 1;
      node.set(key[key.length - 1]!, index);
    }
    return index;
  }
}

export type ProfileHeader = Pick<Profile, 'format'> &
  Partial<Pick<Profile, 'vendor' | 'devices' | 'rank' | 'worldSize' | 'records' | 'unprofiled' | 'cutShort'>>;

export class ProfileBuilder {
  readonly strings = new StringTable();
  // The ids that join events are needed only until `finish`.
  readonly gpuEvents = new TableBuilder({
    ...GPU_EVENT_COLUMNS,
    correlation: Float64Array,
    opId: Float64Array,
    /** Where the format names it. If not, `lane` (into `strings`) and `hostRowsBefore` help to find it. */
    process: Int32Array,
    lane: Int32Array,
    hostRowsBefore: Int32Array,
  });
  /** `linkId` is an API call's correlation id, or the id by which kernels name an op. */
  readonly hostEvents = new TableBuilder({ ...HOST_EVENT_COLUMNS, linkId: Float64Array });
  readonly allocations = new TableBuilder(ALLOCATION_COLUMNS);
  readonly kernelLoads: Profile['kernelLoads'][number][] = [];
  readonly launchConfigs = new Pool<LaunchConfig>();
  readonly collectives = new Pool<Collective>();
  readonly opInputs = new Pool<readonly RecordedInput[]>();
  readonly opEstimates = new Pool<OpEstimate>();
  readonly nodeLabels = new Map<number, NodeLabel>();
  readonly peakMemoryByDevice = new Map<number, PeakMemory>();
  private readonly warnings: Warning[] = [];
  private readonly processes = new Map<string, number>();
  private readonly threads = new Map<string, number>();
  private readonly processOfThread: number[] = [];

  processIndex(label: string): number {
    return getOrCreate(this.processes, label, () => this.processes.size);
  }

  threadIndex(processLabel: string, threadLabel: string): number {
    const process = this.processIndex(processLabel);
    return getOrCreate(this.threads, `${process} ${threadLabel}`, () => this.processOfThread.push(process) - 1);
  }

  warn(code: WarningCode, message: string): void {
    this.warnings.push({ code, message });
  }

  /** Warns "3 things …" unless there are none. */
  warnOf(count: number, thing: string, code: WarningCode, predicate: string): void {
    if (count > 0) this.warn(code, `${counted(count, thing)} ${predicate}`);
  }

  finish(header: ProfileHeader): Profile {
    const { correlation, opId, process, lane, hostRowsBefore, ...gpuEvents } = this.gpuEvents.finish();
    const { linkId, ...hostEvents } = this.hostEvents.finish();
    nestHostEvents(hostEvents);
    const { processOfThread } = this;
    const events = { gpuEvents, hostEvents, processOfThread, correlation, opId, linkId };
    let devices = header.devices ?? [];
    if (this.processes.size > 1 && lane.some((label) => label !== NONE)) {
      const processes = processesOfGpuEvents({
        ...events,
        laneOf: Array.from(lane, (label) => this.strings.strings[label] ?? ''),
        hostRowsBefore: [...hostRowsBefore],
        processLabels: [...this.processes.keys()],
      });
      process.set(processes);
      devices = separateDevices(gpuEvents, processes, devices);
    }
    linkEvents({ ...events, process });
    return {
      vendor: null,
      unprofiled: null,
      cutShort: false,
      records: [],
      rank: null,
      worldSize: null,
      ...header,
      devices,
      processOfThread,
      strings: this.strings.strings,
      gpuEvents,
      hostEvents,
      allocations: this.allocations.finish(),
      kernelLoads: this.kernelLoads,
      launchConfigs: this.launchConfigs.values,
      collectives: this.collectives.values,
      opInputs: this.opInputs.values,
      opEstimates: this.opEstimates.values,
      nodeLabels: this.nodeLabels,
      peakMemoryByDevice: this.peakMemoryByDevice,
      warnings: this.warnings,
    };
  }
}
