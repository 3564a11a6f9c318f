// Time by phase and by module.
import { byteSize, duration, listed, percent } from '../core/format.ts';
import { sumBy } from '../core/numbers.ts';
import type { Module, Report } from '../result/report.ts';
import { type Column, figureColumn, rightColumn, section, type Terminal, table, wrapped } from './terminal.ts';

export const MODULES_SHOWN = 12;
/** A floor for less of a module's time than this would mislead. */
const LEAST_FLOORED = 0.8;
const WRAPPED = 0.99;

export const moduleUs = ({ forwardUs, backwardUs }: Module): number => forwardUs + backwardUs;
export const moduleLabel = ({ name, instances }: Module): string => (instances > 1 ? `${name} ×${instances}` : name);

/** Kernel time in a step, without collectives, of which the modules have their shares. */
export const computeKernelUs = ({ steps }: Report): number =>
  sumBy(steps.kernelUsByKind, ({ kind, perStepUs }) => (kind === 'communication' ? 0 : perStepUs));

export function phaseSentence({ steps: { phases } }: Report): string | null {
  if (!phases) return null;
  const parts = Object.entries({
    forward: phases.forwardUs,
    backward: phases.backwardUs,
    optimiser: phases.optimizerUs,
    'not known': phases.unknownUs,
  }).filter(([, us]) => us > 0);
  const totalUs = sumBy(parts, ([, us]) => us);
  return `By phase: ${parts.map(([name, us]) => `${name} ${duration(us)} (${percent(us / totalUs)})`).join(', ')}.`;
}

/** The findings that touch a module, by their numbers in the report. */
export const findingNumbers = ({ findings }: Report, row: Module): number[] =>
  findings.flatMap(({ fix }, index) => (row.findings.some((each) => each.fix === fix) ? index + 1 : []));

/**
 * The costliest modules. A module and its only costly child share a row, and depths count only the rows that are shown.
 */
export function modulesToShow({ modules }: Report, most: number): Module[] {
  if (modules.length <= most) return modules;
  const wrappers = new Set<Module>();
  const around: Module[] = [];
  for (const row of modules) {
    around.length = Math.min(around.length, row.depth - modules[0]!.depth);
    const parent = around.at(-1);
    // The shared row is named for whichever of the two is repeated, such as a layer, or else for the outer one.
    if (parent && moduleUs(row) >= WRAPPED * moduleUs(parent))
      if (row.instances === parent.instances) wrappers.add(row);
      else if (around.length > 1) wrappers.add(parent);
    around.push(row);
  }
  // A parent takes at least as long as its children, so none is left without its own.
  const costliest = modules.filter((row) => !wrappers.has(row)).sort((a, b) => moduleUs(b) - moduleUs(a));
  const kept = new Set(costliest.slice(0, most));
  const depths: number[] = [];
  return modules.flatMap((row) => {
    while (depths.at(-1)! >= row.depth) depths.pop();
    return kept.has(row) ? { ...row, depth: modules[0]!.depth + depths.push(row.depth) - 1 } : [];
  });
}

export function moduleColumns(report: Report): Column<Module>[] {
  const totalUs = computeKernelUs(report);
  const ifAny = (figure: (row: Module) => number | null, column: Column<Module>): Column<Module>[] =>
    report.modules.some(figure) ? [column] : [];
  const floorUs = (row: Module): number | null => (row.flooredUs >= LEAST_FLOORED * moduleUs(row) ? row.floorUs : null);
  return [
    rightColumn('share', (row) => (totalUs > 0 ? percent(moduleUs(row) / totalUs) : null)),
    figureColumn('forward', ({ forwardUs }) => forwardUs, duration),
    ...ifAny(
      ({ backwardUs }) => backwardUs,
      figureColumn('backward', ({ backwardUs }) => backwardUs, duration),
    ),
    ...ifAny(floorUs, figureColumn('floor', floorUs, duration)),
    ...ifAny(
      ({ activationBytes }) => activationBytes,
      figureColumn('activations', ({ activationBytes }) => activationBytes, byteSize),
    ),
    ...ifAny((row) => row.findings.length, {
      heading: 'findings',
      cell: (row) => findingNumbers(report, row).join(' '),
    }),
  ];
}

export function outsideModulesSentence(report: Report): string | null {
  const { modules, steps } = report;
  const totalUs = computeKernelUs(report);
  const optimizerUs = steps.phases?.optimizerUs ?? 0;
  const restUs = totalUs - optimizerUs - sumBy(modules, (row) => (row.depth === 0 ? moduleUs(row) : 0));
  const parts = [
    ...(optimizerUs >= 0.01 * totalUs ? [`${duration(optimizerUs)} in the optimiser`] : []),
    ...(restUs >= 0.01 * totalUs
      ? [
          `${duration(restUs)} in ${steps.graphLaunchesPerStep ? 'graphs, whose modules are not recorded, or in ' : ''}other code`,
        ]
      : []),
  ];
  return parts.length > 0 ? `Outside the modules: ${listed(parts)}.` : null;
}

export function moduleLines(report: Report, showAll: boolean, screen: Terminal): string[] {
  const shown = modulesToShow(report, showAll ? Infinity : MODULES_SHOWN);
  if (shown.length === 0) return [];
  const name: Column<Module> = {
    heading: 'module',
    cell: (row) => ' '.repeat(row.depth) + moduleLabel(row),
    elastic: true,
  };
  const outside = outsideModulesSentence(report);
  return section(
    `Modules, per step (${shown.length} of ${report.modules.length})`,
    [...table(shown, [name, ...moduleColumns(report)], screen), ...(outside ? wrapped(outside, screen, '  ') : [])],
    screen,
  );
}

/** Only where another recording would help. A server sets up the profiler itself. */
export const notRecordedSentences = ({ notRecorded, format, kernels, serving }: Report): string[] =>
  format === 'pytorch' && kernels.length > 0 && !serving
    ? [notRecorded.modules, notRecorded.memory].filter((reason) => reason !== null)
    : [];
