import {
  byteSize,
  counted,
  countedWaves,
  digits,
  dimensions,
  duration,
  listed,
  percent,
  waveCount,
} from '../core/format.ts';
import type { NearbySize } from '../model/gemm/nearby.ts';
import type { Plan, RivalTiling } from '../model/gemm/plan.ts';
import type { GemmBound, Tiling } from '../model/gemm/tiling.ts';
import { type Column, type Fact, facts, section, type Terminal, table, wrapped } from './terminal.ts';

const BOUNDS: Readonly<Record<GemmBound, string>> = {
  compute: 'arithmetic',
  'memory-bandwidth': 'memory bandwidth',
  'l2-bandwidth': 'L2 bandwidth',
  'sm-loads': "each SM's loads",
  'shared-memory': 'shared memory',
  latency: 'load latency',
  epilogue: 'storing the output',
  launch: 'launch cost',
};

const DESIGNS: Readonly<Record<Tiling['design'], string>> = {
  tma: 'persistent and warp-specialised, loading with TMA',
  multistage: 'a cp.async pipeline',
  staged: 'loading through registers, double-buffered',
  fma: 'no tensor cores',
};

const shapeText = ({ m, n, k, batch, groups }: Plan): string =>
  `${batch > 1 ? `${batch} of ` : ''}${dimensions([m, n, k])}${groups ? ` in ${counted(groups.length, 'group')}` : ''}`;

const tileText = ({ blockTile, splitK }: Tiling): string =>
  dimensions(blockTile) + (splitK > 1 ? ` split ${splitK}` : '');

function errorText({ measuredError: error, gpu }: Plan): string {
  return error
    ? `${percent(error.mean)} on average (median ${percent(error.median)}) for ${error.of} products on ${gpu}, on ${error.shapes} shapes left out of the fit`
    : `none was measured on ${gpu} for this kind of product`;
}

function floorText({ floorUs, floorBound, uncachedTransferUs }: Plan): string {
  const floor = `${duration(floorUs)}, set by ${floorBound.replace('-', ' ')}`;
  return uncachedTransferUs === null
    ? floor
    : `${floor}, if the operands are already in L2; through device memory their bytes take ${duration(uncachedTransferUs)} at its peak`;
}

export function tilingFacts(tiling: Tiling): Fact[] {
  const { cluster, bytes, partsUs } = tiling;
  const parts = [
    `launch ${duration(partsUs.launch)}`,
    ...(partsUs.splitReduction ? [`adding the splits ${duration(partsUs.splitReduction)}`] : []),
  ];
  return [
    ['Kernel', DESIGNS[tiling.design]],
    [
      'Tiles',
      `block ${dimensions(tiling.blockTile)}, ${tiling.design === 'tma' ? 'warpgroup' : 'warp'} ${dimensions(tiling.warpTile)}, instruction ${tiling.instruction}`,
    ],
    [
      'Schedule',
      `${counted(tiling.stages, 'stage')}, ${cluster[0]! * cluster[1]! > 1 ? `clusters of ${dimensions(cluster)}` : 'no clusters'}, ` +
        `${tiling.splitK > 1 ? `K split ${tiling.splitK} ways` : 'no split-K'}, operands ${tiling.swappedOperands ? '' : 'not '}swapped`,
    ],
    ['Epilogue', tiling.epilogue],
    [
      'Resources',
      `${tiling.threads} threads, about ${tiling.registersPerThread} registers each, ${byteSize(tiling.sharedBytes)} shared: ` +
        `${counted(tiling.residentBlocks, 'block')} resident, ${percent(tiling.occupancy)} occupancy`,
    ],
    [
      'Waves',
      `${counted(tiling.tiles, 'tile')} in ${countedWaves(tiling.waves)}; ${percent(tiling.idleWaste)} of SM time idle, ${percent(tiling.edgeWaste)} of the arithmetic padding`,
    ],
    ['Traffic', `${byteSize(bytes.memory)} device memory, ${byteSize(bytes.l2)} L2, ${byteSize(bytes.shared)} shared`],
    [
      'Time',
      `${listed(parts)}; main loop ${duration(partsUs.mainLoop)} and epilogue ${duration(partsUs.epilogue)}, overlapping with memory ${duration(partsUs.memory)} and L2 ${duration(partsUs.l2)}`,
    ],
  ];
}

