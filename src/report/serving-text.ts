// A server's steps: their table, the floor of decoding, and the settings to try.
import { byteSize, digits, duration, listed, percent, whole } from '../core/format.ts';
import { sumBy } from '../core/numbers.ts';
import type { Report, Serving, ServingClass } from '../result/report.ts';
import { type Column, figureColumn, section, type Terminal, table, wrapped } from './terminal.ts';

type Part = keyof ServingClass['parts'];

const SERVER_NAMES = { vllm: 'vLLM', sglang: 'SGLang' };
const CLASSES_SHOWN = 8;
const NOTABLE_SHARE = 0.005;

export const PART_NAMES: Readonly<Record<Part, string>> = {
  weightsUs: 'weights',
  cacheUs: 'cache',
  expertsUs: 'experts',
  communicationUs: 'communication',
  samplingUs: 'sampling',
  otherUs: 'other kernels',
  schedulerUs: 'scheduler',
  launchGapsUs: 'launch gaps',
};

export const servingTitle = ({ server, rank }: Serving, { job }: Report): string =>
  `${SERVER_NAMES[server]}'s steps${job && rank !== null ? `, on rank ${rank}` : ''}`;

export const classesToShow = ({ classes }: Serving, showAll: boolean): ServingClass[] =>
  showAll ? classes : classes.slice(0, CLASSES_SHOWN);

const amount = (value: number): string => (value < 100 ? digits(value) : whole(value));

/** Columns that no row has a figure for are left out. */
export function classColumns(classes: readonly ServingClass[]): Column<ServingClass>[] {
  const columns: Column<ServingClass>[] = [
    { heading: 'kind', cell: ({ kind }) => kind },
    figureColumn('steps', ({ count }) => count, whole),
    figureColumn('requests', ({ requests }) => requests, amount),
    figureColumn('tokens', ({ tokens }) => tokens, amount),
    figureColumn('context', ({ contextTokens }) => contextTokens, whole),
    figureColumn('a step', ({ meanUs }) => meanUs, duration),
    figureColumn('tokens/s', ({ tokensPerSecond }) => tokensPerSecond, amount),
    figureColumn('in graphs', ({ graphShare }) => graphShare, percent),
  ];
  return columns.filter(({ cell }) => classes.some((each) => cell(each) !== null));
}

/** The largest first. */
export const partsOf = ({ parts, meanUs }: ServingClass): [Part, number][] =>
  (Object.entries(parts) as [Part, number][])
    .filter(([, us]) => us >= NOTABLE_SHARE * meanUs)
    .sort((a, b) => b[1] - a[1]);

export const partsText = (each: ServingClass): string =>
  partsOf(each)
    .map(([part, us]) => `${PART_NAMES[part]} ${percent(us / each.meanUs)}`)
    .join(', ');

function floorSentence({ decodeFloor, meanUs, parts, tokens }: ServingClass): string {
  const { weightBytes, cacheBytes, cacheCoverage, readUs, arithmeticUs, kernelUs } = decodeFloor!;
  const floorUs = Math.max(readUs, arithmeticUs);
  const read = `${byteSize(weightBytes)} of ${parts.expertsUs > 0 ? 'dense ' : ''}weights${cacheBytes ? ` and ${byteSize(cacheBytes)} of cache` : ''}`;
  const leftOut = [
    parts.expertsUs > 0 &&
      `the experts (${percent(parts.expertsUs / meanUs)} of the step), since the trace does not say which were read`,
    cacheCoverage < 0.95 &&
      parts.cacheUs > 0 &&
      (cacheBytes
        ? `${percent(1 - cacheCoverage)} of attention's time, in layers that seem to read only a window`
        : `the cache (${percent(parts.cacheUs / meanUs)} of the step), whose size is not recorded`),
  ].filter((text) => typeof text === 'string');
  return (
    `A decode step${tokens ? ` of ${amount(tokens)} tokens` : ''} reads ${read}, which takes at least ${duration(readUs)} at the card's peak bandwidth` +
    (arithmeticUs > readUs ? `; their arithmetic takes longer, at least ${duration(arithmeticUs)}. ` : '. ') +
    `Those kernels take ${duration(kernelUs)}, so they run at ${percent(floorUs / kernelUs)} of that limit` +
    (leftOut.length > 0
      ? `. This leaves out ${leftOut.join('; and ')}.`
      : `, and the whole step at ${percent(floorUs / meanUs)}${tokens ? `: the limit is ${amount((1e6 * tokens) / floorUs)} tokens a second` : ''}.`)
  );
}

export function servingSentences({ classes, howToRecord }: Serving, { graphs, device }: Report): string[] {
  const decode = classes.find(({ kind }) => kind === 'decode');
  const floored = classes.find(({ decodeFloor }) => decodeFloor);
  const stalledUs = sumBy(classes, (each) => each.count * each.stalledUs);
  const lacks = [!device.gpu && 'a known card', graphs?.noShapesReason && 'the shapes inside the graphs'].filter(
    (text) => typeof text === 'string',
  );
  return [
    floored && floorSentence(floored),
    !floored && decode && lacks.length > 0 && `The floor of decoding needs ${listed(lacks)}.`,
    stalledUs >= 0.05 * sumBy(classes, ({ count, meanUs }) => count * meanUs) &&
      `These times include ${duration(stalledUs)} in which launched work did not start. The GPU may have been busy with work that the trace lacks.`,
    ...howToRecord,
  ].filter((sentence) => typeof sentence === 'string');
}

export const SETTINGS_LEAD = 'Settings to try. What they win depends on the load, so measure it:';

export function servingLines(report: Report, extent: 'least' | 'usual' | 'all', screen: Terminal): string[] {
  const { serving } = report;
  if (!serving) return [];
  const most = extent === 'least' ? 2 : undefined;
  const shown = classesToShow(serving, extent === 'all').slice(0, most);
  const [heading, ...rows] = table(shown, classColumns(shown), screen);
  const settings = serving.settings
    .slice(0, most)
    .flatMap(({ reason, flags }) => [
      ...wrapped(reason, screen, '  - '),
      ...flags.flatMap((flag) => wrapped(flag, screen, '      ').map(screen.style.cyan)),
    ]);
  const hidden = shown.length < serving.classes.length ? ` (${shown.length} of ${serving.classes.length} sizes)` : '';
  return section(
    servingTitle(serving, report) + hidden,
    [
      heading!,
      ...rows.flatMap((row, at) => [row, ...wrapped(partsText(shown[at]!), screen, '    ').map(screen.style.dim)]),
      ...servingSentences(serving, report)
        .slice(0, most)
        .flatMap((sentence) => wrapped(sentence, screen, '  ')),
      ...(settings.length > 0 ? [...wrapped(SETTINGS_LEAD, screen, '  '), ...settings] : []),
    ],
    screen,
  );
}
