// The launches that compute one product, as data. runner.ts makes them through the driver, and emit/ writes them as C++.
import { roundUp, sumBy } from '../core/numbers.ts';
import type { TiledMatrices } from '../cuda/tensor-map.ts';
import { type Family, type KernelConfig, STEP_BYTES, usesTma } from '../model/gemm/own/configs.ts';
import type { Matmul } from '../model/gemm/own/matmul.ts';
import { formBytes, type OperandForm, operandForm } from '../model/gemm/own/relayout.ts';
import { INPUT_BYTES, VECTOR_BYTES } from '../model/gemm/problem.ts';
import type { KernelSource } from './sources.ts';

export interface Pointer {
  readonly buffer: 'a' | 'b' | 'c' | 'workspace';
  readonly offsetBytes: number;
}

export type Argument =
  | { readonly kind: 'pointer'; readonly at: Pointer }
  | { readonly kind: 'int64'; readonly value: number }
  | { readonly kind: 'tensorMap'; readonly at: Pointer; readonly tiling: TiledMatrices }
  /** The `Product` of cu/product.cuh: A and B, their pitches, and m, n, k and the count of matrices. */
  | {
      readonly kind: 'product';
      readonly at: readonly Pointer[];
      readonly pitches: readonly number[];
      readonly sizes: readonly number[];
    };

export interface PlannedLaunch {
  readonly source: KernelSource;
  readonly entry: string;
  readonly blocks: number;
  readonly threads: number;
  readonly sharedBytes: number;
  /** Whether it may start before the kernel ahead of it ends. */
  readonly dependent: boolean;
  readonly args: readonly Argument[];
}

export interface Recipe {
  readonly workspaceBytes: number;
  /** The product's own kernel is the last. */
  readonly launches: readonly PlannedLaunch[];
}

const COPY_THREADS = 256;
const TRANSPOSED_SIDE = 64;
const STORED_ROWS = 16;

const start = (buffer: Pointer['buffer']): Pointer => ({ buffer, offsetBytes: 0 });

function typeDefines(
  { dtype, outputType, activation, bias }: Matmul,
  a: OperandForm,
  b: OperandForm,
): KernelSource['defines'] {
  return {
    INPUT: `TYPE_${dtype.toUpperCase()}`,
    OUTPUT: `TYPE_${outputType.toUpperCase()}`,
    ACTIVATION: `ACTIVATION_${activation.toUpperCase()}`,
    HAS_BIAS: Number(bias),
    A_K_MAJOR: Number(a.kMajor),
    B_K_MAJOR: Number(b.kMajor),
  };
}

function copyLaunch({ dtype }: Matmul, form: OperandForm, from: Pointer, to: Pointer): PlannedLaunch {
  const { matrices, rows, columns, pitchBytes } = form;
  const sides = (size: number): number => Math.ceil(size / TRANSPOSED_SIDE);
  const [entry, blocks, sizes] =
    form.copy === 'pad'
      ? [
          'pad_rows',
          Math.ceil(formBytes(form) / VECTOR_BYTES / COPY_THREADS),
          [matrices * rows, columns * INPUT_BYTES[dtype]],
        ]
      : ['transpose', matrices * sides(rows) * sides(columns), [columns, rows]];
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
      ...[from, to].map((at): Argument => ({ kind: 'pointer', at })),
      ...[...sizes, pitchBytes].map((value): Argument => ({ kind: 'int64', value })),
    ],
  };
}

function blocksFor(
  { m, n, batch, groups }: Matmul,
  { family, tile, cluster, splitK }: KernelConfig,
  smCount: number,
): number {
  const clusterBlocks = cluster[0] * cluster[1];
  const down = sumBy(groups ?? [m], (rows) => Math.ceil(rows / (tile[0] * cluster[0])));
  const tiles = batch * down * Math.ceil(n / (tile[1] * cluster[1]));
  if (family !== 'hopper') return tiles * splitK;
  const most = Math.max(1, Math.floor(smCount / clusterBlocks));
  // The fewest blocks that need no more rounds. Groups' sizes may differ at run time, so they get all.
  return clusterBlocks * (groups ? most : Math.ceil(tiles / Math.ceil(tiles / most)));
}

export function recipeFor(matmul: Matmul, config: KernelConfig, smCount: number): Recipe {
  const { m, n, k, batch, groups, dtype, outputType } = matmul;
  const { family, tile, cluster } = config;
  const launches: PlannedLaunch[] = [];
  let workspaceBytes = 0;
  const prepared = (operand: 'a' | 'b'): [OperandForm, Pointer] => {
    const form = operandForm(matmul, config, operand);
    if (!form.copy) return [form, start(operand)];
    const to: Pointer = { buffer: 'workspace', offsetBytes: workspaceBytes };
    workspaceBytes += roundUp(formBytes(form), 256);
    launches.push(copyLaunch(matmul, form, start(operand), to));
    return [form, to];
  };
  const [[a, atA], [b, atB]] = [prepared('a'), prepared('b')];

  const loadMap = (form: OperandForm, at: Pointer, side: number, sharers: number): Argument => {
    const { matrices, rows, columns, pitchBytes } = form;
    const boxRows = (form.kMajor ? side : STEP_BYTES / INPUT_BYTES[dtype]) / sharers;
    return { kind: 'tensorMap', at, tiling: { type: dtype, matrices, rows, columns, pitchBytes, boxRows } };
  };
  const args: Argument[] = [
    {
      kind: 'product',
      at: [atA, atB],
      pitches: [a.pitchBytes, b.pitchBytes],
      sizes: [m, n, k, groups?.length ?? batch],
    },
    ...(usesTma(config) ? [loadMap(a, atA, tile[0], cluster[1]), loadMap(b, atB, tile[1], cluster[0])] : []),
  ];
  const pitchBytes = n * INPUT_BYTES[outputType];
  const isAligned = pitchBytes % VECTOR_BYTES === 0;
  const tiling = { type: outputType, matrices: batch, rows: m, columns: n, pitchBytes, boxRows: STORED_ROWS };
  // TMA cannot describe unaligned rows. The kernel then ignores its last argument.
  if (family === 'hopper') args.push(isAligned ? { kind: 'tensorMap', at: start('c'), tiling } : args[1]!);

  const familyDefines: Partial<Record<Family, KernelSource['defines']>> = {
    hopper: { GROUPED: Number(Boolean(groups)), ALIGNED_OUTPUT: Number(isAligned) },
    skinny: { CONSTANT_B: Number(matmul.constantB && !b.copy) },
  };
  launches.push({
    source: {
      fileName: `gemm_${family}.cu`,
      defines: { ...typeDefines(matmul, a, b), ...config.defines, ...familyDefines[family] },
    },
    entry: `gemm_${family}`,
    blocks: blocksFor(matmul, config, smCount),
    threads: config.threads,
    // Its tiles are static.
    sharedBytes: family === 'shared' ? 0 : config.sharedBytes,
    dependent: family === 'hopper' || family === 'skinny',
    args,
  });
  return { workspaceBytes, launches };
}
