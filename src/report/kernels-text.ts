import { counted, digits, dimensions, duration, percent } from '../core/format.ts';
import type { Vendor } from '../hardware/gpu.ts';
import type { OccupancyVerdict } from '../model/occupancy-verdict.ts';
import { hasHostTag, plainOpName } from '../recognize/host.ts';
import type { Kernel } from '../result/report.ts';
import { buildColumns, buildFacts, counterFacts } from './counters-text.ts';
import { launchFacts } from './launch-text.ts';
import { kernelLinesText } from './lines-text.ts';
import {
  type Column,
  type Fact,
  facts,
  figureColumn,
  ifKnown,
  section,
  type Terminal,
  table,
  wrapped,
} from './terminal.ts';

const WIDE_SCREEN = 130;

export const opText = ({ op, shapes }: Pick<Kernel, 'op' | 'shapes'>): string | null =>
  op && [plainOpName(op), shapes].filter(Boolean).join(' ');

export const floorShare = ({ floorUs, totalUs }: Kernel): number | null =>
  floorUs && totalUs ? floorUs / totalUs : null;

const savingShare = ({ savingUs, totalUs }: Kernel): number | null =>
  savingUs !== null && totalUs ? savingUs / totalUs : null;

export function rateText({ tflopPerSecond, gbPerSecond, bottleneck }: Kernel): string | null {
  if (tflopPerSecond && !bottleneck.endsWith('bandwidth')) return `${digits(tflopPerSecond)} TF/s`;
  return ifKnown(gbPerSecond, (rate) => `${digits(rate)} GB/s`);
}

/** Arithmetic rates sort above byte rates. */
const rateOrder = (kernel: Kernel): number | null =>
  rateText(kernel)?.endsWith('TF/s') ? 1e12 * kernel.tflopPerSecond! : kernel.gbPerSecond;

const figure = figureColumn<Kernel>;

/** Beside the figure in a table, and as the answer to "More occupancy?". */
const VERDICT_WORDS: Readonly<Record<OccupancyVerdict, readonly [string, string]>> = {
  lever: ['too low', 'would help'],
  sideshow: ['not the limit', 'would change little'],
  harm: ['by design', 'would slow it'],
  unknown: ['', 'not known'],
};

export const moreOccupancyFact = (verdict: OccupancyVerdict, reason: string): Fact => [
  'More occupancy?',
  `${VERDICT_WORDS[verdict][1]}: ${reason}`,
];

const OCCUPANCY_COLUMN: Column<Kernel> = {
  heading: 'occupancy',
  cell: ({ launch, occupancyVerdict }) =>
    launch && `${percent(launch.occupancy).padStart(4)} ${VERDICT_WORDS[occupancyVerdict][0]}`.trimEnd(),
  value: ({ launch }) => launch?.occupancy ?? null,
};

export function kernelColumns(kernels: readonly Kernel[], isWide: boolean): Column<Kernel>[] {
  const ranks = new Map(kernels.map((kernel, index) => [kernel, index + 1]));
  const rank = figure('#', (kernel) => ranks.get(kernel)!, String);
  if (kernels.every(({ totalUs, build }) => totalUs === null && build)) return [rank, ...buildColumns(kernels)];
  const hasCounters = kernels.some(({ counters }) => counters);
  const hasOps = kernels.some(({ op }) => op);
  const hasFloors = kernels.some(({ floorUs }) => floorUs);
  return [
    rank,
    figure('time', (kernel) => kernel.perStepUs, duration),
    figure('calls', (kernel) => kernel.launchesPerStep, digits),
    ...(hasOps ? [{ heading: 'op', elastic: true, cell: opText }] : []),
    { heading: 'kernel', elastic: true, cell: (kernel) => kernel.shortName },
    ...(hasFloors && isWide
      ? [{ heading: hasOps ? "op's rate" : 'rate', align: 'right', cell: rateText, value: rateOrder } as const]
      : []),
    hasFloors
      ? figure('floor', floorShare, percent)
      : { heading: 'grid', cell: (kernel) => ifKnown(kernel.grid, dimensions) },
    ...(hasCounters ? [figure('can save', savingShare, percent)] : []),
    { heading: 'bottleneck', cell: (kernel) => kernel.bottleneck },
    ...(kernels.some(({ launch }) => launch) ? [OCCUPANCY_COLUMN] : []),
  ];
}

