// What lies on the critical path of the average step, and what runs beside it.
import { addTo, getOrCreate } from '../../core/collections.ts';
import { sum } from '../../core/numbers.ts';
import { NONE } from '../../profile/table.ts';
import type { CriticalPath, PathPart } from '../../result/report.ts';
import type { GpuWork, Span, Workload } from '../replay/workload.ts';
import type { EventTimes } from './event-times.ts';
import { hostActivities } from './host-activity.ts';
import { criticalLinks } from './walk.ts';

export interface PathPiece extends Span {
  readonly part: PathPart;
  readonly name: string;
  /** Into the report's kernels, or NONE. */
  readonly kernel: number;
}

const ITEMS_LISTED = 20;

const partOf = ({ kind, row }: GpuWork, { trace }: Workload): PathPart =>
  trace.isCommunication(row) ? 'communication' : kind === 'kernel' ? 'compute' : 'copies';

/** The path of each step, in time order. */
export function pathPieces(workload: Workload, times: EventTimes): PathPiece[][] {
  const activitiesIn = hostActivities(workload, times);
  return criticalLinks(workload, times).map((links) =>
    links.flatMap((link): PathPiece | PathPiece[] => {
      const { startUs, endUs } = link;
      if (link.on !== 'gpu')
        return link.on === 'gap'
          ? { startUs, endUs, part: 'gaps', name: 'gaps', kernel: NONE }
          : activitiesIn(link).map((activity) => ({ ...activity, part: 'host', kernel: NONE }));
      const { op, traits, group, kind } = link.work;
      const name = kind !== 'kernel' ? link.work.name : op?.tags.has('operator') ? op.name : traits.shortName;
      return { startUs, endUs, part: partOf(link.work, workload), name, kernel: group?.rank ?? NONE };
    }),
  );
}

export function criticalPath(workload: Workload, times: EventTimes): CriticalPath {
  const onPathUs = new Map<PathPart, number>();
  const items = new Map<string, CriticalPath['items'][number]>();
  let waitsPerStep = 0;
  for (const [step, pieces] of pathPieces(workload, times).entries()) {
    const { weight } = workload.steps[step]!;
    for (const [index, { part, name, startUs, endUs }] of pieces.entries()) {
      const us = weight * (endUs - startUs);
      addTo(onPathUs, part, us);
      if (part !== 'gaps') getOrCreate(items, `${part} ${name}`, () => ({ part, name, perStepUs: 0 })).perStepUs += us;
      if (part === 'host' && index > 0 && pieces[index - 1]!.part !== 'host') waitsPerStep += weight;
    }
  }
  const allUs = new Map<PathPart, number>();
  for (const item of workload.work) addTo(allUs, partOf(item, workload), item.weight * item.durationUs);
  return {
    profiled: times.isProfiled,
    stepUs: sum(onPathUs.values()),
    parts: (['host', 'compute', 'communication', 'copies', 'gaps'] as const).map((part) => {
      const us = onPathUs.get(part) ?? 0;
      return { part, onPathUs: us, offPathUs: allUs.has(part) ? Math.max(0, allUs.get(part)! - us) : null };
    }),
    items: [...items.values()].sort((a, b) => b.perStepUs - a.perStepUs).slice(0, ITEMS_LISTED),
    waitsPerStep,
    rank: null,
  };
}
