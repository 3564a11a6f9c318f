// The critical path of a step: the chain of host code and GPU work in which each link waited for the one before it.
// It is found backwards from the step's end. GPU work waited either for earlier work or for its own launch, and the host
// runs on until a call that blocked on the GPU. Only what is on the chain can shorten the step.
import { groupBy, maxBy } from '../../core/collections.ts';
import type { GpuNode } from '../replay/dependencies.ts';
import type { GpuWork, Span, Workload } from '../replay/workload.ts';
import { lastIndexAtOrBefore } from '../steps/launch-time.ts';
import type { EventTimes } from './event-times.ts';

/** A gap is time between two pieces of queued work, or between a launch and its start. */
export type Link = Span & ({ readonly on: 'gpu'; readonly work: GpuWork } | { readonly on: 'host' | 'gap' });

const ROUNDING_US = 0.01;

interface Wait {
  readonly endUs: number;
  readonly awaited: GpuWork;
}

/** The calls that had to wait for the GPU, by their ends. */
function waitsIn({ nodes, endOf, hostAt }: EventTimes): Wait[] {
  const waits = nodes.flatMap(({ call, awaits }) => {
    const awaited = maxBy(awaits ?? [], endOf);
    return call && awaited && endOf(awaited) > hostAt(call.startUs) ? { endUs: hostAt(call.endUs), awaited } : [];
  });
  return waits.sort((a, b) => a.endUs - b.endUs);
}

/** For each step, links that follow each other from its start to its end. */
export function criticalLinks({ work }: Workload, times: EventTimes): Link[][] {
  const { endOf, hostAt } = times;
  const gpuNodes: GpuNode[] = [];
  for (const { launches } of times.nodes) for (const node of launches) gpuNodes[node.work.index] = node;
  const workOfStep = groupBy(work, ({ step }) => step);
  const waits = waitsIn(times);

  return times.steps.map((step, index) => {
    const links: Link[] = [];
    let nowUs = step.endUs;
    const goBackTo = (timeUs: number, on: 'host' | 'gap' | GpuWork): void => {
      const startUs = Math.max(step.startUs, timeUs);
      if (startUs >= nowUs) return;
      links.push({ startUs, endUs: nowUs, ...(typeof on === 'string' ? { on } : { on: 'gpu', work: on }) });
      nowUs = startUs;
    };
    // Each wait is followed at most once, so that contradictory timestamps cannot send the walk into a loop.
    let waitsLeft = waits.length;
    const backThroughHost = (): GpuWork | undefined => {
      waitsLeft = lastIndexAtOrBefore(waitsLeft, (at) => waits[at]!.endUs, nowUs + ROUNDING_US);
      const awaited = waits[waitsLeft]?.awaited;
      goBackTo(awaited ? endOf(awaited) : -Infinity, 'host');
      return awaited;
    };

    const last = maxBy(workOfStep.get(index) ?? [], endOf);
    let item = last && endOf(last) >= step.endUs - ROUNDING_US ? last : backThroughHost();
    while (item && nowUs > step.startUs) {
      const startUs = endOf(item) - item.durationUs;
      goBackTo(startUs, item);
      const { follows, gapUs } = gpuNodes[item.index]!;
      const [earlier, { call }] = [maxBy(follows, endOf), item];
      const queuedUs: number = earlier ? endOf(earlier) + gapUs : step.startUs;
      if (call && startUs > queuedUs + ROUNDING_US) {
        goBackTo(hostAt(call.endUs), 'gap');
        goBackTo(hostAt(call.startUs), 'host');
        item = backThroughHost();
      } else {
        goBackTo(earlier ? endOf(earlier) : -Infinity, 'gap');
        item = earlier;
      }
    }
    return links.reverse();
  });
}
