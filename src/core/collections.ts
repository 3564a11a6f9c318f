export function getOrCreate<K, V>(map: Map<K, V>, key: K, create: () => V): V {
  let value = map.get(key);
  if (value === undefined) {
    value = create();
    map.set(key, value);
  }
  return value;
}

export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) getOrCreate(groups, keyOf(item), () => []).push(item);
  return groups;
}

export function maxBy<T>(items: Iterable<T>, score: (item: T) => number): T | undefined {
  let best: T | undefined;
  let bestScore = -Infinity;
  for (const item of items) {
    const itemScore = score(item);
    if (best === undefined || itemScore > bestScore) [best, bestScore] = [item, itemScore];
  }
  return best;
}

export const addTo = <K>(totals: Map<K, number>, key: K, amount: number): void =>
  void totals.set(key, (totals.get(key) ?? 0) + amount);

/** The keys, heaviest first. */
export const rankedKeys = <K>(totals: ReadonlyMap<K, number>): K[] =>
  [...totals].sort((a, b) => b[1] - a[1]).map(([key]) => key);

export const unique = <T>(items: Iterable<T>): T[] => [...new Set(items)];
