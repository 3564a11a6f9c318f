// The table of collectives. A call's time is its transfer plus its wait for the last rank, so the shortest shows the link.
import { getOrCreate } from '../../core/collections.ts';
import { mean, product, sum } from '../../core/numbers.ts';
import { ELEMENT_BYTES } from '../../model/ops/tensor.ts';
import type { Collective as RecordedCollective } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { collectiveKindOf, collectiveOfRange } from '../../recognize/collectives.ts';
import { elementTypeNamed } from '../../recognize/number-types.ts';
import type { Collective } from '../../result/report.ts';
import type { Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';
import { totalsBy } from './transfers.ts';

/** Enough to match calls across ranks, while a saved report stays small. */
const CALLS_KEPT = 200;

type Label = Pick<Collective, 'name' | 'bytes' | 'groupSize' | 'processGroup' | 'linkShare'>;

/** The share of a call's bytes that crosses each rank's link, as nccl-tests counts it. */
function busShare({ name, groupSize, linkShare }: Label): number | null {
  if (linkShare !== undefined) return linkShare;
  if (!groupSize || groupSize < 2) return null;
  const kind = collectiveKindOf(name);
  const others = (groupSize - 1) / groupSize;
  if (kind === 'all-reduce') return 2 * others;
  return kind ? others : 1;
}

export function bandwidthOf(
  label: Label,
  transferUs: number | null,
): Pick<Collective, 'transferUs' | 'gbPerSecond' | 'busGbPerSecond'> {
  const [gbPerSecond, share] = [label.bytes && transferUs ? label.bytes / transferUs / 1e3 : null, busShare(label)];
  return { transferUs, gbPerSecond, busGbPerSecond: gbPerSecond && share && gbPerSecond * share };
}

/** In each call some rank comes last, and waits for nobody. */
export const transferUsAcrossRanks = (shortest: Collective['calls']): number | null =>
  shortest.length > 0 ? mean(shortest.map(({ us }) => us)) : null;

/**
 * An all-to-all with uneven parts keeps this rank's own part at home. Undefined for equal parts, and null where the
 * parts, or this rank's place among them, are not known.
 */
function unevenLinkShare(recorded: RecordedCollective, rank: number | null): number | null | undefined {
  const { name, inputSplits, outputSplits, inputElements, outputElements, groupRanks, groupSize } = recorded;
  if (collectiveKindOf(name) !== 'all-to-all' || (inputSplits?.length === 0 && outputSplits?.length === 0))
    return undefined;
  const place = rank === null ? NONE : (groupRanks?.indexOf(rank) ?? NONE);
  if (!inputSplits || !outputSplits || place === NONE) return null;
  const awayOf = (splits: readonly number[], elements: number | null): number =>
    (elements ?? 0) * (1 - (splits.length > 0 ? splits[place]! / sum(splits) : 1 / groupSize!)) || 0;
  const awayElements = Math.max(awayOf(inputSplits, inputElements), awayOf(outputSplits, outputElements));
  return awayElements / Math.max(inputElements ?? 0, outputElements ?? 0) || null;
}

function labelOf(trace: Trace, row: number): Label {
  const { collectives, gpuEvents, hostEvents, opInputs } = trace.profile;
  const [recorded, op] = [collectives[gpuEvents.collective[row]!], gpuEvents.op[row]!];
  const bytesOf = (typeName: string | null | undefined, elements: number): number | null => {
    const type = elementTypeNamed(typeName ?? '');
    return type && elements ? elements * ELEMENT_BYTES[type] : null;
  };
  const linkShare = recorded && unevenLinkShare(recorded, trace.profile.rank);
  if (recorded)
    return {
      name: recorded.name,
      groupSize: recorded.groupSize,
      processGroup: recorded.groupName,
      ...(linkShare !== undefined && { linkShare }),
      bytes: bytesOf(recorded.typeName, Math.max(recorded.inputElements ?? 0, recorded.outputElements ?? 0)),
    };
  // Older traces have only the range around the call, and its input.
  const range = op === NONE ? null : collectiveOfRange(trace.hostName(op));
  const inputs = opInputs[hostEvents.inputs[op]!] ?? [];
  // A server's own all-reduce is an op, whose first tensor is the one that it sums.
  const isOwnAllReduce = op !== NONE && !range && collectiveKindOf(trace.hostName(op)) === 'all-reduce';
  const input = range?.recordsWholeInput
    ? inputs[0]
    : isOwnAllReduce
      ? inputs.find(({ dims }) => dims.length > 0)
      : undefined;
  return {
    name: range?.name ?? trace.traitsOf(row).shortName,
    groupSize: null,
    processGroup: null,
    bytes: input ? bytesOf(input.typeName, product(input.dims)) : null,
  };
}

export function collectiveTable(trace: Trace, timeline: Timeline): Collective[] {
  const rowsOf = new Map<object, number[]>();
  const { startUs } = trace.profile.gpuEvents;
  const totals = totalsBy(
    trace,
    timeline,
    (row) => (trace.isCommunication(row) ? labelOf(trace, row) : null),
    (entry, row) => getOrCreate(rowsOf, entry, () => []).push(row),
  );
  return totals.map((entry) => {
    const inSteps = rowsOf.get(entry)!.filter((row) => timeline.stepOfRow[row] !== NONE);
    const calls = inSteps
      .sort((a, b) => startUs[a]! - startUs[b]!)
      .slice(-CALLS_KEPT)
      .map((row) => ({ step: timeline.steps[timeline.stepOfRow[row]!]!.name, us: timeline.durationUs[row]! }));
    return {
      ...entry,
      callsPerStep: entry.perStepUs === null ? null : inSteps.length / timeline.steps.length,
      calls,
      ...bandwidthOf(entry, calls.length > 0 ? Math.min(...calls.map(({ us }) => us)) : null),
    };
  });
}
