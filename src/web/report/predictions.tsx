// The step on other cards and at other batch sizes, as `warpsight predict` gives it.
import type { VNode } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import { unique } from '../../core/collections.ts';
import { duration, listed, printable, whole } from '../../core/format.ts';
import { attempt, InputError } from '../../core/input-error.ts';
import { largest } from '../../core/numbers.ts';
import { findGpu, listGpus } from '../../hardware/lookup.ts';
import { type Batches, type Offer, type PredictionRequest, parseBatches, parseOffers } from '../../predict/request.ts';
import {
  LIMIT_NAMES,
  predictionColumns,
  predictionRows,
  predictionSentences,
  spentOnText,
} from '../../report/prediction-text.ts';
import type { Predictions, StepLimit, StepPrediction } from '../../result/prediction.ts';
import { byName } from '../../session/files.ts';
import { Section, Sentences, Table, widthOf } from '../parts/blocks.tsx';
import { Select } from '../parts/controls.tsx';
import { Field } from '../parts/field.tsx';
import { canPredictFrom, currentInputs, type Side, setOptions } from '../state/session.ts';
import { Setting } from './report-settings.tsx';

const LIMITS = Object.keys(LIMIT_NAMES) as StepLimit[];

/** All rows share one scale, on which a longer bar is a slower sample. */
function StepBar({ row, longestUs }: { row: StepPrediction; longestUs: number }): VNode {
  return (
    <span class="parts" role="img" aria-label={spentOnText(row)}>
      {LIMITS.map((limit) => {
        const us = row.parts.find((part) => part.limit === limit)?.us ?? 0;
        const width = widthOf(us / (row.batch ?? 1) / longestUs);
        return (
          <i
            key={limit}
            class={`limit-${limit}`}
            style={{ width }}
            title={`${LIMIT_NAMES[limit]}: ${duration(us)} a step`}
          />
        );
      })}
    </span>
  );
}

function PredictionTable({ predictions }: { predictions: Predictions }): VNode {
  const rows = predictionRows(predictions);
  const longestUs = largest(rows.map(({ stepUs, batch }) => stepUs / (batch ?? 1)));
  const shown = LIMITS.filter((limit) => rows.some(({ parts }) => parts.some((part) => part.limit === limit)));
  return (
    <>
      <div class="wide predictions">
        <Table
          rows={rows}
          columns={predictionColumns(predictions)}
          last={(row) => <StepBar {...{ row, longestUs }} />}
        />
      </div>
      <p class="legend">
        <span>Time for a {predictions.recorded.batch === null ? 'step' : 'sample'}:</span>
        {shown.map((limit) => (
          <span key={limit}>
            <i class={`swatch limit-${limit}`} /> {LIMIT_NAMES[limit]}
          </span>
        ))}
      </p>
      <Sentences items={[...predictionSentences(predictions), ...predictions.warnings.map(({ message }) => message)]} />
    </>
  );
}

const cardsText = (cards: readonly Offer[]): string =>
  cards.map(({ gpu, pricePerHour }) => (pricePerHour ? `${gpu.id}=${pricePerHour}` : gpu.id)).join(', ');
const batchesText = (batches?: Batches): string => (batches ? `${batches.from}:${batches.to.join(',')}` : '');

/** A prediction reads the files again, so it is made only when asked for. */
function PredictionForm({ asked, recordedBatch }: { asked?: PredictionRequest; recordedBatch: number | null }): VNode {
  const [onText, setOnText] = useState(cardsText(asked?.cards ?? []));
  const [batchText, setBatchText] = useState(batchesText(asked?.batches));
  // Where a prediction is cancelled or fails, the fields go back to what the table shows.
  const submitted = useRef(asked);
  useLayoutEffect(() => {
    if (asked === submitted.current) return;
    submitted.current = asked;
    setOnText(cardsText(asked?.cards ?? []));
    setBatchText(batchesText(asked?.batches));
  }, [asked]);
  const cards = attempt(() =>
    onText.trim() ? parseOffers(onText).map((offer) => ({ ...offer, gpu: findGpu(offer.gpu) })) : [],
  );
  const batches = attempt(() => (batchText.trim() ? parseBatches(batchText) : undefined));
  const isRefused = cards instanceof InputError || batches instanceof InputError;
  function onSubmit(event: Event): void {
    event.preventDefault();
    if (isRefused) return;
    submitted.current = cards.length > 0 || batches ? { cards, batches } : undefined;
    setOptions({ predict: submitted.current });
  }
  const options = listGpus()
    .sort((a, b) => byName(a.name, b.name))
    .map(({ id, name }) => [id, name] as const);
  return (
    <form class="settings predict-form" onSubmit={onSubmit}>
      <Setting label="Cards, and their prices for an hour" flag="--on">
        <Field
          label="Cards"
          placeholder="such as h200=3.59, b200"
          text={onText}
          takenAs={
            cards instanceof InputError ? cards : printable(listed(unique(cards.map(({ gpu }) => gpu.name)))) || null
          }
          onInput={({ currentTarget }) => setOnText(currentTarget.value)}
        />
      </Setting>
      <Select
        label="Add a card"
        value=""
        options={[['', 'Add a card…'], ...options]}
        onChange={(id) => setOnText([onText.trim(), id].filter(Boolean).join(', '))}
      />
      <Setting label="Recorded and new batch" flag="--batch">
        <Field
          label="Batch sizes"
          placeholder={recordedBatch ? `such as ${recordedBatch}:${2 * recordedBatch}` : 'recorded:new'}
          text={batchText}
          takenAs={
            batches instanceof InputError
              ? batches
              : batches
                ? `from ${whole(batches.from)} to ${listed(batches.to.map(whole))}`
                : null
          }
          onInput={({ currentTarget }) => setBatchText(currentTarget.value)}
        />
      </Setting>
      <button type="submit" disabled={isRefused}>
        Predict
      </button>
    </form>
  );
}

/** A page that `warpsight predict` wrote has its predictions, but not the trace to make others from. */
export function PredictionSection({ side }: { side: Side }): VNode | null {
  const { report, predictions } = side;
  const inputs = currentInputs.value ?? side.inputs;
  const canPredict = inputs !== null && canPredictFrom(side);
  if (!canPredict && !predictions) return null;
  return (
    <Section title="On another card or batch">
      {canPredict && (
        <fieldset class="heading" disabled={inputs !== currentInputs.value}>
          <PredictionForm
            key={side.id}
            asked={inputs.options.predict}
            recordedBatch={report.memory?.firstLayerBatch ?? null}
          />
        </fieldset>
      )}
      {predictions && <PredictionTable predictions={predictions} />}
    </Section>
  );
}
