// What the optimisers of one step keep for each weight.
import { getOrCreate, unique } from '../../core/collections.ts';
import type { Tensor } from '../../model/ops/tensor.ts';
import type { RecordedInput } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { type OptimizerOp, stateTensorsOf } from '../../recognize/optimizer-state.ts';
import type { HostSpan } from '../attribution/nested-spans.ts';
import type { Phases } from '../attribution/phases.ts';
import type { Trace } from '../steps/trace.ts';

const described = (name: string, inputs: readonly RecordedInput[]): OptimizerOp => ({
  name,
  switches: inputs.flatMap(({ value }) => (value === 'True' || value === 'False' ? value === 'True' : [])),
  hasTensors: inputs.map(({ listDims }) => listDims.length > 0),
});

export class OptimizerState {
  readonly updatesInBackward: boolean;
  /** For each call of an optimiser: its tensors for a weight, and the shapes that its ops were given. */
  private readonly updates: readonly { readonly tensors: number; readonly shapes: ReadonlySet<string> }[];

  constructor(trace: Trace, ops: readonly HostSpan[], phases: Phases) {
    const { hostEvents, opInputs } = trace.profile;
    const inputsOf = (row: number): readonly RecordedInput[] => opInputs[hostEvents.inputs[row]!] ?? [];
    const inside = new Map<number, number[]>();
    for (const { row, thread, startUs } of ops) {
      const update = phases.updates.innermostAt(thread, startUs);
      // An op's own helpers would be counted as calls of the optimiser.
      const isOutermost = hostEvents.parent[row] === NONE || !trace.hasTag(hostEvents.parent[row]!, 'aten');
      if (update && isOutermost && startUs >= hostEvents.startUs[update.row]!)
        getOrCreate(inside, update.row, () => []).push(row);
    }
    this.updatesInBackward = inside.size > 0 && [...inside.keys()].every((row) => trace.backwardNodeOf(row) !== NONE);
    this.updates = [...inside].map(([range, rows]) => ({
      tensors:
        stateTensorsOf(
          trace.hostName(range),
          rows.map((row) => described(trace.hostName(row), inputsOf(row))),
        ) ?? 0,
      shapes: new Set(rows.flatMap(inputsOf).flatMap(({ dims, listDims }) => [dims, ...listDims].map(String))),
    }));
  }

  /** Optimisers that differ share the weights by their shapes. A long list of tensors is recorded without any. */
  tensorsFor({ dims }: Tensor): number {
    const { updates } = this;
    const given = updates.filter(({ shapes }) => shapes.has(String(dims)));
    const candidates = [given, updates.filter(({ shapes }) => shapes.size <= 1), updates].find(
      (some) => some.length > 0,
    );
    const counts = unique((candidates ?? []).map(({ tensors }) => tensors));
    return counts.length === 1 ? counts[0]! : 0;
  }
}
