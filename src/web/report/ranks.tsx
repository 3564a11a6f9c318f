import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import {
  COLLECTIVE_COLUMNS,
  collectivesToShow,
  jobSentences,
  RANK_COLUMNS,
  ranksLegend,
  ranksToShow,
  transferLegend,
} from '../../report/job-text.ts';
import type { Job, Report } from '../../result/report.ts';
import { Section, Sentences, Table } from '../parts/blocks.tsx';
import { Select } from '../parts/controls.tsx';
import { openRank, type Side } from '../state/session.ts';
import { RanksTimeline } from './ranks-timeline.tsx';

function useShowAll(count: number): [boolean, (shown: number) => VNode | false] {
  const [showsAll, setShowsAll] = useState(false);
  const button = (shown: number): VNode | false =>
    (showsAll || shown < count) && (
      <button type="button" aria-pressed={showsAll} onClick={() => setShowsAll(!showsAll)}>
        All {count}
      </button>
    );
  return [showsAll, button];
}

export function Ranks({ job, report }: { job: Job; report: Report }): VNode {
  const [showsAll, button] = useShowAll(job.ranks.length);
  const shown = ranksToShow(job, showsAll);
  return (
    <Section title="Ranks" aside={button(shown.length)}>
      {job.timeline && <RanksTimeline timeline={job.timeline} late={job.straggler?.ranks ?? []} />}
      <Sentences items={jobSentences(job, report)} />
      <Table
        rows={shown}
        columns={RANK_COLUMNS}
        last={({ rank }) => (
          <button type="button" aria-label={`Open rank ${rank}`} onClick={() => openRank(rank)}>
            Open
          </button>
        )}
      />
      {ranksLegend(report).map((text) => (
        <p key={text} class="note">
          {text}
        </p>
      ))}
    </Section>
  );
}

/** Between the whole job and each of its ranks. */
export function RankChoice({ side }: { side: Side }): VNode | null {
  const [job, { inputs, report }] = [side.job?.analysis ?? side, side];
  const ranks = job.report.job?.ranks;
  if (!ranks) return null;
  // A written page knows its ranks by their numbers in the job, which a trace need not record.
  const shown = inputs ? inputs.options.rank : job.ranks?.find(([, alone]) => alone.report === report)?.[0];
  return (
    <Select
      label="Rank"
      value={String(shown ?? '')}
      options={[['', `All ${ranks.length} ranks`], ...ranks.map(({ rank }) => [String(rank), `Rank ${rank}`] as const)]}
      onChange={(chosen) => openRank(chosen === '' ? null : Number(chosen))}
    />
  );
}

export function Collectives({ report }: { report: Report }): VNode {
  const [showsAll, button] = useShowAll(report.collectives.length);
  const shown = collectivesToShow(report, showsAll);
  return (
    <Section title="Collectives, per step" aside={button(shown.length)}>
      <Table rows={shown} columns={COLLECTIVE_COLUMNS} />
      <p class="note">{transferLegend(report)}</p>
    </Section>
  );
}