export const rivalText = (rival: RivalTiling): string =>
  `${tileText(rival)}, ${counted(rival.stages, 'stage')}: ${duration(rival.predictedUs)}` +
  (rival.whySlower ? `, since ${rival.whySlower}` : ', which is about as fast or faster');

export const planFacts = (plan: Plan): Fact[] => [
  [
    'cuBLAS',
    `${duration(plan.predictedUs)} with cold operands, ${digits(plan.tflopPerSecond)} TFLOP/s, bound by ${BOUNDS[plan.bound]}`,
  ],
  ['Floor', floorText(plan)],
  ['Error', errorText(plan)],
  ['Note', plan.warnings.join(' ')],
];

export const nearbyText = ({ axis, size, predictedUs, rateRatio }: NearbySize): string =>
  `${axis.toUpperCase()} = ${size}: ${duration(predictedUs)}, ${digits(rateRatio)} times the rate`;

export function planText(plan: Plan, nearby: readonly NearbySize[], screen: Terminal): string[] {
  const bullets = (sentences: readonly string[]): string[] =>
    sentences.flatMap((sentence) => wrapped(sentence, screen, '  - '));
  const own = plan.ownTiling;
  return [
    ...section(
      `${shapeText(plan)} ${plan.dtype} ${plan.layout} on ${plan.gpu}`,
      facts(planFacts(plan), screen),
      screen,
    ),
    ...section('Tiling', facts(tilingFacts(plan.tiling), screen), screen),
    ...section('Why', bullets(plan.reasons), screen),
    ...section('Runners-up', bullets(plan.runnersUp.map(rivalText)), screen),
    ...section('Your tiling', own ? [...bullets([rivalText(own)]), ...facts(tilingFacts(own), screen)] : [], screen),
    ...section('Nearby sizes that run better', bullets(nearby.map(nearbyText)), screen),
  ];
}

const BAR_WIDTH = 16;

/** Many plans, a row each. The bar is the rate, which shows cliffs and the staircase of waves. */
export function planTable(plans: readonly Plan[], screen: Terminal): string[] {
  const fastest = plans.reduce((most, plan) => Math.max(most, plan.tflopPerSecond), 0);
  const columns: Column<Plan>[] = [
    { heading: 'gpu', cell: (plan) => plan.gpu },
    { heading: 'product', cell: (plan) => `${shapeText(plan)} ${plan.dtype} ${plan.layout}` },
    { heading: 'time', align: 'right', cell: (plan) => duration(plan.predictedUs) },
    { heading: 'floor', align: 'right', cell: (plan) => duration(plan.floorUs) },
    ...(plans[0]?.ownTiling
      ? [{ heading: 'yours', align: 'right', cell: (plan: Plan) => duration(plan.ownTiling!.predictedUs) } as const]
      : []),
    { heading: 'tile', cell: (plan) => tileText(plan.tiling) },
    { heading: 'waves', align: 'right', cell: (plan) => waveCount(plan.tiling.waves) },
    { heading: 'bound by', cell: (plan) => BOUNDS[plan.bound] },
    { heading: 'TFLOP/s', align: 'right', cell: (plan) => digits(plan.tflopPerSecond) },
    { heading: '', cell: (plan) => '█'.repeat(Math.round((BAR_WIDTH * plan.tflopPerSecond) / fastest)) },
  ];
  const notes = new Set(plans.flatMap((plan) => [`Error: ${errorText(plan)}.`, ...plan.warnings]));
  if (plans.some((plan) => plan.uncachedTransferUs !== null))
    notes.add('Times are for cold operands. A floor takes the operands to be in L2 already, where they fit.');
  return [...table(plans, columns, screen), '', ...[...notes].flatMap((note) => wrapped(note, screen))];
}
