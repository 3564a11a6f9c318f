// The model's weights were allocated before the recording began, so their sizes come from the shapes that ops recorded.

import { addTo, getOrCreate } from '../../core/collections.ts';
import { roundUp, sumBy } from '../../core/numbers.ts';
import { elementCount, isHalf, storedBytes, type Tensor } from '../../model/ops/tensor.ts';
import { NONE } from '../../profile/table.ts';
import { layerSignatureOf } from '../../recognize/model-parts.ts';
import type { ModuleTree } from '../attribution/module-tree.ts';
import type { HostSpan } from '../attribution/nested-spans.ts';
import type { Phases } from '../attribution/phases.ts';
import type { Trace } from '../steps/trace.ts';
import { shapeKey, tensorsOf } from './op-tensors.ts';
import { OptimizerState } from './optimizer-state.ts';
import { Shards } from './shards.ts';

// PyTorch's allocator rounds sizes up, and does not split a large block to leave 1 MiB or less.
const BLOCK_UNIT_BYTES = 512;
const UNSPLIT_BYTES = 2 ** 20;

/** Whether a block of the allocator may hold a tensor of one of these sizes. */
export class TensorSizes {
  private readonly small = new Set<number>();
  /** By whole MiB. */
  private readonly large = new Map<number, Set<number>>();

  add(bytes: number): void {
    if (bytes <= UNSPLIT_BYTES) this.small.add(roundUp(bytes, BLOCK_UNIT_BYTES));
    else getOrCreate(this.large, Math.floor(bytes / UNSPLIT_BYTES), () => new Set()).add(bytes);
  }

  fits(blockBytes: number): boolean {
    if (blockBytes <= UNSPLIT_BYTES) return this.small.has(blockBytes);
    const near = [0, 1].flatMap((less) => [...(this.large.get(Math.floor(blockBytes / UNSPLIT_BYTES) - less) ?? [])]);
    return near.some((bytes) => bytes <= blockBytes && blockBytes - bytes <= UNSPLIT_BYTES);
  }
}

export class Weights {
  readonly trainedBytes: number;
  /** Those that layers use but no gradient is stored for. */
  readonly frozenBytes: number;
  /** The part of that in embedding tables with the shape of another layer's weight, which may be the same tensor. */
  readonly perhapsTiedBytes: number;
  readonly optimizerStateBytes: number;
  /** Whether each weight is updated, and its gradient freed, as soon as that is there. */
  readonly updatesInBackward: boolean;
  /** FSDP's mixed precision keeps its shards in 32 bits, and gathers them in the 16 that ops record. */
  readonly mayBeWider: boolean;
  /** When the first layer began and ended. */
  firstLayerStartUs = -Infinity;
  firstLayerEndUs = -Infinity;
  /** The first dimension of what it was given. */
  firstLayerBatch: number | null = null;
  /** Of the weights in their own type and in 16 bits. */
  readonly sizes = new TensorSizes();
  private readonly shapes = new Set<string>();
  private readonly inputShapes = new Set<string>();
  private readonly dataShapes = new Set<string>();

  /** `ops` are those of one step, in order. */
  constructor(trace: Trace, ops: readonly HostSpan[], phases: Phases, tree: ModuleTree) {
    const { trained, passes } = trainedWeights(trace, ops, phases);
    const used = this.layerWeights(trace, ops, phases, tree);
    // A reentrant checkpoint stores the gradient of its input as if that were a weight.
    const usedShapes = new Set([...used.values()].map(({ tensor }) => shapeKey(tensor)));
    for (const shape of this.inputShapes) if (!usedShapes.has(shape)) trained.delete(shape);
    const frozen = [...used.values()].filter(({ tensor }) => !trained.has(shapeKey(tensor)));
    const shards = new Shards(trace, ops);
    for (const { tensor } of [...trained.values(), ...frozen]) {
      this.shapes.add(shapeKey(tensor));
      const local = shards.localPartOf(tensor);
      this.shapes.add(shapeKey(local));
      this.sizes.add(storedBytes(local));
      this.sizes.add(2 * elementCount(local));
    }
    const bytesOf = ({ tensor, modules, strayCalls }: UsedWeight): number =>
      storedBytes(tensor) * shards.keptShareOf(tensor) * (modules.size + Math.ceil(strayCalls / Math.max(1, passes)));
    const layerShapes = new Set(frozen.flatMap(({ tensor, isEmbedding }) => (isEmbedding ? [] : shapeKey(tensor))));
    this.trainedBytes = sumBy(trained.values(), ({ tensor, bytes }) => bytes * shards.keptShareOf(tensor));
    // FSDP's first version trains one flat tensor for each block, of which the layers' weights are views.
    const viewBytes = trace.setup.parallelism === 'fsdp1' ? this.trainedBytes : 0;
    this.frozenBytes = Math.max(0, sumBy(frozen, bytesOf) - viewBytes);
    this.mayBeWider = shards.count !== 1 && [...trained.values()].some(({ tensor }) => isHalf(tensor.type));
    this.perhapsTiedBytes = sumBy(
      frozen.filter(({ tensor, isEmbedding }) => isEmbedding && layerShapes.has(shapeKey(tensor))),
      bytesOf,
    );
    const state = new OptimizerState(trace, ops, phases);
    this.optimizerStateBytes = sumBy(
      trained.values(),
      ({ tensor, bytes }) => bytes * shards.keptShareOf(tensor) * state.tensorsFor(tensor),
    );
    this.updatesInBackward = state.updatesInBackward;
  }

