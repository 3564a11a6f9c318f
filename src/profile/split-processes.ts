// Cuts a profile that holds several processes into one profile for each, as if each had written its own file.
import { getOrCreate, groupBy } from '../core/collections.ts';
import type { Profile } from './profile.ts';
import { NONE, type Table, type TableSchema } from './table.ts';

function tableOfRows<Schema extends TableSchema>(table: Table<Schema>, rows: readonly number[]): Table<Schema> {
  const { count: _, ...columns } = table;
  const taken = Object.entries(columns as Record<string, Uint8Array | Int32Array | Float64Array>).map(
    ([name, column]) => {
      const own = column.slice(0, rows.length);
      for (const [at, row] of rows.entries()) own[at] = column[row]!;
      return [name, own];
    },
  );
  return { ...Object.fromEntries(taken), count: rows.length };
}

/** The process that launched each device's work. Null where a device has none, or more than one. */
export function processOfDevice({ gpuEvents, hostEvents, processOfThread }: Profile): Map<number, number> | null {
  const processes = new Map<number, number>();
  for (let row = 0; row < gpuEvents.count; row++) {
    const [call, op] = [gpuEvents.apiCall[row]!, gpuEvents.op[row]!];
    const process = processOfThread[hostEvents.thread[call]!];
    if (process === undefined) continue;
    // Some profilers write another process id on API calls than on ops, which would be torn apart.
    if (op !== NONE && processOfThread[hostEvents.thread[op]!] !== process) return null;
    if (getOrCreate(processes, gpuEvents.device[row]!, () => process) !== process) return null;
  }
  return gpuEvents.device.every((device) => processes.has(device)) ? processes : null;
}

/** In the order of their devices. Each is made when it is asked for, so that only one is in memory. */
export function splitByProcess(profile: Profile, processes: ReadonlyMap<number, number>): (() => Profile)[] {
  const { gpuEvents, hostEvents, allocations, processOfThread } = profile;
  const rowsBy = (
    column: Int32Array,
    processOf: (value: number) => number | undefined,
  ): Map<number | undefined, number[]> => groupBy(column.keys(), (row) => processOf(column[row]!));
  const gpuRows = rowsBy(gpuEvents.device, (device) => processes.get(device));
  const hostRows = rowsBy(hostEvents.thread, (thread) => processOfThread[thread]);
  const allocationRows = rowsBy(allocations.thread, (thread) => processOfThread[thread]);
  const ordered = new Set([...processes].sort(([a], [b]) => a - b).map(([, process]) => process));
  return [...ordered].map((process) => () => {
    // Frames of a stack that was written as text belong to no thread.
    const rows = [...(hostRows.get(process) ?? []), ...(hostRows.get(undefined) ?? [])];
    const places = new Map(rows.map((row, place) => [row, place]));
    const [host, gpu] = [tableOfRows(hostEvents, rows), tableOfRows(gpuEvents, gpuRows.get(process)!)];
    for (const column of [host.parent, host.frame, gpu.apiCall, gpu.op])
      for (const [at, row] of column.entries()) column[at] = places.get(row) ?? NONE;
    const own = tableOfRows(allocations, allocationRows.get(process) ?? []);
    const ownDevices = new Set([...gpu.device, ...own.device]);
    const peakMemoryByDevice = new Map([...profile.peakMemoryByDevice].filter(([device]) => ownDevices.has(device)));
    return { ...profile, gpuEvents: gpu, hostEvents: host, allocations: own, peakMemoryByDevice };
  });
}
