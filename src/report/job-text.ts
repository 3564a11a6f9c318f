// The ranks of a job, and collectives.
import { byteSize, counted, digits, duration, listed, percent, ranksText } from '../core/format.ts';
import { largest, smallest, sumBy } from '../core/numbers.ts';
import { castDoubtOn } from '../core/warnings.ts';
import { STRAGGLER_FIX } from '../job/job-advice.ts';
import { LATE_SHARE, MOST_STEPS_ALL_JUDGED } from '../job/lateness.ts';
import type { Collective, Job, Report } from '../result/report.ts';
import { type Column, figureColumn } from './terminal.ts';

type Rank = Job['ranks'][number];

const RANKS_SHOWN = 8;
const RANKS_ON_PATH = 3;
const COLLECTIVES_SHOWN = 6;

const time = (heading: string, field: Exclude<keyof Rank, 'fileName'>): Column<Rank> =>
  figureColumn(heading, (rank) => rank[field], duration);

export const RANK_COLUMNS: readonly Column<Rank>[] = [
  {
    heading: 'rank',
    align: 'right',
    cell: ({ rank, fileName }) => (fileName ? `${rank} (${fileName})` : String(rank)),
  },
  time('late by', 'lateUs'),
  time('step', 'durationUs'),
  time('compute', 'computeUs'),
  time('communication', 'communicationUs'),
  time('copies', 'copyUs'),
  time('idle', 'idleUs'),
  {
    heading: 'waits',
    cell: ({ waitsUs, waitsFor }) =>
      waitsFor === null || waitsUs! < 1 ? null : `${duration(waitsUs!)} for ${waitsFor}`,
    align: 'right',
  },
];

/** The latest first. Of many, also the middle one and the earliest. */
export function ranksToShow({ ranks }: Job, showAll: boolean): Rank[] {
  const sorted = ranks.toSorted((a, b) => b.lateUs - a.lateUs);
  if (showAll || sorted.length <= RANKS_SHOWN) return sorted;
  return [...sorted.slice(0, RANKS_SHOWN - 3), sorted[Math.max(RANKS_SHOWN - 3, sorted.length >> 1)]!, sorted.at(-1)!];
}

export const ranksLegend = ({ steps }: Report): string[] =>
  steps.count > MOST_STEPS_ALL_JUDGED
    ? ['The table leaves out the first step, since profilers start at different moments.']
    : [];

function partsSentence(
  parts: NonNullable<Job['parts']>,
  { unprofiledUs, likelyUnprofiledUs }: Report['steps'],
): string {
  const shares = Object.entries({
    "the ranks' own work": parts.ownUs,
    transfers: parts.transferUs,
    'waiting for a slower rank': parts.waitingUs,
    ...(parts.bubbleUs > 0 && { "the pipeline's bubble": parts.bubbleUs }),
  }).map(([words, us]) => `${percent(us / parts.stepUs)} ${words}`);
  return `${(unprofiledUs ?? likelyUnprofiledUs) === null ? 'A' : 'Without the profiler, a'} step is ${listed(shares)}.`;
}

function pathSentence({ ranks, transferUs, crossingsPerStep }: NonNullable<Job['path']>): string {
  const stepUs = transferUs + sumBy(ranks, ({ onPathUs }) => onPathUs);
  const named = ranks
    .slice(0, RANKS_ON_PATH)
    .filter(({ onPathUs }, place) => place === 0 || onPathUs >= LATE_SHARE * stepUs);
  const shares = named.map(({ rank, onPathUs }) => `rank ${rank} (${percent(onPathUs / stepUs)})`);
  const othersUs = sumBy(ranks.slice(named.length), ({ onPathUs }) => onPathUs);
  const others = othersUs >= LATE_SHARE * stepUs ? [counted(ranks.length - named.length, 'other')] : [];
  const crossings =
    crossingsPerStep >= 1.5 ? `, and changes ranks ${counted(Math.round(crossingsPerStep), 'time')} a step` : '';
  return `Its critical path runs through ${listed([...shares, ...others])}${crossings}.`;
}

