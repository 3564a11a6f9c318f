import { sumBy } from '../../../core/numbers.ts';
import { CALIBRATION } from '../../../model/calibration.ts';
import { storedBytes } from '../../../model/ops/tensor.ts';
import type { OpRun } from '../../replay/workload.ts';

/** What autograd keeps of some forward ops, going by their shapes. 0 where there are none. */
export const keptForBackwardBytes = (ops: readonly OpRun[]): number =>
  CALIBRATION.keptActivationShare.value *
  sumBy(ops, ({ cost }) => sumBy(cost?.writes.filter((tensor) => !cost.reads.includes(tensor)) ?? [], storedBytes));
