// The launches that compute one product, as data. runner.ts makes them through the driver, and emit/ writes them as C++.
import { sumBy } from '../core/numbers.ts';
import type { TiledMatrices } from '../cuda/tensor-map.ts';
import { type KernelConfig, STEP_BYTES } from '../model/gemm/own/configs.ts';
import { FAMILIES } from '../model/gemm/own/families.ts';
import { type FusedGemm, operandBytes, rowAxis } from '../model/gemm/own/matmul.ts';
import { formBytes, LINE_BYTES, type OperandForm, operandForm } from '../model/gemm/own/relayout.ts';
import { INPUT_BYTES, VECTOR_BYTES } from '../model/gemm/problem.ts';
import { dividedUp, plus, roundedUp, type Size, times } from './sizes.ts';
import type { KernelSource } from './sources.ts';

export interface Pointer<Amount = number> {
  /** `up` is the second half of a gated product's B, which an emitted kernel takes apart. */
  readonly buffer: 'a' | 'b' | 'up' | 'c' | 'workspace';
  readonly offsetBytes: Amount;
}

export type Argument<Amount = number> =
  | { readonly kind: 'pointer'; readonly at: Pointer<Amount> }
  | { readonly kind: 'int64'; readonly value: Amount }
  | { readonly kind: 'tensorMap'; readonly at: Pointer<Amount>; readonly tiling: TiledMatrices<Amount> }
  /** In place of a tensor map that this configuration never reads. */
  | { readonly kind: 'noMap' }
  /** The `Product` of cu/product.cuh: A and B, their pitches, and m, n, k and the count of matrices. */
  | {
      readonly kind: 'product';
      readonly at: readonly Pointer<Amount>[];
      readonly pitches: readonly Amount[];
      readonly sizes: readonly Amount[];
    };

export interface PlannedLaunch<Amount = number> {
  readonly source: KernelSource;
  readonly entry: string;
  readonly blocks: Amount;
  readonly threads: number;
  readonly sharedBytes: number;
  /** Whether it may start before the kernel ahead of it ends. */
  readonly dependent: boolean;
  readonly args: readonly Argument<Amount>[];
}

export interface LaunchPlan<Amount = number> {
  readonly workspaceBytes: Amount;
  /** The product's own kernel is the last. */
  readonly launches: readonly PlannedLaunch<Amount>[];
}

type Sizes = Readonly<Record<'m' | 'k', Size>>;

/** An operand as the kernel sees it, and where. */
interface Prepared extends Omit<OperandForm, 'rows' | 'columns' | 'pitchBytes'> {
  readonly rows: Size;
  readonly columns: Size;
  readonly pitchBytes: Size;
  readonly at: Pointer<Size>;
}

const COPY_THREADS = 256;
const TRANSPOSED_SIDE = 64;
const LONG_STREAM_BYTES = 64e6;
const MOST_BOX_ROWS = 256;
const NO_MAP = { kind: 'noMap' } as const;

const start = (buffer: Pointer['buffer']): Pointer => ({ buffer, offsetBytes: 0 });
const bytesOf = ({ matrices, rows, pitchBytes }: Prepared): Size => times(times(matrices, rows), pitchBytes);

function prepared(
  matmul: FusedGemm,
  sizes: Sizes,
  config: KernelConfig,
  operand: 'a' | 'b',
  freeBytes: Size,
): Prepared {
  const form = operandForm(matmul, config, operand);
  const extent = operand === 'a' ? sizes.m : matmul.n;
  const [rows, columns] = form.kMajor ? [extent, sizes.k] : [sizes.k, extent];
  // Only a transposed copy has rows whose length comes at run time.
  const pitchBytes =
    typeof columns === 'number' ? form.pitchBytes : roundedUp(times(columns, INPUT_BYTES[matmul.dtype]), LINE_BYTES);
  const at = form.copy ? ({ buffer: 'workspace', offsetBytes: freeBytes } as const) : start(operand);
  return { ...form, rows, columns, pitchBytes, at };
}

function copyLaunch({ dtype }: FusedGemm, to: Prepared, from: Pointer): PlannedLaunch<Size> {
  const { matrices, rows, columns, pitchBytes } = to;
  const squares = times(dividedUp(rows, TRANSPOSED_SIDE), dividedUp(columns, TRANSPOSED_SIDE));
  const [entry, blocks, sizes] =
    to.copy === 'pad'
      ? [
          'pad_rows',
          dividedUp(bytesOf(to), VECTOR_BYTES * COPY_THREADS),
          [times(matrices, rows), times(columns, INPUT_BYTES[dtype])],
        ]
      : ['transpose', times(matrices, squares), [columns, rows]];
  // Only the input's type matters to a copy, so the rest is fixed and one compilation serves all.
  const defines = {
    INPUT: `TYPE_${dtype.toUpperCase()}`,
    OUTPUT: 'TYPE_FP32',
    ACTIVATION: 'ACTIVATION_NONE',
    HAS_BIAS: 0,
    A_K_MAJOR: 1,
    B_K_MAJOR: 1,
  };
  return {
    source: { fileName: 'relayout.cu', defines },
    entry,
    blocks,
    threads: COPY_THREADS,
    sharedBytes: 0,
    dependent: false,
    args: [
      ...[from, to.at].map((at): Argument<Size> => ({ kind: 'pointer', at })),
      ...[...sizes, pitchBytes].map((value): Argument<Size> => ({ kind: 'int64', value })),
    ],
  };
}

