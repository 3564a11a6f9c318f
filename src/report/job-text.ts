// The ranks of a job, and collectives.
import { byteSize, digits, duration, percent, ranksText } from '../core/format.ts';
import type { Collective, Job, Report } from '../diagnose/report.ts';
import { type Column, ifKnown } from './terminal.ts';

type Rank = Job['ranks'][number];

const RANKS_SHOWN = 8;
export const COLLECTIVES_SHOWN = 6;
const NOTABLE_WAIT_SHARE = 0.03;

const time = (heading: string, field: keyof Rank): Column<Rank> => ({
  heading,
  align: 'right',
  cell: (rank) => duration(rank[field]),
});

export const RANK_COLUMNS: readonly Column<Rank>[] = [
  { heading: 'rank', align: 'right', cell: ({ rank }) => String(rank) },
  time('late by', 'lateUs'),
  time('step', 'durationUs'),
  time('compute', 'computeUs'),
  time('communication', 'communicationUs'),
  time('copies', 'copyUs'),
  time('idle', 'idleUs'),
];

/** The latest first. Of many, also the middle one and the earliest. */
export function ranksToShow({ ranks }: Job, showAll: boolean): Rank[] {
  const sorted = ranks.toSorted((a, b) => b.lateUs - a.lateUs);
  if (showAll || sorted.length <= RANKS_SHOWN) return sorted;
  return [...sorted.slice(0, RANKS_SHOWN - 3), sorted[Math.max(RANKS_SHOWN - 3, sorted.length >> 1)]!, sorted.at(-1)!];
}

export function jobSentences({ straggler, waitUs, ranks }: Job, { meanUs, mean }: Report['steps']): string[] {
  if (waitUs === null) return [];
  const leastUs = ranks.reduce((least, { communicationUs }) => Math.min(least, communicationUs), Infinity);
  const verdict = straggler
    ? `The straggler is ${ranksText(straggler.ranks.slice(0, 1))}: ${straggler.reason}.${straggler.ranks.length > 1 ? ` Also late: ${ranksText(straggler.ranks.slice(1))}.` : ''}`
    : waitUs >= NOTABLE_WAIT_SHARE * meanUs!
      ? `No rank is late in most steps, but in the median step the last is ${duration(waitUs)} behind, as with uneven batches or pauses of the host.`
      : 'No rank is late.';
  const exposed = `Communication is exposed for ${duration(mean!.communicationUs)} a step (${percent(mean!.communicationUs / meanUs!)}) on the average rank, and for ${duration(leastUs)} on the one that waits least.`;
  return mean!.communicationUs > 0 ? [verdict, exposed] : [verdict];
}

const figure = (
  heading: string,
  value: (row: Collective) => number | null,
  format: (value: number) => string,
): Column<Collective> => ({
  heading,
  align: 'right',
  cell: (row) => ifKnown(value(row), format),
});

export const COLLECTIVE_COLUMNS: readonly Column<Collective>[] = [
  { heading: 'collective', elastic: true, cell: ({ name }) => name },
  figure('size', ({ bytes }) => bytes, byteSize),
  figure('ranks', ({ groupSize }) => groupSize, String),
  figure('calls', ({ callsPerStep }) => callsPerStep, digits),
  figure('time', ({ perStepUs }) => perStepUs, duration),
  figure('transfer', ({ transferUs }) => transferUs, duration),
  figure('GB/s', ({ gbPerSecond }) => gbPerSecond, digits),
  figure('bus GB/s', ({ busGbPerSecond }) => busGbPerSecond, digits),
];

export const transferLegend = ({ job }: Report): string =>
  `Transfer is one call ${job ? 'on the rank that came last to it' : 'at its fastest'}. It may still hold some waiting, so the rates are lower bounds.`;
