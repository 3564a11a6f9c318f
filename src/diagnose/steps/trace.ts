// A Profile with the look-ups that every part of the diagnosis needs, each worked out once.

import { getOrCreate } from '../../core/collections.ts';
import {
  CopyDirection,
  GpuEventKind,
  type GpuRow,
  HostEventKind,
  type HostRow,
  type Profile,
} from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { userLineOf } from '../../recognize/frames.ts';
import { type HostTag, hasHostTag, hostTagsOf } from '../../recognize/host.ts';
import { type KernelTraits, kernelTraits } from '../../recognize/kernel.ts';
import { recognizeSetup, type Setup } from '../../recognize/setup.ts';
import { Recomputation } from './recomputed.ts';

/** With no recorded launch to tell by, every thread counts. */
function threadsUsing({ gpuEvents, hostEvents, processOfThread }: Profile, device: number): Uint8Array {
  const isLaunching = new Uint8Array(processOfThread.length);
  for (let row = 0; row < gpuEvents.count; row++)
    if (gpuEvents.device[row] === device && gpuEvents.apiCall[row] !== NONE) {
      isLaunching[hostEvents.thread[gpuEvents.apiCall[row]!]!] = 1;
      // Some profilers write another process id on API calls than on ops.
      if (gpuEvents.op[row] !== NONE) isLaunching[hostEvents.thread[gpuEvents.op[row]!]!] = 1;
    }
  const processes = new Set(processOfThread.filter((_, thread) => isLaunching[thread]));
  return Uint8Array.from(processOfThread, (process) => Number(processes.size === 0 || processes.has(process)));
}

/** For each name its first host row, and for each row the next of its name, so that no search passes over all rows. */
function chainsByName({ strings, hostEvents }: Profile): { first: Int32Array; next: Int32Array } {
  const [first, next] = [new Int32Array(strings.length).fill(NONE), new Int32Array(hostEvents.count)];
  for (let row = hostEvents.count - 1; row >= 0; row--) {
    next[row] = first[hostEvents.name[row]!]!;
    first[hostEvents.name[row]!] = row;
  }
  return { first, next };
}

export class Trace {
  private rowsByName: ReturnType<typeof chainsByName> | undefined;
  /** By string; an array, since it is read several times for every event. */
  private readonly traits: (KernelTraits | undefined)[];
  private readonly userLines = new Map<number, string | null>();
  private readonly tags: (ReadonlySet<HostTag> | undefined)[];
  private readonly taggedRows = new Map<HostTag, readonly HostRow[]>();
  /** By thread: 1 where its process launches work on this device. */
  private readonly ownThreads: Uint8Array;
  /** By GPU row. Nearly every pass over the rows asks for these two. */
  private readonly codeRows: Uint8Array;
  private readonly communicationRows: Uint8Array;
  private forwardOps: Map<number, number> | undefined;
  private readonly recomputation = new Recomputation(this);
  readonly hasFrames: boolean;
  readonly setup: Setup;

  /** Where a file holds several processes, ranges and calls are looked for only in those that use `device`. */
  constructor(
    readonly profile: Profile,
    readonly device: number,
  ) {
    this.tags = profile.strings.map(() => undefined);
    this.ownThreads = threadsUsing(profile, device);
    this.traits = profile.strings.map(() => undefined);
    this.setup = recognizeSetup(profile);
    this.hasFrames = profile.hostEvents.kind.includes(HostEventKind.frame);
    this.codeRows = new Uint8Array(profile.gpuEvents.count);
    this.communicationRows = new Uint8Array(profile.gpuEvents.count);
    this.classifyRows();
  }

  gpuName(row: GpuRow): string {
    return this.profile.strings[this.profile.gpuEvents.name[row]!]!;
  }

  hostName(row: HostRow): string {
    return this.profile.strings[this.profile.hostEvents.name[row]!]!;
  }

  hostEndUs(row: HostRow): number {
    return this.profile.hostEvents.startUs[row]! + this.profile.hostEvents.durationUs[row]!;
  }

  isKernel(row: GpuRow): boolean {
    return this.profile.gpuEvents.kind[row] === GpuEventKind.kernel;
  }

  /** A kernel that is no copy in disguise, or a whole graph of kernels. */
  runsCode(row: GpuRow): boolean {
    return this.codeRows[row] === 1;
  }

  traitsOf(row: GpuRow): KernelTraits {
    const name = this.profile.gpuEvents.name[row]!;
    this.traits[name] ??= kernelTraits(this.gpuName(row));
    return this.traits[name];
  }

  tagsOf(row: HostRow): ReadonlySet<HostTag> {
    const name = this.profile.hostEvents.name[row]!;
    this.tags[name] ??= hostTagsOf(this.hostName(row));
    return this.tags[name];
  }

  hasTag(row: HostRow, tag: HostTag): boolean {
    return this.tagsOf(row).has(tag);
  }

  isOwn(row: HostRow): boolean {
    return this.ownThreads[this.profile.hostEvents.thread[row]!] === 1;
  }