export function jobSentences(
  { straggler, waitUs, longestWait, ranks, parts, path }: Job,
  { steps, findings, warnings }: Report,
): string[] {
  const { meanUs, mean } = steps;
  if (waitUs === null || !longestWait) return [];
  const notableUs = LATE_SHARE * meanUs!;
  const leastUs = smallest(ranks.map(({ communicationUs }) => communicationUs));
  const early = ranks.filter(({ lateUs }) => -lateUs >= notableUs);
  const isUnsteady = waitUs - (straggler?.lateUs ?? 0) >= notableUs && (parts?.waitingUs ?? Infinity) >= notableUs;
  const verdicts = [
    straggler &&
      `The straggler is rank ${straggler.ranks[0]}: ${straggler.reason}.${straggler.ranks.length > 1 ? ` Also late: ${ranksText(straggler.ranks.slice(1))}.` : ''}`,
    straggler &&
      !findings.some(({ fix }) => fix === STRAGGLER_FIX) &&
      `Curing that alone wins little${(steps.unprofiledUs ?? steps.likelyUnprofiledUs) === null ? ', since another rank is nearly as slow' : ' without the profiler'}.`,
    isUnsteady &&
      `${straggler ? 'W' : 'No rank is steadily late, but w'}aiting for whichever comes last costs ${duration(waitUs)} a step on average. The longest wait is ${duration(longestWait.us)}, for rank ${longestWait.rank} in ${longestWait.step}.`,
    !isUnsteady &&
      early.length > 0 &&
      `Most ranks need up to ${duration(largest(early.map(({ lateUs }) => -lateUs)))} a step more than ${ranksText(early.map(({ rank }) => rank))}.`,
  ].filter((sentence) => typeof sentence === 'string');
  const verdict = verdicts.join(' ') || 'No rank is late.';
  if (parts && !castDoubtOn(warnings, 'waits'))
    return [verdict, partsSentence(parts, steps), ...(path?.ranks.length ? [pathSentence(path)] : [])];
  const exposed = `Communication is exposed for ${duration(mean!.communicationUs)} a step (${percent(mean!.communicationUs / meanUs!)}) on the average rank, and for ${duration(leastUs)} on the one that waits least.`;
  return mean!.communicationUs > 0 ? [verdict, exposed] : [verdict];
}

const figure = figureColumn<Collective>;

/** Its part in the job. A group that stands for others as fast is counted, and a lone part of the job is named. */
function groupText({ part, groupCount, groupRanks, firstRank, groupSize }: Collective): string | null {
  const isFromFirst = groupRanks ? groupRanks.every((rank, place) => rank === place) : firstRank === 0;
  const own = groupRanks && groupSize! <= RANKS_SHOWN ? ranksText(groupRanks) : `from rank ${firstRank}`;
  const which = groupCount > 1 ? `${groupCount} groups` : firstRank === null || isFromFirst ? null : own;
  return [part, which].filter(Boolean).join(', ') || null;
}

export const COLLECTIVE_COLUMNS: readonly Column<Collective>[] = [
  { heading: 'collective', elastic: true, cell: ({ name }) => name },
  { heading: 'group', cell: groupText },
  figure('size', ({ bytes }) => bytes, byteSize),
  figure('ranks', ({ groupSize }) => groupSize, String),
  figure('calls', ({ callsPerStep }) => callsPerStep, digits),
  figure('time', ({ perStepUs }) => perStepUs, duration),
  figure('transfer', ({ transferUs }) => transferUs, duration),
  figure('GB/s', ({ gbPerSecond }) => gbPerSecond, digits),
  figure('bus GB/s', ({ busGbPerSecond }) => busGbPerSecond, digits),
];

export const collectivesToShow = ({ collectives }: Report, showAll: boolean): readonly Collective[] =>
  showAll ? collectives : collectives.filter(({ callsPerStep }) => callsPerStep !== 0).slice(0, COLLECTIVES_SHOWN);

export const transferLegend = ({ job }: Report): string =>
  `Transfer is one call ${job ? 'from when its last rank came' : 'at its fastest'}. It may still hold some waiting, so the rates are lower bounds.`;
