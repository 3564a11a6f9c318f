// What torch.compile does to the host. A compiled kernel takes the host no less to launch than an eager op does, so the
// host gains only by the launches that fusion removes. Where few go, as in a small convolutional network, it loses.

import { sumBy } from '../../../core/numbers.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import type { Change } from '../../replay/change.ts';
import { hostSpanOf, isInOptimizer, isWithin, type OpRun, type Workload } from '../../replay/workload.ts';

/** A longer pause between two ops is other work of the host, such as loading data. */
const LONGEST_PAUSE_US = 1500;

/** Stretches of eager ops of the model that follow each other on the host. */
function eagerStretches({ ops }: Workload): OpRun[][] {
  const stretches: OpRun[][] = [[]];
  for (const op of ops) {
    const last = stretches.at(-1)!.at(-1);
    const isEager =
      !isInOptimizer(op) && !isWithin(op, 'compiledRegion') && !op.work[0]!.call?.tags.has('launchesGraph');
    const follows = last?.step === op.step && op.hostSpan.startUs - last.hostSpan.endUs < LONGEST_PAUSE_US;
    if (last && !(isEager && follows)) stretches.push([]);
    if (isEager) stretches.at(-1)!.push(op);
  }
  return stretches.filter((stretch) => stretch.length > 0);
}

/** `launchesLeft` has, for each op that is fused, its share of the kernels that replace its run. */
export function compileHost(change: Change, launchesLeft: ReadonlyMap<OpRun, number>, workload: Workload): Change {
  for (const stretch of eagerStretches(workload)) {
    if (!stretch.some((op) => launchesLeft.has(op))) continue;
    const launches = CALIBRATION.compiledEntryLaunches.value + sumBy(stretch, (op) => launchesLeft.get(op) ?? 1);
    change.scaleHost(hostSpanOf(stretch), (CALIBRATION.compiledPace.value * launches) / stretch.length);
  }
  return change;
}
