// What a run counts. The engine indexes arrays with these numbers; results use the names.

/** Nsight Compute's names for what a resident warp does in a cycle. */
export const STALL_REASONS = [
  'selected',
  'not_selected',
  'wait',
  'math_pipe_throttle',
  'short_scoreboard',
  'long_scoreboard',
  'mio_throttle',
  'lg_throttle',
  'barrier',
  'branch_resolving',
  'gmma',
  'drain',
] as const;
export type StallReason = (typeof STALL_REASONS)[number];

export const PIPES = ['issue', 'fp32', 'integer', 'specialFunction', 'tensor', 'loadStore', 'l2', 'hbm'] as const;
export type Pipe = (typeof PIPES)[number];

const TOTALS = ['cycles', 'blockCycles', 'flops', 'activeLanes', 'l2Bytes', 'hbmBytes'] as const;

export const byName = <Name extends string>(
  names: readonly Name[],
  valueFor: (name: Name, index: number) => number,
): Readonly<Record<Name, number>> =>
  Object.fromEntries(names.map((name, index) => [name, valueFor(name, index)])) as Record<Name, number>;

/** Where each figure lies in `Counters`: warp cycles for a stall, busy cycles summed over its units for a pipe. */
export const STALL = byName(STALL_REASONS, (_, index) => index);
export const PIPE = byName(PIPES, (_, index) => STALL_REASONS.length + index);
export const TOTAL = byName(TOTALS, (_, index) => STALL_REASONS.length + PIPES.length + index);

/** One vector, so that every figure is extrapolated alike. */
export type Counters = Float64Array;
export const emptyCounters = (): Counters => new Float64Array(STALL_REASONS.length + PIPES.length + TOTALS.length);
