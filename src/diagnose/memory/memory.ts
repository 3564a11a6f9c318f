// What is alive at the peak of device memory, how memory moves over that step, and how the peak grows with the batch.
import { addTo, getOrCreate, maxBy } from '../../core/collections.ts';
import { sumBy } from '../../core/numbers.ts';
import { HostEventKind } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { withoutEngine } from '../../recognize/model-parts.ts';
import { largestBatchScale, MEMORY_PARTS, upperEnvelope } from '../../result/memory.ts';
import type { Memory, MemoryPart } from '../../result/report.ts';
import type { ModuleNode, ModuleTree } from '../attribution/module-tree.ts';
import { type HostSpan, hostSpan, NestedSpans } from '../attribution/nested-spans.ts';
import type { Phases } from '../attribution/phases.ts';
import type { Span } from '../replay/workload.ts';
import { lastIndexAtOrBefore } from '../steps/launch-time.ts';
import type { Timeline } from '../steps/timeline.ts';
import type { Trace } from '../steps/trace.ts';
import {
  type Block,
  classifyBlocks,
  outermostOp,
  pairBlocks,
  phaseOf,
  residentInputBytes,
  type StepContext,
} from './blocks.ts';
import { followStep } from './over-step.ts';
import { Weights } from './weights.ts';

export interface MemoryUse {
  readonly memory: Memory;
  /** At the peak, by the innermost module. */
  readonly activationBytes: ReadonlyMap<ModuleNode, number>;
}

interface PeakStep extends Span {
  /** Rows of the profile's allocations, in time order. */
  readonly rows: readonly number[];
  readonly peak: number;
}

const HOLDERS_LISTED = 8;

/** The device's allocations and frees in time order, cut to the step with the peak where one has it. */
function aroundPeak({ profile }: Trace, { device, steps, ...timeline }: Timeline): PeakStep | null {
  const marked = timeline.marked || timeline.foundBy !== null;
  const { allocations, peakMemoryByDevice } = profile;
  const { timeUs, totalBytes } = allocations;
  // ROCm numbers a device one way in kernels and another in allocations.
  const isOurs = (row: number): boolean => allocations.device[row] === device || peakMemoryByDevice.size === 1;
  const rows: number[] = [];
  for (let row = 0; row < allocations.count; row++) if (isOurs(row)) rows.push(row);
  rows.sort((a, b) => timeUs[a]! - timeUs[b]!);
  const peak = maxBy(rows, (row) => totalBytes[row]!);
  if (peak === undefined) return null;
  const stepOf = (row: number): number =>
    marked ? lastIndexAtOrBefore(steps.length, (index) => steps[index]!.hostStartUs, timeUs[row]!) : 0;
  const step = stepOf(peak);
  const [startUs, endUs] = marked
    ? [steps[step]?.hostStartUs ?? -Infinity, steps[step + 1]?.hostStartUs ?? Infinity]
    : [-Infinity, Infinity];
  return { rows: rows.filter((row) => stepOf(row) === step), peak, startUs, endUs };
}

export function opsBetween(trace: Trace, { startUs: fromUs, endUs: toUs }: Span): NestedSpans<HostSpan> {
  const { count, kind, startUs } = trace.profile.hostEvents;
  const spans: HostSpan[] = [];
  for (let row = 0; row < count; row++)
    if (kind[row]! <= HostEventKind.annotation && startUs[row]! < toUs && startUs[row]! >= fromUs && trace.isOwn(row))
      spans.push(hostSpan(trace, row));
  return new NestedSpans(spans);
}

/**
 * Shares out the memory that is held all through the step. An estimate that does not fit in what is left is wrong, as
 * where the optimiser's state is quantised or shared among ranks, and its bytes stay under `other`.
 */
function residentParts(context: StepContext, blocks: ReadonlySet<Block>, totalBytes: number): Map<MemoryPart, number> {
  const { weights } = context;
  const { frozenBytes, perhapsTiedBytes } = weights;
  const widths =
    weights.mayBeWider && 2 * (weights.trainedBytes + weights.optimizerStateBytes) + frozenBytes <= totalBytes ? 2 : 1;
  const [trainedBytes, optimizerStateBytes] = [widths * weights.trainedBytes, widths * weights.optimizerStateBytes];
  const seen = new Map<MemoryPart, number>();
  for (const { part, bytes } of blocks) addTo(seen, part, bytes);
  const parts = new Map<MemoryPart, number>();
  let leftBytes = totalBytes;
  const take = (part: MemoryPart, ...estimates: number[]): void => {
    const bytes = estimates.map((each) => Math.max(0, each)).find((each) => each <= leftBytes) ?? 0;
    addTo(parts, part, bytes);
    leftBytes -= bytes;
  };
  const weightBytes = trainedBytes + frozenBytes - (seen.get('weights') ?? 0);
  take('weights', weightBytes, weightBytes - perhapsTiedBytes, weightBytes - frozenBytes);
  if (parts.get('weights')! > 0 || weightBytes <= 0) {
    // Gradients that are neither made nor freed in the step are kept from one to the next.
    if ((seen.get('gradients') ?? 0) < trainedBytes / 2 && !weights.updatesInBackward) take('gradients', trainedBytes);
    take('optimizer state', optimizerStateBytes - (seen.get('optimizer state') ?? 0));
  }
  take('inputs', residentInputBytes(context, blocks));
  return parts.set('other', leftBytes);
}

