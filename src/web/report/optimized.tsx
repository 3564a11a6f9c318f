// What `warpsight optimize` won: each trial with its predicted and measured saving, and the step before and after.
import type { VNode } from 'preact';
import { useMemo } from 'preact/hooks';
import { digits, duration, printable } from '../../core/format.ts';
import { largest } from '../../core/numbers.ts';
import {
  leftText,
  optimizationFacts,
  optimizationHeadline,
  predictedAloneText,
  verdictText,
} from '../../report/optimization-text.ts';
import { type Column, figureColumn, ifKnown } from '../../report/terminal.ts';
import type { Optimization, Trial } from '../../result/optimization.ts';
import { Facts, type Figure, Figures, Problem, Section, Table, widthOf } from '../parts/blocks.tsx';
import { optimized, type Side } from '../state/session.ts';
import { Code } from './findings.tsx';
import { Timeline } from './timeline.tsx';

const TRIAL_COLUMNS: readonly Column<Trial>[] = [
  { heading: 'changes tried', wraps: true, cell: ({ title }) => title },
  { heading: 'verdict', wraps: true, cell: verdictText },
  figureColumn('step with it', ({ stepUs }) => stepUs, duration),
  {
    heading: 'predicted saving',
    wraps: true,
    cell: (trial) => predictedAloneText(trial) ?? ifKnown(trial.predictedSavingUs, duration) ?? '–',
  },
  figureColumn('measured saving', ({ measuredSavingUs }) => measuredSavingUs, duration),
];

function figuresOf({ beforeUs, afterUs, kept, trials }: Optimization): Figure[] {
  const count: Figure = ['Changes kept', String(kept.length), `trials: ${trials.length}`];
  if (kept.length === 0) return [['A step', duration(beforeUs)], count];
  return [
    ['Speed-up', `${digits(beforeUs / afterUs)}×`],
    ['A step before', duration(beforeUs)],
    ['A step after', duration(afterUs)],
    count,
  ];
}

function Trials({ trials }: Pick<Optimization, 'trials'>): VNode {
  const fullUs = largest(trials.flatMap((trial) => [trial.predictedSavingUs ?? 0, trial.measuredSavingUs ?? 0]));
  return (
    <Section title="Trials" aside={<small>The upper bar is the predicted saving, the lower the measured.</small>}>
      <div class="trials">
        <Table
          rows={trials}
          columns={TRIAL_COLUMNS}
          last={({ predictedSavingUs, measuredSavingUs, verdict }) => (
            <span class="pair" aria-hidden="true">
              <i class="other" style={{ width: widthOf(predictedSavingUs! / fullUs) }} />
              <i class={verdict === 'kept' ? 'good' : 'idle'} style={{ width: widthOf(measuredSavingUs! / fullUs) }} />
            </span>
          )}
        />
      </div>
      <p class="note">
        Each is on top of those kept before it. A saving below 0 is a loss.
        {trials.some(({ predictedEarlier }) => predictedEarlier) &&
          ' Some predictions are from a recording before the latest changes.'}
      </p>
    </Section>
  );
}

function GpuTimeline({
  side: { tracks, report },
  ...rest
}: {
  side: Side;
  title: string;
  spanUs: number;
}): VNode | null {
  const onGpu = useMemo(
    () =>
      tracks && {
        ...tracks,
        omittedEvents: 0,
        lanes: tracks.lanes.filter(({ kind, repeats }) => kind !== 'host' && !repeats),
      },
    [tracks],
  );
  return onGpu && <Timeline tracks={onGpu} kernels={report.kernels} compared={rest} />;
}

export function Optimized(): VNode {
  const { result, runs } = optimized.value!;
  const { kept, edits, file, stoppedBy, trials } = result;
  const spanUs = largest(runs.map(({ report }) => report.steps.meanUs ?? 0));
  return (
    <main class="optimized">
      <header class="title">
        <div>
          <h1 tabIndex={-1}>{printable(optimizationHeadline(result))}</h1>
          <p>{printable(leftText(result) ?? '')}</p>
        </div>
      </header>
      {stoppedBy && <Problem text="The search stopped early, so this is the best so far." />}
      <Figures figures={figuresOf(result)} />
      {trials.length > 0 && <Trials trials={trials} />}
      {runs.map((side, index) => (
        <GpuTimeline key={side.id} {...{ side, spanUs }} title={index === 0 ? 'Before' : 'After'} />
      ))}
      {runs.some(({ tracks }) => tracks) && (
        <p class="note">
          The timelines start on one scale. They are under the profiler, which slows the host; the figures above are
          not.
        </p>
      )}
      {file && (
        <div class="halves">
          <Section title="To use it">
            <p>
              Copy {printable(file)} and the speedups_* folders beside it to your script's folder, and put this at its
              top:
            </p>
            <Code lines={['import speedups']} />
            <p class="note">Or make the changes by hand:</p>
            <Code lines={[...new Set(kept.flatMap(({ byHand }) => byHand))]} />
          </Section>
          <Section title="Checks">
            <Facts facts={optimizationFacts(result)} />
          </Section>
        </div>
      )}
      {edits.length > 0 && (
        <Section title="Changes that need an edit of the script">
          {edits.map(({ title, savingUs, sources, code, catch: itsCatch }) => (
            <div key={title} class="edit">
              <h3>{printable(title)}</h3>
              <p class="note">
                {savingUs! > 0 && `Predicted to save ${duration(savingUs!)} a step. `}
                {sources[0] && `At ${printable(sources[0])}.`}
              </p>
              {code.length > 0 && <Code lines={code} />}
              {itsCatch && <p class="note">Catch: {printable(itsCatch)}</p>}
            </div>
          ))}
        </Section>
      )}
    </main>
  );
}
