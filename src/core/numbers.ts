export function sumBy<T>(items: Iterable<T>, valueFor: (item: T) => number): number {
  let total = 0;
  for (const item of items) total += valueFor(item);
  return total;
}

export const sum = (values: Iterable<number>): number => sumBy(values, (value) => value);
export const mean = (values: readonly number[]): number => sum(values) / values.length;
export const product = (values: readonly number[]): number => values.reduce((a, b) => a * b, 1);
export const roundUp = (value: number, unit: number): number => Math.ceil(value / unit) * unit;
export const clamp = (value: number, least: number, most: number): number => Math.min(most, Math.max(least, value));

function quantile(values: ArrayLike<number>, share: number): number {
  const sorted = Float64Array.from(values).sort();
  const position = (sorted.length - 1) * share;
  const below = sorted[Math.floor(position)] ?? Number.NaN;
  return below + ((sorted[Math.ceil(position)] ?? below) - below) * (position % 1);
}

export const median = (values: ArrayLike<number>): number => quantile(values, 0.5);

/** Unlike Math.max, it takes any number of values. */
export function largest(values: Iterable<number>): number {
  let most = -Infinity;
  for (const value of values) most = Math.max(most, value);
  return most;
}

export function smallest(values: Iterable<number>): number {
  let least = Infinity;
  for (const value of values) least = Math.min(least, value);
  return least;
}
