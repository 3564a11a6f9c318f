import { addTo, rankedKeys } from '../core/collections.ts';
import { countedWaves, digits, duration, percent, whole } from '../core/format.ts';
import type { StallReason } from '../model/sm/counters.ts';
import type { CompletedSimulation, Simulation } from '../model/sm/simulate.ts';
import type { Sweep } from '../model/sm/sweep.ts';
import type { Timeline, TimelineSpan } from '../model/sm/timeline.ts';
import { type Fact, facts, section, type Terminal, table, wrapped } from './terminal.ts';

const MARKS: Readonly<Record<StallReason, string>> = {
  selected: '#',
  not_selected: 'n',
  wait: 'w',
  math_pipe_throttle: 'p',
  short_scoreboard: 's',
  long_scoreboard: '.',
  mio_throttle: 'm',
  lg_throttle: 'l',
  barrier: 'b',
  branch_resolving: 'j',
  gmma: 'g',
  drain: 'd',
};

const SHOWN_WARPS = 8;
const LABEL_COLUMNS = 11;
const SMALLEST_SHARE = 0.01;

const largestFirst = (shares: Readonly<Record<string, number>>): string =>
  Object.entries(shares)
    .filter(([, share]) => share >= SMALLEST_SHARE)
    .sort((a, b) => b[1] - a[1])
    .map(([name, share]) => `${name} ${percent(share)}`)
    .join(', ');

function mainState(spans: readonly TimelineSpan[], from: number, to: number): StallReason | undefined {
  const cyclesIn = new Map<StallReason, number>();
  for (const { state, startCycle, cycles } of spans) {
    const overlap = Math.min(to, startCycle + cycles) - Math.max(from, startCycle);
    if (overlap > 0) addTo(cyclesIn, state, overlap);
  }
  return rankedKeys(cyclesIn)[0];
}

function timelineLines({ cycles, warps }: Timeline, screen: Terminal): string[] {
  const width = Math.min(cycles, screen.columns - LABEL_COLUMNS);
  const every = Math.ceil(warps.length / SHOWN_WARPS);
  const seen = new Set<StallReason>();
  const rows = warps.flatMap(({ spans }, slot) => {
    if (slot % every) return [];
    const marks = Array.from({ length: width }, (_, column) => {
      const state = mainState(spans, (column * cycles) / width, ((column + 1) * cycles) / width);
      if (state) seen.add(state);
      return state ? MARKS[state] : ' ';
    });
    return [`${`  warp ${slot}`.padEnd(LABEL_COLUMNS)}${marks.join('')}`.trimEnd()];
  });
  const legend = [...seen].map((state) => `${MARKS[state]} ${state}`).join(', ');
  return [...rows, ...wrapped(legend, screen, ' '.repeat(LABEL_COLUMNS)).map(screen.style.dim)];
}

/** `work` is known for a built-in kernel. */
export function simulationFacts(simulation: CompletedSimulation, work?: string): Fact[] {
  const { launch, tflops, activeLanes } = simulation;
  return [
    ['Time', duration(simulation.timeUs) + (work ? ` for ${work}` : '')],
    ['Memory', `${digits(simulation.gbPerSecond)} GB/s at HBM, ${digits(simulation.l2GbPerSecond)} at L2`],
    ['Arithmetic', tflops > 0 && `${digits(tflops)} TFLOP/s`],
    [
      'Occupancy',
      `${percent(simulation.achievedOccupancy)} achieved, ${percent(launch.occupancy)} possible; ${countedWaves(launch.waves!)}`,
    ],
    ['Active lanes', activeLanes < 31 && `${digits(activeLanes)} of 32`],
    ['Pipes', largestFirst(simulation.pipes)],
    ['Warp states', largestFirst(simulation.stalls)],
    ['Accuracy', simulation.accuracy],
  ];
}

export function simulationText(simulation: Simulation, screen: Terminal, work?: string): string[] {
  const heading = `${simulation.kernel} on ${simulation.gpu}`;
  if (simulation.cannotLaunch !== null)
    return section(heading, facts([['Cannot launch', simulation.cannotLaunch]], screen), screen);
  const { timeline } = simulation;
  const shortened = simulation.extrapolated ? ', with loops and waves cut short' : '';
  return [
    ...section(heading, facts(simulationFacts(simulation, work), screen), screen),
    ...section(`The first ${whole(timeline.cycles)} cycles${shortened}`, timelineLines(timeline, screen), screen),
  ];
}

export function sweepText({ kernel, gpu, points, answer, accuracy }: Sweep, screen: Terminal): string[] {
  const rows = table(
    points,
    [
      { heading: 'Warps an SM', cell: (point) => whole(point.warpsPerSm), align: 'right' },
      { heading: 'Time', cell: (point) => duration(point.timeUs), align: 'right' },
      { heading: 'GB/s', cell: (point) => digits(point.gbPerSecond), align: 'right' },
      { heading: 'TFLOP/s', cell: (point) => digits(point.tflops), align: 'right' },
      { heading: 'Busiest pipe', cell: (point) => `${point.busiestPipe} ${percent(point.busiestPipeUse)}` },
      { heading: 'Main state', cell: (point) => point.mainStall },
      { heading: '', cell: ({ current, fits }) => (current ? 'as given' : fits ? '' : 'does not fit') },
    ],
    screen,
  );
  const note = wrapped(`Accuracy: ${accuracy}.`, screen, '  ').map(screen.style.dim);
  const lines = [...rows, '', ...wrapped(answer, screen, '  '), ...note];
  return section(`Would more warps help ${kernel} on ${gpu}?`, lines, screen);
}
