// Which of two runs came first, as their files' names tell it.
import { mean } from '../core/numbers.ts';
import { partsOf, type SessionFile } from './files.ts';

const BEFORE = /(?<![a-z])(before|old|baseline)(?![a-z])/i;
const AFTER = /(?<![a-z])(after|new|optimi[sz]ed)(?![a-z])/i;

/** -1 for a before, 1 for an after, else 0. The file's own name counts before its folders'. */
export const latenessByName = ({ path }: SessionFile): number =>
  partsOf(path)
    .map((part) => Number(AFTER.test(part)) - Number(BEFORE.test(part)))
    .findLast(Boolean) ?? 0;

export const namesBothSides = (files: readonly SessionFile[]): boolean =>
  [-1, 1].every((lateness) => files.some((file) => latenessByName(file) === lateness));

export interface DatedFile extends SessionFile {
  /** Unknown for a result that was written into the page. */
  readonly modifiedMs?: number;
}

export type OrderedBy = 'names' | 'ages' | 'opening';

/** The earlier run first, whichever was opened first. Names decide, and else the files' ages. */
export function inOrder<Side>(
  pair: readonly [Side, Side],
  filesOf: (run: Side) => readonly DatedFile[],
): { pair: [Side, Side]; orderedBy: OrderedBy } {
  const lead = (figure: (file: DatedFile) => number): number => {
    const [first, second] = pair.map((run) => mean(filesOf(run).map(figure)));
    return first! - second!;
  };
  const [byNames, byAges] = [lead(latenessByName), lead(({ modifiedMs }) => modifiedMs ?? Number.NaN)];
  const isReversed = (byNames || byAges) > 0;
  return {
    pair: isReversed ? [pair[1], pair[0]] : [...pair],
    orderedBy: byNames ? 'names' : byAges ? 'ages' : 'opening',
  };
}
