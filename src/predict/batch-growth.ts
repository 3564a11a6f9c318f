// Which tensors of a step grow with the batch.
//
// A trace does not say, but nearly every large tensor is either a weight or made from the batch. So all grow, except
// those with a weight's shape, those of the optimiser, and constants such as a mask, which have a batch axis of 1.
import { product, sumBy } from '../core/numbers.ts';
import { ModuleTree } from '../diagnose/attribution/module-tree.ts';
import { Phases } from '../diagnose/attribution/phases.ts';
import { opsBetween } from '../diagnose/memory/memory.ts';
import { Weights } from '../diagnose/memory/weights.ts';
import {
  type GpuWork,
  isBackward,
  isWithin,
  meanPerStep,
  type OpRun,
  type Workload,
} from '../diagnose/replay/workload.ts';
import type { GemmProblem } from '../model/gemm/problem.ts';
import { tensorsOf } from '../model/ops/op.ts';
import { denseTensor, storedBytes, type Tensor } from '../model/ops/tensor.ts';
import type { Growth } from '../model/retime.ts';

const FIXED: Growth = { share: 0 };
const PROPORTIONAL: Growth = { share: 1 };

const inputsOf = ({ call }: OpRun): Tensor[] => [
  ...tensorsOf(call),
  ...call.inputs.flatMap(({ listDims }) => listDims.map((dims) => denseTensor('fp32', dims))),
];

export class BatchGrowth {
  private readonly phases: Phases;
  private readonly weights: Weights;
  /** False where sequences are packed into one row, whose batch axis is 1 too. */
  private readonly leadsWithBatch: boolean;
  /** The numbers of rows that the batch's tensors have when they are flattened into matrices. */
  private readonly rowCounts: ReadonlySet<number>;

  constructor(
    private readonly workload: Workload,
    private readonly batch: number,
  ) {
    const { trace, steps, ops } = workload;
    this.phases = new Phases(trace);
    const spans = opsBetween(trace, { startUs: steps[0]!.hostStartUs, endUs: steps.at(-1)!.endUs }).all;
    this.weights = new Weights(trace, spans, this.phases, new ModuleTree(trace, this.phases));
    const tensors = ops.flatMap(inputsOf);
    const batched = tensors.filter(
      (each) => each.dims.length > 2 && each.dims.includes(batch) && !this.weights.hasShapeOf(each),
    );
    this.rowCounts = new Set([batch, ...batched.map(({ dims }) => product(dims.slice(0, -1)))]);
    const bytesLeadingWith = (isWanted: (size: number) => boolean): number =>
      sumBy(tensors, (each) => (each.dims.length > 2 && isWanted(each.dims[0]!) ? storedBytes(each) : 0));
    this.leadsWithBatch =
      batch > 1 && bytesLeadingWith((size) => size % batch === 0) > bytesLeadingWith((size) => size === 1);
  }

  private isBroadcast({ dims }: Tensor): boolean {
    return this.leadsWithBatch && dims.length > 2 && dims[0] === 1;
  }

  /** 8,192 tokens of width 2,048 have the shape of a weight between widths 2,048 and 8,192. */
  private mayBeRows({ dims }: Tensor): boolean {
    return dims.length === 2 && this.rowCounts.has(dims[0]!);
  }

  /** A tensor that may be either is a weight where it is cast or copied, and otherwise made from the batch. */
  private grows(tensor: Tensor, { cost }: OpRun): boolean {
    if (tensor.dims.length === 0 || this.isBroadcast(tensor)) return false;
    return !this.weights.hasShapeOf(tensor) || (cost?.kind !== 'copy' && this.mayBeRows(tensor));
  }

  /** A product always grows, since one of two weights is rare and shapes cannot prove it. */
  private ofProduct({ batch, layout }: GemmProblem, op: OpRun): Growth {
    const { reads, writes } = op.cost!;
    const [a, b, output] = [reads[0]!, reads[1]!, writes[0]!].map((tensor) => this.grows(tensor, op));
    if (a !== b) return { share: 1, axis: a ? 'm' : 'n' };
    if (batch > 1) return a ? { share: 1, axis: 'batch' } : FIXED;
    // A weight's gradient sums over the rows.
    return { share: 1, axis: layout[0] === 'T' || (a && !output) ? 'k' : 'm' };
  }

  /** Work that no op launched follows the batch unless the optimiser launched it. */
  of(work: GpuWork): Growth {
    const { op } = work;
    if (this.phases.ofLaunch(work.row) === 'optimizer') return FIXED;
    if (!op) return PROPORTIONAL;
    const isOfWeights = (['accumulatesGradient', 'gathersWeights', 'reducesGradients'] as const).some((tag) =>
      isWithin(op, tag),
    );
    if (isOfWeights || op.cost?.kind === 'optimizer') return FIXED;
    if (op.cost?.gemm) return this.ofProduct(op.cost.gemm, op);
    const inputs = inputsOf(op).filter(({ dims }) => dims.length > 0);
    if (inputs.length > 0 && !inputs.some((each) => this.grows(each, op))) return FIXED;
    // A gather reads as many rows as it is asked for, whatever the table's size.
    if (!op.cost || op.cost.kind === 'indexing') return PROPORTIONAL;
    const moved = [...op.cost.reads, ...op.cost.writes];
    // The weights of experts and of quantised layers are known only as a product's second operand.
    const weight = op.cost.kind === 'gemm' && !isBackward(op) ? op.cost.reads[1] : null;
    const grownBytes = sumBy(moved, (each) => (each !== weight && this.grows(each, op) ? storedBytes(each) : 0));
    return { share: grownBytes / sumBy(moved, storedBytes) || 0 };
  }

  /** The share of the growing ops' time in which a tensor has a size that the batch divides. Null without shapes. */
  shareShowingBatch(): number | null {
    const growing = this.workload.work.filter((work) => work.op?.shapes && this.of(work).share > 0);
    const showing = growing.filter(({ op }) =>
      inputsOf(op!).some((each) => this.grows(each, op!) && each.dims.some((size) => size % this.batch === 0)),
    );
    const timeUs = (work: readonly GpuWork[]): number => meanPerStep(work, ({ durationUs }) => durationUs);
    return growing.length > 0 ? timeUs(showing) / timeUs(growing) : null;
  }

  /** The first size of what the model's first layer was given. */
  get firstLayerBatch(): number | null {
    return this.weights.firstLayerBatch;
  }
}
