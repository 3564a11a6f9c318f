import { byteSize, counted, digits, duration, listed, percent, printable } from '../core/format.ts';
import { type NumberCheck, type Optimization, type Trial, WAS_STOPPED } from '../result/optimization.ts';
import { catchLines } from './findings-text.ts';
import { type Fact, facts, ifKnown, section, type Terminal, wrapped } from './terminal.ts';

const MOST_IDLE_SHARE = 0.1;
const LEAST_FLOOR_SHARE = 0.7;
const VERDICTS = {
  kept: 'kept',
  'no-gain': 'no gain',
  'numbers-differ': 'refused',
  failed: 'dropped',
  'not-tried': 'not tried',
} as const;

export const verdictText = ({ verdict, reason }: Trial): string => VERDICTS[verdict] + (reason ? `: ${reason}` : '');

export const predictedAloneText = ({ predictedAlone }: Trial): string | null =>
  predictedAlone.length > 0
    ? `each alone: ${predictedAlone.map(({ title, savingUs }) => `${title} (${duration(savingUs)})`).join(', ')}`
    : null;

export const trialLine = (trial: Trial): string =>
  `${trial.title}: ${ifKnown(trial.stepUs, (us) => `${duration(us)} a step, `) ?? ''}${verdictText(trial)}`;

/** What the step still loses, in words. */
function losses({ left: { idleShare, floorShare } }: Optimization): string[] {
  return [
    ...(idleShare !== null && idleShare > MOST_IDLE_SHARE
      ? [`the GPU is idle for ${percent(idleShare)} of the step`]
      : []),
    ...(floorShare && floorShare < LEAST_FLOOR_SHARE
      ? [`its kernels take ${digits(1 / floorShare)} times their floors`]
      : []),
  ];
}

export function optimizationHeadline(result: Optimization): string {
  const { kept, beforeUs, afterUs, card, trials, edits, stoppedBy, left } = result;
  const on = card ? ` on ${card}` : '';
  if (kept.length > 0) {
    const ratio = afterUs <= beforeUs ? `${digits(beforeUs / afterUs)} times as fast` : 'Made, but slower';
    return `${ratio}: a step went from ${duration(beforeUs)} to ${duration(afterUs)}${on}.`;
  }
  const step = `A step takes ${duration(beforeUs)}${on}.`;
  const isAtItsLimits = left.idleShare !== null && left.floorShare !== null && losses(result).length === 0;
  const wasAllTried = !stoppedBy && edits.length === 0 && trials.every(({ verdict }) => verdict === 'no-gain');
  return isAtItsLimits && wasAllTried
    ? `This script is already tuned: the GPU is busy and near its floors. ${step}`
    : `No change was kept. ${step}`;
}

export function leftText(result: Optimization): string | null {
  const lost = losses(result);
  const isKept = (kind: string): boolean => result.kept.some((change) => change.kind === kind);
  const obstacles = result.trials
    .filter(
      ({ changes, stepUs, verdict }) =>
        changes.length === 1 && !isKept(changes[0]!) && (stepUs === null || verdict !== 'no-gain'),
    )
    .filter(({ reason }) => reason !== WAS_STOPPED)
    .map(({ title, reason }) => `${title} (${reason})`);
  const inTheWay = obstacles.length > 0 ? ` Not possible here: ${[...new Set(obstacles)].join('; ')}.` : '';
  return lost.length > 0 ? `Still, ${listed(lost)}.${inTheWay}` : null;
}

function trialLines({ trials }: Optimization, screen: Terminal): string[] {
  const isEarlier = (trial: Trial): boolean =>
    trial.predictedEarlier && (trial.predictedSavingUs !== null || trial.predictedAlone.length > 0);
  const rows = trials.flatMap((trial) => {
    const { title, stepUs, measuredSavingUs, predictedSavingUs } = trial;
    const figures = [
      ifKnown(stepUs, (us) => `${duration(us)} a step`),
      ifKnown(measuredSavingUs, (us) => (us < 0 ? `loses ${duration(-us)}` : `saves ${duration(us)}`)),
      stepUs && ifKnown(predictedSavingUs, (us) => `predicted ${duration(us)}${isEarlier(trial) ? '*' : ''}`),
      stepUs && ifKnown(predictedAloneText(trial), (text) => `predicted for ${text}${isEarlier(trial) ? '*' : ''}`),
    ].filter(Boolean);
    const outcome = [verdictText(trial), ...(figures.length > 0 ? [figures.join(', ')] : [])].join('; ');
    return [...wrapped(title, screen, '  '), ...wrapped(outcome, screen, '    ').map(screen.style.dim)];
  });
  const note = '* From a recording before the latest changes.';
  return [
    ...rows,
    ...(trials.some((trial) => trial.stepUs && isEarlier(trial))
      ? wrapped(note, screen, '  ').map(screen.style.dim)
      : []),
  ];
}