function holdersAtPeak(context: StepContext, tree: ModuleTree, alive: readonly Block[]): Memory['holders'] {
  const { trace } = context;
  const { thread, timeUs } = trace.profile.allocations;
  const holders = new Map<string, Memory['holders'][number]>();
  for (const { allocated, part, bytes } of alive) {
    if (allocated === NONE || (part !== 'activations' && part !== 'temporaries')) continue;
    const op = opNameAt(context, allocated);
    const module = tree.at(thread[allocated]!, timeUs[allocated]!)?.type ?? null;
    const holder = getOrCreate(holders, `${part} ${op} ${module}`, () => ({ part, op, module, blocks: 0, bytes: 0 }));
    holder.blocks++;
    holder.bytes += bytes;
  }
  return [...holders.values()].sort((a, b) => b.bytes - a.bytes).slice(0, HOLDERS_LISTED);
}

/** The op that the script called, or in the backward pass the node. */
function opNameAt(context: StepContext, row: number): string | null {
  const op = outermostOp(context, row);
  return op === undefined ? null : withoutEngine(context.trace.hostName(op));
}

function whyNoBatch(trace: Trace, { startUs, endUs }: Span): string | null {
  const launchesUs = trace.hostRowsTagged('launchesGraph').map((row) => trace.profile.hostEvents.startUs[row]!);
  if (launchesUs.some((us) => us >= startUs && us < endUs))
    return 'A graph uses a pool of its own that is not counted here. For that, and for another batch, record with graphs off.';
  if (trace.setup.server)
    return 'A server sets aside its cache at the start, so the peak does not show which batch fits.';
  // Without shapes, copies of weights and their gradients cannot be told from what grows.
  return trace.profile.opInputs.length > 0
    ? null
    : 'For the weights and for another batch, record with record_shapes=True.';
}

/** Null where no allocation was recorded with its address, or frees are missing. */
export function memoryUse(
  trace: Trace,
  timeline: Timeline,
  phases: Phases,
  tree: ModuleTree,
  cardBytes: number | null,
): MemoryUse | null {
  const found = aroundPeak(trace, timeline);
  if (!found) return null;
  const { rows, peak } = found;
  const { thread, timeUs, totalBytes } = trace.profile.allocations;
  const ops = opsBetween(trace, found);
  const context = { trace, phases, ops, weights: new Weights(trace, ops.all, phases, tree) };
  const blockOfEvent = pairBlocks(trace, rows);
  const blocks = new Set(blockOfEvent);
  classifyBlocks(context, blocks);

  const earlier = [...blocks].filter(({ allocated }) => allocated === NONE);
  const alive = new Set(earlier);
  for (const [index, block] of blockOfEvent.slice(0, rows.indexOf(peak) + 1).entries())
    if (block.allocated === rows[index]) alive.add(block);
    else alive.delete(block);
  const residentBytes = totalBytes[peak]! - sumBy(alive, ({ bytes }) => bytes);
  if (residentBytes < 0) return null;

  const resident = residentParts(context, blocks, residentBytes);
  const { overStep, lines } = followStep(trace, rows, blockOfEvent, resident);
  const bytesByPart = new Map(resident);
  for (const { part, bytes } of alive) addTo(bytesByPart, part, bytes);
  const activationBytes = new Map<ModuleNode, number>();
  for (const { allocated, part, bytes } of alive) {
    const node = part === 'activations' && allocated !== NONE && tree.at(thread[allocated]!, timeUs[allocated]!);
    if (node) addTo(activationBytes, node, bytes);
  }
  const noBatchReason = whyNoBatch(trace, found);
  const byBatch = noBatchReason ? [] : upperEnvelope(lines);
  return {
    activationBytes,
    memory: {
      atPeak: MEMORY_PARTS.map((name) => ({ name, bytes: bytesByPart.get(name) ?? 0 })).filter(
        ({ bytes }) => bytes > 0,
      ),
      peak: {
        atUs: timeUs[peak]! - timeUs[rows[0]!]!,
        phase: phases.isTraining ? phaseOf(context, peak) : null,
        op: opNameAt(context, peak),
        module: tree.at(thread[peak]!, timeUs[peak]!)?.type ?? null,
      },
      holders: holdersAtPeak(context, tree, [...alive]),
      overStep,
      byBatch,
      noBatchReason,
      cardBytes,
      largestBatchScale: cardBytes && largestBatchScale({ byBatch }, cardBytes),
      firstLayerBatch: context.weights.firstLayerBatch,
      rank: null,
    },
  };
}
