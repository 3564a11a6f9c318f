// Predictions for other cards and batch sizes, as one table and the sentences that the terminal and the page share.

import { byteSize, digits, duration, listed, percent, printable, whole } from '../core/format.ts';
import { largest } from '../core/numbers.ts';
import type { Predictions, StepLimit, StepPrediction } from '../result/prediction.ts';
import { type Column, figureColumn, ifKnown, rightColumn, section, type Terminal, table, wrapped } from './terminal.ts';

export const LIMIT_NAMES: Readonly<Record<StepLimit, string>> = {
  compute: 'arithmetic',
  'memory-bandwidth': 'memory',
  overhead: 'kernel overhead',
  communication: 'communication',
  copies: 'copies',
  host: 'the host',
};

/** A narrower range is within the error of any prediction. */
const NOTABLE_RANGE = 0.05;

const isAsRecorded = (row: StepPrediction, { recorded }: Predictions): boolean =>
  row.gpu === recorded.gpu && row.batch === recorded.batch;

const wasSlowedByProfiler = ({ profiledStepUs, recorded }: Predictions): boolean =>
  profiledStepUs > (1 + NOTABLE_RANGE) * recorded.stepUs;

export const predictionRows = (predictions: Predictions): StepPrediction[] => [
  predictions.recorded,
  ...predictions.predicted.filter((row) => !isAsRecorded(row, predictions)),
];

const rowName = ({ gpuName, batch }: StepPrediction): string =>
  batch === null ? gpuName : `${gpuName} at batch ${whole(batch)}`;

/** Samples where the batch is known, else steps. */
const unitsPerStep = ({ batch }: StepPrediction): number => batch ?? 1;
const speedOver = (row: StepPrediction, recorded: StepPrediction): number =>
  unitsPerStep(row) / row.stepUs / (unitsPerStep(recorded) / recorded.stepUs);
export const costPerMillion = (row: StepPrediction): number | null =>
  row.costPerStep && (1e6 * row.costPerStep) / unitsPerStep(row);
const rangeText = ({ stepUs, stepRangeUs: { low, high } }: StepPrediction): string | null =>
  high - low > NOTABLE_RANGE * stepUs ? `${duration(low)} to ${duration(high)}` : null;

/** Columns that would be empty are left out. */
export function predictionColumns(predictions: Predictions): Column<StepPrediction>[] {
  const { recorded } = predictions;
  const columns: Column<StepPrediction>[] = [
    { heading: 'GPU', cell: ({ gpu }) => gpu },
    figureColumn('batch', ({ batch }) => batch, whole),
    figureColumn('step', ({ stepUs }) => stepUs, duration),
    rightColumn('range', rangeText),
    figureColumn('GPU busy', ({ gpuUs }) => gpuUs, duration),
    figureColumn(
      'speed',
      (row) => speedOver(row, recorded),
      (ratio) => `${ratio.toFixed(2)}×`,
    ),
    { heading: 'limited by', cell: ({ limit }) => LIMIT_NAMES[limit] },
    figureColumn('memory', ({ peakBytes }) => peakBytes, byteSize),
    { heading: 'fits', cell: ({ fits }) => fits },
    figureColumn(recorded.batch === null ? 'cost/M steps' : 'cost/M samples', costPerMillion, digits),
    {
      heading: 'basis',
      cell: (row) =>
        row === recorded
          ? wasSlowedByProfiler(predictions)
            ? 'unprofiled'
            : 'recorded'
          : row.isChecked
            ? 'checked'
            : 'unchecked',
    },
  ];
  const rows = predictionRows(predictions);
  return columns.filter(({ cell }) => rows.some((row) => cell(row) !== null));
}

/** Those within a prediction's error of the best are named with it. */
function best(title: string, rows: readonly StepPrediction[], merit: (row: StepPrediction) => number): string {
  const most = largest(rows.map(merit));
  const leaders = rows.filter((row) => merit(row) >= (1 - NOTABLE_RANGE) * most).sort((a, b) => merit(b) - merit(a));
  const names = leaders.map((row) => `${rowName(row)}${row.isChecked ? '' : ' (unchecked)'}`);
  return `${title}: ${listed(names, 'or')}${names.length > 1 ? ', which are too close to tell' : ''}.`;
}

function choices(rows: readonly StepPrediction[], recorded: StepPrediction): (string | false)[] {
  const fitting = rows.filter(({ fits }) => fits !== 'no');
  const priced = fitting.filter(({ costPerStep }) => costPerStep !== null);
  return [
    fitting.length > 2 && best('Fastest', fitting, (row) => speedOver(row, recorded)),
    priced.length > 1 && best('Cheapest', priced, (row) => 1 / costPerMillion(row)!),
  ];
}

export const spentOnText = ({ parts, stepUs }: StepPrediction): string =>
  listed(
    parts
      .filter(({ us }) => us >= 0.03 * stepUs)
      .map(({ limit, us }) => `${LIMIT_NAMES[limit]} ${percent(us / stepUs)}`),
  );

export function predictionSentences(predictions: Predictions): string[] {
  const { recorded } = predictions;
  const rows = predictionRows(predictions);
  const { modelledShare, scaledShare, unchangedShare } = recorded;
  const shares = [
    `${modelledShare >= 0.995 && scaledShare > 0 ? 'over 99%' : percent(modelledShare)} is modelled from the ops' shapes`,
    `${percent(scaledShare)} only scaled by the kind of kernel`,
    ...(unchangedShare > 0.0005 ? [`${percent(unchangedShare)} left as it is`] : []),
  ];
  const largestBatches = [...new Map(rows.map((row) => [row.gpu, row])).values()].flatMap(
    ({ largestBatch, gpuName }) =>
      ifKnown(largestBatch, (batch) => `${whole(Number(batch.toPrecision(3)))} on the ${gpuName}`) ?? [],
  );
  const sentences = [
    wasSlowedByProfiler(predictions) &&
      `All steps are without the profiler, under which the recorded one took ${duration(predictions.profiledStepUs)}.`,
    ...choices(rows, recorded),
    rows.length === 2 && `The predicted step is spent on ${spentOnText(rows[1]!)}.`,
    largestBatches.length > 0 && `The largest batch that fits is about ${listed(largestBatches)}.`,
    `Of the recorded GPU time, ${listed(shares)}.`,
  ];
  return sentences.filter((sentence) => sentence !== false);
}

export function predictionText(predictions: Predictions, label: string, screen: Terminal): string[] {
  const notes = predictions.warnings.flatMap(({ message }) => wrapped(message, screen, '  - '));
  return [
    `${screen.style.bold(printable(label))} · recorded on the ${printable(predictions.recorded.gpuName)}`,
    '',
    ...table(predictionRows(predictions), predictionColumns(predictions), screen),
    '',
    ...wrapped(predictionSentences(predictions).join(' '), screen, '  '),
    ...section('Notes', notes, screen),
  ];
}