const checkText = ({ quantity, difference, limit }: NumberCheck): string =>
  `${quantity === 'gradient-norms' ? 'their norms' : `the ${quantity}`} by ${percent(difference ?? 0)} (limit ${percent(limit)})`;

export function numbersText(numbers: readonly NumberCheck[]): string {
  const values = numbers.filter(({ quantity }) => quantity !== 'dropout');
  if (values.length === 0)
    return 'No change alters the arithmetic. A batch from a worker was compared with the same from the script.';
  const dropout =
    numbers.length > values.length ? ' Any dropout was off for that, and the random draws vary as much as before.' : '';
  return `On the same weights and inputs the two differ in ${listed(values.map(checkText))}.${dropout}`;
}

export function optimizationFacts(result: Optimization): Fact[] {
  const { numbers, startUs, cachedStartUs, paysAfterSteps, peakBytes, confirmed, timedSteps, withoutPauses } = result;
  const cached =
    cachedStartUs !== null && cachedStartUs < startUs / 2 ? ` With warm caches, ${duration(cachedStartUs)}.` : '';
  const pauses = withoutPauses
    ? ` It counts checkpoints and evaluations; without them, ${duration(withoutPauses.beforeUs)} became ${duration(withoutPauses.afterUs)}.`
    : ' No checkpoint or evaluation was seen to repeat, so none is counted.';
  return [
    [
      'Timing',
      `The mean of the same ${counted(timedSteps, 'step')} in two runs${confirmed ? ' that chose nothing' : ''}.${pauses}`,
    ],
    ['Numbers', numbersText(numbers)],
    [
      'Start',
      paysAfterSteps
        ? `Compiling and setting up add ${duration(startUs)}, which pays after about ${counted(Number(paysAfterSteps.toPrecision(2)), 'step')}.${cached}`
        : startUs > 1e6
          ? `Compiling and setting up add ${duration(startUs)}.`
          : 'No slower than before.',
    ],
    ['Memory', peakBytes && `${byteSize(peakBytes.before)} reserved before, and ${byteSize(peakBytes.after)} after.`],
  ];
}

export function optimizationText(result: Optimization, screen: Terminal): string[] {
  const { kept, file, edits, stoppedBy } = result;
  const code = (lines: readonly string[]): string[] => lines.map((line) => `    ${screen.style.cyan(printable(line))}`);
  const stop = stoppedBy === 'budget' ? 'The budget ran out' : 'The search was interrupted';
  const useLines = file
    ? [
        ...wrapped(
          `Copy ${file} and the speedups_* folders beside it to your script's folder, and put this at the script's top:`,
          screen,
          '  ',
        ),
        ...code(['import speedups']),
        '  Or make the changes by hand:',
        ...code([...new Set(kept.flatMap(({ byHand }) => byHand))]),
      ]
    : [];
  const editLines = edits.flatMap(({ title, savingUs, sources, code: lines, catch: itsCatch }) => [
    ...wrapped(
      title +
        (savingUs && savingUs > 0 ? `: predicted to save ${duration(savingUs)} a step` : '') +
        (sources[0] ? `, at ${sources[0]}` : ''),
      screen,
      '  ',
    ),
    ...code(lines),
    ...(itsCatch ? catchLines(itsCatch, screen, '    ') : []),
  ]);
  return [
    ...wrapped(optimizationHeadline(result), screen).map(screen.style.bold),
    ...(stoppedBy ? wrapped(`${stop}, so this is the best so far.`, screen) : []),
    ...wrapped(leftText(result) ?? '', screen).filter(Boolean),
    ...section('Trials, each on top of those kept before it', trialLines(result, screen), screen),
    ...section('Checks', file ? facts(optimizationFacts(result), screen) : [], screen),
    ...section('To use it', useLines, screen),
    ...section('Changes that need an edit of the script', editLines, screen),
  ];
}
