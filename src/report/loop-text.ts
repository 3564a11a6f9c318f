// How the steps were found, and the start-up that they leave out.
import { counted, duration, listed } from '../core/format.ts';
import { sumBy } from '../core/numbers.ts';
import type { Report, StartUp } from '../result/report.ts';

const TURNS = {
  optimizer: 'ends with the optimiser',
  tokens: 'ends where a token is picked',
  repetition: 'is one turn of the work that repeats',
};
const NOTABLE_SHARE = 0.02;

function startUpSentence({ steps, durationUs, isAll, parts }: StartUp): string {
  const waitedUs = sumBy(parts, ({ us }) => us);
  const causes = parts
    .filter(({ us }) => us >= NOTABLE_SHARE * waitedUs)
    .map(({ cause, us }) => `${cause === 'other' ? 'other work of the host' : cause} (${duration(us)})`);
  const lead = isAll
    ? 'This is start-up'
    : `Left out as start-up: ${counted(steps, 'step')}, ${duration(durationUs)} in all`;
  return `${lead}, in which the GPU waits for ${listed(causes)}.`;
}

export const loopSentences = ({ foundBy, startUp }: Report['steps']): string[] => [
  ...(foundBy ? [`No steps are marked, so a step ${TURNS[foundBy]}.`] : []),
  ...(startUp ? [startUpSentence(startUp)] : []),
];
