// Every kernel family against an fp64 reference, in each type, layout and epilogue, at sizes chosen to break it.
import { sum } from '../core/numbers.ts';
import type { Gpu } from '../hardware/gpu.ts';
import { ladderRungs, rankConfigs } from '../model/gemm/own/choose.ts';
import type { KernelConfig } from '../model/gemm/own/configs.ts';
import { pipelinedConfigs, REGISTER_TILED } from '../model/gemm/own/families.ts';
import { canStage, type LayerConfig, type LayerDesign, layerConfig, MOST_WIDTH } from '../model/gemm/own/layer.ts';
import { generalConfigs } from '../model/gemm/own/layer-designs.ts';
import {
  ACTIVATIONS,
  checkedMatmul,
  type FusedGemm,
  type FusedGemmRequest,
  INPUT_TYPES,
  matmulName,
  OUTPUT_TYPES,
} from '../model/gemm/own/matmul.ts';
import { LAYOUTS } from '../model/gemm/problem.ts';
import { type Accuracy, Operands } from './operands.ts';
import type { Runner } from './runner.ts';

export interface Case {
  readonly matmul: FusedGemm;
  readonly config: KernelConfig;
}

export interface CaseResult extends Accuracy {
  readonly product: string;
  readonly config: string;
}

// One, primes, one over a tile, and aligned with more tiles than SMs but fewer steps than the store has parts.
// biome-ignore format: a list
const SIZES = [[1, 1, 1], [7, 13, 3], [131, 257, 67], [129, 520, 1031], [257, 264, 272], [2200, 4360, 80], [2203, 4361, 400]] as const;
// biome-ignore format: a list
const FEW_ROWS = [[1, 1, 4099], [1, 264, 2048], [9, 131, 4099], [17, 1031, 1104], [64, 129, 1031], [65, 2048, 4096]] as const;
// biome-ignore format: a list
const GROUPS = [[1], [0, 300, 0, 1, 17, 128, 129, 0], Array.from({ length: 150 }, (_, index) => (index * 37) % 90)];
// Rows of whole 16 bytes, as TMA's stores and gated products need: under one tile, ragged, and many tiles.
// biome-ignore format: a list
const ALIGNED = [[3, 8, 8], [41, 136, 4104], [257, 264, 272], [1900, 4360, 80]] as const;
const SCALE = 0.375;

const design = (swapped: boolean, warpgroups: number, fine: number, more: Partial<LayerDesign>): LayerDesign => ({
  ...{ swapped, warpgroups, fine, slabs: 1, splitK: 1, cluster: [1, 1], resident: 1, depth: 1 },
  ...{ staged: false, persistent: false, ...more },
});

/** Between them, every way in which the layer kernel loads, adds and stores. */
const LAYER_DESIGNS = [
  design(true, 1, 16, { splitK: 3, resident: 2, depth: 2 }),
  design(true, 2, 104, { cluster: [1, 2], staged: true, persistent: true }),
  design(false, 2, 112, { cluster: [2, 1], splitK: 2 }),
  design(false, 1, 120, { cluster: [2, 4], staged: true }),
  design(true, 3, 72, { cluster: [4, 1] }),
  design(false, 2, 128, { cluster: [2, 1], staged: true, persistent: true }),
  design(true, 2, 136, { slabs: 2, cluster: [2, 2], staged: true }),
  design(false, 2, 160, { slabs: 2, cluster: [1, 2], staged: true, persistent: true }),
  design(true, 3, 184, { staged: true, persistent: true }),
  design(true, 1, 88, { cluster: [1, 2], splitK: 4, resident: 2 }),
  design(false, 1, 48, { cluster: [8, 1], depth: 2 }),
  design(true, 2, 320, { cluster: [1, 2], staged: true, persistent: true }),
  design(false, 2, 272, { staged: true }),
];

function distinctFamilies(configs: readonly (KernelConfig | null | undefined)[]): KernelConfig[] {
  return configs.filter(
    (config, index): config is KernelConfig =>
      Boolean(config) && configs.findIndex((other) => other?.family === config!.family) === index,
  );
}

