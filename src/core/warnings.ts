// Every warning that warpsight gives, with what it casts doubt on. Code that must withhold or pass on something asks
// this table, and never reads a warning's code or its sentence.

export type Doubt =
  /** Events are missing or have no time, so every total is too low. */
  | 'totals'
  /** The file stops before the recording did. */
  | 'ending'
  /** One of the given files was not read. */
  | 'files'
  /** What is taken for a step may not be a steady step of the program. */
  | 'steps'
  /** The card's peaks are unknown, or are another card's. */
  | 'card'
  /** No change was looked for, so a report without findings is no all-clear. */
  | 'advice'
  /** It holds only the capture of graphs, and no run of them. */
  | 'run'
  /** A job's waits for ranks that are not there count as its own work. */
  | 'waits'
  /** The two sides of a comparison do not hold the same part of their jobs. */
  | 'comparison';

const DOUBTS = {
  // Reading
  'cut-short': ['totals', 'ending'],
  'damaged-file': ['totals', 'ending'],
  'damaged-events': ['totals'],
  'trailing-events': ['totals'],
  'no-timestamp': ['totals'],
  'no-duration': ['totals'],
  'rows-left-out': ['totals'],
  'file-left-out': ['files'],
  'damaged-module': [],
  'salvaged-events': [],
  'range-results': [],
  'too-many-instructions': [],
  'untested-version': [],
  'whole-graphs': [],

  // A trace
  'no-gpu-events': ['advice'],
  'only-capture': ['advice', 'run'],
  'start-up': ['advice'],
  'step-too-long': ['advice'],
  'no-steps': ['steps'],
  'launch-stall': ['steps'],
  'lost-kernels': ['steps'],
  'several-gpus': ['steps'],
  'unknown-gpu': ['card'],
  'wrong-gpu': ['card'],
  'clock-skew': [],
  'impossible-durations': [],
  'impossible-figure': [],
  'no-graphs': [],
  'own-kernels': [],
  'profiler-overhead': [],
  'recorded-time-unused': [],
  'step-begun-earlier': [],
  'step-cut-off': [],
  'step-time-too-short': [],
  'unexplained-stall': [],
  'work-outside-steps': [],
  'zero-length-kernels': [],

  // Counters, summaries and compiler logs
  'basic-metrics': [],
  'low-clock': [],
  'no-lines': [],
  'no-source': [],
  'nothing-joined': [],
  'own-products': [],
  'repeated-launches': [],
  'source-only': [],
  spills: [],
  'stack-use': [],
  'static-shared-only': [],
  'summary-only': [],

  // Ranks
  'partners-missing': ['waits'],
  'calls-unmatched': [],
  'host-ranks': [],
  'no-ranks': [],
  'not-one-job': [],
  'ranks-missing': [],
  'step-times-differ': [],
  'steps-differ': [],

  // Comparisons
  'different-ranks': ['comparison'],
  'different-gpus': [],
  'different-kinds': [],
  'different-launch-counts': [],
  'different-work': [],
  'one-step-time': [],
  straggler: [],

  // Predictions
  'batch-not-seen': [],
  'communication-kept': [],
  'host-estimated': [],
  'job-predicted': [],
  'memory-not-recorded': [],
  'missing-type': [],
  'mostly-scaled': [],
  'other-vendor': [],
  'unchecked-batch': [],
  'unchecked-pair': [],
} as const satisfies Record<string, readonly Doubt[]>;

export type WarningCode = keyof typeof DOUBTS;

export interface Warning {
  readonly code: WarningCode;
  readonly message: string;
}

/** Those that cast doubt on any of the given things. A code from another release casts none. */
export const doubting = (warnings: readonly Warning[], ...doubts: Doubt[]): Warning[] =>
  warnings.filter(({ code }) => Object.hasOwn(DOUBTS, code) && DOUBTS[code].some((doubt) => doubts.includes(doubt)));

export const castDoubtOn = (warnings: readonly Warning[], ...doubts: Doubt[]): boolean =>
  doubting(warnings, ...doubts).length > 0;
