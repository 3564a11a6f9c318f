// The critical path of a step.
import { counted, duration, listed, percent } from '../core/format.ts';
import type { CriticalPath, PathPart, Report } from '../result/report.ts';
import { type Column, figureColumn, rightColumn, section, type Terminal, table, wrapped } from './terminal.ts';

type Item = CriticalPath['items'][number];

const ITEMS_SHOWN = 6;
/** A smaller share of the step is not worth a mention. */
const NOTABLE = 0.02;
const LARGE = 0.1;

const PART_WORDS: Readonly<Record<PathPart, string>> = {
  host: 'host code',
  compute: 'kernels',
  communication: 'collectives',
  copies: 'copies',
  gaps: 'gaps before queued work',
};

export const pathTitle = ({ rank, profiled }: CriticalPath): string =>
  `Critical path${profiled ? '' : ' without the profiler'}${rank === null ? '' : `, on rank ${rank}, which has most of the job's path`}`;

export function pathSentences({ stepUs, parts, waitsPerStep, profiled }: CriticalPath): string[] {
  const onPath = parts.filter(({ onPathUs }) => onPathUs >= NOTABLE * stepUs).sort((a, b) => b.onPathUs - a.onPathUs);
  const hidden = parts.filter(({ offPathUs }) => (offPathUs ?? 0) >= LARGE * stepUs);
  const hasHost = onPath.some(({ part, onPathUs }) => part === 'host' && onPathUs >= LARGE * stepUs);
  const sentences = [
    `The ${profiled && hasHost ? 'profiled ' : ''}step waits for ${listed(onPath.map(({ part, onPathUs }) => `${PART_WORDS[part]} (${percent(onPathUs / stepUs)})`))}.`,
    hidden.length > 0 &&
      `Off the path${profiled && hasHost ? '' : ', where being faster alone wins nothing'}: ${listed(hidden.map(({ part, offPathUs }) => `${duration(offPathUs!)} of ${PART_WORDS[part]}`))}.`,
    hasHost &&
      waitsPerStep >= 1.5 &&
      `The host stops for the GPU ${counted(Math.round(waitsPerStep), 'time')} along it.`,
    hasHost && profiled && 'The profiler slows the host: give --step-time for the path without it.',
  ];
  return sentences.filter((sentence) => typeof sentence === 'string');
}

/** None where the path is only the kernels, one after another, which the table of kernels shows. */
export function pathItemsToShow({ stepUs, parts, items }: CriticalPath, showAll: boolean): Item[] {
  if (showAll) return items;
  const isPlain = parts.every(({ part, onPathUs, offPathUs }) =>
    part === 'compute' ? (offPathUs ?? 0) < LARGE * stepUs : part === 'gaps' || onPathUs < LARGE * stepUs,
  );
  return isPlain ? [] : items.slice(0, ITEMS_SHOWN);
}

export const pathColumns = ({ stepUs }: CriticalPath): Column<Item>[] => [
  figureColumn('on the path', ({ perStepUs }) => perStepUs, duration),
  rightColumn('of the step', ({ perStepUs }) => percent(perStepUs / stepUs)),
  { heading: 'where', cell: ({ part }) => (part === 'host' ? 'host' : 'GPU') },
  { heading: 'what', cell: ({ name }) => name, elastic: true },
];

export function pathLines({ criticalPath: path }: Report, showAll: boolean, screen: Terminal): string[] {
  if (!path) return [];
  const items = pathItemsToShow(path, showAll);
  const lines = [
    ...wrapped(pathSentences(path).join(' '), screen, '  '),
    ...(items.length > 0 ? table(items, pathColumns(path), screen) : []),
  ];
  return section(pathTitle(path), lines, screen);
}
