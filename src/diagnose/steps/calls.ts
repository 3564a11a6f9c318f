// The GPU's work as the program asked for it: one entry for each op, graph or lone kernel, in the order of launch.
import type { GpuRow, HostRow } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { isMatrixKind } from '../../recognize/library.ts';
import { launcherOf } from './launch-time.ts';
import type { TimeOf } from './marks.ts';
import type { Trace } from './trace.ts';

/** More than there can be launch configurations or inputs, so that a name and one of those make one number. */
const VARIANTS = 2 ** 21;

export class Calls {
  /** What each call is, such as `aten::mm`; and that with its shapes, or else with its kernel and grid. */
  readonly names: number[] = [];
  readonly variants: number[] = [];
  /** The longest event of each call, and the times of its first and last launch. */
  readonly mainRows: GpuRow[] = [];
  readonly firstUs: number[] = [];
  readonly lastUs: number[] = [];
  readonly launches: number[] = [];

  constructor(
    private readonly trace: Trace,
    rows: readonly GpuRow[],
    timeOf: TimeOf,
  ) {
    const { gpuEvents, hostEvents } = trace.profile;
    const launched = rows.filter((row) => !Number.isNaN(timeOf(row))).sort((a, b) => timeOf(a) - timeOf(b));
    let lastOwner = NONE;
    for (const row of launched) {
      const op = gpuEvents.op[row]!;
      const isOp = op !== NONE && trace.hasTag(op, 'operator') && !this.isGraph(row);
      const owner = isOp ? op : gpuEvents.apiCall[row]!;
      if (owner === NONE || owner !== lastOwner) {
        this.firstUs.push(timeOf(row));
        this.launches.push(0);
      }
      lastOwner = owner;
      const at = this.count - 1;
      this.lastUs[at] = timeOf(row);
      // The kernels of two runs of one graph differ in their times, so its first one stands for it.
      const isMain = isOp && gpuEvents.durationUs[row]! > gpuEvents.durationUs[this.mainRows[at]!]!;
      if (this.launches[at]!++ === 0 || isMain) this.mainRows[at] = row;
      const main = this.mainRows[at]!;
      this.names[at] = isOp ? hostEvents.name[op]! : gpuEvents.name[main]!;
      this.variants[at] =
        isOp && hostEvents.inputs[op] !== NONE
          ? this.names[at] * VARIANTS + hostEvents.inputs[op]!
          : gpuEvents.name[main]! * VARIANTS + (this.isGraph(row) ? this.launches[at]! : gpuEvents.config[main]! + 1);
    }
  }

  get count(): number {
    return this.firstUs.length;
  }

  private isGraph(row: GpuRow): boolean {
    const call = this.trace.profile.gpuEvents.apiCall[row]!;
    return call !== NONE && this.trace.hasTag(call, 'launchesGraph');
  }

  /** Whether it does what only a model does. Setting up and logging copy, fill and sum. */
  isModelWork(call: number): boolean {
    const row = this.mainRows[call]!;
    const { kind } = this.trace.traitsOf(row);
    return this.isGraph(row) || isMatrixKind(kind) || kind === 'indexing' || kind === 'norm';
  }

  /** The outermost op around its launch, failing that the launch, failing that NONE. */
  hostRowOf(call: number): HostRow {
    const { trace } = this;
    const launcher = launcherOf(trace, this.mainRows[call]!);
    return trace.ancestry(launcher).findLast((row) => trace.hasTag(row, 'operator')) ?? launcher;
  }
}
