// Numbers as they appear in sentences and tables: three significant digits, with a unit.

/**
 * Makes a value when it is first needed. The first `Intl` formatter takes longer to make than a small profile takes to
 * read.
 */
function once<Made>(make: () => Made): () => Made {
  let made: Made | undefined;
  return () => {
    made ??= make();
    return made;
  };
}

// A result reads the same in every country, so the locale is fixed.
const noDecimals = once(() => new Intl.NumberFormat('en', { maximumFractionDigits: 0, signDisplay: 'negative' }));
const threeDigits = once(() => new Intl.NumberFormat('en', { maximumSignificantDigits: 3, signDisplay: 'negative' }));
const LISTS = {
  and: once(() => new Intl.ListFormat('en-GB', { type: 'conjunction' })),
  or: once(() => new Intl.ListFormat('en-GB', { type: 'disjunction' })),
};

export const whole = (value: number): string => noDecimals().format(value);
export const digits = (value: number): string => (Math.abs(value) >= 1000 ? whole(value) : threeDigits().format(value));

export function duration(us: number): string {
  const size = Math.abs(us);
  if (size >= 999_500) return `${digits(us / 1e6)} s`;
  return size >= 999.5 ? `${digits(us / 1e3)} ms` : `${digits(size < 0.005 ? 0 : us)} us`;
}

export function percent(share: number): string {
  const points = 100 * share;
  return `${Math.abs(points) < 2 ? Number(points.toFixed(1)) : Math.round(points)}%`;
}

export function byteSize(bytes: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${digits(bytes / 1024 ** power)} ${units[power]}`;
}

export function counted(count: number, singular: string, plural = `${singular}s`): string {
  return `${Number.isInteger(count) ? whole(count) : digits(count)} ${count === 1 ? singular : plural}`;
}

export const listed = (items: readonly string[], conjunction: keyof typeof LISTS = 'and'): string =>
  LISTS[conjunction]().format(items);

/** With the decimals that it takes to tell it from a whole number: one block past a wave is not 1.00 waves. */
export function waveCount(waves: number): string {
  const excess = Math.abs(waves - Math.round(waves));
  if (excess < 1e-9 || !Number.isInteger(Number(waves.toPrecision(3)))) return digits(waves);
  return waves.toFixed(Math.ceil(-Math.log10(excess)));
}

export const countedWaves = (waves: number): string =>
  `${waveCount(waves)} ${waveCount(waves) === '1' ? 'wave' : 'waves'}`;

export const dimensions = (sizes: readonly number[]): string => sizes.join('×');

/** Control and direction characters in a user's file would otherwise drive the terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu, (character) =>
    /\s/.test(character) ? ' ' : '\ufffd',
  );
}

const MOST_RUNS = 4;

/** `rank 3`, or `ranks 0 to 5, 9 and 4 more`. */
export function ranksText(ranks: readonly number[]): string {
  const runs: number[][] = [];
  for (const rank of ranks.toSorted((a, b) => a - b))
    if (runs.at(-1)?.at(-1) === rank - 1) runs.at(-1)!.push(rank);
    else runs.push([rank]);
  const shown = runs
    .slice(0, MOST_RUNS)
    .flatMap((run) => (run.length > 2 ? `${run[0]} to ${run.at(-1)}` : run.map(String)));
  const rest = runs.slice(MOST_RUNS).flat().length;
  return `${ranks.length > 1 ? 'ranks' : 'rank'} ${listed(rest > 0 ? [...shown, `${rest} more`] : shown)}`;
}

/** Words as a command for a POSIX shell, which takes each as it is. */
export const shellWords = (words: readonly string[]): string =>
  words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(' ');
