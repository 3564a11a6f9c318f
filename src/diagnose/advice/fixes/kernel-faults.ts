// One change for each fault that joined counters show, priced by the replay like any other.

import { groupBy, maxBy } from '../../../core/collections.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import type { KernelGroup } from '../../attribution/groups.ts';
import { faultWording } from '../../counters/evidence.ts';
import type { Fault } from '../../counters/fault.ts';
import { FAULTS } from '../../counters/faults.ts';
import type { CounterVerdict } from '../../counters/verdict.ts';
import { Change } from '../../replay/change.ts';
import { type GpuWork, gpuUsOf } from '../../replay/workload.ts';
import type { Fix, Found } from '../fix.ts';

interface Faulty {
  readonly group: KernelGroup;
  readonly verdict: CounterVerdict;
  readonly launches: readonly GpuWork[];
}

interface Facts extends Found {
  readonly faulty: readonly Faulty[];
}

function wording(fault: Fault, { faulty }: Facts): ReturnType<typeof faultWording> {
  const { group, verdict } = maxBy(faulty, (each) => each.verdict.savingShare! * gpuUsOf(each.launches))!;
  return faultWording(fault, { name: group.name, shortName: group.traits.shortName }, verdict, faulty.length - 1);
}

export const KERNEL_FAULT_FIXES = FAULTS.map(
  (fault): Fix<Facts> => ({
    id: fault.fix,
    detect({ work, evidence }) {
      if (evidence.size === 0) return null;
      const faulty = [...groupBy(work, ({ group }) => group)].flatMap(([group, launches]) => {
        const verdict = group && evidence.get(group)?.verdict;
        return verdict?.fault === fault && verdict.savingShare && !group!.isCommunication
          ? { group: group!, verdict, launches }
          : [];
      });
      return faulty.length > 0 ? { faulty, touched: faulty.flatMap(({ launches }) => launches) } : null;
    },
    change({ faulty }) {
      const change = new Change();
      for (const { verdict, launches } of faulty)
        change.retime(launches, (1 - verdict.savingShare!) * gpuUsOf(launches));
      return change;
    },
    spreads: () => ({ newTimeSpread: CALIBRATION.counterSpread.value, savingSpread: 0 }),
    word: (facts) => wording(fault, facts),
    recipes: (facts) => ({ anyone: wording(fault, facts) }),
  }),
);