function blocksFor({ n, batch, groups }: FusedGemm, { m }: Sizes, config: KernelConfig): Size {
  const { family, tile, cluster, splitK } = config;
  const [clusterBlocks, height] = [cluster[0] * cluster[1] * splitK, tile[0] * cluster[0]];
  const down = groups ? sumBy(groups, (rows) => Math.ceil(rows / height)) : dividedUp(m, height);
  const tiles = times(down, batch * Math.ceil(n / (tile[1] * cluster[1])));
  const most = FAMILIES[family].persistentClusters?.(config) ?? null;
  if (most === null) return times(tiles, clusterBlocks);
  // The fewest blocks that need no more rounds. Groups' sizes may differ at run time, so they get all.
  return times(groups ? most : dividedUp(tiles, dividedUp(tiles, most)), clusterBlocks);
}

function tensorMaps(matmul: FusedGemm, { m }: Sizes, config: KernelConfig, a: Prepared, b: Prepared): Argument<Size>[] {
  const { n, batch, dtype, outputType } = matmul;
  const { tile, cluster } = config;
  const family = FAMILIES[config.family];
  const weightBytes = matmul.layout[0] === 'N' ? operandBytes(matmul).b : 0;
  const load = (operand: Prepared, side: number, sharers: number): Argument<Size> => {
    // Larger fetches stream a little faster, but hold up the first loads of a short kernel.
    const isLongStream = operand !== a && weightBytes > LONG_STREAM_BYTES;
    const fetchBytes = family.startsWithSmallFetches?.(matmul, config) && !isLongStream ? 128 : 256;
    const { at, kMajor, matrices, rows, columns, pitchBytes } = operand;
    const ownRows = (kMajor ? side : STEP_BYTES / INPUT_BYTES[dtype]) / sharers;
    const boxRows = ownRows > MOST_BOX_ROWS ? ownRows / 2 : ownRows;
    return { kind: 'tensorMap', at, tiling: { type: dtype, matrices, rows, columns, pitchBytes, boxRows, fetchBytes } };
  };
  const store = (boxRows: number): Argument<Size> => ({
    kind: 'tensorMap',
    at: start('c'),
    tiling: {
      type: outputType,
      matrices: batch,
      rows: m,
      columns: n,
      pitchBytes: n * INPUT_BYTES[outputType],
      boxRows,
      fetchBytes: 256,
    },
  });
  const up = { buffer: 'up', offsetBytes: formBytes(operandForm(matmul, config, 'b')) } as const;
  const further = (family.furtherMaps?.(matmul, config) ?? []).map((map) =>
    map === 'up' ? load({ ...b, at: up }, tile[1], cluster[0]) : map ? store(map.storedRows) : NO_MAP,
  );
  return [load(a, tile[0], cluster[1]), load(b, tile[1], cluster[0]), ...further];
}

function definesFor(matmul: FusedGemm, config: KernelConfig, a: Prepared, b: Prepared): KernelSource['defines'] {
  const { dtype, outputType, activation, bias } = matmul;
  return {
    INPUT: `TYPE_${dtype.toUpperCase()}`,
    OUTPUT: `TYPE_${outputType.toUpperCase()}`,
    ACTIVATION: `ACTIVATION_${activation.toUpperCase()}`,
    HAS_BIAS: Number(bias),
    A_K_MAJOR: Number(a.kMajor),
    B_K_MAJOR: Number(b.kMajor),
    ...config.defines,
    ...FAMILIES[config.family].defines?.(matmul),
  };
}

function planOfSizes(matmul: FusedGemm, sizes: Sizes, config: KernelConfig): LaunchPlan<Size> {
  const { family } = config;
  const after = (operand: Prepared, bytes: Size): Size =>
    operand.copy ? plus(bytes, roundedUp(bytesOf(operand), 256)) : bytes;
  const a = prepared(matmul, sizes, config, 'a', 0);
  const b = prepared(matmul, sizes, config, 'b', after(a, 0));
  const product: Argument<Size> = {
    kind: 'product',
    at: [a.at, b.at],
    pitches: [a.pitchBytes, b.pitchBytes],
    sizes: [sizes.m, matmul.n, sizes.k, matmul.groups?.length ?? matmul.batch],
  };
  const own: PlannedLaunch<Size> = {
    source: { fileName: `gemm_${family}.cu`, defines: definesFor(matmul, config, a, b) },
    entry: `gemm_${family}`,
    blocks: blocksFor(matmul, sizes, config),
    threads: config.threads,
    sharedBytes: FAMILIES[family].sharedMemory ? 0 : config.sharedBytes,
    dependent: FAMILIES[family].isDependent ?? false,
    args: [product, ...(config.arithmetic === 'tma' ? tensorMaps(matmul, sizes, config, a, b) : [])],
  };
  const copies = [a.copy && copyLaunch(matmul, a, start('a')), b.copy && copyLaunch(matmul, b, start('b'))];
  return { workspaceBytes: after(b, after(a, 0)), launches: [...copies.flatMap((copy) => copy ?? []), own] };
}

/** Numbers in give numbers out. */
export const launchPlanFor = (matmul: FusedGemm, config: KernelConfig): LaunchPlan =>
  planOfSizes(matmul, matmul, config) as LaunchPlan;

/** With the layer's rows left open, where the product has such an axis. */
export function launchPlanForAnyRows(matmul: FusedGemm, config: KernelConfig): LaunchPlan<Size> {
  const axis = rowAxis(matmul);
  return planOfSizes(matmul, { m: matmul.m, k: matmul.k, ...(axis && { [axis]: 'rows' }) }, config);
}
