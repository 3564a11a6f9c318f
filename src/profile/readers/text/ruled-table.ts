// Tables whose columns are marked by a line of dashes, as NVIDIA's tools print them.

/** Where each column starts; null unless the line is two or more runs of dashes. */
export function ruledColumns(line: string): number[] | null {
  if (!/^\s*-{2,}(\s+-{2,})+\s*$/.test(line)) return null;
  return [...line.matchAll(/-+/g)].map(({ index }) => index);
}

export const ruledCells = (line: string, starts: readonly number[]): string[] =>
  starts.map((start, index) => line.slice(index === 0 ? 0 : start, starts[index + 1]).trim());

export const linesOf = (text: string): string[] => text.split(/\r*\n|\r/);
