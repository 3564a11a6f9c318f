// Where each of a server's steps goes. Every moment of a step has one part, or is a stall.
import { getOrCreate } from '../../../core/collections.ts';
import type { GpuRow, HostRow } from '../../../profile/profile.ts';
import { NONE } from '../../../profile/table.ts';
import { isMatrixKind } from '../../../recognize/kernel.ts';
import { type ServingRole, servingRoleOf } from '../../../recognize/serving-roles.ts';
import type { ServingClass } from '../../../result/report.ts';
import type { OpClass } from '../../attribution/op-classes.ts';
import type { Step, Timeline } from '../../steps/timeline.ts';
import type { Trace } from '../../steps/trace.ts';

export type Parts = ServingClass['parts'];
export type Part = keyof Parts;

export interface StepParts {
  readonly rows: readonly GpuRow[];
  /** In the order of `rows`. */
  readonly partOfRow: readonly Part[];
  readonly parts: Parts;
  readonly stalledUs: number;
  readonly kernelUs: number;
  readonly graphUs: number;
}

/** A launch reaches an idle GPU well within this. */
const STALL_US = 1000;

export const noParts = (): Parts => ({
  weightsUs: 0,
  cacheUs: 0,
  expertsUs: 0,
  communicationUs: 0,
  samplingUs: 0,
  otherUs: 0,
  schedulerUs: 0,
  launchGapsUs: 0,
});

export class StepSplitter {
  private readonly rolesOfNames = new Map<number, ServingRole | null>();

  constructor(
    private readonly trace: Trace,
    private readonly timeline: Timeline,
    private readonly classOf: (op: HostRow) => OpClass | undefined,
  ) {}

  /** That of the kernel, or else of the innermost op around it that has one. */
  private roleOf(row: GpuRow): ServingRole | null {
    const { gpuEvents, hostEvents, strings } = this.trace.profile;
    const named = (name: number): ServingRole | null =>
      getOrCreate(this.rolesOfNames, name, () => servingRoleOf(strings[name]!));
    let role = named(gpuEvents.name[row]!);
    for (let op = gpuEvents.op[row]!; !role && op !== NONE; op = hostEvents.parent[op]!)
      role = named(hostEvents.name[op]!);
    return role;
  }

  private partsOfRows(rows: readonly GpuRow[]): Part[] {
    const { trace } = this;
    const parts = rows.map((row): Part => {
      if (trace.isCommunication(row)) return 'communicationUs';
      const role = this.roleOf(row);
      if (role) return role === 'experts' ? 'expertsUs' : role === 'sampling' ? 'samplingUs' : 'cacheUs';
      if (!trace.isKernel(row)) return 'otherUs';
      const kind = this.classOf(trace.profile.gpuEvents.op[row]!)?.cost?.kind ?? trace.traitsOf(row).kind;
      return kind === 'attention' ? 'cacheUs' : kind === 'gemm' ? 'weightsUs' : 'otherUs';
    });
    for (let at = 0; at < parts.length; at++) {
      // The activation between two products of experts is theirs, though in a graph nothing names it so.
      if (parts[at] === 'otherUs' && parts[at - 1] === 'expertsUs' && parts[at + 1] === 'expertsUs')
        parts[at] = 'expertsUs';
    }
    // Sampling is mostly ordinary sorts and softmaxes. It is known by its place: after the product that makes the logits.
    const logits = parts.lastIndexOf('weightsUs');
    if (parts.lastIndexOf('samplingUs') > logits && logits >= 0)
      for (let at = logits + 1; at < parts.length; at++) if (parts[at] === 'otherUs') parts[at] = 'samplingUs';
    return parts;
  }

  split(rows: readonly GpuRow[], step: Pick<Step, 'startUs' | 'endUs'>): StepParts {
    const { trace, timeline } = this;
    const { startUs, apiCall } = trace.profile.gpuEvents;
    const partOfRow = this.partsOfRows(rows);
    const parts = noParts();
    let [countedToUs, stalledUs, kernelUs, graphUs] = [step.startUs, 0, 0, 0];
    let computedToUs = step.startUs;
    let hasModelBegun = false;
    for (const [at, row] of rows.entries()) {
      const [call, beginUs, us] = [apiCall[row]!, startUs[row]!, timeline.durationUs[row]!];
      const launchedUs = call === NONE ? beginUs : trace.hostEndUs(call);
      const queuedUs = beginUs - Math.max(launchedUs, countedToUs);
      const gapUs = Math.max(0, beginUs - countedToUs);
      // What held up queued work is not in the trace, and may have held up the GPU for the whole gap.
      if (queuedUs >= STALL_US) stalledUs += gapUs;
      else parts[hasModelBegun ? 'launchGapsUs' : 'schedulerUs'] += gapUs;
      // Communication counts only where nothing else runs, whichever began first.
      const newUs = Math.max(0, beginUs + us - Math.max(beginUs, countedToUs));
      if (partOfRow[at] === 'communicationUs') parts.communicationUs += newUs;
      else {
        const ownUs = Math.max(0, beginUs + us - Math.max(beginUs, computedToUs));
        parts[partOfRow[at]!] += ownUs;
        parts.communicationUs = Math.max(0, parts.communicationUs - (ownUs - newUs));
        computedToUs = Math.max(computedToUs, beginUs + us);
      }
      countedToUs = Math.max(countedToUs, beginUs + us);

      if (!trace.isKernel(row)) continue;
      const isReplayed = call !== NONE && trace.hasTag(call, 'launchesGraph');
      hasModelBegun ||= isReplayed || isMatrixKind(trace.traitsOf(row).kind);
      kernelUs += us;
      if (isReplayed) graphUs += us;
    }
    parts.schedulerUs += Math.max(0, step.endUs - countedToUs);
    return { rows, partOfRow, parts, stalledUs, kernelUs, graphUs };
  }
}