  /** The outermost range of one collective around a GPU event, or NONE. */
  collectiveAround(row: GpuRow): HostRow {
    if (this.hostRowsTagged('runsCollective').length === 0) return NONE;
    return this.ancestry(this.profile.gpuEvents.op[row]!).findLast((op) => this.hasTag(op, 'runsCollective')) ?? NONE;
  }

  /** Whether it moves data between GPUs or waits for another, as a kernel or through the copy engines. */
  isCommunication(row: GpuRow): boolean {
    return this.communicationRows[row] === 1;
  }

  private classifyRows(): void {
    const { count, kind } = this.profile.gpuEvents;
    for (let row = 0; row < count; row++) {
      const runsCode = this.isKernel(row) ? !this.traitsOf(row).isTransfer : kind[row] === GpuEventKind.graph;
      this.codeRows[row] = runsCode ? 1 : 0;
      this.communicationRows[row] = this.communicates(row) ? 1 : 0;
    }
  }

  private communicates(row: GpuRow): boolean {
    const { gpuEvents, worldSize } = this.profile;
    const { kind, isSignal } = this.traitsOf(row);
    const isKernel = this.isKernel(row);
    if (isKernel && (gpuEvents.collective[row] !== NONE || kind === 'communication')) return true;
    if (isKernel ? isSignal : gpuEvents.direction[row] === CopyDirection.betweenDevices)
      return (
        (worldSize ?? 1) > 1 ||
        this.ancestry(gpuEvents.op[row]!).some(
          (op) => this.hasTag(op, 'reachesPeers') || this.hasTag(op, 'runsCollective'),
        )
      );
    // A peer's memory that is mapped into this process looks like this GPU's own.
    const mayBePart = isKernel ? kind === 'other' : gpuEvents.direction[row] === CopyDirection.onDevice;
    return mayBePart && this.collectiveAround(row) !== NONE;
  }

  /** The row itself, then each op and annotation around it. */
  ancestry(row: HostRow): HostRow[] {
    const rows: number[] = [];
    for (; row !== NONE; row = this.profile.hostEvents.parent[row]!) rows.push(row);
    return rows;
  }

  /** Host rows whose names match, in time order. */
  hostRowsNamed(pattern: Pick<RegExp, 'test'>): HostRow[] {
    const { strings, hostEvents } = this.profile;
    this.rowsByName ??= chainsByName(this.profile);
    const { first, next } = this.rowsByName;
    const rows: number[] = [];
    for (let name = 0; name < strings.length; name++) {
      if (first[name] === NONE || !pattern.test(strings[name]!)) continue;
      for (let row = first[name]!; row !== NONE; row = next[row]!) if (this.isOwn(row)) rows.push(row);
    }
    return rows.sort((a, b) => hostEvents.startUs[a]! - hostEvents.startUs[b]! || a - b);
  }

  hostRowsTagged(tag: HostTag): readonly HostRow[] {
    return getOrCreate(this.taggedRows, tag, () => this.hostRowsNamed({ test: (name) => hasHostTag(name, tag) }));
  }

  isRecomputed(op: HostRow): boolean {
    return this.recomputation.includes(op);
  }

  /** The outermost autograd node around an op, or NONE in the forward pass. */
  backwardNodeOf(op: HostRow): HostRow {
    const { parent } = this.profile.hostEvents;
    let node = NONE;
    for (let row = op; row !== NONE; row = parent[row]!) if (this.hasTag(row, 'backwardNode')) node = row;
    return node;
  }

  /** The forward op that an autograd node differentiates, or NONE. */
  forwardOpOf(node: HostRow): HostRow {
    return this.forwardOpNumbered(this.sequenceKeyOf(node));
  }

  /** Each process counts from its own start. */
  sequenceKeyOf(row: HostRow): number {
    const { sequence, thread } = this.profile.hostEvents;
    return (this.profile.processOfThread[thread[row]!] ?? 0) * 2 ** 32 + sequence[row]!;
  }

  forwardOpNumbered(sequenceKey: number): HostRow {
    const { sequence, count } = this.profile.hostEvents;
    if (!this.forwardOps) {
      // Ops that make no node carry the next node's number too, so the last to have it made the node.
      this.forwardOps = new Map();
      for (let row = 0; row < count; row++)
        if (sequence[row] !== NONE && this.backwardNodeOf(row) === NONE)
          this.forwardOps.set(this.sequenceKeyOf(row), row);
    }
    return this.forwardOps.get(sequenceKey) ?? NONE;
  }

  /** The innermost line outside PyTorch. For a backward op, that of its forward op. */
  sourceOf(op: HostRow): string | null {
    if (!this.hasFrames || op === NONE) return null;
    const node = this.backwardNodeOf(op);
    const forward = node === NONE ? NONE : this.forwardOpOf(node);
    const { frame, parent, name } = this.profile.hostEvents;
    for (let row = frame[forward === NONE ? op : forward]!; row !== NONE; row = parent[row]!) {
      const line = getOrCreate(this.userLines, name[row]!, () => userLineOf(this.hostName(row)));
      if (line) return line;
    }
    return null;
  }
}
