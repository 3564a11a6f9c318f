import { counted, digits, duration, listed, percent } from '../core/format.ts';
import type { TimeChange } from '../diff/compare-times.ts';
import type { Diff } from '../diff/diff.ts';
import type { BuildChange } from '../diff/match-builds.ts';
import type { OpChange } from '../diff/match-ops.ts';
import type { Range } from '../result/report.ts';
import { rangeText } from './findings-text.ts';
import { opText } from './kernels-text.ts';
import { LINE_CHANGE_COLUMNS } from './lines-text.ts';
import { type Column, type Fact, facts, ifKnown, section, type Terminal, table, wrapped } from './terminal.ts';

export const OPS_SHOWN = 15;

const signed = (text: string): string => (text.startsWith('-') ? text : `+${text}`);

function timeText({ beforeUs, afterUs, change, interval }: TimeChange): string {
  const doubt = interval ? `${signed(percent(interval.low))} to ${signed(percent(interval.high))}` : 'no interval';
  return `${duration(beforeUs)} → ${duration(afterUs)}, ${signed(percent(change))} (${doubt})`;
}

export const diffHeadline = ({ verdict, metric, builds, lines }: Diff): string =>
  verdict
    ? `${metric === 'gpu' ? 'GPU time' : 'Step time'}: ${verdict}`
    : lines.length > 0
      ? `${counted(lines.filter(({ status }) => status !== 'same').length, 'faulty line')} changed`
      : `${counted(builds.length, 'compiled kernel')} changed`;

/** The second step's time for as many samples as the first took. */
function sameWorkText(time: TimeChange | null, name: string, workScale: number): string[] {
  if (!time) return [];
  const afterUs = time.afterUs / workScale;
  return [
    `${name} ${duration(time.beforeUs)} → ${duration(afterUs)} (${digits(time.beforeUs / afterUs)}× the throughput)`,
  ];
}

export function diffFacts({
  step,
  isStepUnprofiled,
  gpu,
  gate,
  doubt,
  prediction,
  leastStepChange,
  workScale,
}: Diff): Fact[] {
  const savingText = (predicted: Range | null, achievedUs: number): string =>
    `${predicted ? `predicted ${rangeText(predicted, prediction?.perSample ? ' for the same work' : undefined)}` : 'not predicted'}, achieved ${duration(achievedUs)}`;
  return [
    ['Step', step && `${timeText(step)}${isStepUnprofiled ? ', without the profiler' : ''}`],
    ['GPU busy', gpu && timeText(gpu)],
    [
      'Slower by',
      ifKnown(
        leastStepChange,
        (share) => `at least ${percent(share)}: the GPU alone is now busy for longer than a step took`,
      ),
    ],
    [
      'Work per step',
      ifKnown(workScale, (scale) => `${scale > 1 ? 'grew' : 'shrank'} to ${digits(scale)}× the samples or tokens`),
    ],
    [
      'For the same work',
      ifKnown(workScale, (scale) =>
        [...sameWorkText(step, 'wall', scale), ...sameWorkText(gpu, 'GPU', scale)].join(', '),
      ),
    ],
    [
      'Gate',
      gate &&
        `${gate.outcome}, at ${percent(gate.failOver)} slower${gate.outcome === 'inconclusive' && gate.isOverLimit ? '; the best estimate is over that, so it does not pass' : ''}${workScale ? '; it judges a step, whatever work that holds' : ''}`,
    ],
    ['Inconclusive', doubt],
    [
      'Advice taken',
      prediction &&
        listed(
          prediction.fixes.map((fix) => (prediction.partlyLeft.includes(fix) ? `${fix} (a small part is left)` : fix)),
        ),
    ],
    ['GPU saving', prediction && savingText(prediction.predictedGpuSavingUs, prediction.achievedGpuSavingUs)],
    [
      'Step saving',
      prediction &&
        prediction.achievedStepSavingUs !== null &&
        savingText(prediction.predictedStepSavingUs, prediction.achievedStepSavingUs),
    ],
  ];
}

export const OP_COLUMNS: readonly Column<OpChange>[] = [
  { heading: 'status', cell: ({ status }) => status },
  { heading: 'change', align: 'right', cell: ({ beforeUs, afterUs }) => signed(duration(afterUs - beforeUs)) },
  { heading: 'before', align: 'right', cell: ({ status, beforeUs }) => (status === 'new' ? null : duration(beforeUs)) },
  { heading: 'after', align: 'right', cell: ({ status, afterUs }) => (status === 'gone' ? null : duration(afterUs)) },
  {
    heading: 'op',
    elastic: true,
    cell: ({ op, shapesBefore, shapesAfter }) =>
      opText({
        op,
        shapes:
          shapesBefore && shapesAfter && shapesBefore !== shapesAfter
            ? `${shapesBefore} → ${shapesAfter}`
            : (shapesBefore ?? shapesAfter),
      }),
  },
];

const resourceColumn = (heading: string, field: keyof NonNullable<BuildChange['before']>): Column<BuildChange> => ({
  heading,
  align: 'right',
  cell: ({ before, after }) => [...new Set([before, after].map((side) => String(side?.[field] ?? '-')))].join(' → '),
});

export const BUILD_COLUMNS: readonly Column<BuildChange>[] = [
  { heading: 'kernel', elastic: true, cell: ({ name }) => name },
  { heading: 'target', cell: ({ target }) => target },
  resourceColumn('registers', 'registersPerThread'),
  resourceColumn('shared', 'staticSharedBytes'),
  resourceColumn('stack', 'stackBytes'),
  resourceColumn('spills', 'spillBytes'),
];

export const changedOps = ({ ops }: Diff): OpChange[] => ops.filter(({ status }) => status !== 'same');

export function diffText(diff: Diff, showAll: boolean, screen: Terminal): string[] {
  const shown = showAll ? diff.ops : changedOps(diff).slice(0, OPS_SHOWN);
  return [
    screen.style.bold(diffHeadline(diff)),
    ...facts(diffFacts(diff), screen),
    ...(diff.builds.length > 0 ? table(diff.builds, BUILD_COLUMNS, screen) : []),
    ...section(
      'Faulty lines, in one launch',
      diff.lines.length > 0 ? table(diff.lines, LINE_CHANGE_COLUMNS, screen) : [],
      screen,
    ),
    ...section(
      `Per step, by op (${shown.length} of ${diff.ops.length})`,
      shown.length > 0 ? table(shown, OP_COLUMNS, screen) : [],
      screen,
    ),
    ...section(
      'Notes',
      diff.warnings.flatMap(({ message }) => wrapped(message, screen, '  - ')),
      screen,
    ),
  ];
}
