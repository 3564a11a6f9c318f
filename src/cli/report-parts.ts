// What `analyze` prints: one screen, the details, the brief form, or one kernel, module or finding in full.
import { Option } from '@commander-js/extra-typings';
import { maxBy } from '../core/collections.ts';
import { InputError } from '../core/input-error.ts';
import { briefJson, briefKernel } from '../report/brief.ts';
import { briefMarkdown } from '../report/brief-markdown.ts';
import { findingDetail, KERNELS_LISTED, moduleDetail, modulePaths, modulesInside } from '../report/detail-text.ts';
import { kernelDetail } from '../report/kernels-text.ts';
import { moduleUs } from '../report/modules-text.ts';
import { reportText } from '../report/report-text.ts';
import { type Source, summaryText } from '../report/summary-text.ts';
import type { Report } from '../result/report.ts';
import { printResult } from './output.ts';

export const briefOption = () =>
  new Option('--brief', 'at most 5 KB, for a prompt or a pull request: Markdown, or JSON with --json').conflicts([
    'kernel',
    'module',
    'finding',
    'details',
    'all',
  ]);
export const kernelOption = () =>
  new Option('--kernel <number|text>', 'show one kernel in full, by its number or a part of its name or op');
export const moduleOption = () =>
  new Option('--module <text>', 'show one module in full, by a part of its name').conflicts('kernel');
export const findingOption = () =>
  new Option(
    '--finding <number|text>',
    'show one finding in full, by its number, its fix or a part of its title',
  ).conflicts(['kernel', 'module']);

const simplified = (text: string): string => text.trim().toLowerCase().replaceAll('×', 'x');

/** By its number, or the first whose text holds what is wanted. -1 for none. */
function placeOf(wanted: string, texts: readonly string[]): number {
  const [, number] = /^#?(\d+)\.?$/.exec(wanted.trim()) ?? [];
  if (number) return Number(number) <= texts.length ? Number(number) - 1 : -1;
  return texts.findIndex((text) => simplified(text).includes(simplified(wanted)));
}

function findKernel({ kernels }: Report, wanted: string): number {
  const index = placeOf(
    wanted,
    kernels.map(({ name, shortName, op, shapes }) => [name, shortName, `${op ?? ''} ${shapes ?? ''}`].join('\n')),
  );
  if (index < 0)
    throw new InputError(`no kernel matches "${wanted}"; the profile has ${kernels.length}, which --all lists`);
  return index;
}

function findFinding({ findings }: Report, wanted: string): number {
  const index = placeOf(
    wanted,
    findings.map(({ fix, title }) => `${fix}\n${title}`),
  );
  const known = findings.map(({ fix }, place) => `${place + 1} ${fix}`).join(', ');
  if (index < 0) throw new InputError(`no finding matches "${wanted}"; the report has ${known || 'none'}`);
  return index;
}

/** The costliest of those with that very name, or else with it in the name, or else in the path. */
function findModule(report: Report, wanted: string): number {
  const { modules, notRecorded } = report;
  if (modules.length === 0) throw new InputError(`the report has no modules. ${notRecorded.modules ?? ''}`.trim());
  const [text, paths] = [simplified(wanted.replace(/ ×\d+$/, '').replace(/\s*\/\s*/g, ' / ')), modulePaths(report)];
  const matches = [
    (index: number) => simplified(modules[index]!.name) === text,
    (index: number) => simplified(modules[index]!.name).includes(text),
    (index: number) => simplified(paths[index]!).includes(text),
  ].map((test) => [...modules.keys()].filter(test));
  const index = maxBy(matches.find((found) => found.length > 0) ?? [], (each) => moduleUs(modules[each]!));
  if (index === undefined)
    throw new InputError(`no module matches "${wanted}"; the report has ${modules.length}, which --all lists`);
  return index;
}

interface PartOptions {
  readonly brief?: boolean;
  readonly kernel?: string;
  readonly module?: string;
  readonly finding?: string;
  readonly details?: boolean;
  readonly all?: boolean;
  readonly json?: boolean;
}

export function printReport(report: Report, source: Source, { json, all = false, ...wanted }: PartOptions): void {
  const { label } = source;
  const costliest = (indexes: readonly number[]) =>
    indexes.slice(0, all ? undefined : KERNELS_LISTED).map((index) => briefKernel(report, index));
  if (wanted.brief) process.stdout.write(json ? briefJson(report) : briefMarkdown(report, label));
  else if (wanted.kernel !== undefined) {
    const index = findKernel(report, wanted.kernel);
    printResult(report.kernels[index]!, json, (kernel, screen) =>
      kernelDetail(kernel, index + 1, screen, report.device.vendor),
    );
  } else if (wanted.finding !== undefined) {
    const index = findFinding(report, wanted.finding);
    const finding = report.findings[index]!;
    const result = { ...finding, costliestKernels: costliest(finding.kernels) };
    printResult(result, json, (_, screen) => findingDetail(report, index, all, screen));
  } else if (wanted.module !== undefined) {
    const index = findModule(report, wanted.module);
    const [row, path] = [report.modules[index]!, modulePaths(report)[index]];
    const result = { ...row, path, inside: modulesInside(report, index), costliestKernels: costliest(row.kernels) };
    printResult(result, json, (_, screen) => moduleDetail(report, index, all, screen));
  } else
    printResult(report, json, (_, screen) =>
      all || wanted.details ? reportText(report, label, all, screen) : summaryText(report, source, screen),
    );
}
