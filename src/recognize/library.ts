// The shape of a table of one library's kernel names.
import type { OpKind } from '../model/ops/op.ts';
import type { ElementType } from '../model/ops/tensor.ts';

export type KernelKind = OpKind | 'communication' | 'other';

export const isMatrixKind = (kind: KernelKind): boolean =>
  kind === 'gemm' || kind === 'attention' || kind === 'convolution';

/** What a name can say of its kernel. */
export interface KernelFacts {
  readonly kind: KernelKind;
  /** Null where the name does not say. */
  readonly tensorCores: boolean | null;
  /** The type of its main inputs. Null where the name does not say. */
  readonly elementType: ElementType | null;
  /** It prepares or finishes another kernel's work, so its types say nothing about the op. */
  readonly isHelper: boolean;
  /** It is a copy or a fill that the runtime does with a kernel. */
  readonly isTransfer: boolean;
  /** It converts between NCHW and NHWC around a convolution. */
  readonly changesLayout: boolean;
  readonly isChannelsLast: boolean;
  readonly isDepthwise: boolean;
  /** It is a Winograd or FFT convolution, which does less arithmetic than its shapes imply. */
  readonly isTransformed: boolean;
  /**
   * How it reaches its data, where that costs time: through indices, adding with atomics, with a block for each index,
   * by an address worked out for each value, one value at a time, or more than once.
   */
  readonly access: 'indexed' | 'atomic' | 'block-per-index' | 'strided' | 'singly' | 'rereads' | null;
  /** Of a compiled kernel: it may hold a dropout or another random op. */
  readonly drawsRandomNumbers: boolean;
  /** It adds products up in fp16, or scales fp8 by blocks. A GeForce card runs only those at its full rate. */
  readonly atFullRate: boolean;
  /** The compute capabilities on which its library picks it. */
  readonly capabilities: { readonly least: number; readonly most: number } | null;
}

/** Every rule that matches a name applies. Where two give the same fact, the earlier one holds. */
export type Rule = readonly [RegExp, Partial<KernelFacts>];

/** Its patterns see a name with its template arguments, and without its return type and its parameters. */
export interface Library {
  readonly owns: RegExp;
  readonly rules: readonly Rule[];
}
