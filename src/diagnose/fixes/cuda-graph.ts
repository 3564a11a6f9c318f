// Where the GPU finishes kernels faster than the host can launch them, a graph launches them all with one call.
import { duration, whole } from '../../core/format.ts';
import { sumBy } from '../../core/numbers.ts';
import { Change } from '../replay/change.ts';
import { gpuUsOf, type HostCall } from '../workload.ts';
import type { Fix, FixContext } from './fix.ts';

const FEWEST_LAUNCHES = 8;
const NOTABLE_IDLE_SHARE = 0.025;
const QUEUED_GAP_US = 5;
/** A longer pause between launches is other host work, which a graph does not remove. */
const LONGEST_DISPATCH_US = 1500;
// A graph's launch under the profiler, on an H100's host.
const GRAPH_LAUNCH_US = { fixed: 30, perKernel: 0.5 };

/** Runs of launches with no wait or long pause among them. */
function capturableRuns({ replay }: FixContext): HostCall[][] {
  const runs: HostCall[][] = [[]];
  for (const { call, awaits } of replay.nodes) {
    if (!call) continue;
    const last = runs.at(-1)!.at(-1);
    const interrupts =
      call.launched.length === 0 || /Graph/.test(call.name) || (awaits && call.launched[0]!.kind === 'copy');
    if (
      last &&
      (interrupts ||
        call.startUs - last.endUs > LONGEST_DISPATCH_US ||
        call.launched[0]!.step !== last.launched[0]!.step)
    )
      runs.push([]);
    if (!interrupts) runs.at(-1)!.push(call);
  }
  return runs.filter((run) => run.length >= FEWEST_LAUNCHES);
}

/** The GPU's idle time between the first and the last launch of a run. */
function idleWithinUs(run: readonly HostCall[]): number {
  const work = run.flatMap(({ launched }) => launched).sort((a, b) => a.startUs - b.startUs);
  let [idleUs, busyUntilUs] = [0, work[0]!.startUs];
  for (const { startUs, endUs, call } of work) {
    // A launch that was queued long before did not keep the GPU waiting.
    if (startUs - call!.endUs < LONGEST_DISPATCH_US || startUs - busyUntilUs < QUEUED_GAP_US)
      idleUs += Math.max(0, startUs - busyUntilUs);
    busyUntilUs = Math.max(busyUntilUs, endUs);
  }
  return idleUs;
}

export const cudaGraph: Fix = {
  id: 'cuda-graph',
  propose(context) {
    const runs = capturableRuns(context);
    const { steps, stepUs } = context;
    const idleUs = sumBy(runs, idleWithinUs) / steps.length;
    if (idleUs < NOTABLE_IDLE_SHARE * stepUs) return null;
    const change = new Change();
    for (const run of runs) {
      const startUs = Math.min(run[0]!.startUs, run[0]!.launched[0]!.op?.hostSpan.startUs ?? Infinity);
      change.cutHost(
        { startUs, endUs: run.at(-1)!.endUs },
        GRAPH_LAUNCH_US.fixed + GRAPH_LAUNCH_US.perKernel * run.length,
      );
      for (const call of run) for (const item of call.launched) change.graphed.add(item);
    }
    const touched = [...change.graphed];

    const hostUs = sumBy(change.hostCuts, ({ startUs, endUs }) => endUs - startUs) / touched.length;

    const breaks = Math.round(runs.length / steps.length) - 1;
    return {
      title: 'Replay the step as a CUDA graph',
      evidence:
        `The GPU waits ${duration(idleUs)} a step between ${whole(touched.length / steps.length)} launches. ` +
        `The host takes ${duration(hostUs)} a launch, and the GPU ${duration(gpuUsOf(touched) / touched.length)}.`,
      code: [
        'graph = torch.cuda.CUDAGraph()  # after a few warm-up steps',
        'with torch.cuda.graph(graph): out = step(static_input)',
        'static_input.copy_(batch); graph.replay()  # each step',
      ],
      catch:
        'Shapes and addresses must not change, and nothing inside may wait for the GPU' +
        `${breaks > 0 ? `: waits or other host work split this step into ${breaks + 1} parts, each a graph of its own` : ''}. ` +
        'torch.compile(mode="reduce-overhead") captures for you.',
      touched,
      change,
      newTimeSpread: 0,
      savingSpread: 0.1,
    };
  },
};
