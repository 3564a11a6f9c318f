import { counted, digits, dimensions, duration, percent } from '../core/format.ts';
import type { Kernel } from '../diagnose/report.ts';
import { buildColumns, buildFacts, counterFacts } from './counters-text.ts';
import { launchFacts } from './launch-text.ts';
import { type Column, facts, ifKnown, section, type Terminal, table, wrapped } from './terminal.ts';

const WIDE_SCREEN = 130;

export const opText = ({ op, shapes }: Pick<Kernel, 'op' | 'shapes'>): string | null =>
  op && [op.replace(/^aten::/, ''), shapes].filter(Boolean).join(' ');

export const floorShare = ({ floorUs, totalUs }: Kernel): number | null =>
  floorUs && totalUs ? floorUs / totalUs : null;

const savingShare = ({ savingUs, totalUs }: Kernel): number | null =>
  savingUs !== null && totalUs ? savingUs / totalUs : null;

export function rateText({ tflopPerSecond, gbPerSecond, bottleneck }: Kernel): string | null {
  if (tflopPerSecond && !bottleneck.endsWith('bandwidth')) return `${digits(tflopPerSecond)} TF/s`;
  return ifKnown(gbPerSecond, (rate) => `${digits(rate)} GB/s`);
}

export function kernelColumns(kernels: readonly Kernel[], isWide: boolean): Column<Kernel>[] {
  const ranks = new Map(kernels.map((kernel, index) => [kernel, index + 1]));
  const rank: Column<Kernel> = { heading: '#', align: 'right', cell: (kernel) => String(ranks.get(kernel)) };
  if (kernels.every(({ totalUs, build }) => totalUs === null && build)) return [rank, ...buildColumns(kernels)];
  const hasCounters = kernels.some(({ counters }) => counters);
  const hasOps = kernels.some(({ op }) => op);
  const hasFloors = kernels.some(({ floorUs }) => floorUs);
  return [
    rank,
    { heading: 'time', align: 'right', cell: (kernel) => ifKnown(kernel.perStepUs, duration) },
    { heading: 'calls', align: 'right', cell: (kernel) => ifKnown(kernel.launchesPerStep, digits) },
    ...(hasOps ? [{ heading: 'op', elastic: true, cell: opText }] : []),
    { heading: 'kernel', elastic: true, cell: (kernel) => kernel.shortName },
    ...(hasFloors && isWide
      ? [{ heading: hasOps ? "op's rate" : 'rate', align: 'right', cell: rateText } as const]
      : []),
    hasFloors
      ? { heading: 'floor', align: 'right', cell: (kernel) => ifKnown(floorShare(kernel), percent) }
      : { heading: 'grid', cell: (kernel) => ifKnown(kernel.grid, dimensions) },
    ...(hasCounters
      ? [
          {
            heading: 'can save',
            align: 'right',
            cell: (kernel: Kernel) => ifKnown(savingShare(kernel), percent),
          } as const,
        ]
      : []),
    { heading: 'bottleneck', cell: (kernel) => kernel.bottleneck },
    {
      heading: 'occupancy',
      cell: ({ launch, occupancyVerdict }) => launch && `${percent(launch.occupancy).padStart(4)} ${occupancyVerdict}`,
    },
  ];
}

export const occupancyLegend = (kernels: readonly Kernel[]): string | null =>
  kernels.some(({ launch, totalUs }) => launch && totalUs !== null)
    ? "Occupancy: the share of an SM's warp slots in use. Raising it would help (lever), do little (sideshow) or harm."
    : null;

export function kernelTable(kernels: readonly Kernel[], screen: Terminal): string[] {
  const legend = occupancyLegend(kernels);
  return [
    ...table(kernels, kernelColumns(kernels, screen.columns >= WIDE_SCREEN), screen),
    ...(legend ? wrapped(legend, screen, '  ').map(screen.style.dim) : []),
  ];
}

export function kernelDetail(kernel: Kernel, rank: number, screen: Terminal): string[] {
  const { totalUs, launches, launch, counters, build } = kernel;
  const rates = [
    ifKnown(
      kernel.tflopPerSecond,
      (rate) => `${digits(rate)} TFLOP/s${kernel.numberType ? ` in ${kernel.numberType}` : ''}`,
    ),
    ifKnown(kernel.gbPerSecond, (rate) => `${digits(rate)} GB/s`),
  ].filter(Boolean);
  const lines = facts(
    [
      ['Name', kernel.name !== kernel.shortName && kernel.name],
      ['Op', ifKnown(kernel.op, (op) => `${op} ${kernel.shapes ?? '(no shapes recorded)'}`)],
      ['Source', kernel.sources.join('; ') || (kernel.op && 'not recorded; profile with with_stack=True')],
      [
        'Time',
        ifKnown(
          totalUs,
          (us) => `${duration(us)} in ${counted(launches, 'launch', 'launches')}, ${duration(us / launches)} each`,
        ),
      ],
      [
        'Floor',
        ifKnown(kernel.floorUs, (us) => `${duration(us)}, ${percent(floorShare(kernel)!)} of its time`) ??
          (kernel.op && `none: ${kernel.noFloorReason}`),
      ],
      // Without a floor from the op, a rate comes from the kernel's own counters.
      kernel.op && (!counters || kernel.floorUs !== null)
        ? ["Op's rate", rates.length > 0 && `${rates.join(', ')}, over all the kernels of the op`]
        : ['Achieved', rates.join(', ')],
      ['Tensor cores', ifKnown(kernel.tensorCores, (used) => (used ? 'yes' : 'no')) ?? 'not known'],
      ['Bottleneck', totalUs !== null && `${kernel.bottleneck}: ${kernel.bottleneckReason}`],
      ['More occupancy?', totalUs !== null && `${kernel.occupancyVerdict}: ${kernel.occupancyReason}`],
      ['Next experiment', counters?.nextExperiment],
      [
        'Best change wins',
        kernel.savingUs
          ? `${duration(kernel.savingUs)}, ${percent(savingShare(kernel)!)} of its time${counters?.nextCeiling ? `; then ${counters.nextCeiling} limits it` : ''}`
          : null,
      ],
      ...(counters ? counterFacts(counters) : []),
      ...(build ? buildFacts(build) : []),
      ...(launch
        ? launchFacts(launch)
        : [['Grid', ifKnown(kernel.grid, dimensions)] as const, ['Block', ifKnown(kernel.block, dimensions)] as const]),
    ],
    screen,
  );
  return section(`Kernel ${rank}: ${kernel.shortName}`, lines, screen);
}