export function checkCases(gpu: Gpu): Case[] {
  const cases: Case[] = [];
  const add = (
    sizes: readonly (readonly number[])[],
    request: Partial<FusedGemmRequest>,
    configsFor: (matmul: FusedGemm) => readonly KernelConfig[],
  ): void => {
    for (const [m, n, k] of sizes) {
      const matmul = checkedMatmul({ m: m!, n: n!, k: k!, ...request });
      for (const config of configsFor(matmul)) cases.push({ matmul, config });
    }
  };
  const isHopper = gpu.architecture.family === 'hopper';
  const rungs = (matmul: FusedGemm): KernelConfig[] => ladderRungs(gpu, matmul).flatMap(({ config }) => config ?? []);
  // One fixed configuration of each family that some card uses, which keeps compilations few.
  const paths = (matmul: FusedGemm): KernelConfig[] =>
    rungs({ ...matmul, m: 4096, n: 4096, k: 4096 }).filter(({ family }) =>
      ['registers', 'pipelined', 'layer'].includes(family),
    );
  const layers =
    (count: number) =>
    (matmul: FusedGemm): LayerConfig[] =>
      LAYER_DESIGNS.slice(0, isHopper && matmul.dtype !== 'fp32' ? count : 0)
        .filter(({ staged }) => !staged || canStage(matmul))
        .flatMap((each) => layerConfig(gpu, matmul, each) ?? []);

  add(SIZES, {}, (matmul) => distinctFamilies([...paths(matmul), ...rungs(matmul)]));
  for (const dtype of INPUT_TYPES)
    for (const layout of dtype === 'bf16' ? LAYOUTS : (['NT', 'NN', 'TN'] as const)) {
      add(SIZES, { dtype, layout }, paths);
      add(SIZES.slice(2, 5), { dtype, layout, batch: 3 }, paths);
      add(ALIGNED.slice(1, 3), { dtype, layout, batch: 3 }, paths);
      add(FEW_ROWS, { dtype, layout }, layers(1));
      add(ALIGNED, { dtype, layout }, layers(dtype === 'bf16' ? Infinity : 3));
    }
  for (const [index, activation] of ACTIVATIONS.entries())
    for (const outputType of OUTPUT_TYPES.filter((_, type) => (type + index) % 3 > 0 || activation === 'gelu')) {
      add(SIZES.slice(1), { activation, outputType, bias: true }, paths);
      add(FEW_ROWS.slice(2, 4), { activation, outputType, bias: true }, layers(3));
      add(ALIGNED.slice(2), { activation, outputType, bias: true }, layers(activation === 'gelu' ? 6 : 2));
    }
  for (const layout of ['NT', 'TN'] as const)
    add(SIZES.slice(2), { layout }, (matmul) => [
      ...rankConfigs(gpu, matmul, 2),
      ...(isHopper ? pipelinedConfigs(gpu.architecture) : []),
      ...REGISTER_TILED,
    ]);
  // Narrower tiles of the general designs, which small matrices get, and tiles of two instructions.
  for (const request of [{ batch: 3 }, { outputType: 'fp32' }] as const)
    add(SIZES.slice(2, 4), request, (matmul) =>
      isHopper ? generalConfigs(gpu, matmul).filter(({ cluster }) => cluster[0] === 2) : [],
    );
  for (const request of [{ bias: true, activation: 'gelu' }, { dtype: 'tf32' }, { dtype: 'fp8' }] as const)
    add(ALIGNED.slice(2), request, (matmul) => layers(Infinity)(matmul).filter(({ width }) => width > MOST_WIDTH));
  add(FEW_ROWS, {}, (matmul) => rankConfigs(gpu, matmul).slice(0, 2));
  add(ALIGNED, { gated: true }, layers(Infinity));
  add([...ALIGNED, [9, 131, 72]], { gated: true, dtype: 'fp16', activation: 'gelu' }, layers(3));
  for (const groups of isHopper ? GROUPS : [])
    for (const request of [{}, { layout: 'NN', bias: true, activation: 'silu' }, { dtype: 'tf32' }] as const) {
      const m = sum(groups);
      add(
        [
          [m, 520, 200],
          [m, 131, 67],
        ],
        { ...request, groups },
        (matmul) => rankConfigs(gpu, matmul).filter(({ tile }) => tile[1] === 256),
      );
    }
  return cases;
}

export function* runCases(runner: Runner, cases: readonly Case[]): Generator<CaseResult> {
  for (const { matmul, config } of cases) {
    const accuracy = runner.device.scoped(() =>
      new Operands(runner, matmul, false).check(runner.prepare(matmul, config), SCALE),
    );
    yield { product: matmulName(matmul), config: config.name, ...accuracy };
  }
}
