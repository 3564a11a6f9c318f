// Checkpointing runs parts of the forward pass again inside the backward pass. That is no useful work of the model.
import { getOrCreate, unique } from '../../core/collections.ts';
import { HostEventKind, type HostRow, type RecordedInput } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import type { Trace } from './trace.ts';

export class Recomputation {
  /** By an op's name: the inputs with which the forward pass calls it. */
  private readonly forwardInputs = new Map<number, ReadonlySet<number>>();

  constructor(private readonly trace: Trace) {}

  /**
   * It then lies directly under a checkpoint's node, or is a forward op that got a sequence number, which takes
   * gradients to be on. A compiled backward pass and someone's own function show it only by repeating a forward call.
   */
  includes(op: HostRow): boolean {
    const { trace } = this;
    const { parent, sequence, kind } = trace.profile.hostEvents;
    let isForward = false;
    let isLayer = false;
    let ownFunction = NONE;
    for (let row = op; row !== NONE; row = parent[row]!) {
      if (trace.hasTag(row, 'backwardNode')) {
        if (isForward || trace.hasTag(row, 'checkpointBackward')) return true;
        if (trace.hasTag(row, 'compiledRegion'))
          return isLayer || (trace.hasTag(op, 'plainProduct') && this.repeats(op));
        return ownFunction !== NONE && this.repeats(ownFunction);
      }
      isLayer ||= trace.hasTag(row, 'forwardOnly');
      if (sequence[row] === NONE) continue;
      isForward ||= trace.hasTag(row, 'forwardOnly');
      if (kind[row] === HostEventKind.op && !trace.hasTag(row, 'aten')) ownFunction = row;
    }
    return false;
  }

  private repeats(op: HostRow): boolean {
    const { name, inputs } = this.trace.profile.hostEvents;
    return getOrCreate(this.forwardInputs, name[op]!, () => this.inputsInForward(op)).has(inputs[op]!);
  }

  /**
   * A gradient's product may have the sizes of a forward one, and differ only in its strides. So those must be recorded.
   * The gradient of a layer's input reads its weight turned round, so a forward call that does the same tells nothing.
   */
  private inputsInForward(op: HostRow): Set<number> {
    const { trace } = this;
    const { hostEvents, opInputs } = trace.profile;
    const inputsOf = (rows: readonly HostRow[]): number[] =>
      unique(rows.filter((row) => trace.backwardNodeOf(row) === NONE).map((row) => hostEvents.inputs[row]!)).filter(
        (inputs) => inputs !== NONE,
      );
    const name = trace.hostName(op);
    const seen = inputsOf(trace.hostRowsNamed({ test: (each) => each === name }));
    if (!trace.hasTag(op, 'plainProduct')) return new Set(seen);
    const weightOf = (inputs: number, product: string): RecordedInput | undefined =>
      opInputs[inputs]![product === 'aten::addmm' ? 2 : 1];
    const turned = new Set<string>();
    for (const product of ['aten::mm', 'aten::addmm'])
      for (const inputs of inputsOf(trace.hostRowsNamed({ test: (each) => each === product }))) {
        const weight = weightOf(inputs, product);
        turned.add(`${weight?.dims.toReversed()};${weight?.strides?.toReversed()}`);
      }
    return new Set(
      seen.filter((inputs) => {
        const weight = weightOf(inputs, name);
        return weight?.strides && !turned.has(`${weight.dims};${weight.strides}`);
      }),
    );
  }
}
