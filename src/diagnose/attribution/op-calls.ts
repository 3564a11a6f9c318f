// Turns what the profile recorded of an op into what the cost models take.
import { getOrCreate } from '../../core/collections.ts';
import { dimensions } from '../../core/format.ts';
import { product, sumBy } from '../../core/numbers.ts';
import type { OpCall, OpInput } from '../../model/ops/op.ts';
import type { ElementType } from '../../model/ops/tensor.ts';
import type { RecordedInput } from '../../profile/profile.ts';
import { NONE } from '../../profile/table.ts';
import { plainOpName } from '../../recognize/host.ts';
import { isMatrixKind } from '../../recognize/kernel.ts';
import { elementTypeNamed } from '../../recognize/number-types.ts';
import { opFamily } from '../../recognize/op-family.ts';
import type { Trace } from '../steps/trace.ts';
import { pagedContexts } from './paged-contexts.ts';

/** The work of one block of a multi-tensor kernel. */
const CHUNK_ELEMENTS = 65_536;

function asOpInput({ typeName, dims, strides, listDims, value }: RecordedInput, fallback: ElementType | null): OpInput {
  // PyTorch 1.8 recorded shapes but no types.
  const type = typeName === '' && dims.length > 0 ? fallback : elementTypeNamed(typeName);
  return { tensor: type ? { type, dims, strides } : null, isTensorList: typeName === 'TensorList', listDims, value };
}

export class OpCalls {
  private chunkFill: number | undefined;
  private convolutionOutputs: Map<string, readonly number[]> | undefined;

  private readonly pagedContexts: ReturnType<typeof pagedContexts>;

  constructor(private readonly trace: Trace) {
    this.pagedContexts = pagedContexts(trace);
  }

  /** Tells apart calls of paged attention that read different amounts of the cache. */
  contextId(op: number): number {
    return this.pagedContexts.get(op)?.id ?? NONE;
  }

  recorded(op: number): readonly RecordedInput[] {
    return this.trace.profile.opInputs[this.trace.profile.hostEvents.inputs[op] ?? NONE] ?? [];
  }

  /** `kernels` are the GPU rows that this op launched itself. */
  callOf(op: number, kernels: readonly number[]): OpCall {
    const { trace } = this;
    const name = plainOpName(trace.hostName(op));
    const traits = kernels.map((row) => trace.traitsOf(row));
    // The kernels around a product convert and scale its data, so only the product's own name tells its type.
    const products = traits.filter(({ kind, isHelper }) => isMatrixKind(kind) && !isHelper);
    const elementType =
      (products.length > 0 ? products : traits).find((kernel) => kernel.elementType)?.elementType ?? null;
    const recorded = this.recorded(op);
    return {
      name,
      family: opFamily(trace.hostName(op)),
      inputs: recorded.map((input) => asOpInput(input, elementType)),
      hints: {
        elementType,
        tensorCores:
          traits.some((kernel) => kernel.tensorCores) || traits.every((kernel) => kernel.tensorCores === null),
        elementwiseKernel: traits.length > 0 && traits.every(({ kind }) => kind === 'elementwise'),
        transformed: traits.some(({ isTransformed }) => isTransformed),
        atFullRate: products.some(({ atFullRate }) => atFullRate),
        pagedContext: this.pagedContexts.get(op),
        compilerEstimate: trace.profile.opEstimates[trace.profile.hostEvents.estimate[op]!],
        listElements: this.listElements(kernels),
        gatheredRows: this.gatheredRows(kernels),
        convolutionOutputDims: name === 'cudnn_convolution' ? this.outputSeenInBackward(recorded) : null,
        convolutionWeightDims: name.endsWith('_backward_weight') ? this.weightOfEnclosingBackward(op) : null,
      },
    };
  }

  private gatheredRows(kernels: readonly number[]): number | undefined {
    const { gpuEvents, launchConfigs } = this.trace.profile;
    const gather = kernels.find((row) => this.trace.traitsOf(row).access === 'block-per-index');
    return launchConfigs[gpuEvents.config[gather ?? NONE] ?? NONE]?.grid?.[0];
  }

  private listElements(kernels: readonly number[]): number | null {
    const { gpuEvents, launchConfigs } = this.trace.profile;
    const multiTensor = kernels.filter((row) => this.trace.traitsOf(row).kind === 'optimizer');
    const blocks = sumBy(multiTensor, (row) => launchConfigs[gpuEvents.config[row]!]?.grid?.[0] ?? 0);
    return blocks > 0 ? Math.round(blocks * CHUNK_ELEMENTS * this.meanChunkFill()) : null;
  }

  /** A small tensor takes a whole block. The gradients' shapes show how full the blocks are. */
  private meanChunkFill(): number {
    if (this.chunkFill === undefined) {
      const gradients = this.trace.hostRowsTagged('accumulatesGradient').flatMap((row) => this.recorded(row)[0] ?? []);
      const chunks = sumBy(gradients, ({ dims }) => Math.ceil(product(dims) / CHUNK_ELEMENTS));
      this.chunkFill = chunks > 0 ? sumBy(gradients, ({ dims }) => product(dims)) / (chunks * CHUNK_ELEMENTS) : 1;
    }
    return this.chunkFill;
  }

  /** Older traces lack a convolution's stride, but its backward op has the output's shape. */
  private outputSeenInBackward([input, weight]: readonly RecordedInput[]): readonly number[] | null {
    const keyOf = (a?: RecordedInput, b?: RecordedInput): string => `${a?.dims} ${b?.dims}`;
    if (!this.convolutionOutputs) {
      this.convolutionOutputs = new Map();
      for (const row of (['convolutionBackward', 'cudnnConvolutionBackward'] as const).flatMap((tag) =>
        this.trace.hostRowsTagged(tag),
      )) {
        const [first, second, kernel] = this.recorded(row);
        const [source, output] = this.trace.hasTag(row, 'cudnnConvolutionBackward') ? [first, second] : [second, first];
        if (!output) continue;
        const known = getOrCreate(this.convolutionOutputs, keyOf(source, kernel), () => output.dims);
        if (product(output.dims) < product(known)) this.convolutionOutputs.set(keyOf(source, kernel), output.dims);
      }
    }
    return this.convolutionOutputs.get(keyOf(input, weight)) ?? null;
  }

  private weightOfEnclosingBackward(op: number): readonly number[] | null {
    const whole = this.trace.ancestry(op).find((row) => this.trace.hasTag(row, 'cudnnConvolutionBackward'));
    return this.recorded(whole ?? NONE)[2]?.dims ?? null;
  }
}

/** For people: `8192×2048, 2048×8192 bf16`. Null where no shape was recorded. */
export function describeShapes({ inputs }: OpCall): string | null {
  const tensors = inputs.flatMap(({ tensor }) => (tensor?.dims.length ? tensor : []));
  const sameType = tensors.every(({ type }) => type === tensors[0]!.type);
  const parts = inputs.flatMap(({ tensor, listDims }) => {
    if (listDims.length > 3) return `[${listDims.length} tensors]`;
    if (listDims.length > 0) return `[${listDims.map(dimensions).join(', ')}]`;
    return tensor?.dims.length ? dimensions(tensor.dims) + (sameType ? '' : ` ${tensor.type}`) : [];
  });
  return parts.length > 0 ? parts.join(', ') + (sameType && tensors[0] ? ` ${tensors[0].type}` : '') : null;
}
