// One finding or one module in full, with the kernels that it is about.
import { byteSize, digits, duration, percent } from '../core/format.ts';
import type { Finding, Module, Report } from '../result/report.ts';
import { findingLines } from './findings-text.ts';
import { kernelColumns, opText } from './kernels-text.ts';
import { computeKernelUs, moduleColumns, moduleLabel, moduleUs } from './modules-text.ts';
import { type Column, facts, figureColumn, ifKnown, section, type Terminal, table } from './terminal.ts';

/** Of a finding's or a module's kernels, unless all are asked for. */
export const KERNELS_LISTED = 10;

const OP_COLUMNS: readonly Column<Finding['ops'][number]>[] = [
  figureColumn('time', ({ perStepUs }) => perStepUs, duration),
  figureColumn('launches', ({ launchesPerStep }) => launchesPerStep, digits),
  { heading: 'op', cell: opText, elastic: true },
];

/** The kernels keep their numbers in the whole report, which --kernel takes. */
function kernelLines({ kernels }: Report, indexes: readonly number[], showAll: boolean, screen: Terminal): string[] {
  const shown = indexes.slice(0, showAll ? undefined : KERNELS_LISTED).flatMap((index) => kernels[index] ?? []);
  const lines = shown.length > 0 ? table(shown, kernelColumns(kernels, false), screen) : [];
  return section(`Its kernels (${shown.length} of ${indexes.length}), with all their launches`, lines, screen);
}

export function findingDetail(report: Report, index: number, showAll: boolean, screen: Terminal): string[] {
  const finding = report.findings[index]!;
  return [
    ...findingLines(finding, index, report, screen),
    ...section('Its ops, per step', finding.ops.length > 0 ? table(finding.ops, OP_COLUMNS, screen) : [], screen),
    ...kernelLines(report, finding.kernels, showAll, screen),
  ];
}

/** Each module's name with those of the modules around it, as `Llama / DecoderLayer / MLP`. */
export function modulePaths({ modules }: Report): string[] {
  const names: string[] = [];
  return modules.map(({ name, depth }) => {
    names.splice(depth, Infinity, name);
    return names.join(' / ');
  });
}

/** The modules that are in one, at any depth. */
export function modulesInside({ modules }: Report, index: number): Module[] {
  const later = modules.slice(index + 1);
  const end = later.findIndex(({ depth }) => depth <= modules[index]!.depth);
  return end < 0 ? later : later.slice(0, end);
}

export function moduleDetail(report: Report, index: number, showAll: boolean, screen: Terminal): string[] {
  const row = report.modules[index]!;
  const changes = report.findings.flatMap(({ fix, title }, place) => {
    const touched = row.findings.find((each) => each.fix === fix);
    return touched ? `${place + 1}. ${title} (touches ${duration(touched.touchedUs)})` : [];
  });
  const inside = modulesInside(report, index);
  const name: Column<Module> = {
    heading: 'module',
    cell: (each) => ' '.repeat(each.depth - row.depth - 1) + moduleLabel(each),
    elastic: true,
  };
  const own = facts(
    [
      [
        'Time',
        `${duration(moduleUs(row))} a step, ${percent(moduleUs(row) / computeKernelUs(report) || 0)} of the kernels' time`,
      ],
      ['Passes', row.backwardUs > 0 && `forward ${duration(row.forwardUs)}, backward ${duration(row.backwardUs)}`],
      ['Its own ops', inside.length > 0 && duration(row.ownUs)],
      ['Floor', ifKnown(row.floorUs, (us) => `${duration(us)} for the ${duration(row.flooredUs)} that have one`)],
      ['Activations', ifKnown(row.activationBytes, (bytes) => `${byteSize(bytes)} at the peak of memory`)],
      ['Source', row.source],
      ['Changes', changes.join('; ')],
    ],
    screen,
  );
  return [
    ...section(moduleLabel({ ...row, name: modulePaths(report)[index]! }), own, screen),
    ...section('Inside it', inside.length > 0 ? table(inside, [name, ...moduleColumns(report)], screen) : [], screen),
    ...kernelLines(report, row.kernels, showAll, screen),
  ];
}
