import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import {
  COLLECTIVE_COLUMNS,
  collectivesToShow,
  jobSentences,
  RANK_COLUMNS,
  ranksToShow,
  transferLegend,
} from '../../report/job-text.ts';
import type { Job, Report } from '../../result/report.ts';
import { Section, Sentences, Table, widthOf } from '../parts/blocks.tsx';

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
  const { steps } = report;
  const [showsAll, button] = useShowAll(job.ranks.length);
  const shown = ranksToShow(job, showsAll);
  return (
    <Section title="Ranks" aside={button(shown.length)}>
      <Sentences items={jobSentences(job, report)} />
      <Table
        rows={shown}
        columns={RANK_COLUMNS}
        last={({ lateUs }) => (
          <span class="track lateness">
            <i class="idle" style={{ width: widthOf(lateUs / steps.meanUs!) }} />
          </span>
        )}
      />
    </Section>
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
