// What every reader produces. Times are microseconds from an arbitrary origin near the profile's start.

import type { Warning } from '../core/warnings.ts';
import type { KernelRecord } from './kernel-record.ts';
import type { Table } from './table.ts';

/** Rows of `Profile.gpuEvents` and `Profile.hostEvents`. NONE stands for no row. */
export type GpuRow = number;
export type HostRow = number;

/** A graph is one run of a whole CUDA graph, where its kernels were not recorded. */
export const GpuEventKind = { kernel: 0, copy: 1, memset: 2, graph: 3 } as const;
export const HostEventKind = { op: 0, annotation: 1, apiCall: 2, frame: 3 } as const;

export const CopyDirection = { unknown: 0, toDevice: 1, toHost: 2, onDevice: 3, betweenDevices: 4 } as const;
/** The host's side of a copy. */
export const HostMemory = { unknown: 0, pageable: 1, pinned: 2 } as const;

export const GPU_EVENT_COLUMNS = {
  kind: Uint8Array,
  /** Into `strings`. */
  name: Int32Array,
  startUs: Float64Array,
  durationUs: Float64Array,
  device: Int32Array,
  stream: Int32Array,
  /** Into `launchConfigs`. */
  config: Int32Array,
  /** Into `collectives`. */
  collective: Int32Array,
  bytes: Float64Array,
  direction: Uint8Array,
  hostMemory: Uint8Array,
  /** 1 where it was launched before the recording began. */
  launchedEarlier: Uint8Array,
  /** The id of its node, where a graph ran it and the profiler says. */
  graphNode: Float64Array,
  /** Rows of `hostEvents`: the API call that launched it, and the innermost op or annotation around that. */
  apiCall: Int32Array,
  op: Int32Array,
} as const;

export const HOST_EVENT_COLUMNS = {
  kind: Uint8Array,
  name: Int32Array,
  startUs: Float64Array,
  durationUs: Float64Array,
  thread: Int32Array,
  /** The enclosing op or annotation; for a frame, the calling frame. */
  parent: Int32Array,
  /** The innermost Python frame around an op. */
  frame: Int32Array,
  /** Into `opInputs`. */
  inputs: Int32Array,
  /** Into `collectives`, for the op that records one. */
  collective: Int32Array,
  /** Into `opEstimates`. */
  estimate: Int32Array,
  /** Into `strings`: the kernel that a launch is for. Only ROCm records it. */
  kernelName: Int32Array,
  /** 1 for an op that a graph replayed. The diagnosis adds these: they have no thread, and took no host time. */
  inGraph: Uint8Array,
  /** Autograd's number, which a backward op shares with its forward op. */
  sequence: Int32Array,
  /** Where the profiler records a range as a step in a field of its own. */
  stepNumber: Int32Array,
  /** 1 for a range that was still open when the recording ended. */
  unfinished: Uint8Array,
} as const;

/** What PyTorch's allocator gave out and took back, on GPUs. */
export const ALLOCATION_COLUMNS = {
  timeUs: Float64Array,
  thread: Int32Array,
  device: Int32Array,
  address: Float64Array,
  /** Negative for a free. */
  bytes: Float64Array,
  /** All that is given out on the device after it. */
  totalBytes: Float64Array,
} as const;

export interface LaunchConfig {
  readonly grid: readonly number[] | null;
  readonly block: readonly number[] | null;
  readonly registersPerThread: number | null;
  readonly sharedBytes: number | null;
}

export interface Collective {
  readonly name: string;
  readonly inputElements: number | null;
  readonly outputElements: number | null;
  readonly typeName: string | null;
  readonly groupSize: number | null;
  /** The name of its process group, and the ranks in it where they are all listed. */
  readonly groupName: string | null;
  readonly groupRanks: readonly number[] | null;
  /** A long list of ranks is cut in the middle, so its first is still known. */
  readonly firstRank: number | null;
  /** What the program called the group, such as `mesh_tp`. */
  readonly groupDescription: string | null;
  /** The caller's place in the group; for a send or a receive, the other end's. */
  readonly place: number | null;
  /** The rank at the other end of a send or a receive. */
  readonly peer: number | null;
  readonly sequence: number | null;
  /** An all-to-all's part for each rank. Empty for equal parts, and null where the list was too long to record. */
  readonly inputSplits: readonly number[] | null;
  readonly outputSplits: readonly number[] | null;
}

/** What `warpsight record` timed without the profiler. */
export interface UnprofiledTimes {
  readonly stepUs: number;
  /** The host's own part of a step. */
  readonly hostUs: number | null;
}

/** One argument of an op, as the framework recorded it. */
export interface RecordedInput {
  readonly typeName: string;
  readonly dims: readonly number[];
  /** For a list of tensors. Empty where the list was too long to record. */
  readonly listDims: readonly (readonly number[])[];
  readonly strides: readonly number[] | null;
  /** A scalar's value, or a list of them; empty where not recorded. */
  readonly value: string;
}

/** A compiler's own count of what one call of its kernel does. */
export interface OpEstimate {
  readonly bytes: number | null;
  readonly flops: number | null;
}

/** What the program said of a graph's node while it was captured. */
export interface NodeLabel {
  readonly name: string;
  readonly inputs: readonly RecordedInput[] | null;
}

/** What the driver said of a card's speed. Nsight Systems and Nsight Compute record it; PyTorch does not. */
export interface DeviceFigures {
  readonly boostMhz: number | null;
  readonly memoryGbPerSecond: number | null;
  readonly l2Bytes: number | null;
}

export interface Device {
  readonly id: number;
  readonly name: string | null;
  readonly computeCapability: string | null;
  readonly smCount: number | null;
  readonly memoryBytes: number | null;
  readonly figures?: DeviceFigures;
}

export interface PeakMemory {
  readonly allocatedBytes: number;
  readonly reservedBytes: number | null;
}

export type { Warning };

export const PROFILE_FORMATS = [
  'pytorch',
  'pytorch-table',
  'xla',
  'nsight-systems',
  'nsight-systems-summary',
  'nsight-compute',
  'compiler-log',
] as const;

export interface Profile {
  readonly format: (typeof PROFILE_FORMATS)[number];
  readonly strings: readonly string[];
  readonly gpuEvents: Table<typeof GPU_EVENT_COLUMNS>;
  readonly hostEvents: Table<typeof HOST_EVENT_COLUMNS>;
  /** By the `thread` of a host event. Processes are numbered from 0. */
  readonly processOfThread: readonly number[];
  readonly allocations: Table<typeof ALLOCATION_COLUMNS>;
  /** When CUDA loaded a module or a kernel, where the profiler records that apart from the call that caused it. */
  readonly kernelLoads: readonly { readonly startUs: number; readonly endUs: number }[];
  readonly launchConfigs: readonly LaunchConfig[];
  readonly collectives: readonly Collective[];
  readonly opInputs: readonly (readonly RecordedInput[])[];
  readonly opEstimates: readonly OpEstimate[];
  /** By `graphNode`. Nodes with the same label share one object. */
  readonly nodeLabels: ReadonlyMap<number, NodeLabel>;
  /** For the formats that have no timeline, whose event tables are empty. */
  readonly records: readonly KernelRecord[];
  readonly vendor: 'nvidia' | 'amd' | null;
  readonly devices: readonly Device[];
  readonly peakMemoryByDevice: ReadonlyMap<number, PeakMemory>;
  readonly rank: number | null;
  readonly worldSize: number | null;
  readonly unprofiled: UnprofiledTimes | null;
  /** Whether the file ends before its events do. */
  readonly cutShort: boolean;
  readonly warnings: readonly Warning[];
}
