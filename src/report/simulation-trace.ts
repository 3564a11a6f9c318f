// A simulation's timeline in the Chrome trace format, which Perfetto opens: a process for each partition of the SM
// and a thread for each warp slot.
import { unique } from '../core/collections.ts';
import type { CompletedSimulation } from '../model/sm/simulate.ts';

export function simulationTrace({ kernel, gpu, clockMhz, timeline }: CompletedSimulation): string {
  // Viewers keep whole nanoseconds. Rounding both ends alike stops neighbours from overlapping.
  const ns = (cycle: number): number => Math.round((1000 * cycle) / clockMhz);
  const named = (what: string, pid: number, tid: number, name: string) => ({
    ph: 'M',
    name: what,
    pid,
    tid,
    args: { name },
  });
  const partitions = unique(timeline.warps.map(({ partition }) => partition));
  const traceEvents = [
    ...partitions.map((partition) => named('process_name', partition + 1, 0, `partition ${partition}`)),
    ...timeline.warps.flatMap(({ partition, spans }, slot) => {
      const [pid, tid] = [partition + 1, slot + 100];
      const slices = spans.map(({ state, startCycle, cycles }) => {
        const [ts, dur] = [ns(startCycle) / 1000, (ns(startCycle + cycles) - ns(startCycle)) / 1000];
        return { ph: 'X', name: state, pid, tid, ts, dur, args: { startCycle, cycles } };
      });
      return [named('thread_name', pid, tid, `warp ${slot}`), ...slices];
    }),
  ];
  return `${JSON.stringify({ displayTimeUnit: 'ns', otherData: { kernel, gpu, clockMhz }, traceEvents })}\n`;
}