  /** False where a layer's data has that shape too. */
  hasShapeOf(tensor: Tensor): boolean {
    return this.shapes.has(shapeKey(tensor)) && !this.dataShapes.has(shapeKey(tensor));
  }

  /** A layer's input and output are also seen as matrices with a row for each token, which may look like a weight. */
  private addDataShapes(data: Tensor, weight: Tensor | null | undefined): void {
    this.inputShapes.add(shapeKey(data));
    this.dataShapes.add(shapeKey(data));
    if (weight?.dims.length !== 2 || weight.dims[1] !== data.dims.at(-1)) return;
    const tokens = elementCount(data) / weight.dims[1]!;
    for (const width of weight.dims) this.dataShapes.add(shapeKey({ ...data, dims: [tokens, width] }));
  }

  private layerWeights(
    trace: Trace,
    ops: readonly HostSpan[],
    phases: Phases,
    tree: ModuleTree,
  ): Map<string, UsedWeight> {
    const used = new Map<string, UsedWeight>();
    const signatures = new Map<string, ReturnType<typeof layerSignatureOf>>();
    let layerEndUs = -Infinity;
    for (const { row, thread, startUs, endUs } of ops) {
      const name = trace.hostName(row);
      const signature = getOrCreate(signatures, name, () => layerSignatureOf(name));
      // Under autocast a layer calls itself again with cast weights.
      if (!signature || startUs < layerEndUs || phases.at(thread, startUs) !== 'forward') continue;
      const tensors = tensorsOf(trace, row);
      const data = tensors[signature.data];
      if (layerEndUs === -Infinity)
        [this.firstLayerStartUs, this.firstLayerEndUs, this.firstLayerBatch] = [startUs, endUs, data?.dims[0] ?? null];
      layerEndUs = endUs;
      if (data) this.addDataShapes(data, tensors[signature.weights[0]!]);
      const node = tree.ofRow(row);
      const isEmbedding = signature.isEmbedding ?? false;
      for (const place of signature.weights) {
        const tensor = tensors[place];
        if (!tensor) continue;
        const key = `${name} ${place} ${tensor.type} ${tensor.dims}`;
        const weight = getOrCreate(used, key, () => ({ tensor, isEmbedding, modules: new Set(), strayCalls: 0 }));
        if (node?.children.size === 0) weight.modules.add(node.instance);
        else weight.strayCalls++;
      }
    }
    return used;
  }
}

interface UsedWeight {
  readonly tensor: Tensor;
  readonly isEmbedding: boolean;
  /** A module that is called again uses the same weight. A call outside any is taken to have its own. */
  readonly modules: Set<string>;
  strayCalls: number;
}

/** Each backward pass stores one gradient for each weight. Sequence numbers fall within a pass, and rise at the next. */
function trainedWeights(
  trace: Trace,
  ops: readonly HostSpan[],
  phases: Phases,
): { trained: Map<string, { tensor: Tensor; bytes: number }>; passes: number } {
  const { sequence } = trace.profile.hostEvents;
  const trained = new Map<string, { tensor: Tensor; bytes: number }>();
  const bytesInPass = new Map<string, number>();
  let [passes, lastNumber] = [0, NONE];
  for (const { row, thread, startUs } of ops) {
    if (sequence[row] !== NONE && phases.nodes.innermostAt(thread, startUs)?.row === row) {
      if (sequence[row]! > lastNumber) {
        passes++;
        bytesInPass.clear();
      }
      lastNumber = sequence[row]!;
    }
    const tensor = trace.hasTag(row, 'accumulatesGradient') && tensorsOf(trace, row)[0];
    if (!tensor) continue;
    const key = shapeKey(tensor);
    addTo(bytesInPass, key, storedBytes({ ...tensor, strides: null }));
    trained.set(key, { tensor, bytes: Math.max(bytesInPass.get(key)!, trained.get(key)?.bytes ?? 0) });
  }
  return { trained, passes };
}
