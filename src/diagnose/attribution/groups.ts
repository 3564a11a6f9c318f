// Gathers launches into the rows of the kernel table.
import { addTo, getOrCreate, groupBy } from '../../core/collections.ts';
import { IntegerKeys } from '../../core/integer-keys.ts';
import type { LaunchConfig } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import type { KernelTraits } from '../../recognize/kernel.ts';
import { isAutomaticMark } from '../../recognize/steps.ts';
import type { Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';
import type { OpClass } from './op-classes.ts';

export interface KernelGroup {
  /** Its row in the report, where the costliest come first. */
  rank: number;
  readonly name: string;
  readonly traits: KernelTraits;
  readonly isCommunication: boolean;
  readonly device: number;
  readonly config: LaunchConfig | null;
  readonly op: OpClass | null;
  /** The groups that the same op launches, itself among them. */
  opKernels: readonly KernelGroup[];
  launches: number;
  /** As recorded, and with impossible durations cut back. */
  totalUs: number;
  plausibleUs: number;
  /** The part that belongs to the timeline's steps. */
  launchesInSteps: number;
  usInSteps: number;
  /** The part of that in which checkpointing runs matrix work again. */
  recomputedUs: number;
  /** The op calls that these launches amount to: a call with several kernels is shared among them by time. */
  opCalls: number;
  readonly usBySource: Map<string, number>;
}

export interface KernelGroups {
  readonly all: readonly KernelGroup[];
  groupOf(row: number): KernelGroup | undefined;
}

export function groupKernels(
  trace: Trace,
  timeline: Timeline,
  classOf: (op: number) => OpClass | undefined,
): KernelGroups {
  const { gpuEvents, launchConfigs } = trace.profile;
  const all: KernelGroup[] = [];
  const keys = new IntegerKeys();
  const indexes = new Map<number, number>();
  const indexOfRow = new Int32Array(gpuEvents.count).fill(NONE);
  // Classes that differ only in a scalar, such as the learning rate, share a row.
  const opKeys = new Map<string, number>();
  const launchers = new Map<OpClass | undefined, { op: OpClass | null; key: number }>();
  const describe = (launcher: OpClass | undefined): { op: OpClass | null; key: number } => {
    // A step's mark encloses launches but is not their op.
    const op = launcher && !isAutomaticMark(launcher.name) ? launcher : null;
    const text = op && [op.name, op.shapes, op.cost?.flops, op.cost?.bytes, op.cost?.gemm?.layout].join(' ');
    return { op, key: getOrCreate(opKeys, text ?? '', () => opKeys.size) };
  };

  for (let row = 0; row < gpuEvents.count; row++) {
    if (!trace.isKernel(row)) continue;
    const opRow = gpuEvents.op[row]!;
    const launcher = classOf(opRow);
    if (!launchers.has(launcher)) launchers.set(launcher, describe(launcher));
    const { op, key: opKey } = launchers.get(launcher)!;
    const key = keys.of(gpuEvents.device[row]!, gpuEvents.name[row]!, gpuEvents.config[row]!, opKey);
    if (!indexes.has(key)) indexes.set(key, all.length);
    indexOfRow[row] = indexes.get(key)!;
    all[indexOfRow[row]!] ??= {
      rank: NONE,
      name: trace.gpuName(row),
      traits: trace.traitsOf(row),
      isCommunication: trace.isCommunication(row),
      device: gpuEvents.device[row]!,
      config: launchConfigs[gpuEvents.config[row]!] ?? null,
      op,
      opKernels: [],
      launches: 0,
      totalUs: 0,
      plausibleUs: 0,
      launchesInSteps: 0,
      usInSteps: 0,
      recomputedUs: 0,
      opCalls: 0,
      usBySource: new Map(),
    };
    const group = all[indexOfRow[row]!]!;
    const us = timeline.durationUs[row]!;
    group.launches++;
    group.totalUs += gpuEvents.durationUs[row]!;
    group.plausibleUs += us;
    if (op?.kernelUs) group.opCalls += (op.calls * us) / op.kernelUs;
    if (timeline.stepOfRow[row] !== NONE) {
      group.launchesInSteps++;
      group.usInSteps += us;
      if (op?.cost?.flops && trace.isRecomputed(opRow)) group.recomputedUs += us;
    }
    const source = trace.sourceOf(opRow);
    if (source) addTo(group.usBySource, source, us);
  }
  for (const together of groupBy(all, (group) => group.op ?? group).values())
    for (const group of together) group.opKernels = together;
  for (const [rank, group] of all
    .toSorted((a, b) => b.usInSteps - a.usInSteps || b.plausibleUs - a.plausibleUs)
    .entries())
    group.rank = rank;
  return { all, groupOf: (row) => all[indexOfRow[row]!] };
}