export const occupancyLegend = (kernels: readonly Kernel[]): string | null =>
  kernels.some(({ launch, totalUs }) => launch && totalUs !== null)
    ? "Occupancy is how full of threads the GPU's cores are. A fast kernel may keep it low by design, to reuse its data."
    : null;

export function kernelTable(kernels: readonly Kernel[], screen: Terminal): string[] {
  const legend = occupancyLegend(kernels);
  return [
    ...table(kernels, kernelColumns(kernels, screen.columns >= WIDE_SCREEN), screen),
    ...(legend ? wrapped(legend, screen, '  ').map(screen.style.dim) : []),
  ];
}

/** What it is, what it takes and what limits it. */
export function kernelFacts(kernel: Kernel, vendor: Vendor | null): Fact[] {
  const { totalUs, perStepUs, launches, counters } = kernel;
  // The table and the findings are for a step, so these are too.
  const isPerStep = Boolean(perStepUs && totalUs && kernel.launchesPerStep !== launches);
  const partText = (us: number): string =>
    `${isPerStep ? `${duration((us * perStepUs!) / totalUs!)} a step` : duration(us)}, ${percent(us / totalUs!)} of its time`;
  const rates = [
    ifKnown(
      kernel.tflopPerSecond,
      (rate) => `${digits(rate)} TFLOP/s${kernel.numberType ? ` in ${kernel.numberType}` : ''}`,
    ),
    ifKnown(kernel.gbPerSecond, (rate) => `${digits(rate)} GB/s`),
  ].filter(Boolean);
  return [
    ['Name', kernel.name !== kernel.shortName && kernel.name],
    ['Op', ifKnown(kernel.op, (op) => `${op} ${kernel.shapes ?? '(no shapes recorded)'}`)],
    [
      'Source',
      kernel.sources.join('; ') ||
        (kernel.op && hasHostTag(kernel.op, 'aten') && 'not recorded; profile with with_stack=True'),
    ],
    [
      'Time',
      ifKnown(
        totalUs,
        (us) =>
          `${isPerStep ? `${duration(perStepUs!)} a step; in all ` : ''}${duration(us)} in ${counted(launches, 'launch', 'launches')}, ${duration(us / launches)} each`,
      ),
    ],
    ['Floor', ifKnown(kernel.floorUs, partText) ?? (kernel.op && `none: ${kernel.noFloorReason}`)],
    // Without a floor from the op, a rate comes from the kernel's own counters.
    kernel.op && (!counters || kernel.floorUs !== null)
      ? ["Op's rate", rates.length > 0 && `${rates.join(', ')}, over all the kernels of the op`]
      : ['Achieved', rates.join(', ')],
    [
      vendor === 'amd' ? 'Matrix cores' : 'Tensor cores',
      ifKnown(kernel.tensorCores, (used) => (used ? 'yes' : 'no')) ?? 'not known',
    ],
    ['Bottleneck', totalUs !== null && `${kernel.bottleneck}: ${kernel.bottleneckReason}`],
    ...(totalUs !== null && vendor !== 'amd'
      ? [moreOccupancyFact(kernel.occupancyVerdict, kernel.occupancyReason)]
      : []),
    [
      'Against cuBLAS',
      ifKnown(
        kernel.cublas,
        ({ us, product: { m, n, k, dtype }, isGuessed }) =>
          `${digits(totalUs! / launches / us)} times its predicted ${duration(us)} for ${m}×${n}×${k} ${dtype}${isGuessed ? ', a cube of as much arithmetic' : ''}`,
      ),
    ],
    ['Next experiment', counters?.nextExperiment],
    [
      'Best change wins',
      kernel.savingUs
        ? `${partText(kernel.savingUs)}${counters?.nextCeiling ? `; then ${counters.nextCeiling} limits it` : ''}`
        : null,
    ],
  ];
}

export const configFacts = ({ launch, grid, block }: Kernel): Fact[] =>
  launch
    ? launchFacts(launch)
    : [
        ['Grid', ifKnown(grid, dimensions)],
        ['Block', ifKnown(block, dimensions)],
      ];

export function kernelDetail(kernel: Kernel, rank: number, screen: Terminal, vendor: Vendor | null): string[] {
  const { counters, build } = kernel;
  const lines = facts(
    [
      ...kernelFacts(kernel, vendor),
      ...(counters ? counterFacts(counters) : []),
      ...(build ? buildFacts(build) : []),
      ...configFacts(kernel),
    ],
    screen,
  );
  return [...section(`Kernel ${rank}: ${kernel.shortName}`, lines, screen), ...kernelLinesText(kernel, screen)];
}
